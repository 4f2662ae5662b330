"""DescribeTransactions: each transactional id's producer, state and partitions."""

from kafka.protocol.admin import DescribeTransactionsResponse

from brokers.access.needs import Needs
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.coordinating import coordinator_code
from brokers.transactions.errors import UnknownTransaction
from tierlog.errors import TierlogError

_State = DescribeTransactionsResponse.TransactionState


async def handle(call: Call, request: Message) -> Message:
    names = dict.fromkeys(request.transactional_ids)
    return DescribeTransactionsResponse(
        transaction_states=[await _describe(call, name) for name in names]
    )


async def _describe(call: Call, name: str) -> Message:
    try:
        key = call.transaction(name)
        transaction = await (await call.core.transactions.of(key)).describe(key)
        if not call.is_own(transaction):
            raise UnknownTransaction("there is no such transactional id")
    except TierlogError as error:
        unknown = isinstance(error, UnknownTransaction)
        code = Code.TRANSACTIONAL_ID_NOT_FOUND if unknown else coordinator_code(error)
        return _State(error_code=code, transactional_id=name, producer_id=-1, producer_epoch=-1)
    by_topic: dict[str, list[int]] = {}
    for target in transaction.targets:
        if target.topic_id and call.may(target.name, Needs.DESCRIBE):
            by_topic.setdefault(target.name, []).append(target.partition)
    return _State(
        error_code=Code.NONE,
        transactional_id=name,
        transaction_state=transaction.phase.value,
        transaction_timeout_ms=transaction.timeout_ms,
        transaction_start_time_ms=transaction.began_ms,
        producer_id=transaction.producer.id,
        producer_epoch=transaction.producer.epoch,
        topics=[
            _State.TopicData(topic=topic, partitions=numbers) for topic, numbers in by_topic.items()
        ],
    )
