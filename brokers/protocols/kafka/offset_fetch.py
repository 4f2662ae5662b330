"""OffsetFetch: a group's committed offsets.

Any broker answers it, and waits out a failover to do so, since librdkafka's admin client crashes
its process when this request is answered with NOT_COORDINATOR.
"""

from kafka.protocol.consumer import OffsetFetchResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.coordinating import coordinator_code
from cursor.groups.changes import CommittedOffset, Slot
from tierlog.errors import TierlogError

_Topic = OffsetFetchResponse.OffsetFetchResponseTopic
_Partition = _Topic.OffsetFetchResponsePartition


async def handle(call: Call, request: Message) -> Message:
    slots = list(
        dict.fromkeys(
            Slot(each.name, n) for each in request.topics or () for n in each.partition_indexes
        )
    )
    try:
        key = call.group(request.group_id)
        view = await call.core.groups.positions(key)
        committed = {
            position.slot: position for position in view.committed if call.may(position.topic)
        }
        wanted = committed if request.topics is None else slots
        live = await call.core.groups.in_live_topics(
            key.namespace, [committed[slot] for slot in wanted if slot in committed]
        )
    except TierlogError as error:
        # The oldest version has no error of its own, so each partition carries it too.
        code = coordinator_code(error)
        return _respond(code, {slot: _no_offset(slot, code) for slot in slots})
    answers = {slot: _no_offset(slot, Code.NONE) for slot in slots}
    answers |= {position.slot: _offset(position) for position in live}
    if request.require_stable:
        for slot in answers.keys() & view.undecided:
            answers[slot] = _no_offset(slot, Code.UNSTABLE_OFFSET_COMMIT)
    refused = (slot for slot in slots if not call.may(slot.topic))
    answers |= {slot: _no_offset(slot, Code.TOPIC_AUTHORIZATION_FAILED) for slot in refused}
    return _respond(Code.NONE, answers)


def _offset(position: CommittedOffset) -> Message:
    return _Partition(
        partition_index=position.partition,
        committed_offset=position.offset,
        committed_leader_epoch=position.leader_epoch,
        metadata=position.metadata,
        error_code=Code.NONE,
    )


def _no_offset(slot: Slot, code: int) -> Message:
    return _Partition(
        partition_index=slot.partition, committed_offset=-1, metadata="", error_code=code
    )


def _respond(code: int, answers: dict[Slot, Message]) -> Message:
    by_topic: dict[str, list[Message]] = {}
    for slot, answer in answers.items():
        by_topic.setdefault(slot.topic, []).append(answer)
    topics = [_Topic(name=name, partitions=partitions) for name, partitions in by_topic.items()]
    return OffsetFetchResponse(error_code=code, topics=topics)
