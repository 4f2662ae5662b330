"""Heartbeat: keeps a member's session, and tells it of a rebalance."""

from kafka.protocol.consumer import HeartbeatResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.coordinating import coordinator_code
from cursor.groups.members import Caller
from tierlog.errors import TierlogError


async def handle(call: Call, request: Message) -> Message:
    caller = Caller(request.member_id, request.generation_id, request.group_instance_id)
    try:
        key = call.group(request.group_id)
        await (await call.core.groups.of(key)).heartbeat(key, caller)
    except TierlogError as error:
        return HeartbeatResponse(error_code=coordinator_code(error))
    return HeartbeatResponse(error_code=Code.NONE)
