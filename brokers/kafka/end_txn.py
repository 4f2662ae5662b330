"""EndTxn: commit or abort. Success means that the decision is stored."""

from kafka.protocol.producer import EndTxnResponse

from brokers.coordinators.transactions import Producer, TransactionKey
from brokers.kafka.call import Call, Message
from brokers.kafka.codes import Code
from brokers.kafka.coordinating import coordinator_code
from tierlog.errors import TierlogError

_FENCED_FROM = 2


async def handle(call: Call, request: Message) -> Message:
    key = TransactionKey(call.namespace, request.transactional_id)
    producer = Producer(request.producer_id, request.producer_epoch)
    call.stragglers.check(call.connection_number, producer)
    try:
        await (await call.coordinators.of_transaction(key)).end(key, producer, request.committed)
    except TierlogError as error:
        return EndTxnResponse(error_code=coordinator_code(error, call.version >= _FENCED_FROM))
    return EndTxnResponse(error_code=Code.NONE)
