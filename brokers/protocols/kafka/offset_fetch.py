"""OffsetFetch: groups' committed offsets.

Any broker answers it, and waits out a failover to do so, since librdkafka's admin client crashes
its process when this request is answered with NOT_COORDINATOR.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple
from uuid import UUID

from kafka.protocol.consumer import OffsetFetchResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from brokers.protocols.kafka.coordinating import coordinator_code
from brokers.protocols.kafka.each import each
from brokers.protocols.kafka.features import GROUP_VERSION
from brokers.protocols.kafka.topic_ids import id_in, name_in
from cursor.groups.changes import CommittedOffset, Slot
from cursor.groups.members import Caller
from tierlog.errors import TierlogError

_BATCHED_FROM = 8
_MEMBER_FROM = 9
_BY_ID_FROM = 10

# The types of the versions before the batched one have the same fields.
_Group = OffsetFetchResponse.OffsetFetchResponseGroup
_Topic = _Group.OffsetFetchResponseTopics
_Partition = _Topic.OffsetFetchResponsePartitions


class _Asked(NamedTuple):
    """A partition. Its topic has a name or an id, by the request's version."""

    name: str
    topic_id: UUID | None
    number: int


async def handle(call: Call, request: Message) -> Message:
    answer = partial(_answer, call, request.require_stable)
    if call.version < _BATCHED_FROM:
        group = await answer(request)
        return OffsetFetchResponse(error_code=group.error_code, topics=group.topics)
    outcomes = await each(request.groups, answer, lambda group: group.group_id)
    return OffsetFetchResponse(
        groups=[
            _respond(group, coordinator_code(outcome), {})
            if isinstance(outcome, TierlogError)
            else outcome
            for group, outcome in zip(request.groups, outcomes, strict=True)
        ]
    )


async def _answer(call: Call, require_stable: bool, group: Message) -> Message:
    answers: dict[_Asked, Message] = {}
    slots: dict[_Asked, Slot] = {}
    for topic in group.topics or ():
        for number in topic.partition_indexes:
            asked = _Asked(topic.name, id_in(topic), number)
            try:
                call.namespace(name := name_in(call, topic))
                slots[asked] = Slot(name, number)
                answers[asked] = _no_offset(number, Code.NONE)
            except Refusal as refusal:
                answers[asked] = _no_offset(number, refusal.kafka_code)
    try:
        wanted = None if group.topics is None else list(slots.values())
        live, undecided = await _positions(call, group, wanted)
    except TierlogError as error:
        # The oldest version has no error of its own, so each partition carries it too.
        code = coordinator_code(error)
        return _respond(group, code, {asked: _no_offset(asked.number, code) for asked in answers})
    if group.topics is None:
        slots = {_as_asked(call, position): slot for slot, position in live.items()}
    for asked, slot in slots.items():
        if require_stable and slot in undecided:
            answers[asked] = _no_offset(slot.partition, Code.UNSTABLE_OFFSET_COMMIT)
        elif slot in live and asked == _as_asked(call, live[slot]):
            answers[asked] = _offset(live[slot])
    return _respond(group, Code.NONE, answers)


async def _positions(
    call: Call, group: Message, wanted: Sequence[Slot] | None
) -> tuple[dict[Slot, CommittedOffset], set[Slot]]:
    """The committed ones, and those that wait for a transaction."""
    key = call.group(group.group_id)
    view = await call.core.groups.positions(key, _member(call, group))
    committed = {position.slot: position for position in view.committed if call.may(position.topic)}
    slots = committed if wanted is None else wanted
    live = await call.core.groups.in_live_topics(
        key.namespace, [committed[slot] for slot in slots if slot in committed]
    )
    return {position.slot: position for position in live}, set(view.undecided)


def _member(call: Call, group: Message) -> Caller | None:
    """Only members of the consumer protocol say who they are."""
    if call.version < _MEMBER_FROM or call.core.cluster.format.current < GROUP_VERSION.from_format:
        return None
    return Caller(group.member_id or "", group.member_epoch) if group.member_epoch >= 0 else None


def _as_asked(call: Call, position: CommittedOffset) -> _Asked:
    if call.version >= _BY_ID_FROM:
        return _Asked("", UUID(position.topic_id), position.partition)
    return _Asked(position.topic, None, position.partition)


def _offset(position: CommittedOffset) -> Message:
    return _Partition(
        partition_index=position.partition,
        committed_offset=position.offset,
        committed_leader_epoch=position.leader_epoch,
        metadata=position.metadata,
        error_code=Code.NONE,
    )


def _no_offset(number: int, code: int) -> Message:
    return _Partition(partition_index=number, committed_offset=-1, metadata="", error_code=code)


def _respond(group: Message, code: int, answers: dict[_Asked, Message]) -> Message:
    by_topic: dict[tuple[str, UUID | None], list[Message]] = {}
    for asked, answer in answers.items():
        by_topic.setdefault((asked.name, asked.topic_id), []).append(answer)
    topics = [
        _Topic(name=name, topic_id=topic_id, partitions=partitions)
        for (name, topic_id), partitions in by_topic.items()
    ]
    return _Group(group_id=group.group_id, error_code=code, topics=topics)
