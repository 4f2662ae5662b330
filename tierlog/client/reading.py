"""The client's method that reads a topic as a log."""

import asyncio
from collections.abc import AsyncGenerator

from tierlog.api.messages import RECORDS_PER_REQUEST_MAX, PartitionOffsets, RecordPage
from tierlog.api.paths import partition_path
from tierlog.client.records import Record, from_message
from tierlog.client.topics import Topics
from tierlog.errors import Invalid

FOLLOWED_PARTITIONS_MAX = 100
_WAIT_SECONDS = 10


class Reading(Topics):
    async def read(
        self,
        topic: str,
        *,
        partition: int | None = None,
        offset: int | None = None,
        timestamp: int | None = None,
        follow: bool = False,
    ) -> AsyncGenerator[Record, None]:
        """Committed records, in order within each partition, from either tier.

        It starts at `offset`, at the first record no older than `timestamp`, or at the start. It
        stops at each partition's end, unless it is to `follow`. It raises NotFound once the topic
        is deleted, even if another has taken its name.
        """
        if offset is not None and timestamp is not None:
            raise Invalid("give an offset or a timestamp, not both")
        self._summaries.pop(topic, None)
        summary = await self._summary(topic)
        count, topic_id = summary.partitions, summary.id
        if offset is not None and partition is None and count > 1:
            raise Invalid("an offset needs a partition, since each has offsets of its own")
        numbers = range(count) if partition is None else [partition]
        if follow and len(numbers) > FOLLOWED_PARTITIONS_MAX:
            raise Invalid(f"one call follows {FOLLOWED_PARTITIONS_MAX} partitions at most")
        reached = {}
        for number in numbers:
            path = partition_path(topic, number)
            found = await self._session.get(
                f"{path}/offsets", PartitionOffsets, {"time_ms": timestamp}, topic_id=topic_id
            )
            at = _first_offset(found, timestamp) if offset is None else offset
            # An offset past the end is asked for too, so that it fails.
            while at < found.stable or at > found.end:
                page = await self._page(topic_id, path, at)
                for stored in page.records:
                    if follow or stored.offset < found.stable:
                        yield from_message(stored)
                at = page.next_offset
                if at >= found.stable:
                    break
            reached[path] = at
        if not follow:
            return
        polls = {self._poll(topic_id, path, at): path for path, at in reached.items()}
        try:
            while True:
                for done in (await asyncio.wait(polls, return_when=asyncio.FIRST_COMPLETED))[0]:
                    page, path = done.result(), polls.pop(done)
                    polls[self._poll(topic_id, path, page.next_offset)] = path
                    for stored in page.records:
                        yield from_message(stored)
        finally:
            for poll in polls:
                poll.cancel()
            await asyncio.gather(*polls, return_exceptions=True)

    def _poll(self, topic_id: str, path: str, offset: int) -> asyncio.Task[RecordPage]:
        return asyncio.create_task(self._page(topic_id, path, offset, _WAIT_SECONDS))

    async def _page(
        self, topic_id: str, path: str, offset: int, wait_seconds: int = 0
    ) -> RecordPage:
        query = {"offset": offset, "limit": RECORDS_PER_REQUEST_MAX, "wait_ms": wait_seconds * 1000}
        return await self._session.get(f"{path}/records", RecordPage, query, wait_seconds, topic_id)


def _first_offset(found: PartitionOffsets, timestamp: int | None) -> int:
    if timestamp is None:
        return found.start
    return found.stable if found.at_time is None else found.at_time
