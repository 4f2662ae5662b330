"""DeleteGroups: forget groups that have no members."""

from kafka.protocol.admin import DeleteGroupsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.coordinating import coordinator_code
from cursor.groups.changes import GroupKey
from tierlog.errors import TierlogError


async def handle(call: Call, request: Message) -> Message:
    return DeleteGroupsResponse(
        results=[
            DeleteGroupsResponse.DeletableGroupResult(
                group_id=name, error_code=await _delete(call, name)
            )
            for name in dict.fromkeys(request.groups_names)
        ]
    )


async def _delete(call: Call, name: str) -> int:
    refusal = Code.GROUP_AUTHORIZATION_FAILED
    try:
        async with call.administering("delete_group", name, refusal) as namespace:
            key = GroupKey(namespace, name)
            await (await call.core.groups.of(key)).delete(key)
    except TierlogError as error:
        return coordinator_code(error)
    return Code.NONE
