"""Produce: batches for many partitions, each with an outcome of its own."""

import asyncio
import math
from functools import partial

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from brokers.protocols.kafka.produce_request import Produce
from brokers.protocols.kafka.produce_response import encode_response
from tierlog.errors import OutcomeUnknown

TIMEOUT_SECONDS_MIN = 1
TIMEOUT_SECONDS_MAX = 120


def handle(call: Call, request: Produce) -> asyncio.Future[Message]:
    """The connection starts the next Produce at once."""
    response: asyncio.Future[Message] = call.publishing.loop.create_future()
    respond = partial(_respond, call, call.version, request, response)
    if request.acks in (-1, 0, 1):
        seconds = min(max(request.timeout_ms / 1000, TIMEOUT_SECONDS_MIN), TIMEOUT_SECONDS_MAX)
        call.publishing.publish(call.sign_in.caller, request.writes, seconds, respond)
    else:
        refusal = Refusal(Code.INVALID_REQUIRED_ACKS, f"acks is 0, 1 or -1, not {request.acks}")
        for write in request.writes:
            write.error = refusal
        respond(0)
    return response


def _respond(
    call: Call,
    version: int,
    request: Produce,
    response: asyncio.Future[Message],
    pause_seconds: float,
) -> None:
    failure = None
    for write in request.writes:
        if write.offset < 0:
            failure = write.error or OutcomeUnknown("a write was not acknowledged in time")
            call.core.meters.failed("kafka", "Produce", failure.code)
    if request.acks:
        throttle_ms = math.ceil(1000 * pause_seconds)
        response.set_result([encode_response(version, request.topics, throttle_ms)])
    else:
        # A closed connection is the only way to tell such a client of an error.
        response.set_result(failure)
