"""A number for the whole cluster that rises after any partition gets another leader.

Clients tell old news of leaders from new by it. A partition's own epoch will not do: an idle
partition changes its leader with the list of brokers, and nothing of it is written then.

The number is the time of the last rise, in seconds. It rises again whenever a broker starts, so it
does not fall when etcd is lost or restored. Each broker sees to a rise after it has itself seen a
move, so a broker that told of the old leader with the new number is soon overruled.
"""

import asyncio
import contextlib

from brokers.log.context import LogContext
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Held, Owners
from metadata.cluster.nodes import BrokerNode
from metadata.store import Put, Unchanged
from metadata.store.watch_cache import WatchCache, stored
from metadata.topics.topic import Topic, is_internal
from tierlog import formats
from tierlog.errors import OutcomeUnknown, Unavailable
from tierlog.names import PartitionId
from tierlog.runtime.tasks import Signal

KEY = "last-move"
AGE_SECONDS_MAX = 3600
"""It rises this often without a move, so that it is never far behind that of another cluster."""
_PAUSE_SECONDS_MAX = 2
_RETRY_SECONDS = 1


class LastMove(formats.Stored, frozen=True, kw_only=True):
    second: int = 0


_NEVER = LastMove()


class Moves:
    def __init__(self, context: LogContext, topics: Catalog, owners: Owners) -> None:
        self._cache = WatchCache(context.store, KEY, stored(LastMove))
        self._context = context
        self._topics = topics
        self._owners = owners
        self._moved = Signal()
        self._is_due = False

    async def start(self) -> None:
        """Before any client is served."""
        context = self._context
        await self._cache.start(context.tasks)
        await self._rise(patient=False)
        context.pool.nodes.broker_cache.listeners.append(self._broker_changed)
        self._owners.cache.listeners.append(self._owner_changed)
        context.tasks.spawn(self._follow())

    @staticmethod
    def first_second(topic: Topic) -> int:
        """Its creation counts as a move of its own partitions, and so does its promotion."""
        return max(topic.created_ms, topic.promoted_ms) // 1000 + 1

    def last_second(self, topic: Topic) -> int:
        return max(self._second, self.first_second(topic))

    @property
    def _second(self) -> int:
        return self._cache.values.get("", _NEVER).second

    def _broker_changed(self, _: str, old: BrokerNode | None, new: BrokerNode | None) -> None:
        if not (old and new) or old.draining != new.draining:
            self._note_move()

    def _owner_changed(self, name: str, old: Held | None, new: Held | None) -> None:
        """Waking and falling idle at the default owner are no moves."""
        if self._is_due or is_internal(partition := PartitionId.parse(name)):
            return
        default = self._owners.default_owner(partition)
        if len({held.owner.broker if held else default and default.id for held in (old, new)}) > 1:
            self._note_move()

    def _note_move(self) -> None:
        self._is_due = True
        self._moved.set()

    async def _follow(self) -> None:
        while True:
            age_seconds = self._now() - self._second
            if not self._is_due and age_seconds < AGE_SECONDS_MAX:
                await self._moved.wait(AGE_SECONDS_MAX - age_seconds)
                continue
            self._is_due = False
            try:
                await self._rise(patient=True)
            except (Unavailable, OutcomeUnknown):
                self._is_due = True
                await asyncio.sleep(_RETRY_SECONDS)

    async def _rise(self, patient: bool) -> None:
        """If the swap fails, another broker has raised the number since this one was called."""
        store = self._context.store
        item = await store.get(KEY)
        last = (stored(LastMove)(item) if item else _NEVER).second
        least = max([last, *map(self.first_second, self._topics.by_id.values())]) + 1
        if patient:  # Or many moves would take it ahead of the clock.
            await asyncio.sleep(min(least - self._now(), _PAUSE_SECONDS_MAX))
        elif least > self._now():
            return
        put = Put(KEY, formats.encode(LastMove(second=max(least, int(self._now())))))
        await store.transact([Unchanged(KEY, item.revision if item else 0)], [put])
        with contextlib.suppress(Unavailable):
            await self._cache.until(lambda: self._second > last, _RETRY_SECONDS)

    def _now(self) -> float:
        return self._context.runtime.clock.now_ms() / 1000
