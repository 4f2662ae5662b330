"""A broker: it owns partitions, and has no disk. The protocol adapters sit on top of it."""

import asyncio
import contextlib
import dataclasses
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from bookies.client.pool import BookiePool
from bookies.client.sender import Sender
from brokers.access.service import Access
from brokers.admin.audit import Audit
from brokers.admin.nodes import DRAIN
from brokers.core.services import Core
from brokers.listeners.connections import Listening
from brokers.log.context import LogContext
from brokers.log.tail import TailCache
from brokers.memory.budget import MemoryBudget, tail_cache_bytes
from brokers.monitoring.monitor import Monitor
from brokers.ownership.balancer import Balancer
from brokers.ownership.cache_eraser import CacheEraser
from brokers.ownership.catalog import Catalog
from brokers.ownership.failure_detector import FailureDetector
from brokers.ownership.owners import OFFER, Owners
from brokers.ownership.routing import Logs
from brokers.ownership.store_check import StoreCheck
from brokers.schemas.service import Schemas
from brokers.subscriptions.service import Subscriptions
from brokers.tenants.service import Tenants
from metadata.cluster.clock import READ_CLOCK, ClusterClock
from metadata.cluster.halt import obey_halt
from metadata.cluster.identity import ClusterFormat, join_cluster
from metadata.cluster.membership import Membership
from metadata.cluster.nodes import BROKERS, BrokerNode, Nodes, stable_hash
from metadata.cluster.reachability import REACHES_METADATA, reaches_metadata
from metadata.cluster.restores import note_quorum
from metadata.cluster.store_location import FIND_PROBE
from metadata.store import Store
from tierlog.cold.reader import ColdReader
from tierlog.errors import Unavailable
from tierlog.formats import FORMAT
from tierlog.runtime import Runtime
from tierlog.runtime.network import join_address
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.rpc_server import RpcServer
from tierlog.runtime.tasks import Tasks, gather

STOP_SECONDS_MAX = 10.0
_REPORT_SECONDS = 1.0
_ANNOUNCE_SECONDS_MAX = 1.0


@dataclass(frozen=True, kw_only=True)
class BrokerConfig:
    host: str = "127.0.0.1"
    advertise: str = ""
    rpc_port: int = 0
    zone: str = ""
    lease_seconds: int = 4
    copies: int = 3
    memory_bytes: int = 512 << 20
    auto_create_topics: bool = True
    default_partitions: int = 1
    auth: bool = False
    admin_token: str = field(default="", repr=False)
    """For the user `admin` of a cluster that has never had a user."""
    connections_max: int = 10_000
    """For each of the Kafka and HTTP listeners."""
    idle_seconds: int = 600


