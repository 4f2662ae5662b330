"""InitProducerId: a fresh id for an idempotent producer, or a transactional id's next epoch."""

from kafka.protocol.producer import InitProducerIdResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from brokers.protocols.kafka.coordinating import coordinator_code
from brokers.transactions.machine import Producer
from tierlog.errors import TierlogError

_FENCED_FROM = 4
_NOBODY = Producer(-1, -1)


async def handle(call: Call, request: Message) -> Message:
    if request.transactional_id is None:
        try:
            call.namespace(refusal=Code.CLUSTER_AUTHORIZATION_FAILED)
            return _respond(
                Code.NONE, Producer(await call.core.transactions.producer_ids.take(), 0)
            )
        except Refusal as refusal:
            return _respond(refusal.kafka_code, _NOBODY)
        except TierlogError:
            return _respond(Code.COORDINATOR_LOAD_IN_PROGRESS, _NOBODY)
    current = Producer(request.producer_id, request.producer_epoch)
    try:
        key = call.transaction(request.transactional_id)
        shard = await call.core.transactions.of(key)
        producer = await shard.begin_epoch(
            key, request.transaction_timeout_ms, None if current == _NOBODY else current
        )
    except TierlogError as error:
        return _respond(coordinator_code(error, call.version >= _FENCED_FROM), _NOBODY)
    return _respond(Code.NONE, producer)


def _respond(code: int, producer: Producer) -> Message:
    return InitProducerIdResponse(
        error_code=code, producer_id=producer.id, producer_epoch=producer.epoch
    )
