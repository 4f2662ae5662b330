"""What coordinators and the owners of partitions ask of one another, and how a call finds them."""

import asyncio
from collections.abc import Awaitable, Callable, Container
from types import NoneType
from typing import TYPE_CHECKING, Any, NamedTuple

from brokers.transactions.machine import DueMarker, Producer, Target
from cursor.groups.changes import CommittedOffset, GroupKey
from cursor.groups.views import GroupView, PositionsView
from tierlog.errors import OutcomeUnknown, Unavailable
from tierlog.names import PartitionId
from tierlog.records.entry import Decision
from tierlog.runtime.rpc import Method, Reply, Request

if TYPE_CHECKING:
    from brokers.broker import Broker

PATIENCE_SECONDS = 8.0
"""Longer than a broker's lease, so that a call outlasts a failover."""
_RETRY_SECONDS = 0.1


class Enrolment(NamedTuple):
    producer: Producer
    target: Target


class Marker(NamedTuple):
    producer: Producer
    target: Target
    commit: bool


class Ruling(NamedTuple):
    verdict: DueMarker | None


class FullRuling(NamedTuple):
    verdict: DueMarker | None
    decision: Decision | None = None
    """Of a commit."""


class Listing(NamedTuple):
    namespace: str
    log: int


class Reset(NamedTuple):
    group: GroupKey
    positions: list[CommittedOffset]


VERIFY = Method("transaction.verify", Enrolment, NoneType)
VERDICT = Method("transaction.verdict", Enrolment, Ruling)
DECISION = Method("transaction.decision", Enrolment, FullRuling)
"""Takes the place of VERDICT once the cluster has format 2, and so every broker answers it."""
MARK = Method("transaction.mark", Marker, NoneType)
LIST_GROUPS = Method("group.list", Listing, list[GroupView])
DESCRIBE_GROUP = Method("group.describe", GroupKey, GroupView)
FETCH_POSITIONS = Method("group.positions", GroupKey, PositionsView)
RESET_GROUP = Method("group.reset", Reset, NoneType)
DELETE_GROUP = Method("group.delete", GroupKey, NoneType)
_READS = {
    read.name for read in (VERIFY, VERDICT, DECISION, LIST_GROUPS, DESCRIBE_GROUP, FETCH_POSITIONS)
}
"""They change nothing, so they are asked again even if their outcome is unknown."""


class Calls:
    def __init__(self, broker: "Broker", repeatable: Container[bytes] = _READS) -> None:
        self._broker = broker
        self._repeatable = repeatable
        self._local: dict[bytes, Callable[[Any], Awaitable[Any]]] = {}

    def serve(
        self, method: Method[Request, Reply], handler: Callable[[Request], Awaitable[Reply]]
    ) -> None:
        self._local[method.name] = handler
        self._broker.rpc.handle(method, handler)

    async def ask_verdict(self, log: PartitionId, claim: Enrolment) -> FullRuling:
        if self._broker.format.current >= 2:
            return await self.ask_owner(log, DECISION, claim)
        return FullRuling(*await self.ask_owner(log, VERDICT, claim))

    async def ask_owner(
        self, partition: PartitionId, method: Method[Request, Reply], request: Request
    ) -> Reply:
        clock = self._broker.runtime.clock
        deadline = clock.monotonic() + PATIENCE_SECONDS
        repeatable = method.name in self._repeatable
        retried = (Unavailable, OutcomeUnknown) if repeatable else (Unavailable,)
        unknown: OutcomeUnknown | None = None
        while True:
            try:
                return await self.ask_once(partition, method, request)
            except retried as error:
                if isinstance(error, OutcomeUnknown) and method.name not in _READS:
                    unknown = error
                if clock.monotonic() >= deadline:
                    raise (unknown or error) from None
            await asyncio.sleep(_RETRY_SECONDS)

    async def ask_once(
        self, partition: PartitionId, method: Method[Request, Reply], request: Request
    ) -> Reply:
        leader = self._broker.owners.leader(partition)
        if leader is None:
            raise Unavailable(f"no broker is ready to own partition {partition}")
        if leader.id != self._broker.id or method.name not in self._local:
            return await self._broker.peers.call(leader.rpc_address, method, request)
        reply: Reply = await self._local[method.name](request)
        return reply
