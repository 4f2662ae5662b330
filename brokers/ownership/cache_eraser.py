"""A broker's part in an erasure: it drops all that it has cached of the partition."""

import asyncio

from brokers.log.context import LogContext
from brokers.log.partition import Partition
from brokers.ownership.owners import Owners
from metadata.jobs.erasures import FORGET, MARKS, SEAL_DECIDED, Notice, decode_mark
from metadata.store.watch_cache import WatchCache
from tierlog.names import PartitionId
from tierlog.runtime.rpc_server import RpcServer


class CacheEraser:
    """It follows the marks, so a broker that was away when the offloader asked forgets too."""

    def __init__(self, context: LogContext, owners: Owners) -> None:
        self._context = context
        self._owners = owners
        self._marks = WatchCache(context.store, MARKS, decode_mark)
        self._forgetting: dict[PartitionId, asyncio.Future[None]] = {}

    async def start(self, server: RpcServer) -> None:
        await self._marks.start(self._context.tasks)
        self._marks.listeners.append(self._marked)
        server.handle(FORGET, self._confirm)
        server.handle(SEAL_DECIDED, self._seal_decided)

    def _marked(self, name: str, _: object, new: object) -> None:
        if new is not None:
            partition = PartitionId.parse(name)
            work = self._forget(partition, self._owners.owned(partition))
            self._forgetting[partition] = self._context.tasks.spawn(work)

    async def _forget(self, partition: PartitionId, owned: Partition | None) -> None:
        # Its tail, its keys' versions and its subscriptions' messages all go with it.
        if owned:
            await self._owners.hand_over(owned)
        await self._context.cold.drop(partition)
        if self._forgetting.get(partition) is asyncio.current_task():
            del self._forgetting[partition]

    async def _confirm(self, notice: Notice) -> bool:
        await self._marks.reach(notice.revision)
        if work := self._forgetting.get(PartitionId(*notice.partition)):
            await asyncio.shield(work)
        return True

    async def _seal_decided(self, notice: Notice) -> bool:
        owned = self._owners.owned(PartitionId(*notice.partition))
        if owned is None:
            return False
        record = owned.owned_record.record
        if not record.stable_offset < min(owned.offsets.stable, record.next_offset):
            return False
        await owned.seal()
        return True
