"""Where partitions start and end, found without waking an idle one or keeping one awake."""

from collections import defaultdict
from collections.abc import Collection

from brokers.calls import Calls
from brokers.log.context import LogContext
from brokers.ownership.owners import Owners
from metadata.store import OPERATIONS_MAX
from metadata.topics.partitions import decode_partition, partition_key
from tierlog.monitoring.exporter import paced
from tierlog.names import PartitionId
from tierlog.runtime.rpc import Method
from tierlog.runtime.tasks import outcomes

Span = tuple[int, int]
"""The start offset and the end offset."""
ENDS = Method("monitor.ends", list[PartitionId], list[Span | None])
ASK_SECONDS_MAX = 2.0
_ASKED_AT_ONCE_MAX = 2000
_IDLE_TRUSTED_SECONDS = 300
"""Without an owner a partition's end stands still, but retention may move its start."""


class Ends:
    def __init__(self, context: LogContext, calls: Calls, owners: Owners) -> None:
        self._context = context
        self._calls = calls
        self._owners = owners
        self._idle: dict[str, Span] = {}
        self._idle_since = context.runtime.clock.monotonic()

    def start(self) -> None:
        self._calls.serve(ENDS, self._owned_here)
        self._owners.cache.listeners.append(self._owner_changed)

    async def find(self, partitions: Collection[PartitionId]) -> dict[PartitionId, Span]:
        """Those that are out of reach are left out."""
        sure, now = self._context.lease_is_sure, self._context.runtime.clock.monotonic()
        if now - self._idle_since > _IDLE_TRUSTED_SECONDS and sure():
            self._idle, self._idle_since = {}, now
        found: dict[PartitionId, Span] = {}
        by_owner: defaultdict[int, list[PartitionId]] = defaultdict(list)
        unowned = []
        async for partition in paced(partitions):
            if held := self._owners.cache.values.get(name := str(partition)):
                by_owner[held.owner.broker].append(partition)
            elif span := self._idle.get(name):
                found[partition] = span
            else:
                unowned.append(partition)
        asking = [self._ask(owner, theirs, found) for owner, theirs in by_owner.items()]
        await outcomes([*asking, self._load(unowned if sure() else [], found)])
        return found

    async def _ask(
        self, owner: int, partitions: list[PartitionId], found: dict[PartitionId, Span]
    ) -> None:
        if (node := self._calls.brokers.get(str(owner))) is None:
            return
        for at in range(0, len(partitions), _ASKED_AT_ONCE_MAX):
            some = partitions[at : at + _ASKED_AT_ONCE_MAX]
            spans = await self._calls.ask(node, ENDS, some, ASK_SECONDS_MAX)
            found.update((each, span) for each, span in zip(some, spans, strict=True) if span)

    async def _load(self, partitions: list[PartitionId], found: dict[PartitionId, Span]) -> None:
        for at in range(0, len(partitions), OPERATIONS_MAX):
            some = partitions[at : at + OPERATIONS_MAX]
            items = await self._context.store.get_many([partition_key(each) for each in some])
            for partition, item in zip(some, items, strict=True):
                record = decode_partition(item).record
                # An open segment has an unknown end, until a broker takes it over.
                if not record.open_segment:
                    span = record.start_offset, record.next_offset
                    found[partition] = self._idle[str(partition)] = span

    async def _owned_here(self, partitions: list[PartitionId]) -> list[Span | None]:
        owned = map(self._owners.owned, partitions)
        known = [partition and partition.offsets async for partition in paced(owned)]
        return [(offsets.start, offsets.end) if offsets else None for offsets in known]

    def _owner_changed(self, name: str, old: object, new: object) -> None:
        self._idle.pop(name, None)
