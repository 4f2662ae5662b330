"""A broker's metrics and readiness, and what it tells the other brokers' consoles."""

import asyncio
from collections.abc import Callable
from types import NoneType

from msgspec.structs import replace

from brokers.calls import Calls
from brokers.log.context import LogContext
from brokers.log.partition import Partition
from brokers.monitoring.ends import Ends
from brokers.monitoring.gauges import Gauges
from brokers.monitoring.lag import WAIT_SECONDS_MAX, Key, Lags, merge
from brokers.monitoring.lag_row import Lag
from brokers.monitoring.meters import Meters
from brokers.monitoring.tiers import Tiers
from brokers.monitoring.traffic import STEP_SECONDS, Rates, Scope, Traffic, summed
from brokers.ownership.owners import Owners
from metadata.cluster.membership import Membership
from metadata.cluster.nodes import BrokerNode
from metadata.topics.topic import is_internal
from tierlog.errors import Unavailable
from tierlog.monitoring.exporter import Exporter, paced, standing
from tierlog.monitoring.families import Family
from tierlog.runtime.rpc import Method

HAS_METADATA = Method("monitor.has_metadata", NoneType, bool)
RATES = Method("monitor.rates", Scope, Rates)
LAGS = Method("monitor.lags", Scope, list[Lag])
_PEER_SECONDS_MAX = 1.0
_PEERS_TRUSTED_SECONDS = 1.0


class Monitor:
    """A broker works without it, and the simulator does not start it."""

    def __init__(
        self,
        context: LogContext,
        calls: Calls,
        membership: Membership[BrokerNode],
        owners: Owners,
        ends: Ends,
        lags: Lags,
        gauges: Gauges,
        is_ready: Callable[[], bool],
    ) -> None:
        self.meters = Meters()
        self.exporter = Exporter(context.runtime, self.metrics)
        self.tiers = Tiers(context, owners, ends)
        self._ends = ends
        self._context = context
        self._calls = calls
        self._membership = membership
        self._owners = owners
        self._lags = lags
        self._gauges = gauges
        self._is_ready = is_ready
        self._traffic = Traffic()
        self._asking: asyncio.Future[tuple[list[bool], int]] | None = None
        self._asked_at = 0.0

    def start(self) -> None:
        """Once the broker has started."""
        self._ends.start()
        self._lags.start()
        self._owners.close_listeners.append(self._take_flow)
        self._calls.serve(HAS_METADATA, self._has_metadata)
        self._calls.serve(RATES, self._traffic.rates)
        self._calls.serve(LAGS, self._lags_here)
        self._context.tasks.spawn(self._keep_history())

    async def unready(self) -> str:
        """Only what another broker could do better counts: all of them ride out etcd and S3."""
        if not self._is_ready():
            return "the broker is starting or stopping"
        if self._membership.record.draining:
            return "the broker is draining"
        if not self._membership.sure and await self._others_have_metadata():
            return "the broker cannot reach etcd, although other brokers can"
        return ""

    async def metrics(self) -> list[Family]:
        if not self._is_ready():
            return standing("broker", await self.unready(), False)
        await self._take_flows()
        return [
            *standing("broker", await self.unready(), self._membership.sure),
            *self.meters.families(),
            *self._traffic.families(),
            *await self._lags.families(),
            *await self._gauges.families(),
        ]

    async def cluster_rates(self, scope: Scope) -> tuple[Rates, int]:
        """This and the next also return how many brokers did not answer."""
        parts, silent = await self._calls.ask_all(RATES, scope, _PEER_SECONDS_MAX)
        return summed(parts), silent

    async def cluster_lags(self, scope: Scope) -> tuple[list[Lag], int]:
        seconds = WAIT_SECONDS_MAX + _PEER_SECONDS_MAX
        parts, silent = await self._calls.ask_all(LAGS, scope, seconds)
        lags: dict[Key, Lag] = {}
        async for lag in paced(lag for part in parts for lag in part):
            merge(lags, replace(lag))
        await self._lags.complete(lags, scope)
        return list(lags.values()), silent

    async def _others_have_metadata(self) -> bool:
        """Anybody may ask for /readyz, so callers share one round of calls a second."""
        now = self._context.runtime.clock.monotonic()
        stale = now - self._asked_at > _PEERS_TRUSTED_SECONDS
        if self._asking is None or (self._asking.done() and stale):
            asking = self._calls.ask_all(HAS_METADATA, None, _PEER_SECONDS_MAX)
            self._asking, self._asked_at = self._context.tasks.attempt(asking), now
        answers, _ = await asyncio.shield(self._asking)
        return any(answers[1:])

    async def _has_metadata(self, _: None) -> bool:
        """Whoever says yes is ready itself, so this never makes every broker unready."""
        membership = self._membership
        return membership.sure and not membership.record.draining

    async def _lags_here(self, scope: Scope) -> list[Lag]:
        lags = await self._lags.current()
        if self._lags.late:
            raise Unavailable("the lag is not known yet")
        return [lag async for lag in paced(lags) if scope.covers(lag.namespace, lag.topic)]

    async def _keep_history(self) -> None:
        """Steps end on multiples of wall time, so that those of all brokers can be added up."""
        clock = self._context.runtime.clock
        began = clock.monotonic()
        while True:
            await asyncio.sleep(1)  # A timer may fire early, and must not end a step twice.
            await asyncio.sleep(STEP_SECONDS - clock.now_ms() / 1000 % STEP_SECONDS)
            await self._take_flows()
            ended = clock.monotonic()
            self._traffic.step(ended - began)
            began = ended

    async def _take_flows(self) -> None:
        async for partition in paced(self._owners.all_owned()):
            self._take_flow(partition)

    def _take_flow(self, partition: Partition) -> None:
        if not is_internal(partition.id):
            topic = partition.topic
            self._traffic.add(topic.namespace, topic.name, partition.flow.take())
