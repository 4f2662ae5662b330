"""A server's metrics: read on the event loop, and turned into text away from it."""

import asyncio
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)
from typing import TYPE_CHECKING, Protocol, TypeVar

from tierlog.monitoring.families import Family, gauge
from tierlog.runtime import Runtime

if TYPE_CHECKING:
    from tierlog.monitoring.exposition import Exposition

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ITEMS_PER_TURN = 250
T = TypeVar("T")
Source = Callable[[], Awaitable[Iterable[Family]]]


class Watched(Protocol):
    async def metrics(self) -> Iterable[Family]: ...

    async def unready(self) -> str:
        """Why the server should be given no work, or nothing."""


class Exporter:
    def __init__(self, runtime: Runtime, *sources: Source) -> None:
        self.sources = list(sources)
        self._blocking = runtime.blocking
        self._page: Exposition | None = None
        self._one_at_a_time = asyncio.Lock()

    async def scrape(self) -> bytes:
        async with self._one_at_a_time:
            families = [family for source in self.sources for family in await source()]
            return await self._blocking(self._render, families)

    def _render(self, families: Sequence[Family]) -> bytes:
        from tierlog.monitoring.exposition import Exposition

        self._page = self._page or Exposition()
        return self._page.render(families)


def standing(role: str, unready: str, lease_is_sure: bool) -> list[Family]:
    """What every kind of server reports."""
    ready, in_touch = {(role,): not unready}, {(role,): lease_is_sure}
    return [
        gauge("tierlog_ready", "1 if /readyz answers 200.", ready, "role"),
        gauge("tierlog_metadata_up", "1 while etcd renews the server's lease.", in_touch, "role"),
    ]


def certificates(expiry_seconds: Callable[[], Mapping[str, float]]) -> Source:
    """`expiry_seconds` gives the Unix time at which each certificate in use ends."""

    async def source() -> list[Family]:
        name, text = "tierlog_certificate_expiry_timestamp_seconds", "When a certificate ends."
        ends = {(which,): seconds for which, seconds in expiry_seconds().items()}
        return [gauge(name, text, ends, "certificate")]

    return source


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """With turns for other work in between, which may change a collection, so that is copied."""
    for count, item in enumerate(list(items) if isinstance(items, Collection) else items, 1):
        yield item
        if count % _ITEMS_PER_TURN == 0:
            await asyncio.sleep(0)
