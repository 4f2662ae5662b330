"""Producer ids, taken from the metadata store a block at a time."""

import asyncio
import contextlib
import math

from metadata.cluster.identity import allocate_producer_ids
from metadata.store import Store
from metadata.topics.coordinator_logs import log_of_producer
from tierlog.errors import TierlogError
from tierlog.runtime import Clock

BLOCK_IDS = 1 << 16
BLOCK_SECONDS = 60
"""A block is given up after this. So a new id is higher than any that a partition has forgotten."""
_RENEWAL_SECONDS_MAX = 1


class ProducerIds:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._free = iter(range(0))
        self._now = clock.monotonic
        self._renew_at = math.inf
        self._refill = asyncio.Lock()

    async def take(self, log: int | None = None) -> int:
        """An id that nobody had before. With `log`, one that names that transaction log."""
        async with self._refill:
            if self._now() >= self._renew_at:
                # While the store is down, an old id is better than none.
                with contextlib.suppress(TierlogError, TimeoutError):
                    async with asyncio.timeout(_RENEWAL_SECONDS_MAX):
                        await self._renew()
            while True:
                for producer_id in self._free:
                    if log in (None, log_of_producer(producer_id)):
                        return producer_id
                await self._renew()

    async def _renew(self) -> None:
        self._renew_at = self._now() + BLOCK_SECONDS
        self._free = iter(await allocate_producer_ids(self._store, BLOCK_IDS))
