"""The cluster as one broker sees it, and what an operator does to it through that broker."""

from functools import partial

from brokers.admin.departures import Departures
from brokers.admin.nodes import declare_lost, drain_node
from brokers.admin.status import Status, cluster_status
from brokers.log.context import LogContext
from metadata.cluster.clock import ClusterClock
from metadata.cluster.membership import Membership
from metadata.cluster.nodes import BrokerNode
from metadata.tenancy.audit_archive import read_audit
from tierlog.errors import Invalid
from tierlog.runtime.rpc_client import RpcClient

_CLOCKS_APART_MS_MAX = 60_000


class Cluster:
    def __init__(
        self,
        context: LogContext,
        membership: Membership[BrokerNode],
        peers: RpcClient,
        clock: ClusterClock,
    ) -> None:
        self.brokers = context.pool.nodes.brokers
        self.drain = partial(drain_node, context.store, peers, context.copies)
        self.declare_lost = partial(declare_lost, context.store)
        self.read_audit = partial(read_audit, context.store, context.cold.objects)
        self.format = context.format
        self.id = ""
        """Known once the broker has joined."""
        self._store = context.store
        self._departures = Departures(context.runtime.clock, context.pool.nodes)
        self._membership = membership
        self._clock = clock

    @property
    def this_broker(self) -> BrokerNode:
        return self._membership.record

    async def status(self) -> Status:
        status = await cluster_status(self._store)
        alive = {broker.id for broker in status.brokers}
        status.down_brokers = [each for each in self._departures.recent() if each.id not in alive]
        return status

    async def confirm_clock(self, operator_time_ms: int) -> int:
        """Make this broker's clock the cluster's time, and return that time."""
        if (apart_ms := abs(self._clock.wall_ms() - operator_time_ms)) > _CLOCKS_APART_MS_MAX:
            apart = f"{apart_ms // 1000} s apart"
            raise Invalid(f"the broker's clock and yours are {apart}: correct the wrong one")
        await self._clock.confirm()
        return self._clock.now_ms()
