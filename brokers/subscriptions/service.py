"""What can be done with subscriptions, on any broker. It keeps nothing about a consumer."""

from collections.abc import Awaitable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.log.context import LogContext
from brokers.ownership.catalog import Catalog
from brokers.ownership.router import Router
from brokers.ownership.routing import Logs
from brokers.subscriptions import calls
from brokers.subscriptions.calls import Ack, AckSpans, Nack, Place, Seek, Standing, Visit
from brokers.subscriptions.dead_letters import dead_letter_topic
from brokers.subscriptions.definitions import Definitions
from brokers.subscriptions.ids import parse_ids
from brokers.subscriptions.receiving import Receiver
from brokers.subscriptions.settings import settle
from brokers.tenants.service import Tenants
from cursor.subscriptions.definition import Definition
from metadata.topics.topic import Topic
from tierlog.api.subscriptions import Subscribe
from tierlog.errors import Invalid, OutcomeUnknown, TierlogError
from tierlog.runtime.tasks import each_of, outcomes

R = TypeVar("R")


class Subscriptions:
    def __init__(
        self,
        context: LogContext,
        router: Router,
        topics: Catalog,
        logs: Logs,
        tenants: Tenants,
        definitions: Definitions,
    ) -> None:
        self.definitions = definitions
        self._runtime = context.runtime
        self._tasks = context.tasks
        self._router = router
        self._topics = topics
        self._logs = logs
        self._tenants = tenants

    async def ensure(
        self, topic: Topic, name: str, wanted: Subscribe, caller: Caller
    ) -> Definition:
        """Create it, or give it the settings that are named. `start` counts only at creation."""
        found = await self.definitions.load(topic, name)
        settings = settle(found.settings if found else None, wanted, topic.name, name)
        if found and settings == found.settings:
            return found
        if settings.max_deliveries:
            # The broker will write there in the caller's stead.
            caller.require(Needs.PRODUCE, topic.namespace, settings.dead_letter_topic)
            await dead_letter_topic(self._topics, topic, settings.dead_letter_topic)
        starts = await self._ends(topic) if wanted.start == "latest" and not found else ()

        def change(old: Definition | None) -> Definition:
            new = settle(old.settings if old else None, wanted, topic.name, name)
            if old:
                changed = replace(old, settings=new, version=old.version + 1)
                return old if new == old.settings else changed
            runtime = self._runtime
            created_ms = runtime.clock.now_ms()
            return Definition(
                id=runtime.new_id(), name=name, created_ms=created_ms, settings=new, starts=starts
            )

        definition = await self.definitions.put(topic, name, change)
        await self._tell_owners(topic, definition)
        return definition

    async def delete(self, topic: Topic, definition: Definition) -> None:
        await self.definitions.delete(topic, definition.name)
        await self._tell_owners(topic, definition)

    async def describe(self, topic: Topic, definition: Definition) -> list[Standing | TierlogError]:
        def ask(place: Place) -> Awaitable[Standing]:
            return self._router.ask_owner(place.log, calls.DESCRIBE, place)

        return await each_of(_places(topic, definition), ask, outcomes)

    async def seek(
        self,
        topic: Topic,
        definition: Definition,
        numbers: Sequence[int],
        offset: int | None,
        time_ms: int | None,
    ) -> list[int]:
        """With neither an offset nor a time, to the end. Returns the new offsets."""

        async def move(number: int) -> int:
            place, target = Place.of(topic, number, definition), offset
            if time_ms is not None:
                target = await self._logs.offset_at(topic, number, time_ms)
            seek = Seek(place, 2**63 - 1 if target is None else target)
            return await self._router.ask_owner(place.log, calls.SEEK, seek)

        return _all_done(await each_of(numbers, move, outcomes))

    async def attach(self, topic: Topic, definition: Definition, consumer: str) -> None:
        """Partition 0 decides. One that is out of reach learns of the consumer by its polls."""

        def ask(place: Place) -> Awaitable[None]:
            return self._router.ask_owner(place.log, calls.ATTACH, Visit(place, consumer))

        first, *others = _places(topic, definition)
        await ask(first)
        await each_of(others, ask, outcomes)

    async def detach(
        self, topic: Topic, definition: Definition, consumer: str, failed: bool = False
    ) -> None:
        method = calls.DETACH_FAILED if failed else calls.DETACH

        def ask(place: Place) -> Awaitable[None]:
            return self._router.ask_owner(place.log, method, Visit(place, consumer))

        _all_done(await each_of(_places(topic, definition), ask, outcomes))

    def receiver(self, topic: Topic, definition: Definition, consumer: str) -> Receiver:
        return Receiver(
            self._runtime, self._tasks, self._router, self._tenants, topic, definition, consumer
        )

    async def ack(
        self, topic: Topic, definition: Definition, ids: Iterable[str], cumulative: bool = False
    ) -> None:
        if cumulative and definition.settings.type not in ("exclusive", "failover"):
            raise Invalid(
                "a cumulative acknowledgement would cover other consumers' messages: it needs an "
                "exclusive or a failover subscription"
            )

        def ask(group: tuple[tuple[int, str], dict[int, int]]) -> Awaitable[None]:
            (number, generation), covered = group
            place, ask_owner = _place(topic, number, definition), self._router.ask_owner
            if cumulative and any(covered.values()):
                # Of the messages that cover from one offset, the last covers the others.
                spans = {first: last for last, first in sorted(covered.items())}
                return ask_owner(
                    place.log, calls.ACK_SPANS, AckSpans(place, generation, [*spans.items()])
                )
            return ask_owner(place.log, calls.ACK, Ack(place, generation, [*covered], cumulative))

        groups = parse_ids(ids)
        for number, _ in groups:
            topic.partition(number)
        _all_done(await each_of([*groups.items()], ask, outcomes))

    async def nack(
        self,
        topic: Topic,
        definition: Definition,
        consumer: str,
        ids: Iterable[str],
        delay_ms: int | None = None,
    ) -> None:
        nacks = [
            Nack(_place(topic, number, definition), generation, [*offsets], consumer, delay_ms)
            for (number, generation), offsets in parse_ids(ids).items()
        ]

        def ask(nack: Nack) -> Awaitable[None]:
            return self._router.ask_owner(nack.place.log, calls.NACK, nack, repeatable=False)

        _all_done(await each_of(nacks, ask, outcomes))

    async def _ends(self, topic: Topic) -> tuple[int, ...]:
        found = await each_of(range(topic.partitions), partial(self._logs.offsets, topic), outcomes)
        return tuple(offsets.stable for offsets in _all_done(found, changes=False))

    async def _tell_owners(self, topic: Topic, definition: Definition) -> None:
        """An owner that misses this finds out by itself, within a second of its next use."""

        def ask(place: Place) -> Awaitable[None]:
            return self._router.ask_owner(place.log, calls.SYNC, place)

        await each_of(_places(topic, definition), ask, outcomes)


def _place(topic: Topic, number: int, definition: Definition) -> Place:
    return Place.of(topic, topic.partition(number).number, definition)


def _places(topic: Topic, definition: Definition) -> list[Place]:
    return [Place.of(topic, number, definition) for number in range(topic.partitions)]


def _all_done(results: list[R | TierlogError], changes: bool = True) -> list[R]:
    """A failure is definite only if no partition did its part."""
    done = [each for each in results if not isinstance(each, TierlogError)]
    errors = [each for each in results if isinstance(each, TierlogError)]
    if not errors:
        return done
    error = next((each for each in errors if isinstance(each, Invalid | OutcomeUnknown)), errors[0])
    if changes and done and not isinstance(error, Invalid):
        raise OutcomeUnknown(f"it was done in some partitions only: {error}")
    raise error
