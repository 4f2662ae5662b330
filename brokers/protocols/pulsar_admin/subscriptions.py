"""Listing, creating, moving and deleting subscriptions. Each is one of the whole topic."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace
from pyroaring import BitMap64

from brokers.access.needs import Needs
from brokers.protocols.pulsar.errors import NotOffered
from brokers.protocols.pulsar.names import Named
from brokers.protocols.pulsar.producer import LEDGER
from brokers.protocols.pulsar_admin.call import (
    SUBSCRIPTION,
    TOPIC,
    AdminCall,
    InUse,
    Table,
    reached,
)
from brokers.protocols.pulsar_admin.entries import Entries
from brokers.protocols.pulsar_admin.messages import POSITION_MAX, position
from cursor.subscriptions.changes import unpack
from cursor.subscriptions.definition import Definition
from metadata.topics.topic import Topic
from tierlog.api.subscriptions import Subscribe
from tierlog.errors import AlreadyExists, Unavailable
from tierlog.runtime.tasks import each_of, gather

ROUTES = Table()
_END = 2**63 - 1


class Start(msgspec.Struct, rename="camel"):
    """A message's id. The default one stands for the end."""

    ledger_id: int = _END
    entry_id: int = _END
    batch_index: int = -1
    excluded: bool = False
    properties: dict[str, Any] | None = None

    @property
    def is_earliest(self) -> bool:
        return self.ledger_id < LEDGER

    @property
    def is_latest(self) -> bool:
        return self.ledger_id > LEDGER


@ROUTES.add("GET", TOPIC + "/subscriptions", Needs.CONSUME)
async def list_subscriptions(call: AdminCall) -> object:
    definitions = await call.core.subscriptions.definitions.current((await call.named()).topic.id)
    return [each.name for each in definitions if call.may(each.name, "groups")]


@ROUTES.add("PUT", SUBSCRIPTION, Needs.CONSUME)
async def create_subscription(call: AdminCall) -> None:
    start, name = await call.message(Start, Start()), call.path("subscription")
    if start.properties:
        raise NotOffered.feature("properties of subscriptions")
    subscriptions, named = call.core.subscriptions, await call.named(creates=True)
    if await subscriptions.definitions.load(named.topic, name):
        raise AlreadyExists(f"subscription {name!r} already exists")
    offset = await _offset_of(call, named, start)
    wanted = Subscribe(start="latest" if start.is_latest else "earliest")
    definition = await subscriptions.ensure(named.topic, name, wanted, call.caller)
    if not (start.is_earliest or start.is_latest):
        await subscriptions.seek(named.topic, definition, _numbers(named), offset, None)


@ROUTES.add("DELETE", SUBSCRIPTION, Needs.ADMIN, "force")
async def delete_subscription(call: AdminCall) -> None:
    subscriptions, topic = call.core.subscriptions, await call.whole("a subscription")
    definition = await call.definition(topic)
    if not call.flag("force"):
        standings = await subscriptions.describe(topic, definition)
        if any(reached(standing).held for standing in standings):
            raise InUse(f"subscription {definition.name!r} has consumers")
    await subscriptions.delete(topic, definition)


@ROUTES.add("POST", SUBSCRIPTION + "/resetcursor", Needs.CONSUME)
async def seek_subscription(call: AdminCall) -> None:
    start, named = await call.message(Start), await call.named()
    definition, offset = await call.definition(named.topic), await _offset_of(call, named, start)
    await call.core.subscriptions.seek(named.topic, definition, _numbers(named), offset, None)


@ROUTES.add("POST", SUBSCRIPTION + "/resetcursor/{timestamp}", Needs.CONSUME)
async def seek_subscription_by_time(call: AdminCall) -> None:
    named, time_ms = await call.named(), max(0, call.number("timestamp"))
    definition = await call.definition(named.topic)
    await call.core.subscriptions.seek(named.topic, definition, _numbers(named), None, time_ms)


@ROUTES.add("POST", SUBSCRIPTION + "/skip_all", Needs.CONSUME)
async def clear_backlog(call: AdminCall) -> None:
    named = await call.named()
    floors = dict.fromkeys(_numbers(named), _END)
    await _acknowledge(call, named.topic, await call.definition(named.topic), floors)


@ROUTES.add("POST", SUBSCRIPTION + "/skip/{count}", Needs.CONSUME)
async def skip_messages(call: AdminCall) -> None:
    """As in Pulsar, a batch counts as one."""
    (topic, number), count = await call.one_partition(), position(call, "count", POSITION_MAX)
    definition, entries = await call.definition(topic), Entries(call, topic, number)
    acks = (await call.core.subscriptions.acks(topic, definition))[number]
    end = (await entries.bounds()).stop  # Before the count, so that it takes no later message.
    last = await entries.nth(acks.floor, count, unpack(acks.beyond))
    await _acknowledge(call, topic, definition, {number: last.end if last else end})


@ROUTES.add("POST", SUBSCRIPTION + "/expireMessages/{seconds}", Needs.CONSUME)
async def expire_messages(call: AdminCall) -> None:
    core, named = call.core, await call.named()
    topic, numbers = named.topic, _numbers(named)
    time_ms = max(0, core.runtime.clock.now_ms() - 1000 * position(call, "seconds", 2**31 - 1))

    async def floor(number: int) -> int:
        return await core.reader.offset_at(call.caller, topic, number, time_ms)

    definition, floors = await call.definition(topic), await each_of(numbers, floor, gather)
    await _acknowledge(call, topic, definition, dict(zip(numbers, floors, strict=True)))


def _numbers(named: Named) -> Sequence[int]:
    return range(named.topic.partitions) if named.number is None else [named.number]


async def _offset_of(call: AdminCall, named: Named, start: Start) -> int:
    if start.is_earliest or start.is_latest:
        return 0 if start.is_earliest else _END
    if len(numbers := _numbers(named)) > 1:
        raise NotOffered("a message's id is of one partition: name that")
    if start.entry_id < 0:
        return 0
    if start.batch_index >= 0 or not start.excluded:
        return min(start.entry_id + max(0, start.batch_index) + start.excluded, _END)
    entry = await Entries(call, named.topic, numbers[0]).nth(start.entry_id, 1, BitMap64())
    return entry.end if entry and entry.first == start.entry_id else min(start.entry_id + 1, _END)


async def _acknowledge(
    call: AdminCall, topic: Topic, definition: Definition, floors: dict[int, int]
) -> None:
    """All below each partition's floor. A seek would forget what is acknowledged above it."""
    subscriptions = call.core.subscriptions
    standings = await subscriptions.describe(topic, definition)
    acks = await subscriptions.acks(topic, definition)
    wanted = {
        number: (replace(acks[number], floor=floor), reached(standings[number]).end_offset)
        for number, floor in floors.items()
    }
    if definition.name not in subscriptions.definitions.known(topic.id):
        raise Unavailable(f"subscription {definition.name!r} has only just been made; try again")
    await subscriptions.follow(topic, definition.name, definition.settings, wanted)
