"""TxnOffsetCommit: offsets that count only if the producer's transaction commits."""

from kafka.protocol.producer import TxnOffsetCommitResponse

from brokers.access.needs import Needs
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.coordinating import check_not_stale, commit_offsets
from brokers.transactions.machine import Producer
from cursor.groups.changes import CommittedOffset, GroupKey
from cursor.groups.members import Caller

_Topic = TxnOffsetCommitResponse.TxnOffsetCommitResponseTopic


async def handle(call: Call, request: Message) -> Message:
    caller = Caller(request.member_id, request.generation_id, request.group_instance_id)
    producer = Producer(request.producer_id, request.producer_epoch)
    check_not_stale(call, producer, request.group_id)

    async def stage(key: GroupKey, positions: list[CommittedOffset]) -> None:
        call.transaction(request.transactional_id, Needs.PRODUCE)
        await call.core.transactions.stage(key, caller, producer, positions)

    topics = await commit_offsets(call, request.group_id, request.topics, stage, _Topic)
    return TxnOffsetCommitResponse(topics=topics)
