"""SyncGroup: answered when the leader's assignment is stored."""

from kafka.protocol.consumer import SyncGroupResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.coordinating import coordinator_code
from cursor.groups.members import Caller
from tierlog.errors import TierlogError


async def handle(call: Call, request: Message) -> Message:
    caller = Caller(
        request.member_id,
        request.generation_id,
        request.group_instance_id,
        request.protocol_type,
        request.protocol_name,
    )
    assignments = {each.member_id: each.assignment for each in request.assignments}
    try:
        key = call.group(request.group_id)
        assignment = await (await call.core.groups.of(key)).sync(key, caller, assignments)
    except TierlogError as error:
        return SyncGroupResponse(error_code=coordinator_code(error), assignment=b"")
    return SyncGroupResponse(
        error_code=Code.NONE,
        protocol_type=caller.protocol_type,
        protocol_name=caller.protocol,
        assignment=assignment,
    )
