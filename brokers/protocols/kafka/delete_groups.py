"""DeleteGroups: forget groups that have no members."""

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, error_fields
from brokers.protocols.kafka.coordinating import COORDINATOR_CODES
from brokers.protocols.kafka.declaring import declare
from cursor.groups.changes import GroupKey
from tierlog.errors import TierlogError

DeleteGroupsRequest = declare(
    "DeleteGroupsRequest", key=42, last_version=3, flexible_from=2, fields="groups_names []string"
)
DeleteGroupsResponse = declare(
    "DeleteGroupsResponse",
    key=42,
    last_version=3,
    flexible_from=2,
    fields="""
    throttle_time_ms   int32
    results            []DeletableGroupResult
        group_id       string
        error_code     int16
        error_message  string?  3+  =null
    """,
)


async def handle(call: Call, request: Message) -> Message:
    return DeleteGroupsResponse(
        results=[
            DeleteGroupsResponse.DeletableGroupResult(
                group_id=name, **error_fields(await _delete(call, name), COORDINATOR_CODES)
            )
            for name in dict.fromkeys(request.groups_names)
        ]
    )


async def _delete(call: Call, name: str) -> TierlogError | None:
    refusal = Code.GROUP_AUTHORIZATION_FAILED
    try:
        async with call.administering("delete_group", name, refusal) as namespace:
            key = GroupKey(namespace, name)
            shard = await call.core.groups.of(key)
            # Or a share group that is used again would skip records, for want of its start.
            if not await call.core.share_groups.delete(key, keep_settings=True):
                await shard.delete(key)
    except TierlogError as error:
        return error
    return None
