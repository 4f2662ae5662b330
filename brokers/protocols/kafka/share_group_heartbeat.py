"""ShareGroupHeartbeat: how a member of a share group joins, learns its partitions, and leaves."""

from uuid import UUID

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import error_fields
from brokers.protocols.kafka.coordinating import COORDINATOR_CODES
from brokers.protocols.kafka.declaring import declare
from brokers.protocols.kafka.sharing import share_group
from cursor.groups.members import ID_CHARS_MAX
from cursor.groups.shares import ShareBeat
from tierlog.errors import TierlogError

ShareGroupHeartbeatRequest = declare(
    "ShareGroupHeartbeatRequest",
    key=76,
    last_version=1,
    flexible_from=0,
    fields="""
    group_id                string
    member_id               string
    member_epoch            int32
    rack_id                 string?    =null
    subscribed_topic_names  []string?  =null
    """,
)
ShareGroupHeartbeatResponse = declare(
    "ShareGroupHeartbeatResponse",
    key=76,
    last_version=1,
    flexible_from=0,
    fields="""
    throttle_time_ms        int32
    error_code              int16
    error_message           string?      =null
    member_id               string?      =null
    member_epoch            int32
    heartbeat_interval_ms   int32
    assignment              Assignment?  =null
        topic_partitions    []TopicPartitions
            topic_id        uuid
            partitions      []int32
    """,
)
_Assignment = ShareGroupHeartbeatResponse.Assignment


async def handle(call: Call, request: Message) -> Message:
    topics = request.subscribed_topic_names
    beat = ShareBeat(
        request.member_id,
        request.member_epoch,
        None if topics is None else tuple(topics),
        request.rack_id,
        call.client_id[:ID_CHARS_MAX],
        call.peer_host,
    )
    try:
        key = share_group(call, request.group_id)
        for topic in topics or ():
            call.namespace(topic)
        answer = await call.core.share_groups.heartbeat(key, beat, call.may)
    except TierlogError as error:
        return ShareGroupHeartbeatResponse(**error_fields(error, COORDINATOR_CODES))
    assigned = [
        _Assignment.TopicPartitions(topic_id=UUID(each.id), partitions=list(range(each.partitions)))
        for each in answer.assignment or ()
    ]
    return ShareGroupHeartbeatResponse(
        member_id=beat.member_id,
        member_epoch=answer.epoch,
        heartbeat_interval_ms=answer.interval_ms,
        assignment=None if answer.assignment is None else _Assignment(topic_partitions=assigned),
    )
