"""OffsetDelete: forget a group's offsets in topics that it no longer reads."""

from kafka.protocol.consumer import OffsetDeleteResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.coordinating import coordinator_code, find_topic, partition_codes
from cursor.groups.changes import GroupKey, Slot
from tierlog.errors import TierlogError

_Topic = OffsetDeleteResponse.OffsetDeleteResponseTopic


async def handle(call: Call, request: Message) -> Message:
    name, refusal = request.group_id, Code.GROUP_AUTHORIZATION_FAILED
    try:
        async with call.administering("delete_offsets", name, refusal) as namespace:
            refused = await _forget(call, GroupKey(namespace, name), request.topics)
    except TierlogError as error:
        return OffsetDeleteResponse(error_code=coordinator_code(error), topics=[])
    topics = partition_codes(_Topic, request.topics, refused, Code.NONE)
    return OffsetDeleteResponse(error_code=Code.NONE, topics=topics)


async def _forget(call: Call, key: GroupKey, topics: list[Message]) -> dict[Slot, int]:
    """Returns the codes of the partitions that keep their offsets."""
    slots: list[Slot] = []
    refused: dict[Slot, int] = {}
    for asked in topics:
        topic = await find_topic(call, asked.name)
        for slot in (Slot(asked.name, each.partition_index) for each in asked.partitions):
            if topic and 0 <= slot.partition < topic.partitions:
                slots.append(slot)
            else:
                refused[slot] = Code.UNKNOWN_TOPIC_OR_PARTITION
    in_use = await (await call.core.groups.of(key)).forget(key, slots)
    return refused | dict.fromkeys(in_use, Code.GROUP_SUBSCRIBED_TO_TOPIC)
