"""EndTxn: commit or abort. Success means that the decision is stored."""

from kafka.protocol.producer import EndTxnResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.coordinating import check_not_stale, coordinator_code
from brokers.transactions.machine import Producer
from tierlog.errors import TierlogError

_FENCED_FROM = 2


async def handle(call: Call, request: Message) -> Message:
    producer = Producer(request.producer_id, request.producer_epoch)
    check_not_stale(call, producer)
    try:
        key = call.transaction(request.transactional_id)
        await (await call.core.transactions.of(key)).end(key, producer, request.committed)
    except TierlogError as error:
        return EndTxnResponse(error_code=coordinator_code(error, call.version >= _FENCED_FROM))
    return EndTxnResponse(error_code=Code.NONE)
