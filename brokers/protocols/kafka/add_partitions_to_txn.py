"""AddPartitionsToTxn: all of the partitions join the transaction, or none does."""

from kafka.protocol.producer import AddPartitionsToTxnResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.coordinating import check_not_stale, coordinator_code, find_topic
from brokers.transactions.machine import Producer, Target
from cursor.groups.changes import Slot
from tierlog.errors import TierlogError

_FENCED_FROM = 2
_BATCHED_FROM = 4
_Transaction = AddPartitionsToTxnResponse.fields["results_by_transaction"].data_class
_Topic = AddPartitionsToTxnResponse.fields["results_by_topic_v3_and_below"].data_class
_Partition = _Topic.fields["results_by_partition"].data_class


async def handle(call: Call, request: Message) -> Message:
    if call.version < _BATCHED_FROM:
        producer = Producer(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch)
        name, topics = request.v3_and_below_transactional_id, request.v3_and_below_topics
        results = await _add(call, name, producer, topics, verify_only=False)
        return AddPartitionsToTxnResponse(results_by_topic_v3_and_below=results)
    transactions = []
    for each in request.transactions:
        name, producer = each.transactional_id, Producer(each.producer_id, each.producer_epoch)
        results = await _add(call, name, producer, each.topics, each.verify_only)
        transactions.append(_Transaction(transactional_id=name, topic_results=results))
    return AddPartitionsToTxnResponse(error_code=Code.NONE, results_by_transaction=transactions)


async def _add(
    call: Call, name: str, producer: Producer, topics: list[Message], verify_only: bool
) -> list[Message]:
    if not verify_only:
        check_not_stale(call, producer)
    targets: list[Target] = []
    refused: dict[Slot, int] = {}
    code: int = Code.OPERATION_NOT_ATTEMPTED
    try:
        key = call.transaction(name)
        for asked in topics:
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
            shard = await call.core.transactions.of(key)
            if verify_only:
                for target in await shard.missing(key, producer, targets):
                    refused[Slot(target.name, target.partition)] = Code.TRANSACTION_ABORTABLE
            else:
                await shard.add(key, producer, targets)
            code = Code.NONE
    except TierlogError as error:
        code = coordinator_code(error, call.version >= _FENCED_FROM)
    return [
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
        for asked in topics
    ]
