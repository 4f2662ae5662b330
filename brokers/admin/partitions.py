"""What an operator asks of a topic's partitions: their state, an offload, a trim, a salvage."""

from collections.abc import AsyncIterator, Iterator

from brokers.calls import Calls
from brokers.log.context import LogContext
from brokers.ownership.owners import Owners
from brokers.ownership.routing import Logs
from metadata.jobs.requests import run_jobs
from metadata.store import OPERATIONS_MAX
from metadata.tenancy import usage
from metadata.topics.partitions import Owner, PartitionRecord, Segment, load_partitions, owner_key
from metadata.topics.topic import Topic, check_unprotected
from tierlog import formats
from tierlog.api.messages import Offload, PartitionState
from tierlog.names import PartitionId
from tierlog.runtime.rpc import Method
from tierlog.runtime.tasks import gather
from tierlog.schemas.topic import table_key

OPEN_BYTES = Method("partitions.open_bytes", list[PartitionId], list[int])


class Partitions:
    def __init__(self, context: LogContext, calls: Calls, owners: Owners, logs: Logs) -> None:
        self.leader, self.salvage = owners.leader, logs.salvage
        self._context = context
        self._owners = owners
        self._logs = logs
        self._calls = calls
        calls.serve(OPEN_BYTES, self._open_bytes_here)

    def table_url(self, topic: Topic) -> str:
        return self._context.cold.objects.url_of(table_key(topic.namespace, topic.id))

    async def states(self, topic: Topic) -> list[PartitionState]:
        async def state(number: int, record: PartitionRecord, owner: int | None) -> PartitionState:
            end_offset = record.next_offset
            if record.open_segment:  # Otherwise that is exact, and an idle partition stays idle.
                end_offset = (await self._logs.offsets(topic, number)).end
            return PartitionState(
                partition=number,
                owner=owner,
                start_offset=record.start_offset,
                hot_offset=max(record.hot_offset, record.start_offset),
                end_offset=end_offset,
                hot_segments=len(record.segments),
            )

        states = []
        async for records in self._records(topic):
            items = await self._context.store.get_many([owner_key(each) for each in records])
            owners = (formats.decode(i.value, Owner, i.key).broker if i else None for i in items)
            found = zip(records.items(), owners, strict=True)
            states += await gather(state(p.number, record, owner) for (p, record), owner in found)
        return states

    async def sizes(self, ids: Iterator[PartitionId]) -> AsyncIterator[tuple[PartitionId, int]]:
        """In bytes, as a storage quota counts them. An open segment counts only at its owner."""

        def open_bytes(partition: PartitionId, segment: Segment) -> int:
            owned = self._owners.owned(partition)
            return owned.open_bytes if owned and segment.end_offset is None else 0

        async for partition, hot, cold in usage.sizes(self._context.store, ids, open_bytes):
            yield partition, hot + cold

    async def whole_sizes(self, ids: list[PartitionId]) -> list[int]:
        """The same with the open segments of every owner that answers."""
        answers, _ = await self._calls.ask_all(OPEN_BYTES, ids)
        open_bytes = dict(zip(ids, map(max, zip(*answers, strict=True)), strict=False))

        def size_of(partition: PartitionId, segment: Segment) -> int:
            return open_bytes.get(partition, 0) if segment.end_offset is None else 0

        sizes = usage.sizes(self._context.store, iter(ids), size_of)
        return [hot + cold async for _, hot, cold in sizes]

    async def offload(self, topic: Topic, wanted: Offload) -> None:
        ends: dict[PartitionId, int] = {}

        async def seal(partition: PartitionId) -> None:
            ends[partition] = await self._logs.seal(topic, partition.number)

        async for records in self._records(topic):
            ends.update((each, record.next_offset) for each, record in records.items())
            await gather(seal(each) for each, record in records.items() if record.open_segment)
        await run_jobs(
            self._context.store,
            self._context.runtime,
            ends,
            evict=wanted.evict,
            compact=wanted.compact,
            seconds=wanted.timeout_seconds,
        )

    async def trim(self, topic: Topic, number: int, offset: int | None) -> int:
        """Up to the offset, or the end. Returns the new start. Only the owner can be asked."""
        check_unprotected(topic, "trimmed")
        partition = await self._owners.take(topic, number)
        await partition.trim(
            (await partition.confirmed_offsets()).end if offset is None else offset
        )
        return partition.offsets.start

    async def _open_bytes_here(self, ids: list[PartitionId]) -> list[int]:
        return [owned.open_bytes if owned else 0 for owned in map(self._owners.owned, ids)]

    async def _records(self, topic: Topic) -> AsyncIterator[dict[PartitionId, PartitionRecord]]:
        ids = topic.partition_ids()
        for start in range(0, len(ids), OPERATIONS_MAX):
            some = ids[start : start + OPERATIONS_MAX]
            loaded = await load_partitions(self._context.store, some)
            yield {each: record for each, (record, _) in zip(some, loaded, strict=True)}
