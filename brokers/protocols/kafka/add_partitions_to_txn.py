"""AddPartitionsToTxn: all of the partitions join the transaction, or none does."""

from kafka.protocol.producer import AddPartitionsToTxnResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.coordinating import check_not_stale, coordinator_code, find_topic
from brokers.transactions.machine import Producer, Target
from cursor.groups.changes import Slot
from tierlog.errors import TierlogError

_FENCED_FROM = 2
_Topic = AddPartitionsToTxnResponse.fields["results_by_topic_v3_and_below"].data_class
_Partition = _Topic.fields["results_by_partition"].data_class


async def handle(call: Call, request: Message) -> Message:
    producer = Producer(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch)
    check_not_stale(call, producer)
    targets: list[Target] = []
    refused: dict[Slot, int] = {}
    code: int = Code.OPERATION_NOT_ATTEMPTED
    try:
        key = call.transaction(request.v3_and_below_transactional_id)
        for asked in request.v3_and_below_topics:
            allowed = call.may(asked.name)
            topic = await find_topic(call, asked.name) if allowed else None
            for number in asked.partitions:
                if not allowed:
                    refused[Slot(asked.name, number)] = Code.TOPIC_AUTHORIZATION_FAILED
                elif topic and 0 <= number < topic.partitions:
                    targets.append(Target(topic.namespace, topic.name, topic.id, number))
                else:
                    refused[Slot(asked.name, number)] = Code.UNKNOWN_TOPIC_OR_PARTITION
        if not refused:
            await (await call.core.transactions.of(key)).add(key, producer, targets)
            code = Code.NONE
    except TierlogError as error:
        code = coordinator_code(error, call.version >= _FENCED_FROM)
    return AddPartitionsToTxnResponse(
        results_by_topic_v3_and_below=[
            _Topic(
                name=asked.name,
                results_by_partition=[
                    _Partition(
                        partition_index=number,
                        partition_error_code=refused.get(Slot(asked.name, number), code),
                    )
                    for number in asked.partitions
                ],
            )
            for asked in request.v3_and_below_topics
        ]
    )
