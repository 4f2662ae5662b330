"""Storing an erasure's jobs in one topic: in the key's partition, or else in every one."""

import asyncio
import logging
from typing import NamedTuple

from msgspec.structs import replace

from brokers.log.context import LogContext
from brokers.ownership.routing import Logs
from metadata.jobs.erasure_copies import ErasureCopy, copy_key
from metadata.jobs.erasures import (
    Erasure,
    Search,
    begin_erasure,
    erasure_partition,
    load_pending,
    new_erasure_id,
    part_id,
)
from metadata.jobs.sealed_keys import put_key
from metadata.topics.partitions import load_partitions
from metadata.topics.topic import Topic, UnknownTopic, load_topic
from tierlog import formats
from tierlog.api.partitioner import partition_for
from tierlog.cold.documents import encode_document
from tierlog.errors import OutcomeUnknown, TierlogError
from tierlog.runtime.tasks import in_parallel

_COPY_SECONDS_MAX = 2.0
_NAMED_RECORDS_MAX = 64
_UNLIMITED = 2**62
log = logging.getLogger(__name__)


class Target(NamedTuple):
    topic: Topic
    key: bytes
    id: str
    """Of its only job, or of the head."""
    by_index: bool
    is_spread: bool
    """Other partitions than the key's may hold it, if only in replaced files or aborted records."""

    @property
    def number(self) -> int:
        return partition_for(self.key, self.topic.partitions)


class Reach(NamedTuple):
    """How far an erasure goes: in the key's partition if an index has led to it, else in each."""

    last_offset: int
    last_offsets: tuple[int, ...] = ()

    def last_in(self, target: Target, number: int) -> int:
        if self.last_offsets:
            return self.last_offsets[number] if number < len(self.last_offsets) else -1
        # A mirror may keep misplaced records that had expired before the source got its index.
        return self.last_offset if number == target.number else _UNLIMITED


class ErasureJobs:
    def __init__(self, context: LogContext, logs: Logs) -> None:
        self._context = context
        self._store = context.store
        self._logs = logs

    async def target(self, seen: Topic, key: bytes) -> Target:
        """This broker's view may lack partitions, or show an index that is gone."""
        topic = (await load_topic(self._store, seen.namespace, seen.name)).topic
        if topic.id != seen.id:
            raise UnknownTopic(f"topic {seen.name!r} was deleted and made anew meanwhile")
        own = topic.partition(partition_for(key, topic.partitions))
        by_index = topic.key_index == "on"
        if by_index and topic.key_indexing:
            # A search among dead letters could take the record that would name the key.
            pending = await load_pending(self._store, own)
            by_index = not any(job.erasure.is_searching for job in pending)
        if not by_index:
            formats.require(2, self._context.format.current, "without key.index, an erasure")
        is_spread = not by_index or topic.key_indexing is not None
        erasure_id = new_erasure_id(self._context.runtime, topic.partition(0) if is_spread else own)
        return Target(topic, key, erasure_id, by_index, is_spread)

    def draft(self, target: Target, last_offset: int, origins: tuple[str, ...]) -> Erasure:
        """What `begin` takes. `last_offset` is what the index has told, if there is one."""
        return Erasure(
            namespace=target.topic.namespace,
            topic=target.topic.name,
            last_offset=last_offset,
            end_offset=0,
            requested_ms=self._context.runtime.clock.now_ms(),
            origins=origins if last_offset >= 0 or not target.by_index else (),
        )

    async def used_partitions(self, target: Target) -> list[int]:
        """Those that get a job."""
        if not target.is_spread:
            return [target.number]
        records = await load_partitions(self._store, target.topic.partition_ids())
        return [number for number, each in enumerate(records) if each.revision or number == 0]

    async def begin(
        self,
        target: Target,
        draft: Erasure,
        reach: Reach | None = None,
        feeders: tuple[str, ...] = (),
    ) -> tuple[Erasure, Reach]:
        """The job that has the target's id, and how far the jobs go.

        The seals come after the look-up, so the key's last record is in a segment to evict.
        """
        topic, numbers = target.topic, await self.used_partitions(target)
        sealed = await in_parallel(self._seal(target, number) for number in numbers)
        ends, objects = dict(zip(numbers, sealed, strict=True)), self._context.cold.objects

        async def job_in(number: int) -> Erasure:
            job = replace(draft, end_offset=ends[number])
            if target.by_index:
                return job if number == target.number else replace(job, last_offset=-1, origins=())
            limit = reach.last_in(target, number) + 1 if reach else _UNLIMITED
            secret = await put_key(objects, part_id(target.id, number), target.key)
            search = Search(secret=secret, end_offset=min(ends[number], limit), feeders=feeders)
            return replace(job, search=search)

        async def begin_part(number: int) -> None:
            """A restore must find every part of a head that it finds."""
            job = replace(await job_in(number), letter_jobs=(), not_covered=(), is_part=True)
            await begin_erasure(self._store, part_id(target.id, number), job)
            await self._copy_to_bucket(target, part_id(target.id, number), job)

        head = await job_in(erasure_partition(target.id).number)
        head = replace(head, partitions=topic.partitions if target.is_spread else 0)
        try:
            await in_parallel(map(begin_part, numbers[1:]))
            await begin_erasure(self._store, target.id, head)
        except TierlogError as error:
            if not numbers[1:]:
                raise
            raise OutcomeUnknown(
                f"the erasure may have begun in some partitions; ask again: {error}"
            ) from error
        try:
            async with asyncio.timeout(_COPY_SECONDS_MAX):
                await self._copy_to_bucket(target, target.id, head)
        except (TierlogError, TimeoutError) as error:
            log.warning("erasure %s is left for the offloader to copy: %s", target.id, error)
        return head, reach or _reach(target, draft.last_offset, ends)

    async def _seal(self, target: Target, number: int) -> int:
        """An idle partition stays idle."""
        if target.is_spread:
            [(record, _)] = await load_partitions(self._store, [target.topic.partition(number)])
            if not record.open_segment:
                return record.next_offset
        return await self._logs.seal(target.topic, number)

    async def _copy_to_bucket(self, target: Target, job_id: str, job: Erasure) -> None:
        """Retention spares the key's latest records, and its first is the first to be offloaded."""
        offsets: set[int] = set()
        if job.last_offset >= 0:
            history = self._logs.history
            first = await history(target.topic, target.key, 0, 1)
            latest = await history(target.topic, target.key, 0, _NAMED_RECORDS_MAX, latest=True)
            offsets = {record.offset for record in (*first.records, *latest.records)}
        copy = ErasureCopy(erasure=job, offsets=tuple(sorted(offsets)))
        await self._context.cold.objects.put(copy_key(job_id), encode_document(copy))


def _reach(target: Target, last_offset: int, ends: dict[int, int]) -> Reach:
    if not target.by_index:
        return Reach(-1, tuple(ends.get(n, 0) - 1 for n in range(target.topic.partitions)))
    # A mirror may keep records of the key that have expired here.
    return Reach(last_offset if last_offset >= 0 else ends.get(target.number, 0) - 1)
