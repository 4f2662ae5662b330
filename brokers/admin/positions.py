"""A group's positions as an operator sees them: how far each lags, and moving them."""

import contextlib
from collections.abc import Callable

from brokers.groups.service import GroupCoordinator
from brokers.ownership.catalog import Catalog
from brokers.ownership.routing import Logs
from cursor.groups.changes import CommittedOffset, GroupKey, Slot
from cursor.groups.embedded import assigned_partitions
from cursor.groups.members import CONSUMER
from cursor.groups.views import GroupView
from tierlog.api.groups import GroupPosition, GroupReset
from tierlog.errors import Invalid, TierlogError
from tierlog.names import PartitionId
from tierlog.runtime import Clock
from tierlog.runtime.tasks import each_of, gather


class Positions:
    def __init__(self, clock: Clock, topics: Catalog, logs: Logs, groups: GroupCoordinator) -> None:
        self._now_ms = clock.now_ms
        self._topics = topics
        self._logs = logs
        self._groups = groups

    async def describe(
        self, namespace: str, view: GroupView, shows: Callable[[str], bool]
    ) -> list[GroupPosition]:
        live = await self._groups.in_live_topics(namespace, view.positions)
        offsets = {position.slot: position.offset for position in live}
        notes = {position.slot: position.metadata for position in live}
        readers = {
            Slot(topic, number): member.member_id
            for member in (view.members if view.protocol_type == CONSUMER else ())
            for topic, numbers in assigned_partitions(member.assignment).items()
            for number in numbers
        }

        async def position(slot: Slot) -> GroupPosition:
            offset, end_offset, lag = offsets.get(slot), None, None
            # An operator needs the rest most when one partition is in trouble.
            with contextlib.suppress(TierlogError):
                topic = await self._topics.find(namespace, slot.topic)
                start_offset, _, end_offset = await self._logs.offsets(topic, slot.partition)
                lag = max(0, end_offset - max(offset or 0, start_offset))
            return GroupPosition(
                **slot._asdict(),
                offset=offset,
                end_offset=end_offset,
                lag=lag,
                member=readers.get(slot),
                metadata=notes.get(slot, ""),
            )

        # A position in a deleted topic says nothing of a new one with its name.
        names = {*view.topics} if view.members else {*view.topics} & {at.topic for at in offsets}
        topics = filter(None, (self._topics.get(namespace, name) for name in names))
        followed = (Slot(each.name, number) for each in topics for number in range(each.partitions))
        slots = sorted(slot for slot in {*offsets, *readers, *followed} if shows(slot.topic))
        return await each_of(slots, position, gather)

    async def reset(self, key: GroupKey, wanted: GroupReset) -> list[CommittedOffset]:
        if wanted.offset is not None and wanted.time_ms is not None:
            raise Invalid("give an offset or a time, not both")
        topic = await self._topics.find(key.namespace, wanted.topic)

        async def position(partition: PartitionId) -> CommittedOffset:
            start_offset, _, offset = await self._logs.offsets(topic, partition.number)
            if wanted.offset is not None:
                offset = min(max(wanted.offset, start_offset), offset)
            elif wanted.time_ms is not None:
                found = await self._logs.find_time(topic, partition.number, wanted.time_ms)
                offset = found[0] if found else offset
            return CommittedOffset(topic.name, topic.id, partition.number, offset, self._now_ms())

        only = wanted.partition
        partitions = topic.partition_ids() if only is None else [topic.partition(only)]
        positions = await each_of(partitions, position, gather)
        if not wanted.dry_run:
            await self._groups.reset(key, positions)
        return positions
