"""AddOffsetsToTxn: a group's offsets join the transaction."""

from kafka.protocol.producer import AddOffsetsToTxnResponse

from brokers.access.needs import Needs
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.coordinating import check_not_stale, coordinator_code
from brokers.transactions.machine import Producer, Target
from cursor.groups.group import check_group_id
from tierlog.errors import TierlogError

_FENCED_FROM = 2


async def handle(call: Call, request: Message) -> Message:
    producer = Producer(request.producer_id, request.producer_epoch)
    check_not_stale(call, producer)
    try:
        key = call.transaction(request.transactional_id)
        group = call.group(request.group_id, Needs.CONSUME)
        check_group_id(group.name)
        shard = await call.core.transactions.of(key)
        await shard.add(key, producer, [Target(*group)])
    except TierlogError as error:
        code = coordinator_code(error, call.version >= _FENCED_FROM)
        return AddOffsetsToTxnResponse(error_code=code)
    return AddOffsetsToTxnResponse(error_code=Code.NONE)
