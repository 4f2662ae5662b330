"""DescribeGroups: each group's state and members."""

from kafka.protocol.admin import DescribeGroupsResponse

from brokers.protocols.kafka import operations
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, error_message
from brokers.protocols.kafka.coordinating import coordinator_code
from cursor.groups.errors import UnknownGroup
from cursor.groups.rebalance import Phase
from cursor.groups.reconcile import State
from tierlog.errors import TierlogError

_NOT_FOUND_FROM = 6
"""Earlier versions describe an unknown group as dead."""
_CLASSIC_STATES: dict[str, str] = {
    State.ASSIGNING: Phase.JOINING,
    State.RECONCILING: Phase.ASSIGNING,
}
"""Tools that know only this request can show a group of the consumer protocol too."""
_Group = DescribeGroupsResponse.DescribedGroup


async def handle(call: Call, request: Message) -> Message:
    groups = [await _describe(call, name) for name in dict.fromkeys(request.groups)]
    for group in groups if request.include_authorized_operations else ():
        if group.error_code == Code.NONE:
            group.authorized_operations = operations.on_group(call, group.group_id)
    return DescribeGroupsResponse(groups=groups)


async def _describe(call: Call, name: str) -> Message:
    try:
        key = call.group(name)
        view = await (await call.core.groups.of(key)).describe(key)
    except TierlogError as error:
        dead = isinstance(error, UnknownGroup)
        return _Group(
            error_code=Code.NONE
            if dead and call.version < _NOT_FOUND_FROM
            else coordinator_code(error),
            error_message=error_message(error),
            group_id=name,
            group_state="Dead" if dead else "",
            protocol_type="",
            protocol_data="",
            members=[],
        )
    return _Group(
        error_code=Code.NONE,
        group_id=name,
        group_state=_CLASSIC_STATES.get(view.state, view.state),
        protocol_type=view.protocol_type,
        protocol_data=view.protocol,
        members=[
            _Group.DescribedGroupMember(
                member_id=member.member_id,
                group_instance_id=member.instance_id,
                client_id=member.client_id,
                client_host=f"/{member.client_host}",
                member_metadata=member.metadata,
                member_assignment=member.assignment,
            )
            for member in view.members
        ],
    )
