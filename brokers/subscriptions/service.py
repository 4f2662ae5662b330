"""Creating, showing, moving and deleting subscriptions, on any broker."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.ownership.catalog import Catalog
from brokers.ownership.router import Router
from brokers.ownership.routing import Logs
from brokers.subscriptions import calls
from brokers.subscriptions.calls import Follow, Place, Seek, Standing, all_done
from brokers.subscriptions.dead_letters import dead_letter_topic
from brokers.subscriptions.definitions import Definitions
from brokers.subscriptions.settings import settle
from cursor.subscriptions.definition import Definition, Settings
from metadata.topics.topic import Topic
from tierlog.api.replicas import AckState
from tierlog.api.subscriptions import Subscribe
from tierlog.errors import TierlogError
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import each_of, gather, outcomes


class Subscriptions:
    def __init__(
        self,
        runtime: Runtime,
        router: Router,
        topics: Catalog,
        logs: Logs,
        definitions: Definitions,
    ) -> None:
        self.definitions = definitions
        self._runtime = runtime
        self._router = router
        self._topics = topics
        self._logs = logs

    async def ensure(
        self, topic: Topic, name: str, wanted: Subscribe, caller: Caller
    ) -> Definition:
        """Create it, or give it the settings that are named. `start` counts only at creation."""
        found = await self.definitions.load(topic, name)
        settings = settle(found.settings if found else None, wanted, topic.name, name)
        if found and settings == found.settings:
            return found
        if settings.max_deliveries and settings.dead_letter_topic:
            # The broker will write there in the caller's stead.
            caller.require(Needs.PRODUCE, topic.namespace, settings.dead_letter_topic)
            await dead_letter_topic(self._topics, topic, settings.dead_letter_topic)
        starts = await self._ends(topic) if wanted.start == "latest" and not found else ()

        def change(old: Definition | None) -> Definition:
            new = settle(old.settings if old else None, wanted, topic.name, name)
            return self._defined(name, new, starts, old)

        definition = await self.definitions.put(topic, name, change)
        await self._tell_owners(topic, definition)
        return definition

    async def define(
        self,
        topic: Topic,
        name: str,
        settings: Callable[[Definition | None], Settings],
        start: str | int,
    ) -> Definition:
        """For a share group. A new one has its `start` at "earliest", "latest" or a time."""
        found, starts = await self.definitions.load(topic, name), tuple[int, ...]()
        if found and settings(found) == found.settings:
            return found
        if not found and start == "latest":
            starts = await self._ends(topic)
        elif not found and isinstance(start, int):
            at_time = partial(self._logs.offset_at, topic, timestamp_ms=start)
            starts = tuple(await each_of(range(topic.partitions), at_time, gather))
        definition = await self.definitions.put(
            topic, name, lambda old: self._defined(name, settings(old), starts, old)
        )
        await self._tell_owners(topic, definition)
        return definition

    async def delete(self, topic: Topic, definition: Definition) -> None:
        await self.definitions.delete(topic, definition.name)
        await self._tell_owners(topic, definition)

    async def describe(self, topic: Topic, definition: Definition) -> list[Standing | TierlogError]:
        def ask(place: Place) -> Awaitable[Standing]:
            return self._router.ask_owner(place.log, calls.DESCRIBE, place)

        return await each_of(Place.all(topic, definition), ask, outcomes)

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

        return all_done(await each_of(numbers, move, outcomes))

    async def acks(self, topic: Topic, definition: Definition) -> list[AckState]:
        def ask(place: Place) -> Awaitable[AckState]:
            return self._router.ask_owner(place.log, calls.ACKS, place)

        return await each_of(Place.all(topic, definition), ask, gather)

    async def follow(
        self, topic: Topic, name: str, settings: Settings, acks: Mapping[int, tuple[AckState, int]]
    ) -> None:
        """For a mirror. Each partition's `acks` come with the end that they must not pass."""
        definition = self.definitions.known(topic.id).get(name)
        if topic.mirror and (definition is None or definition.settings != settings):
            change = partial(self._defined, name, settings, ())
            definition = await self.definitions.put(topic, name, change)
        if definition is None:
            return
        asked = [Follow(Place.of(topic, n, definition), *each) for n, each in acks.items()]
        await each_of(asked, lambda f: self._router.ask_owner(f.place.log, calls.FOLLOW, f), gather)

    def _defined(
        self, name: str, settings: Settings, starts: tuple[int, ...], old: Definition | None
    ) -> Definition:
        if old:
            changed = replace(old, settings=settings, version=old.version + 1)
            return old if settings == old.settings else changed
        new_id, now_ms = self._runtime.new_id(), self._runtime.clock.now_ms()
        return Definition(id=new_id, name=name, created_ms=now_ms, settings=settings, starts=starts)

    async def _ends(self, topic: Topic) -> tuple[int, ...]:
        found = await each_of(range(topic.partitions), partial(self._logs.offsets, topic), outcomes)
        return tuple(offsets.stable for offsets in all_done(found, changes=False))

    async def _tell_owners(self, topic: Topic, definition: Definition) -> None:
        """An owner that misses this finds out by itself, within a second of its next use."""

        def ask(place: Place) -> Awaitable[None]:
            return self._router.ask_owner(place.log, calls.SYNC, place)

        await each_of(Place.all(topic, definition), ask, outcomes)
