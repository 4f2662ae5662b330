"""What the protocol adapters ask about a namespace. Nothing on a write's path does I/O."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from brokers.calls import Calls
from brokers.log.context import LogContext
from brokers.log.partition import Partition
from brokers.tenants.meter import Meter
from brokers.tenants.rates import CHARGED, Rates
from metadata.store.watch_cache import WatchCache, stored
from metadata.tenancy.tenants import (
    BUILT_IN,
    SCOPES,
    STORAGE,
    Scope,
    UnknownNamespace,
    load_scope,
    tenant_of,
    title,
)
from metadata.topics.topic import Topic
from tierlog.api.errors import QuotaExceeded, Throttled
from tierlog.api.tenants import Usage
from tierlog.names import check_namespace
from tierlog.runtime.tasks import gather

_WAITING_SHARE = 8
"""Writes that wait for a quota may take this part of the memory that all tenants share."""
_BEAT_SECONDS = 0.5


class Tenants:
    def __init__(
        self,
        context: LogContext,
        calls: Calls,
        topics: Mapping[str, Topic],
        owned: Callable[[], list[Partition]],
    ) -> None:
        """`topics` are by id, and `owned` gives this broker's partitions."""
        self.cache = WatchCache(context.store, SCOPES, stored(Scope), self._changed)
        self._context = context
        self._calls = calls
        self._rates = Rates(context.runtime.clock)
        self._meter = Meter(context, calls, topics, owned, self.cache.values)
        self._waiting_bytes = 0
        self._full: dict[str, str] = {}
        """The scopes that have used up their storage, each with the refusal's text."""
        self._meter.cache.listeners.append(self._changed)
        self.throttled_seconds = self._rates.throttled_seconds

    async def start(self) -> None:
        tasks = self._context.tasks
        await gather(cache.start(tasks) for cache in (self.cache, self._meter.cache))
        self._calls.serve(CHARGED, self._rates.take_shared)
        tasks.spawn(self._rates.share(tasks, self._calls))
        self._meter.start()

    def namespace_id(self, namespace: str) -> str | None:
        """None if it does not exist, or is being deleted."""
        scope = self.cache.values.get(namespace) or BUILT_IN.get(namespace)
        return scope.id if scope and not scope.deleting else None

    async def require(self, namespace: str) -> Scope:
        """Also finds one that another broker has only just created."""
        check_namespace(namespace)
        scope, revision = await load_scope(self._context.store, namespace)
        if scope.deleting:
            raise UnknownNamespace(f"namespace {namespace} is being deleted")
        await self.cache.reach(revision)
        return scope

    async def usage(self, name: str) -> Usage:
        """Of a tenant or a namespace, measured now."""
        return await self._meter.usage(name)

    def storage_quotas(self) -> list[tuple[str, int, int]]:
        """Each scope that has one, with the bytes that it last stored, and its limit."""
        return [
            (name, self._meter.stored_bytes(scope), scope.quotas[STORAGE])
            for name, scope in self.cache.values.items()
            if STORAGE in scope.quotas
        ]

    def check_write(self, namespace: str) -> float:
        """Raises QuotaExceeded or Throttled. Returns the seconds that earlier writes still owe."""
        if self._full and (
            why := self._full.get(namespace) or self._full.get(tenant_of(namespace))
        ):
            raise QuotaExceeded(why)
        return self._rates.check(namespace, "produce")

    def produced(self, namespace: str, size_bytes: int) -> float:
        """Returns the seconds for which the producer must pause."""
        return self._rates.charge(namespace, "produce", size_bytes)

    def consumed(self, namespace: str, size_bytes: int) -> float:
        """Returns the seconds for which the consumer must pause."""
        return self._rates.charge(namespace, "consume", size_bytes)

    def read_bytes_max(self, namespace: str, wanted_bytes: int) -> int:
        """No more than a second's worth, so that a consumer gets a steady flow."""
        return min(wanted_bytes, self._rates.per_second(namespace, "consume") or wanted_bytes)

    async def admit_write(self, namespace: str, size_bytes: int) -> None:
        """For a protocol that cannot tell its client to pause. Writers pass in order of arrival."""
        seconds = self.check_write(namespace)
        room_bytes = self._context.budget.limit_bytes // _WAITING_SHARE - self._waiting_bytes
        if seconds and size_bytes > room_bytes:
            raise Throttled(
                f"namespace {namespace} is over its byte rate, and too many writes wait"
            )
        self.produced(namespace, size_bytes)
        if seconds:
            self._waiting_bytes += size_bytes
            try:
                await asyncio.sleep(seconds)
            finally:
                self._waiting_bytes -= size_bytes

    async def admit_read(
        self, namespace: str, beat: Callable[[], Awaitable[object]] | None = None
    ) -> None:
        """Wait until earlier reads are paid for. Raises Throttled.

        `beat` is called meanwhile, for a consumer that must not seem dead because it is held up.
        """
        try:
            seconds = self._rates.check(namespace, "consume")
        except Throttled:
            if beat:
                await beat()
            raise
        while seconds > 0:
            if beat:
                await beat()
            await asyncio.sleep(step_seconds := min(seconds, _BEAT_SECONDS) if beat else seconds)
            seconds -= step_seconds

    def _changed(self, name: str, *_: object) -> None:
        scope = self.cache.values.get(name)
        self._rates.follow(name, scope)
        self._full.pop(name, None)
        if scope and STORAGE in scope.quotas:
            used_bytes, limit_bytes = self._meter.stored_bytes(scope), scope.quotas[STORAGE]
            if used_bytes >= limit_bytes:
                self._full[name] = (
                    f"{title(name)} stores {used_bytes} bytes, and its quota is {limit_bytes}: "
                    "delete records or topics, or have the quota raised"
                )
