"""AddOffsetsToTxn: a group's offsets join the transaction."""

from kafka.protocol.producer import AddOffsetsToTxnResponse

from brokers.coordinators.transactions import Producer, Target, TransactionKey
from brokers.kafka.call import Call, Message
from brokers.kafka.codes import Code
from brokers.kafka.coordinating import coordinator_code
from cursor.groups import check_group_id
from tierlog.errors import TierlogError

_FENCED_FROM = 2


async def handle(call: Call, request: Message) -> Message:
    key = TransactionKey(call.namespace, request.transactional_id)
    producer = Producer(request.producer_id, request.producer_epoch)
    call.stragglers.check(call.connection_number, producer)
    try:
        check_group_id(request.group_id)
        shard = await call.coordinators.of_transaction(key)
        await shard.add(key, producer, [Target(call.namespace, request.group_id)])
    except TierlogError as error:
        code = coordinator_code(error, call.version >= _FENCED_FROM)
        return AddOffsetsToTxnResponse(error_code=code)
    return AddOffsetsToTxnResponse(error_code=Code.NONE)
