"""A copy in memory of the keys under a prefix, kept current by a watch. It may lag."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Generic, TypeVar

from metadata.store import HistoryCompacted, Item, Store, scan
from tierlog import formats
from tierlog.errors import TierlogError, Unavailable
from tierlog.runtime.tasks import Tasks

T = TypeVar("T")
REACH_SECONDS_MAX = 5
_RELIST_PAUSE_SECONDS = 0.5
log = logging.getLogger(__name__)


def stored(kind: type[formats.S]) -> Callable[[Item], formats.S]:
    return lambda item: formats.decode(item.value, kind, item.key)


class WatchCache(Generic[T]):
    """`changed(name, old, new)` follows each change to `values`; None stands for absent.

    A record that cannot be decoded is logged and left as it was, so never read absence here as
    leave to delete something.
    """

    def __init__(
        self,
        store: Store,
        prefix: str,
        decode: Callable[[Item], T],
        changed: Callable[[str, T | None, T | None], None] | None = None,
    ) -> None:
        self.values: dict[str, T] = {}
        self.revision = 0
        self.listeners = [changed] if changed else []
        self._store = store
        self._prefix = prefix
        self._decode = decode
        self._advanced = asyncio.Event()

    async def start(self, tasks: Tasks) -> None:
        await self.load()
        tasks.spawn(self._follow())

    async def load(self) -> None:
        """List everything once."""
        gone = dict.fromkeys(self.values)
        async for page in scan(self._store, self._prefix):
            for item in page.items:
                gone.pop(item.key.removeprefix(self._prefix), None)
                self._apply(item.key, item)
        for name in gone:
            self._apply(self._prefix + name, None)
        self._advance(page.revision)

    async def reach(self, revision: int) -> None:
        """Wait for the change that was made under the prefix at `revision`."""
        await self.until(lambda: self.revision >= revision, REACH_SECONDS_MAX)

    async def until(self, holds: Callable[[], bool], seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                while not holds():
                    await self._advanced.wait()
        except TimeoutError:
            raise Unavailable("this node's view of the metadata lags behind") from None

    async def _follow(self) -> None:
        while True:
            with contextlib.suppress(HistoryCompacted):
                async for events in self._store.watch(self._prefix, self.revision):
                    for event in events:
                        self._apply(event.key, event.item)
                        self._advance(event.revision)
            while not await self._reloaded():  # noqa: ASYNC110 - only polling finds the store back
                await asyncio.sleep(_RELIST_PAUSE_SECONDS)

    async def _reloaded(self) -> bool:
        try:
            await self.load()
        except Unavailable:
            return False
        return True

    def _apply(self, key: str, item: Item | None) -> None:
        name = key.removeprefix(self._prefix)
        old, new = self.values.get(name), None
        if item is not None:
            try:
                new = self._decode(item)
            except TierlogError as error:
                log.error("%s", error)
                return
        if new == old:
            return  # Listeners may hold the old object, and a new listing must not double them all.
        if new is None:
            del self.values[name]
        else:
            self.values[name] = new
        for listener in self.listeners:
            listener(name, old, new)

    def _advance(self, revision: int) -> None:
        self.revision = revision
        self._advanced.set()
        self._advanced.clear()
