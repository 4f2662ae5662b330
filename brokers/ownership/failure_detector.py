"""Noticing that another broker's process has died, without waiting for its lease to run out.

Each broker keeps a call open to each other one. If that breaks and the peer's host then refuses a
connection, the process is gone, and its lease is revoked. A mistake costs only a takeover.
"""

import asyncio
import contextlib

from metadata.cluster.membership import Membership
from metadata.cluster.nodes import BrokerNode, Nodes
from metadata.store import Store
from tierlog.errors import TierlogError
from tierlog.runtime.network import Refused
from tierlog.runtime.rpc import CALL_SECONDS, Method
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.rpc_server import RpcServer
from tierlog.runtime.tasks import Tasks

_HOLD_SECONDS = 2.0
_PAUSE_SECONDS_MIN, _PAUSE_SECONDS_MAX = 0.01, 1.0
LEASE = Method("broker.lease", bool, int)
"""The broker's lease, at once or after a wait."""


class FailureDetector:
    def __init__(
        self,
        store: Store,
        tasks: Tasks,
        peers: RpcClient,
        nodes: Nodes,
        membership: Membership[BrokerNode],
    ) -> None:
        self._store = store
        self._tasks = tasks
        self._peers = peers
        self._nodes = nodes
        self._membership = membership
        self._watching: dict[str, asyncio.Task[None]] = {}

    def start(self, server: RpcServer) -> None:
        server.handle(LEASE, self._tell_lease)
        self._nodes.broker_cache.listeners.append(self._changed)
        for name, node in self._nodes.brokers.items():
            self._changed(name, None, node)

    async def _tell_lease(self, hold: bool) -> int:
        await asyncio.sleep(_HOLD_SECONDS if hold else 0)
        return self._membership.lease

    def _changed(self, name: str, old: BrokerNode | None, new: BrokerNode | None) -> None:
        if old and new and old.rpc_address == new.rpc_address:
            return
        if watching := self._watching.pop(name, None):
            watching.cancel()
        if new and new.id != self._membership.record.id:
            self._watching[name] = self._tasks.spawn(self._watch(new.rpc_address))

    async def _watch(self, address: str) -> None:
        """A peer that never answered is not judged: the address may be wrong from here."""
        lease, pause = 0, _PAUSE_SECONDS_MIN
        while True:
            try:
                seconds = _HOLD_SECONDS + CALL_SECONDS
                lease = await self._peers.call(address, LEASE, bool(lease), seconds)
                pause = _PAUSE_SECONDS_MIN
            except TierlogError as error:
                if lease and isinstance(error, Refused):
                    with contextlib.suppress(TierlogError):
                        await self._store.revoke_lease(lease)
                        lease = 0
                pause = min(2 * pause, _PAUSE_SECONDS_MAX)
            if not lease or pause > _PAUSE_SECONDS_MIN:
                await asyncio.sleep(pause)
