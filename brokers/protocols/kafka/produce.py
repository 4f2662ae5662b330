"""Produce: batches for many partitions, each with an outcome of its own."""

import asyncio
import math

from brokers.core.publish_session import Write
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from brokers.protocols.kafka.decoding import Malformed
from brokers.protocols.kafka.produce_response import encode_response
from tierlog.errors import OutcomeUnknown

BATCHES_MAX = 10_000
TIMEOUT_SECONDS_MIN = 1
TIMEOUT_SECONDS_MAX = 120
_NO_RECORDS = memoryview(b"")


def handle(call: Call, request: Message) -> asyncio.Future[Message]:
    response: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
    acks, version = request.acks, call.version
    topics = [
        (t.name, [Write(t.name, p.index, p.records or _NO_RECORDS) for p in t.partition_data])
        for t in request.topic_data
    ]
    writes = [write for _, own in topics for write in own]
    if len(writes) > BATCHES_MAX:
        raise Malformed(f"a Produce request holds more than {BATCHES_MAX} batches")

    def respond(pause_seconds: float) -> None:
        failure = None
        for write in writes:
            if write.offset < 0:
                failure = write.error or OutcomeUnknown("a write was not acknowledged in time")
                call.core.meters.failed("kafka", "Produce", failure.code)
        # With acks=0, a closed connection is the only way to tell the client of an error.
        throttle_ms = math.ceil(1000 * pause_seconds)
        response.set_result([encode_response(version, topics, throttle_ms)] if acks else failure)

    if acks in (-1, 0, 1):
        seconds = min(max(request.timeout_ms / 1000, TIMEOUT_SECONDS_MIN), TIMEOUT_SECONDS_MAX)
        call.publishing.publish(call.sign_in.caller, writes, seconds, respond)
    else:
        for write in writes:
            write.error = Refusal(Code.INVALID_REQUIRED_ACKS, f"acks is 0, 1 or -1, not {acks}")
        respond(0)
    return response
