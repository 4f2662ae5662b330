"""JoinGroup: answered when the rebalance has gathered its members."""

from kafka.protocol.consumer import JoinGroupResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.coordinating import coordinator_code
from cursor.groups.changes import Profile
from cursor.groups.errors import MemberIdRequired, WrongGroupType
from cursor.groups.members import ID_CHARS_MAX
from tierlog.errors import TierlogError

_TWO_STEP_JOIN_FROM = 4
_NULL_PROTOCOL_FROM = 7
_SKIPS_ASSIGNMENT_FROM = 9
_Peer = JoinGroupResponse.JoinGroupResponseMember


async def handle(call: Call, request: Message) -> Message:
    rebalance_timeout_ms = (
        request.rebalance_timeout_ms if call.version else request.session_timeout_ms
    )
    profile = Profile(
        instance_id=request.group_instance_id,
        client_id=call.client_id[:ID_CHARS_MAX],
        client_host=call.peer_host,
        session_timeout_ms=request.session_timeout_ms,
        rebalance_timeout_ms=rebalance_timeout_ms,
        protocols=tuple((each.name, each.metadata) for each in request.protocols),
    )
    invite = call.version >= _TWO_STEP_JOIN_FROM
    try:
        key = call.group(request.group_id)
        shard = await call.core.groups.of(key)
        joined = await shard.join(
            key, request.member_id, request.protocol_type, profile, invite, call.may
        )
    except TierlogError as error:
        is_other_kind = isinstance(error, WrongGroupType)
        return JoinGroupResponse(
            error_code=Code.INCONSISTENT_GROUP_PROTOCOL
            if is_other_kind
            else coordinator_code(error),
            generation_id=-1,
            protocol_name=None if call.version >= _NULL_PROTOCOL_FROM else "",
            leader="",
            member_id=error.member_id if isinstance(error, MemberIdRequired) else request.member_id,
            members=[],
        )
    # A leader that knows of its place watches the topics for changes.
    skips = bool(joined.inherited) and call.version >= _SKIPS_ASSIGNMENT_FROM
    return JoinGroupResponse(
        error_code=Code.NONE,
        protocol_type=request.protocol_type,
        generation_id=joined.generation,
        protocol_name=joined.protocol,
        leader=joined.member_id if skips else joined.leader,
        skip_assignment=skips,
        member_id=joined.member_id,
        members=[
            _Peer(member_id=member_id, group_instance_id=instance_id, metadata=metadata)
            for member_id, instance_id, metadata in (joined.inherited if skips else joined.peers)
        ],
    )
