"""ShareAcknowledge: acknowledge records without asking for more, or close the session."""

from brokers.protocols.kafka import sharing
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import error_fields
from brokers.protocols.kafka.declaring import declare
from brokers.protocols.kafka.sharing import SESSION_CODES, partition_id
from cursor.subscriptions.share_sessions import CLOSES
from tierlog.errors import TierlogError

ShareAcknowledgeRequest = declare(
    "ShareAcknowledgeRequest",
    key=79,
    last_version=2,
    flexible_from=0,
    fields=f"""
    group_id                         string?      =null
    member_id                        string?
    share_session_epoch              int32
    is_renew_ack                     bool     2+
    topics                           []AcknowledgeTopic
        topic_id                     uuid
        partitions                   []AcknowledgePartition
            partition_index          int32
            {sharing.ACKNOWLEDGEMENT_BATCHES}
    """,
)
ShareAcknowledgeResponse = declare(
    "ShareAcknowledgeResponse",
    key=79,
    last_version=2,
    flexible_from=0,
    fields=f"""
    throttle_time_ms                 int32
    error_code                       int16
    error_message                    string?      =null
    acquisition_lock_timeout_ms      int32    2+
    responses                        []ShareAcknowledgeTopicResponse
        topic_id                     uuid
        partitions                   []PartitionData
            partition_index          int32
            error_code               int16
            error_message            string?      =null
            {sharing.CURRENT_LEADER}
    {sharing.NODE_ENDPOINTS}
    """,
)


async def handle(call: Call, request: Message) -> Message:
    consumers, epoch = call.core.share_consumers, request.share_session_epoch
    try:
        session = consumers.resume(call.sign_in.caller, *sharing.member_of(call, request), epoch)
    except TierlogError as error:
        return ShareAcknowledgeResponse(**error_fields(error, SESSION_CODES))
    named = (
        partition_id(t.topic_id, p.partition_index) for t in request.topics for p in t.partitions
    )
    acked = dict.fromkeys(named) | await sharing.acknowledge(call, session, request)
    if epoch == CLOSES:
        consumers.close(session)
    return ShareAcknowledgeResponse(
        acquisition_lock_timeout_ms=sharing.lock_ms(call, session, acked),
        responses=sharing.by_topic(
            ShareAcknowledgeResponse.ShareAcknowledgeTopicResponse,
            ((each, error_fields(error, SESSION_CODES)) for each, error in acked.items()),
        ),
    )
