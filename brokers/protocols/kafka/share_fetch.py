"""ShareFetch: acknowledge records, and then wait to acquire more."""

from brokers.core.share_consumer import Acquired, Fetched, Room
from brokers.memory.pool import NoRoom
from brokers.protocols.kafka import sharing
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import error_fields
from brokers.protocols.kafka.declaring import declare
from brokers.protocols.kafka.fetch import REPLY_BYTES_MAX, THROTTLED_SECONDS, WAIT_SECONDS_MAX
from brokers.protocols.kafka.sharing import SESSION_CODES, partition_id
from cursor.groups.share_settings import DELIVERY_COUNT_MAX
from cursor.subscriptions.share_sessions import CLOSES, OPENS, ShareSession
from tierlog.api.errors import Throttled
from tierlog.errors import Invalid, TierlogError
from tierlog.names import PartitionId

ShareFetchRequest = declare(
    "ShareFetchRequest",
    key=78,
    last_version=2,
    flexible_from=0,
    fields=f"""
    group_id                         string?      =null
    member_id                        string?
    share_session_epoch              int32
    max_wait_ms                      int32
    min_bytes                        int32
    max_bytes                        int32        =0x7fffffff
    max_records                      int32
    batch_size                       int32
    share_acquire_mode               int8     2+
    is_renew_ack                     bool     2+
    topics                           []FetchTopic
        topic_id                     uuid
        partitions                   []FetchPartition
            partition_index          int32
            {sharing.ACKNOWLEDGEMENT_BATCHES}
    forgotten_topics_data            []ForgottenTopic
        topic_id                     uuid
        partitions                   []int32
    """,
)
ShareFetchResponse = declare(
    "ShareFetchResponse",
    key=78,
    last_version=2,
    flexible_from=0,
    fields=f"""
    throttle_time_ms                 int32
    error_code                       int16
    error_message                    string?  =null
    acquisition_lock_timeout_ms      int32
    responses                        []ShareFetchableTopicResponse
        topic_id                     uuid
        partitions                   []PartitionData
            partition_index          int32
            error_code               int16
            error_message            string?  =null
            acknowledge_error_code   int16
            acknowledge_error_message  string?  =null
            {sharing.CURRENT_LEADER}
            records                  bytes
            acquired_records         []AcquiredRecords
                first_offset         int64
                last_offset          int64
                delivery_count       int16
    {sharing.NODE_ENDPOINTS}
    """,
)
ACQUIRED_MAX = 20_000
"""So that a request has room to acknowledge each in its own way."""
_Topic = ShareFetchResponse.ShareFetchableTopicResponse


async def handle(call: Call, request: Message) -> Message:
    try:
        session = _session(call, request)
        refused = _update(call, session, request)
    except TierlogError as error:
        return ShareFetchResponse(**error_fields(error, SESSION_CODES))
    acked = await sharing.acknowledge(call, session, request)
    fetched = Fetched({})
    if request.share_session_epoch == CLOSES:
        call.core.share_consumers.close(session)
    elif request.max_records > 0 and not request.is_renew_ack:
        fetched = await _fetch(call, session, request)
    found = fetched.partitions | refused
    partitions = [
        (each, _fields(call, found.get(each), acked.get(each))) for each in {**found, **acked}
    ]
    return ShareFetchResponse(
        throttle_time_ms=call.throttle(fetched.pause_seconds),
        acquisition_lock_timeout_ms=sharing.lock_ms(call, session, found | acked),
        responses=sharing.by_topic(_Topic, partitions),
    )


def _session(call: Call, request: Message) -> ShareSession:
    caller, consumers = call.sign_in.caller, call.core.share_consumers
    group, member = sharing.member_of(call, request)
    if request.share_session_epoch != OPENS:
        return consumers.resume(caller, group, member, request.share_session_epoch)
    if any(each.acknowledgement_batches for topic in request.topics for each in topic.partitions):
        raise Invalid("the request that opens a share session cannot acknowledge")
    return consumers.open(caller, call.sharing, group, member)


def _update(call: Call, session: ShareSession, request: Message) -> dict[PartitionId, TierlogError]:
    """Returns the partitions that cannot be fetched. They stay, since a client names each once."""
    session.update(
        (partition_id(t.topic_id, p.partition_index) for t in request.topics for p in t.partitions),
        (partition_id(t.topic_id, n) for t in request.forgotten_topics_data for n in t.partitions),
    )
    refused = {}
    for partition in session.fetched:
        try:
            sharing.check_readable(call, partition)
        except TierlogError as error:
            refused[partition] = error.with_traceback(None)
    return refused


async def _fetch(call: Call, session: ShareSession, request: Message) -> Fetched:
    room = Room(min(request.max_records, ACQUIRED_MAX), min(request.max_bytes, REPLY_BYTES_MAX))
    seconds = min(request.max_wait_ms / 1000, WAIT_SECONDS_MAX)
    caller = call.sign_in.caller
    try:
        return await call.core.share_consumers.fetch(caller, call.sharing, session, room, seconds)
    except Throttled:
        return Fetched({}, THROTTLED_SECONDS)
    except NoRoom:
        return Fetched({})


def _fields(
    call: Call, found: Acquired | TierlogError | None, refusal: TierlogError | None
) -> dict[str, object]:
    of_acks = error_fields(refusal, SESSION_CODES).items()
    fields = {"records": b"", **{f"acknowledge_{name}": value for name, value in of_acks}}
    if isinstance(found, TierlogError):
        call.core.meters.failed("kafka", "ShareFetch", found.code)
        return fields | error_fields(found, SESSION_CODES)
    if found:
        fields["records"] = b"".join(found.batches)
        fields["acquired_records"] = [
            (run.start, run.stop - 1, min(count, DELIVERY_COUNT_MAX)) for run, count in found.counts
        ]
    return fields
