"""Produce: batches for many partitions, each with an outcome of its own."""

import asyncio
import math
from functools import partial

from brokers.access.needs import Needs
from brokers.core.publish_session import Write
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from brokers.protocols.kafka.produce_request import BY_ID_FROM, Produce
from brokers.protocols.kafka.produce_response import encode_response
from brokers.protocols.kafka.topic_ids import unknown_id
from tierlog.errors import OutcomeUnknown

TIMEOUT_SECONDS_MIN = 1
TIMEOUT_SECONDS_MAX = 120


def handle(call: Call, request: Produce) -> asyncio.Future[Message]:
    """The connection starts the next Produce at once."""
    response: asyncio.Future[Message] = call.publishing.loop.create_future()
    respond = partial(_respond, call, call.version, request, response)
    try:
        if request.acks not in (-1, 0, 1):
            raise Refusal(Code.INVALID_REQUIRED_ACKS, f"acks is 0, 1 or -1, not {request.acks}")
        if request.joins:
            call.transaction(request.joins, Needs.PRODUCE)
    except Refusal as refusal:
        for write in request.writes:
            write.error = refusal.with_traceback(None)
        respond(0)
    else:
        seconds = min(max(request.timeout_ms / 1000, TIMEOUT_SECONDS_MIN), TIMEOUT_SECONDS_MAX)
        writes = _named(call, request.writes) if call.version >= BY_ID_FROM else request.writes
        call.publishing.publish(
            call.sign_in.caller, writes, seconds, respond, request.joins or None
        )
    return response


def _named(call: Call, writes: list[Write]) -> list[Write]:
    """Puts names in place of the topics' ids. Those with an unknown id are refused and left out."""
    by_id, namespace, named = call.core.topics.by_id, call.sign_in.caller.namespace, []
    for write in writes:
        if (topic := by_id.get(write.topic)) and topic.namespace == namespace:
            write.topic = topic.name
            named.append(write)
        else:
            write.error = unknown_id(write.topic)
    return named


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
