"""Fetch: a long poll over many partitions."""

from brokers.core.long_poll import Share, Terms
from brokers.memory.pool import NoRoom
from brokers.protocols.kafka import epochs
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from brokers.protocols.kafka.fetch_response import BY_ID_FROM, Fetched, encode_response
from brokers.protocols.kafka.topic_ids import topic_by_id, unknown_id
from metadata.topics.topic import Topic, UnknownTopic
from tierlog.api.errors import Throttled
from tierlog.runtime.network import Buffer

REPLY_BYTES_MAX = 8 << 20
WAIT_SECONDS_MAX = 30
THROTTLED_SECONDS = 1
READ_COMMITTED = 1
_EPOCHS_FROM = 9


async def handle(call: Call, request: Message) -> list[Buffer]:
    # Sessions are declined: every reply has session id 0, and every request must be whole.
    if request.session_epoch > 0:
        return encode_response(call.version, [], Code.FETCH_SESSION_ID_NOT_FOUND)
    seen: set[tuple[bytes, int]] = set()
    wanted = [_wanted(call, asked, seen) for asked in request.topics]
    topics = [fetched for _, fetched in wanted if fetched.shares]
    shares = [share for fetched in topics for share in fetched.shares if not share.error]
    terms = Terms(
        request.min_bytes,
        min(request.max_bytes, REPLY_BYTES_MAX),
        min(request.max_wait_ms / 1000, WAIT_SECONDS_MAX) if len(shares) == len(seen) else 0,
        request.isolation_level == READ_COMMITTED,
    )
    try:
        pause_seconds = await call.reading.poll(call.sign_in.caller, shares, terms)
    except Throttled:
        topics, pause_seconds = [], THROTTLED_SECONDS
    except NoRoom:
        topics, pause_seconds = [], 0
    else:
        for topic, fetched in wanted:
            _review(call, topic, fetched.shares)
    return encode_response(call.version, topics, throttle_ms=call.throttle(pause_seconds))


def _wanted(
    call: Call, asked: Message, seen: set[tuple[bytes, int]]
) -> tuple[Topic | None, Fetched]:
    """Without the partitions that are in `seen`. Those that are refused have their errors."""
    topic = refusal = None
    if call.version < BY_ID_FROM:
        label = asked.topic.encode()
        topic = call.core.topics.get(call.sign_in.caller.namespace, asked.topic)
    else:
        label = asked.topic_id.bytes if asked.topic_id else bytes(16)
        try:
            topic = topic_by_id(call, asked.topic_id)
        except Refusal as unknown:
            refusal = unknown.with_traceback(None)
    name, shares, current = topic.name if topic else asked.topic, [], epochs.NONE
    for each in asked.partitions:
        if (label, each.partition) in seen:
            continue
        seen.add((label, each.partition))
        if topic and each.current_leader_epoch != current:
            current = each.current_leader_epoch
            refusal = _fence(call, topic, current)
        shares.append(
            Share(name, each.partition, each.fetch_offset, each.partition_max_bytes, refusal)
        )
    has_epochs = topic and call.version >= _EPOCHS_FROM
    epoch = epochs.batch_epoch(call.core, topic) if topic and has_epochs else epochs.NONE
    return topic, Fetched(label, epoch, shares)


def _fence(call: Call, topic: Topic, epoch: int) -> Refusal | None:
    try:
        epochs.check_leader_epoch(call.core, topic, epoch)
    except Refusal as refusal:
        return refusal.with_traceback(None) if call.may(topic.name) else None
    return None


def _review(call: Call, topic: Topic | None, shares: list[Share]) -> None:
    """The poll goes by name, and another topic may have taken the name meanwhile."""
    is_gone = topic is None or topic.id not in call.core.topics.by_id
    for share in shares:
        if is_gone and not share.error:
            by_id = topic and call.version >= BY_ID_FROM
            share.error = (
                unknown_id(topic.id) if topic and by_id else UnknownTopic.named(share.topic)
            )
        if share.error:
            call.core.meters.failed("kafka", "Fetch", share.error.code)
