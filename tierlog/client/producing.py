"""The client's methods that write records."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from tierlog.api import messages
from tierlog.api.errors import PartlyStored
from tierlog.api.limits import BATCH_BYTES_MAX
from tierlog.api.messages import Position, TopicSummary, from_data
from tierlog.api.partitioner import partition_for
from tierlog.api.paths import topic_path
from tierlog.client.batching import Lane, chunks_of
from tierlog.client.records import Headers, NewRecord, to_message
from tierlog.client.sequencing import PARTITIONS_MAX, Sequencer
from tierlog.client.session import Session
from tierlog.client.topics import Topics
from tierlog.errors import NotFound, OutcomeUnknown, TierlogError

REQUESTS_AT_ONCE_MAX = 32


class Producing(Topics):
    async def produce(
        self,
        topic: str,
        value: bytes | None,
        *,
        key: bytes | None = None,
        headers: Headers = (),
        timestamp: int | None = None,
        partition: int | None = None,
    ) -> Position:
        """Returns once the record is durable. Calls that overlap share batches."""
        record = NewRecord(value, key=key, headers=headers, timestamp=timestamp)
        return (await self.produce_many(topic, [record], partition=partition))[0]

    async def produce_many(
        self, topic: str, records: Iterable[NewRecord | bytes], *, partition: int | None = None
    ) -> list[Position]:
        """Each partition gets its records in order. Raises PartlyStored if only some are stored."""
        new = [to_message(r if isinstance(r, NewRecord) else NewRecord(r)) for r in records]
        summary = await self._summary(topic)
        bytes_max = min(BATCH_BYTES_MAX, int(summary.config.get("max.message.bytes", 1 << 20)))
        positions: dict[int, Position] = {}
        failures: list[TierlogError] = []

        async def store(number: int, indexes: list[int]) -> None:
            unplaced = iter(indexes)
            try:
                for chunk in chunks_of((new[index] for index in indexes), bytes_max):
                    for position in await self._lanes.get(topic, number).send(chunk, bytes_max):
                        positions[next(unplaced)] = position
            except TierlogError as error:
                failures.append(error)

        shares = _shares(new, summary, partition)
        if len(shares) == 1:
            await store(*shares.popitem())
        else:
            await asyncio.gather(*map(store, shares, shares.values()))
        if not failures:
            return [positions[index] for index in range(len(new))]
        worst = max(failures, key=lambda failure: isinstance(failure, OutcomeUnknown))
        if isinstance(worst, NotFound):
            self._summaries.pop(topic, None)
        if not positions:
            raise worst
        partly = PartlyStored(f"{len(positions)} of {len(new)} records are stored: {worst}")
        partly.positions = list(map(positions.get, range(len(new))))
        raise partly from worst

    @cached_property
    def _lanes(self) -> "_Lanes":
        lanes = _Lanes(self._session)
        self._closing.push_async_callback(lanes.finish)
        return lanes


class _Lanes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._turns = asyncio.Semaphore(REQUESTS_AT_ONCE_MAX)
        self._all: dict[tuple[str, int], Lane] = {}
        self._sequencer = Sequencer()

    def get(self, topic: str, partition: int) -> Lane:
        if (topic, partition) not in self._all:
            if len(self._all) >= PARTITIONS_MAX:
                self._all = {place: lane for place, lane in self._all.items() if lane.sending}
            path = f"{topic_path(topic)}/records"
            lane = Lane(self._session, self._turns, path, partition, self._sequencer)
            self._all[topic, partition] = lane
        return self._all[topic, partition]

    async def finish(self) -> None:
        await asyncio.gather(*(lane.sending for lane in self._all.values() if lane.sending))


def _shares(
    records: list[messages.NewRecord], topic: TopicSummary, partition: int | None
) -> dict[int, list[int]]:
    """The indexes of each partition's records."""
    if partition is not None and not 0 <= partition < topic.partitions:
        raise NotFound(f"topic {topic.name!r} has no partition {partition}")
    keyless = random.randrange(topic.partitions)
    shares = defaultdict(list)
    for index, record in enumerate(records):
        number, key = partition, from_data(record.key)
        if number is None:
            hashed = key is not None and topic.partitions > 1
            number = partition_for(key or b"", topic.partitions) if hashed else keyless
        shares[number].append(index)
    return shares
