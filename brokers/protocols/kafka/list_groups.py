"""ListGroups: the groups that this broker coordinates. A client asks every broker."""

from kafka.protocol.admin import ListGroupsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from tierlog.errors import TierlogError


async def handle(call: Call, request: Message) -> Message:
    try:
        namespace = call.namespace(refusal=Code.GROUP_AUTHORIZATION_FAILED, of="groups")
        shards = await call.core.groups.led_here()
        views = [view for shard in shards for view in await shard.overview(namespace)]
    except Refusal as refusal:
        return ListGroupsResponse(error_code=refusal.kafka_code, groups=[])
    except TierlogError:
        return ListGroupsResponse(error_code=Code.COORDINATOR_LOAD_IN_PROGRESS, groups=[])
    states = {state.lower() for state in request.states_filter}
    types = {kind.lower() for kind in request.types_filter}
    return ListGroupsResponse(
        error_code=Code.NONE,
        groups=[
            ListGroupsResponse.ListedGroup(
                group_id=view.name,
                protocol_type=view.protocol_type,
                group_state=view.state,
                group_type=view.type,
            )
            for view in views
            if call.may(view.name, of="groups")
            and (not states or view.state.lower() in states)
            and (not types or view.type in types)
        ],
    )
