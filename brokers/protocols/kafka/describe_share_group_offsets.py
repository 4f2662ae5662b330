"""DescribeShareGroupOffsets: the floor and the backlog of a share group's subscriptions."""

import contextlib

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Refusal, error_fields
from brokers.protocols.kafka.coordinating import COORDINATOR_CODES, find_topic
from brokers.protocols.kafka.declaring import declare
from brokers.protocols.kafka.sharing import share_group
from brokers.protocols.kafka.topic_ids import kafka_id
from brokers.subscriptions.calls import Standing
from cursor.groups.errors import UnknownGroup
from tierlog.errors import TierlogError

DescribeShareGroupOffsetsRequest = declare(
    "DescribeShareGroupOffsetsRequest",
    key=90,
    last_version=1,
    flexible_from=0,
    fields="""
    groups              []Group
        group_id        string
        topics          []Topic?
            topic_name  string
            partitions  []int32
    """,
)
DescribeShareGroupOffsetsResponse = declare(
    "DescribeShareGroupOffsetsResponse",
    key=90,
    last_version=1,
    flexible_from=0,
    fields="""
    throttle_time_ms             int32
    groups                       []Group
        group_id                 string
        topics                   []Topic
            topic_name           string
            topic_id             uuid
            partitions           []Partition
                partition_index  int32
                start_offset     int64
                leader_epoch     int32
                lag              int64    1+  =-1
                error_code       int16
                error_message    string?      =null
        error_code               int16
        error_message            string?      =null
    """,
)
_Group = DescribeShareGroupOffsetsResponse.Group


async def handle(call: Call, request: Message) -> Message:
    groups = {each.group_id: each.topics for each in request.groups}
    return DescribeShareGroupOffsetsResponse(
        groups=[await _group(call, *each) for each in groups.items()]
    )


async def _group(call: Call, name: str, asked: list[Message] | None) -> Message:
    wanted: dict[str, list[int]] = {each.topic_name: each.partitions for each in asked or ()}
    try:
        key = share_group(call, name)
        if asked is None:
            with contextlib.suppress(UnknownGroup):
                topics = (await call.core.share_groups.describe(key)).topics
                wanted = {t.name: list(range(t.partitions)) for t in topics if call.may(t.name)}
        return _Group(group_id=name, topics=[await _topic(call, name, *t) for t in wanted.items()])
    except TierlogError as error:
        return _Group(group_id=name, **error_fields(error, COORDINATOR_CODES))


async def _topic(call: Call, group: str, name: str, numbers: list[int]) -> Message:
    subscriptions, topic = call.core.subscriptions, None
    found: dict[int, Standing | TierlogError] = {}
    try:
        topic = await find_topic(call, name)
    except Refusal as refusal:
        found = dict.fromkeys(numbers, refusal)
    if topic and (definition := await subscriptions.definitions.load(topic, group)):
        found = dict(enumerate(await subscriptions.describe(topic, definition)))
    return _Group.Topic(
        topic_name=name,
        topic_id=kafka_id(topic) if topic else None,
        partitions=[_partition(number, found.get(number)) for number in numbers],
    )


def _partition(number: int, found: Standing | TierlogError | None) -> Message:
    partition = _Group.Topic.Partition
    if isinstance(found, Standing):
        return partition(
            partition_index=number, start_offset=found.floor, leader_epoch=-1, lag=found.backlog
        )
    fields = error_fields(found, COORDINATOR_CODES)
    return partition(partition_index=number, start_offset=-1, leader_epoch=-1, **fields)
