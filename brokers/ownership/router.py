"""How a call finds the owner of a partition, and follows it as it moves."""

import asyncio
from collections.abc import Awaitable

from brokers.calls import Calls
from brokers.log.errors import BacklogFull
from brokers.ownership.owners import Owners
from metadata.cluster.nodes import BrokerNode
from tierlog.errors import NotOwner, OutcomeUnknown, TierlogError, Unavailable
from tierlog.names import PartitionId
from tierlog.runtime import Clock
from tierlog.runtime.network import Buffer
from tierlog.runtime.rpc import CALL_SECONDS, Method, Reply, Request

RETRY_SECONDS_MAX = 10.0
"""Longer than a broker's lease, so that a call outlasts a failover."""
_PAUSE_SECONDS_MIN, _PAUSE_SECONDS_MAX = 0.01, 0.25


class Router:
    def __init__(self, clock: Clock, owners: Owners, calls: Calls) -> None:
        self.serve, self.serve_bulk = calls.serve, calls.serve_bulk
        self._now = clock.monotonic
        self._owners = owners
        self._calls = calls

    def leader(self, partition: PartitionId) -> BrokerNode:
        if node := self._owners.leader(partition):
            return node
        raise NotOwner("no broker is alive")

    def ask_once(
        self,
        partition: PartitionId,
        method: Method[Request, Reply],
        request: Request,
        seconds: float = CALL_SECONDS,
        payload: Buffer = b"",
    ) -> Awaitable[Reply]:
        return self._calls.ask(self.leader(partition), method, request, seconds, payload)

    async def ask_owner(
        self,
        partition: PartitionId,
        method: Method[Request, Reply],
        request: Request,
        seconds: float = CALL_SECONDS,
        payload: Buffer = b"",
        *,
        repeatable: bool = True,
    ) -> Reply:
        """Only a `repeatable` call is made again after an unknown outcome."""
        deadline, pause = self._now() + RETRY_SECONDS_MAX, _PAUSE_SECONDS_MIN
        unknown: OutcomeUnknown | None = None
        while True:
            try:
                return await self.ask_once(partition, method, request, seconds, payload)
            except OutcomeUnknown as error:
                if not repeatable or self._now() > deadline:
                    raise
                unknown = error
            except Unavailable as error:
                if self._now() > deadline or isinstance(error, BacklogFull):
                    raise (unknown or error) from None
            except TierlogError as error:
                # A refusal says nothing of an earlier try of the same write.
                if unknown and payload:
                    raise unknown from error
                raise
            await asyncio.sleep(pause)
            pause = min(2 * pause, _PAUSE_SECONDS_MAX)
