"""EndTxn: commit or abort. Success means that the decision is stored.

From version 5 on it also raises the epoch, and so no late copy can end the next transaction.
"""

from kafka.protocol.producer import EndTxnResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.coordinating import check_not_stale, coordinator_code
from brokers.transactions.machine import Producer
from tierlog.errors import TierlogError

_FENCED_FROM = 2
_RENEWS_FROM = 5


async def handle(call: Call, request: Message) -> Message:
    producer = Producer(request.producer_id, request.producer_epoch)
    renews = call.version >= _RENEWS_FROM
    if not renews or call.core.cluster.format.current < 2:
        check_not_stale(call, producer)
    try:
        key = call.transaction(request.transactional_id)
        successor = await call.core.transactions.end(key, producer, request.committed, renews)
    except TierlogError as error:
        return EndTxnResponse(error_code=coordinator_code(error, call.version >= _FENCED_FROM))
    producer_id, epoch = successor or (-1, -1)
    return EndTxnResponse(error_code=Code.NONE, producer_id=producer_id, producer_epoch=epoch)
