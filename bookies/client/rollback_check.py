"""Brokers and offloaders keep nothing by which to tell an old etcd, so they ask a bookie first.

A bookie answers only after it has compared etcd with its disk, and stops if etcd goes back later.
"""

import asyncio

from bookies.client.pool import BookiePool
from bookies.protocol import MEASURE, About, SegmentRef
from tierlog.errors import TierlogError, Unavailable

_NO_SEGMENT = SegmentRef(("", 0), "", 0)


def ping(bookie: str) -> About:
    """A request for MEASURE that any running bookie of that identity answers."""
    return About(bookie, _NO_SEGMENT)


class RollbackCheck:
    def __init__(self, pool: BookiePool) -> None:
        self._pool = pool
        self._heard = False
        self._asking: asyncio.Future[None] | None = None

    async def require(self) -> None:
        """Raises Unavailable until some bookie has answered once."""
        if not self._heard:
            if self._asking is None or self._asking.done():
                self._asking = self._pool.tasks.attempt(self._ask())
            await asyncio.shield(self._asking)

    async def _ask(self) -> None:
        pool = self._pool
        bookies = [bookie for bookie in pool.nodes.bookies if not pool.is_lost(bookie)]
        calls = [pool.tasks.spawn(self._answers(bookie)) for bookie in bookies]
        for call in asyncio.as_completed(calls):
            if await call:
                self._heard = True
                return
        if bookies:
            raise Unavailable(
                "no bookie has answered yet, so nothing shows the metadata is current"
            )

    async def _answers(self, bookie: str) -> bool:
        try:
            await self._pool.call(MEASURE, ping(bookie))
        except TierlogError:
            return False
        return True
