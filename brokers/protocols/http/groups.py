"""Routes that list, show, reset and delete consumer groups.

A group is named in the query and not in the path, since its name can be any text.
"""

from msgspec.structs import asdict

from brokers.access.needs import Needs
from brokers.protocols.http.route import Call, Route
from cursor.groups.changes import CommittedOffset, GroupKey, Slot
from cursor.groups.group import check_group_id
from cursor.groups.members import CONSUMER, assigned_partitions
from cursor.groups.views import GroupView
from tierlog.api.groups import (
    GroupDetail,
    GroupList,
    GroupMember,
    GroupPosition,
    GroupReset,
    GroupSummary,
    MovedPosition,
    MovedPositions,
)
from tierlog.api.messages import Request
from tierlog.errors import Invalid, TierlogError
from tierlog.names import PartitionId
from tierlog.runtime.tasks import each_of, gather


class GroupQuery(Request, frozen=True, kw_only=True):
    name: str


async def list_groups(call: Call) -> GroupList:
    summaries = map(_summary, await call.broker.groups.overview(call.namespace))
    return GroupList(sorted(summaries, key=lambda summary: summary.name))


async def describe_group(call: Call) -> GroupDetail:
    view = await call.broker.groups.describe(_key(call))
    live = await call.broker.groups.in_live_topics(call.namespace, view.positions)
    offsets = {position.slot: position.offset for position in live}
    readers = {
        Slot(topic, number): member.member_id
        for member in (view.members if view.protocol_type == CONSUMER else ())
        for topic, numbers in assigned_partitions(member.assignment).items()
        for number in numbers
    }

    async def position(slot: Slot) -> GroupPosition:
        offset, end_offset, lag = offsets.get(slot), None, None
        try:
            topic = await call.broker.topics.find(call.namespace, slot.topic)
            start_offset, _, end_offset = await call.broker.logs.offsets(topic, slot.partition)
            lag = None if offset is None else max(0, end_offset - max(offset, start_offset))
        except TierlogError:
            pass  # An operator needs the rest most when one partition is in trouble.
        return GroupPosition(
            topic=slot.topic,
            partition=slot.partition,
            offset=offset,
            end_offset=end_offset,
            lag=lag,
            member=readers.get(slot),
        )

    slots = sorted(slot for slot in {*offsets, *readers} if call.may(slot.topic))
    return GroupDetail(
        **asdict(_summary(view)),
        protocol=view.protocol,
        members=[
            GroupMember(
                id=each.member_id,
                instance_id=each.instance_id,
                client_id=each.client_id,
                host=each.client_host,
            )
            for each in view.members
        ],
        positions=await each_of(slots, position, gather),
    )


async def reset_group(call: Call) -> MovedPositions:
    key, wanted, logs = _key(call), await call.body(GroupReset), call.broker.logs
    if wanted.offset is not None and wanted.time_ms is not None:
        raise Invalid("give an offset or a time, not both")
    topic = await call.broker.topics.find(call.namespace, wanted.topic)

    async def position(partition: PartitionId) -> CommittedOffset:
        start_offset, _, offset = await logs.offsets(topic, partition.number)
        if wanted.offset is not None:
            offset = min(max(wanted.offset, start_offset), offset)
        elif wanted.time_ms is not None:
            found = await logs.find_time(topic, partition.number, wanted.time_ms)
            offset = found[0] if found else offset
        now_ms = call.broker.runtime.clock.now_ms()
        return CommittedOffset(topic.name, topic.id, partition.number, offset, now_ms)

    only = wanted.partition
    partitions = topic.partition_ids() if only is None else [topic.partition(only)]
    positions = await each_of(partitions, position, gather)
    if not wanted.dry_run:
        await call.broker.groups.reset(key, positions)
    return MovedPositions([MovedPosition(each.partition, each.offset) for each in positions])


async def delete_group(call: Call) -> None:
    await call.broker.groups.delete(_key(call))


def _key(call: Call) -> GroupKey:
    key = GroupKey(call.namespace, call.query(GroupQuery).name)
    check_group_id(key.name)
    return key


def _summary(view: GroupView) -> GroupSummary:
    return GroupSummary(
        name=view.name,
        state=view.state,
        protocol_type=view.protocol_type,
        member_count=view.member_count,
    )


ROUTES = [
    Route("GET", "/v1/groups", list_groups, "List consumer groups", GroupList, needs=Needs.CONSUME),
    Route(
        "GET",
        "/v1/group",
        describe_group,
        "Show a group and its lag",
        GroupDetail,
        query=GroupQuery,
        needs=Needs.CONSUME,
    ),
    Route(
        "DELETE", "/v1/group", delete_group, "Delete a group", query=GroupQuery, needs=Needs.ADMIN
    ),
    Route(
        "POST",
        "/v1/group/reset",
        reset_group,
        "Move a group's positions",
        MovedPositions,
        GroupReset,
        GroupQuery,
        needs=Needs.ADMIN,
    ),
]
