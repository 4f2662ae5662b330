"""Routes by which a subscription's consumers get and acknowledge messages, in plain requests."""

from collections.abc import Sequence

from brokers.access.needs import Needs
from brokers.core.consumer import Consumer
from brokers.protocols.http.record_json import data_field, headers_field
from brokers.protocols.http.route import Call, Routes
from brokers.protocols.http.subscriptions import SUBSCRIPTION, subscription_of
from brokers.subscriptions.calls import Delivery
from brokers.subscriptions.ids import message_id, parse_ids
from tierlog.api.subscriptions import (
    Acknowledge,
    Delivered,
    Detach,
    Extend,
    Extended,
    Receive,
    Received,
    Reject,
    Release,
)
from tierlog.records.batch import NO_TIMESTAMP

CONSUMER = SUBSCRIPTION + "/consumers/{consumer}"
_INLINE_MESSAGES_MAX = 1000
ROUTES = Routes()


@ROUTES.add("PUT", CONSUMER, Needs.CONSUME, "Attach a consumer")
async def attach_consumer(call: Call) -> None:
    await (await consumer_of(call)).attach()


@ROUTES.add(
    "DELETE", CONSUMER, Needs.CONSUME, "Detach a consumer, and free what it holds", query=Detach
)
async def detach_consumer(call: Call) -> None:
    failed = call.query(Detach).failed
    await (await consumer_of(call)).detach(failed)


@ROUTES.add("POST", CONSUMER + "/heartbeat", Needs.CONSUME, "Show that a consumer is alive")
async def heartbeat(call: Call) -> None:
    await (await consumer_of(call)).heartbeat()


@ROUTES.add("POST", CONSUMER + "/receive", Needs.CONSUME, "Get messages", Receive)
async def receive_messages(call: Call) -> Received:
    def abandoned() -> bool:
        return call.request.transport is None

    wanted, consumer = await call.body(Receive), await consumer_of(call)
    deliveries = await consumer.receive(
        call.reading, wanted.epoch, wanted.limit, wanted.wait_ms / 1000, abandoned
    )
    return Received(await as_messages(call, deliveries))


@ROUTES.add("POST", CONSUMER + "/ack", Needs.CONSUME, "Acknowledge messages", Acknowledge)
async def ack_messages(call: Call) -> None:
    wanted, consumer = await call.body(Acknowledge), await consumer_of(call)
    await consumer.ack(parse_ids(wanted.ids), wanted.cumulative)


@ROUTES.add("POST", CONSUMER + "/nack", Needs.CONSUME, "Fail messages", Reject)
async def nack_messages(call: Call) -> None:
    wanted, consumer = await call.body(Reject), await consumer_of(call)
    await consumer.nack(parse_ids(wanted.ids), wanted.delay_ms, wanted.reason, wanted.joint)


@ROUTES.add("POST", CONSUMER + "/release", Needs.CONSUME, "Give messages back, uncounted", Release)
async def release_messages(call: Call) -> None:
    wanted, consumer = await call.body(Release), await consumer_of(call)
    await consumer.release(parse_ids(wanted.ids), wanted.delay_ms)


@ROUTES.add("POST", CONSUMER + "/extend", Needs.CONSUME, "Hold messages for longer", Extend)
async def extend_holds(call: Call) -> Extended:
    wanted, consumer = await call.body(Extend), await consumer_of(call)
    return Extended(await consumer.extend(wanted.ids, wanted.hold_ms))


async def as_messages(call: Call, deliveries: Sequence[Delivery]) -> list[Delivered]:
    if len(deliveries) <= _INLINE_MESSAGES_MAX:
        return _messages(deliveries)
    return await call.core.runtime.blocking(_messages, deliveries)


def _messages(deliveries: Sequence[Delivery]) -> list[Delivered]:
    return [
        Delivered(
            id=message_id(each),
            delivery_count=each.count,
            reason=each.reason or None,
            redriven=each.redriven,
            partition=each.partition,
            offset=each.offset,
            timestamp_ms=None if each.timestamp == NO_TIMESTAMP else each.timestamp,
            key=data_field(each.key),
            value=data_field(each.value),
            headers=headers_field(each.headers),
        )
        for each in deliveries
    ]


async def consumer_of(call: Call, name: str = "") -> Consumer:
    topic, definition = await subscription_of(call)
    return call.core.consumer(call.caller, topic, definition, name or call.path("consumer"))
