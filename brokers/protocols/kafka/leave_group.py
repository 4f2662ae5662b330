"""LeaveGroup: from a member that stops, or from an operator."""

from kafka.protocol.consumer import LeaveGroupResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.coordinating import coordinator_code
from cursor.groups.members import Caller
from cursor.groups.rebalance import MEMBERS_MAX
from tierlog.errors import Invalid, TierlogError

_BATCHED_FROM = 3


async def handle(call: Call, request: Message) -> Message:
    batched = call.version >= _BATCHED_FROM
    callers = (
        [Caller(each.member_id, instance_id=each.group_instance_id) for each in request.members]
        if batched
        else [Caller(request.member_id)]
    )
    try:
        key = call.group(request.group_id)
        if len(callers) > MEMBERS_MAX:
            raise Invalid(f"a group has at most {MEMBERS_MAX} members")
        errors = await (await call.core.groups.of(key)).leave(key, callers)
    except TierlogError as error:
        return LeaveGroupResponse(error_code=coordinator_code(error), members=[])
    codes = [coordinator_code(error) if error else Code.NONE for error in errors]
    return LeaveGroupResponse(
        error_code=Code.NONE if batched else codes[0],
        members=[
            LeaveGroupResponse.MemberResponse(
                member_id=caller.member_id, group_instance_id=caller.instance_id, error_code=code
            )
            for caller, code in zip(callers, codes, strict=True)
        ],
    )
