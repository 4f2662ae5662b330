"""TxnOffsetCommit: offsets that count only if the producer's transaction commits."""

from functools import partial

from kafka.protocol.producer import TxnOffsetCommitResponse

from brokers.coordinators.transactions import Producer
from brokers.kafka.call import Call, Message
from brokers.kafka.coordinating import commit_offsets
from cursor.changes import GroupKey
from cursor.members import Caller

_Topic = TxnOffsetCommitResponse.TxnOffsetCommitResponseTopic


async def handle(call: Call, request: Message) -> Message:
    key = GroupKey(call.namespace, request.group_id)
    caller = Caller(request.member_id, request.generation_id, request.group_instance_id)
    producer = Producer(request.producer_id, request.producer_epoch)
    call.stragglers.check(call.connection_number, producer, key.name)
    stage = partial(call.coordinators.stage, key, caller, producer)
    return TxnOffsetCommitResponse(topics=await commit_offsets(call, request.topics, stage, _Topic))
