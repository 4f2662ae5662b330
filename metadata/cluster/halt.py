"""The key that stops every server, once one of them knows that the metadata has gone back.

Brokers keep nothing by which they could tell, and would give out offsets a second time.
"""

import contextlib
from collections.abc import Awaitable, Callable

from metadata.store import Put, Store, Unchanged, WentBack
from metadata.store.watch_cache import WatchCache, stored
from tierlog import formats
from tierlog.errors import TierlogError
from tierlog.runtime.tasks import Tasks

HALT_KEY = "halt"


class Halt(formats.Stored, frozen=True, kw_only=True):
    evidence: str


async def halt(store: Store, evidence: str) -> WentBack:
    """Returns the error for the caller to raise, which stops it even if the key was not put."""
    put = Put(HALT_KEY, formats.encode(Halt(evidence=evidence)))
    with contextlib.suppress(TierlogError):
        await store.transact([Unchanged(HALT_KEY, 0)], [put])
    return WentBack.because(evidence)


async def check_not_halted(store: Store) -> None:
    if item := await store.get(HALT_KEY):
        raise WentBack.because(stored(Halt)(item).evidence)


async def obey_halt(
    store: Store, tasks: Tasks, last_act: Callable[[], Awaitable[None]] | None = None
) -> None:
    """Raises if the cluster is halted. If it is later, fails `tasks` after the `last_act`."""

    async def stop(evidence: str) -> None:
        if last_act:
            await last_act()
        raise WentBack.because(evidence)

    def changed(_: str, old: Halt | None, new: Halt | None) -> None:
        if new:
            tasks.spawn(stop(new.evidence))

    cache = WatchCache(store, HALT_KEY, stored(Halt))
    await cache.start(tasks)
    if found := cache.values.get(""):
        raise WentBack.because(found.evidence)
    cache.listeners.append(changed)
