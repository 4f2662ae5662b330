"""DeleteShareGroupOffsets: delete some subscriptions of a share group that has no members."""

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, error_fields
from brokers.protocols.kafka.coordinating import COORDINATOR_CODES
from brokers.protocols.kafka.declaring import declare
from brokers.protocols.kafka.sharing import check_offered
from brokers.protocols.kafka.topic_ids import kafka_id
from brokers.subscriptions.share_groups import IdleGroup
from cursor.groups.changes import GroupKey
from tierlog.errors import TierlogError

DeleteShareGroupOffsetsRequest = declare(
    "DeleteShareGroupOffsetsRequest",
    key=92,
    last_version=0,
    flexible_from=0,
    fields="""
    group_id        string
    topics          []Topic
        topic_name  string
    """,
)
DeleteShareGroupOffsetsResponse = declare(
    "DeleteShareGroupOffsetsResponse",
    key=92,
    last_version=0,
    flexible_from=0,
    fields="""
    throttle_time_ms   int32
    error_code         int16
    error_message      string?  =null
    responses          []Topic
        topic_name     string
        topic_id       uuid
        error_code     int16
        error_message  string?  =null
    """,
)
_Topic = DeleteShareGroupOffsetsResponse.Topic


async def handle(call: Call, request: Message) -> Message:
    name, refusal = request.group_id, Code.GROUP_AUTHORIZATION_FAILED
    topics = dict.fromkeys(each.topic_name for each in request.topics)
    try:
        deed = call.administering("delete_offsets", name, refusal, detail=", ".join(topics))
        async with deed as namespace:
            check_offered(call)
            async with call.core.share_groups.while_idle(GroupKey(namespace, name)) as group:
                responses = [await _drop(call, group, namespace, topic) for topic in topics]
    except TierlogError as error:
        return DeleteShareGroupOffsetsResponse(**error_fields(error, COORDINATOR_CODES))
    return DeleteShareGroupOffsetsResponse(responses=responses)


async def _drop(call: Call, group: IdleGroup, namespace: str, name: str) -> Message:
    try:
        await group.drop(topic := await call.core.topics.find(namespace, name))
    except TierlogError as error:
        return _Topic(topic_name=name, **error_fields(error, COORDINATOR_CODES))
    return _Topic(topic_name=name, topic_id=kafka_id(topic))
