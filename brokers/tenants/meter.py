"""Measuring storage. One broker does it for each scope with a quota, and all follow its figure."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from brokers.calls import Calls
from brokers.log.context import LogContext
from brokers.log.partition import Partition
from metadata.cluster.nodes import choose
from metadata.store import Delete, Put
from metadata.store.watch_cache import WatchCache, stored
from metadata.tenancy.tenants import STORAGE, Scope
from metadata.tenancy.usage import STORED, StoredBytes, measure
from metadata.topics.topic import Topic
from tierlog import formats
from tierlog.api.tenants import Usage
from tierlog.runtime.rpc import Method

MEASURE_SECONDS = 2
_REST_FACTOR = 4
"""With many partitions, measuring takes no more than a fifth of the time."""
_TOPICS_AT_ONCE = 5000
OPEN_BYTES = Method("tenants.open_bytes", str, dict[str, int])
"""The size of each segment that a broker has open in a scope, which only it knows."""


@dataclass
class _Turns:
    """Callers that ask for one scope at once share the next measurement that begins."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    begun: int = 0
    last: Usage | None = None


class Meter:
    def __init__(
        self,
        context: LogContext,
        calls: Calls,
        topics: Mapping[str, Topic],
        owned: Callable[[], list[Partition]],
        scopes: Mapping[str, Scope],
    ) -> None:
        self.cache = WatchCache(context.store, STORED, stored(StoredBytes))
        self._context = context
        self._calls = calls
        self._topics = topics
        self._owned = owned
        self._scopes = scopes
        self._loops: dict[str, asyncio.Task[None]] = {}
        self._turns: WeakValueDictionary[str, _Turns] = WeakValueDictionary()

    def start(self) -> None:
        self._calls.serve(OPEN_BYTES, self._open_bytes)
        self._context.tasks.every(MEASURE_SECONDS, self._plan)

    def stored_bytes(self, scope: Scope) -> int:
        known = self.cache.values.get(scope.name)
        return known.size_bytes if known and known.scope_id == scope.id else 0

    async def usage(self, name: str) -> Usage:
        turns = self._turns.setdefault(name, _Turns())
        begun = turns.begun
        async with turns.lock:
            if turns.last is None or turns.begun == begun:
                turns.begun, turns.last = turns.begun + 1, None
                turns.last = await self._measure(name)
            return turns.last

    async def _measure(self, name: str) -> Usage:
        now_ms = self._context.runtime.clock.now_ms()
        known, topics = list(self._topics.values()), []
        for start in range(0, len(known), _TOPICS_AT_ONCE):
            some = known[start : start + _TOPICS_AT_ONCE]
            topics += [topic for topic in some if _within(topic.namespace, name)]
            await asyncio.sleep(0)
        # Before the records are read: a segment that is sealed in between has its size there.
        answers, _ = await self._calls.ask_all(OPEN_BYTES, name)
        open_bytes = {segment: size for answer in answers for segment, size in answer.items()}
        partitions = (partition for topic in topics for partition in topic.partition_ids())
        hot_bytes, cold_bytes = await measure(self._context.store, partitions, open_bytes)
        return Usage(
            topics=len(topics), hot_bytes=hot_bytes, cold_bytes=cold_bytes, measured_ms=now_ms
        )

    async def _open_bytes(self, name: str) -> dict[str, int]:
        return {
            segment.id: partition.open_bytes
            for partition in self._owned()
            if _within(partition.topic.namespace, name)
            and (segment := partition.owned_record.record.open_segment)
        }

    async def _plan(self) -> None:
        """Each scope has a loop of its own, so that a large one delays no other."""
        limited = [name for name, scope in self._scopes.items() if STORAGE in scope.quotas]
        mine = [
            name
            for name in dict.fromkeys([*limited, *self.cache.values])
            if choose(name, self._calls.brokers) == str(self._calls.id)
        ]
        for name in sorted(self._loops.keys() - mine):
            self._loops.pop(name).cancel()
        for name in mine:
            if name not in self._loops:
                self._loops[name] = self._context.tasks.every(
                    MEASURE_SECONDS, partial(self._publish, name)
                )

    async def _publish(self, name: str) -> None:
        store, now = self._context.store, self._context.runtime.clock.monotonic
        scope, began = self._scopes.get(name), now()
        if scope is None or STORAGE not in scope.quotas:
            await store.transact([], [Delete(STORED + name)])
            return
        usage = await self.usage(name)
        new = StoredBytes(scope_id=scope.id, size_bytes=usage.hot_bytes + usage.cold_bytes)
        if new != self.cache.values.get(name):
            await store.transact([], [Put(STORED + name, formats.encode(new))])
        await asyncio.sleep(_REST_FACTOR * (now() - began))


def _within(namespace: str, name: str) -> bool:
    return f"{namespace}/".startswith(f"{name}/")
