"""AddPartitionsToTxn: all of the partitions join the transaction, or none does."""

from kafka.protocol.producer import AddPartitionsToTxnResponse

from brokers.coordinators.transactions import Producer, Target, TransactionKey
from brokers.kafka.call import Call, Message
from brokers.kafka.codes import Code
from brokers.kafka.coordinating import coordinator_code, find_topic
from cursor.changes import Slot
from tierlog.errors import TierlogError

_FENCED_FROM = 2
_Topic = AddPartitionsToTxnResponse.fields["results_by_topic_v3_and_below"].data_class
_Partition = _Topic.fields["results_by_partition"].data_class


async def handle(call: Call, request: Message) -> Message:
    key = TransactionKey(call.namespace, request.v3_and_below_transactional_id)
    producer = Producer(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch)
    call.stragglers.check(call.connection_number, producer)
    targets: list[Target] = []
    unknown: dict[Slot, int] = {}
    code: int = Code.OPERATION_NOT_ATTEMPTED
    try:
        for asked in request.v3_and_below_topics:
            topic = await find_topic(call, asked.name)
            for number in asked.partitions:
                if topic and 0 <= number < topic.partitions:
                    targets.append(Target(topic.namespace, topic.name, topic.id, number))
                else:
                    unknown[Slot(asked.name, number)] = Code.UNKNOWN_TOPIC_OR_PARTITION
        if not unknown:
            await (await call.coordinators.of_transaction(key)).add(key, producer, targets)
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
                        partition_error_code=unknown.get(Slot(asked.name, number), code),
                    )
                    for number in asked.partitions
                ],
            )
            for asked in request.v3_and_below_topics
        ]
    )
