"""Producer ids, taken from the metadata store a block at a time."""

import asyncio

from metadata.cluster.identity import allocate_producer_ids
from metadata.store import Store
from metadata.topics.coordinator_logs import log_of_producer

BLOCK_IDS = 1 << 16


class ProducerIds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._free = iter(range(0))
        self._refill = asyncio.Lock()

    async def take(self, log: int | None = None) -> int:
        """An id that nobody had before. With `log`, one that names that transaction log."""
        async with self._refill:
            while True:
                for producer_id in self._free:
                    if log in (None, log_of_producer(producer_id)):
                        return producer_id
                self._free = iter(await allocate_producer_ids(self._store, BLOCK_IDS))