class Broker:
    """The attributes that are only declared here are set by `start`."""

    id: int
    cluster_id: str
    owners: Owners
    logs: Logs
    membership: Membership[BrokerNode]

    def __init__(
        self, runtime: Runtime, store: Store, cold: ColdReader, config: BrokerConfig
    ) -> None:
        self.clock = ClusterClock(runtime, store)
        self.runtime = runtime = dataclasses.replace(runtime, clock=self.clock)
        self.store = store
        self.cold = cold
        self.config = config
        self.ready = False
        self.tasks = Tasks()
        self.rpc = RpcServer(runtime, self.tasks)
        self.peers = RpcClient(runtime, self.tasks)
        self.nodes = Nodes(store)
        self.store_check = StoreCheck(runtime, store, cold.objects)
        cold.check_manifests_by(self.store_check.reached)
        self.format = ClusterFormat(store)
        self.budget = MemoryBudget(config.memory_bytes)
        self.topics = Catalog(runtime, store, config.copies, founds=not config.auth)
        self.tenants = Tenants(self)
        self.access = Access(runtime, store, config.auth, self.tenants.namespace_id)
        self.audit = Audit(runtime, store)
        self.schemas = Schemas(runtime, store)
        self.subscriptions = Subscriptions(self)
        self._balancer: Balancer | None = None
        self.monitor = Monitor(self)
        self.core = Core(
            runtime=runtime,
            tasks=self.tasks,
            budget=self.budget,
            meters=self.monitor.meters,
            access=self.access,
            listening=Listening(
                runtime=runtime,
                tasks=self.tasks,
                budget=self.budget,
                meters=self.monitor.meters,
                access=self.access,
                ready=lambda: self.ready,
                connections_max=config.connections_max,
                idle_seconds=config.idle_seconds,
            ),
            schemas=self.schemas,
        )

    async def start(self, kafka_address: str, http_url: str) -> None:
        """The adapters have bound their ports, so no other process has this broker's id."""
        config, runtime, store, tasks = self.config, self.runtime, self.store, self.tasks
        self.id = stable_hash(kafka_address) % (2**31 - 1)
        self.cluster_id = (await join_cluster(store, runtime)).id
        await obey_halt(store, tasks)
        await gather(view.start(tasks) for view in (self.format, self.nodes, self.topics.cache))
        await self.clock.start(tasks, self.nodes, self.peers, self.id)
        self.rpc.handle(READ_CLOCK, self.clock.read)
        self.rpc.handle(FIND_PROBE, self.store_check.find_probe)
        await note_quorum(store, config.copies // 2 + 1)
        await self.access.start(tasks, config.admin_token)
        port = await self.rpc.listen(config.host, config.rpc_port)
        node = BrokerNode(
            reads_format=FORMAT,
            id=self.id,
            zone=config.zone,
            rpc_address=join_address(config.advertise or config.host, port),
            kafka_address=kafka_address,
            http_url=http_url,
        )
        self.membership = Membership(
            runtime, store, tasks, f"{BROKERS}{self.id}", node, config.lease_seconds, self._lost
        )
        context = self._log_context()
        self.owners = Owners(context, self.membership, self.topics, self.peers)
        self.rpc.handle(OFFER, self.owners.take_offered)
        self.logs = Logs(context, self.id, self.owners, self.rpc, self.peers, self.tenants)
        await self.tenants.start()
        self._balancer = Balancer(context, self.id, self.topics, self.owners)
        self.topics.fence_deleted = self._balancer.fence_deleted
        await self._balancer.start()
        await self.subscriptions.start()
        await CacheEraser(context, self.owners).start(self.rpc)
        self.rpc.handle(REACHES_METADATA, partial(reaches_metadata, store))
        self.access.stay_fresh(tasks, self.nodes, self.peers)
        FailureDetector(store, tasks, self.peers, self.nodes, self.membership).start(self.rpc)
        await self.membership.join()
        await self.nodes.broker_cache.reach(self.membership.created)
        self.rpc.handle(DRAIN, self._drain)
        self.nodes.broker_cache.listeners.append(self._broker_changed)
        tasks.every(_REPORT_SECONDS, self._report)
        self.ready = True

    async def stop(self) -> None:
        """Safe after a failed start."""
        if self._balancer:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(STOP_SECONDS_MAX):
                    await self._announce_leaving()
                    await self._balancer.hand_over_all()
            self.owners.close_all("")
            await self.membership.leave()
        self.ready = False
        self.rpc.close()
        self.peers.close()
        await self.tasks.cancel()

    def _log_context(self) -> LogContext:
        pool = BookiePool(self.runtime, self.tasks, self.peers, self.nodes)
        return LogContext(
            runtime=self.runtime,
            tasks=self.tasks,
            store=self.store,
            format=self.format,
            pool=pool,
            sender=Sender(pool),
            cold=self.cold,
            tails=TailCache(tail_cache_bytes(self.config.memory_bytes)),
            budget=self.budget,
            copies=self.config.copies,
            lease_is_sure=lambda: self.membership.sure,
            check_backlog=self.subscriptions.host.check_backlog,
        )

    async def _announce_leaving(self) -> None:
        """The others must know before the first handover, or they would send its clients back."""
        self.membership.publish(replace(self.membership.record, draining=True))
        cache = self.nodes.broker_cache
        with contextlib.suppress(Unavailable):
            await cache.until(
                lambda: (node := cache.values.get(str(self.id))) is None or node.draining,
                _ANNOUNCE_SECONDS_MAX,
            )

    async def _drain(self, draining: bool) -> int:
        """Returns how many partitions are still here."""
        self.membership.publish(replace(self.membership.record, draining=draining))
        return len(self.owners.all_owned())

    def _lost(self) -> None:
        self.owners.close_all("the broker's lease is gone")

    def _broker_changed(self, name: str, old: BrokerNode | None, new: BrokerNode | None) -> None:
        if name == str(self.id) and new is None:
            self.membership.check()

    async def _report(self) -> None:
        problems = [str(failure.error) for failure in self.owners.failures.values()]
        problems += [
            partition.problem for partition in self.owners.all_owned() if partition.problem
        ]
        more = f" (and {len(problems) - 1} more partitions)" if len(problems) > 1 else ""
        first = problems[0] + more if problems else ""
        own = (self.store_check.problem, self.cold.problem, self.clock.problem)
        problem = "; ".join(filter(None, (first, *own)))
        self.membership.publish(replace(self.membership.record, problem=problem))
