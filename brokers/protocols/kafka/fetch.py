"""Fetch: a long poll over many partitions."""

from brokers.core.long_poll import Share, Terms
from brokers.memory.pool import NoRoom
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.fetch_response import encode_response
from tierlog.api.errors import Throttled
from tierlog.runtime.network import Buffer

REPLY_BYTES_MAX = 8 << 20
WAIT_SECONDS_MAX = 30
THROTTLED_SECONDS = 1
READ_COMMITTED = 1


async def handle(call: Call, request: Message) -> list[Buffer]:
    # Sessions are declined: every reply has session id 0, and every request must be whole.
    if request.session_epoch > 0:
        return encode_response(call.version, [], Code.FETCH_SESSION_ID_NOT_FOUND)
    unique: dict[tuple[str, int], Share] = {}
    for topic in request.topics:
        for asked in topic.partitions:
            share = Share(
                topic.topic, asked.partition, asked.fetch_offset, asked.partition_max_bytes
            )
            unique.setdefault((share.topic, share.number), share)
    shares = list(unique.values())
    terms = Terms(
        request.min_bytes,
        min(request.max_bytes, REPLY_BYTES_MAX),
        min(request.max_wait_ms / 1000, WAIT_SECONDS_MAX),
        request.isolation_level == READ_COMMITTED,
    )
    try:
        pause_seconds = await call.reading.poll(call.sign_in.caller, shares, terms)
    except Throttled:
        shares, pause_seconds = [], THROTTLED_SECONDS
    except NoRoom:
        shares, pause_seconds = [], 0
    for share in shares:
        if share.error:
            call.core.meters.failed("kafka", "Fetch", share.error.code)
    return encode_response(call.version, shares, throttle_ms=call.throttle(pause_seconds))
