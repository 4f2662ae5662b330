"""A broker: it owns partitions, and has no disk. The protocol adapters sit on top of it."""

import asyncio
import contextlib
import dataclasses
from dataclasses import dataclass, field
from functools import partial

from msgspec import UNSET

from bookies.client.pool import BookiePool
from bookies.client.sender import Sender
from brokers.access.audit import Audit
from brokers.access.service import Access
from brokers.admin.backfills import BackfillAdmin
from brokers.admin.chores import Chores
from brokers.admin.cluster import Cluster
from brokers.admin.erasing import Erasures
from brokers.admin.key_index_steps import KeyIndexSteps
from brokers.admin.key_indexes import KeyIndexes
from brokers.admin.nodes import DRAIN
from brokers.admin.partitions import Partitions
from brokers.admin.positions import Positions
from brokers.admin.tenants import TenantAdmin
from brokers.admin.topics import TopicDefaults, Topics
from brokers.admin.users import Users
from brokers.calls import Calls
from brokers.core.admission import Admission
from brokers.core.attachments import Attachments
from brokers.core.consumer import Consumer
from brokers.core.named_producer import NamedProducers
from brokers.core.outlets import Outlets
from brokers.core.publisher import Publisher
from brokers.core.reader import Reader
from brokers.core.services import Core
from brokers.core.share_consumer import ShareConsumers
from brokers.core.tables import Tables
from brokers.groups.service import GroupCoordinator
from brokers.listeners.connections import Listening
from brokers.log.context import LogContext
from brokers.log.tail import TailCache
from brokers.memory.budget import MemoryBudget, tail_cache_bytes
from brokers.mirrors.admin import Mirrors
from brokers.mirrors.parts import Parts
from brokers.mirrors.service import MirrorService
from brokers.monitoring.ends import Ends
from brokers.monitoring.gauges import Gauges
from brokers.monitoring.lag import Lags
from brokers.monitoring.monitor import Monitor
from brokers.ownership.balancer import Balancer, fence_deleted
from brokers.ownership.cache_eraser import CacheEraser
from brokers.ownership.catalog import Catalog
from brokers.ownership.failure_detector import FailureDetector
from brokers.ownership.moves import Moves
from brokers.ownership.owners import OFFER, Owners
from brokers.ownership.registration import Registration
from brokers.ownership.router import Router
from brokers.ownership.routing import Logs
from brokers.ownership.store_check import StoreCheck
from brokers.schemas.service import Schemas
from brokers.subscriptions.dead_letters import DeadLetterMover
from brokers.subscriptions.definitions import Definitions
from brokers.subscriptions.host import Host
from brokers.subscriptions.letters import LetterReader
from brokers.subscriptions.receiving import Receiver
from brokers.subscriptions.redrive import Redrives
from brokers.subscriptions.service import Subscriptions
from brokers.subscriptions.share_groups import ShareCoordinator
from brokers.tenants.service import Tenants
from brokers.transactions.service import TransactionCoordinator
from metadata.cluster.clock import READ_CLOCK, ClusterClock
from metadata.cluster.halt import obey_halt
from metadata.cluster.identity import ClusterFormat, join_cluster
from metadata.cluster.membership import Membership
from metadata.cluster.nodes import BrokerNode, Nodes, stable_hash
from metadata.cluster.reachability import REACHES_METADATA, reaches_metadata
from metadata.cluster.restores import note_quorum
from metadata.cluster.store_location import FIND_PROBE
from metadata.store import Store
from metadata.store.watch_cache import WatchCache, stored
from metadata.topics.mirror_tracks import TRACKS, Track
from tierlog.cold.reader import ColdReader
from tierlog.formats import FORMAT
from tierlog.runtime import Runtime
from tierlog.runtime.network import join_address
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.rpc_server import RpcServer
from tierlog.runtime.tasks import Tasks, gather

STOP_SECONDS_MAX = 10.0
_UNBOUND = BrokerNode(id=-1, rpc_address="", kafka_address="", http_url="")
"""A broker's record until it has bound its ports, from which its id comes."""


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
    transaction_timeout_seconds_max: int = 3600
    auth: bool = False
    admin_token: str = field(default="", repr=False)
    """For the user `admin` of a cluster that has never had a user."""
    connections_max: int = 10_000
    """For each of the listeners for clients."""
    idle_seconds: int = 600


class Broker:
    """It wires the parts together, and starts and stops them in order. No part is handed it."""

    def __init__(
        self, runtime: Runtime, store: Store, cold: ColdReader, config: BrokerConfig
    ) -> None:
        self.clock = ClusterClock(runtime, store)
        self.runtime = runtime = dataclasses.replace(runtime, clock=self.clock)
        self.store = store
        self.cold = cold
        self.config = config
        self.ready = False
        self.tasks = tasks = Tasks()
        self.rpc = RpcServer(runtime, tasks)
        self.peers = RpcClient(runtime, tasks)
        self.nodes = nodes = Nodes(store)
        self.membership = Membership(
            runtime, store, tasks, _UNBOUND, config.lease_seconds, self._lease_lost
        )
        self.calls = calls = Calls(self.rpc, self.peers, nodes, self.membership)
        self.store_check = StoreCheck(runtime, store, cold.objects)
        cold.check_manifests_by(self.store_check.reached)
        self.format = ClusterFormat(store)
        self.budget = MemoryBudget(config.memory_bytes)

        pool = BookiePool(runtime, tasks, self.peers, nodes)
        context = LogContext(
            runtime=runtime,
            tasks=tasks,
            store=store,
            format=self.format,
            pool=pool,
            sender=Sender(pool),
            cold=cold,
            tails=TailCache(tail_cache_bytes(config.memory_bytes)),
            budget=self.budget,
            copies=config.copies,
            lease_is_sure=lambda: self.membership.sure,
            check_backlog=lambda *where: self.host.check_backlog(*where),
        )
        fence = partial(fence_deleted, context)
        self.topics = topics = Catalog(runtime, store, config.copies, not config.auth, fence)
        self.owners = owners = Owners(context, self.membership, topics, self.peers)
        self.router = router = Router(runtime.clock, owners, calls)
        self._balancer = Balancer(context, topics, owners)
        self._cache_eraser = CacheEraser(context, owners)
        self._failure_detector = FailureDetector(store, tasks, self.peers, nodes, self.membership)
        self._registration = Registration(self.membership, nodes, owners, self._problems)

        self.tenants = tenants = Tenants(context, calls, topics.by_id, owners.all_owned)
        self.access = Access(runtime, store, config.auth, tenants.namespace_id)
        self.audit = Audit(runtime, store)
        self.schemas = Schemas(runtime, store)
        self.logs = logs = Logs(context, owners, router)

        self.groups = GroupCoordinator(context, owners, router, topics)
        self.transactions = TransactionCoordinator(
            context,
            owners,
            router,
            topics,
            self.groups,
            1000 * config.transaction_timeout_seconds_max,
        )
        admission = Admission(
            runtime=runtime,
            tasks=tasks,
            budget=self.budget,
            topics=topics,
            owners=owners,
            logs=logs,
            tenants=tenants,
            schemas=self.schemas,
            atomic_appends=self.transactions.atomic_appends,
            append_in_transaction=self.transactions.append,
        )
        publisher = Publisher(admission, store)
        definitions = Definitions(store)
        letters = LetterReader(context, topics, logs)
        new_mover = partial(DeadLetterMover, context, topics, letters, publisher.copy)
        self.host: Host = Host(context, owners, definitions, new_mover, letters)
        self.subscriptions = Subscriptions(runtime, router, topics, logs, definitions)
        receiver = partial(Receiver, runtime, tasks, router)
        self.erasures = Erasures(context, topics, logs, definitions)
        self._key_index_steps = KeyIndexSteps(context, topics, owners, logs)
        for_mirrors = Parts(
            context=context,
            calls=calls,
            router=router,
            owners=owners,
            topics=topics,
            tenants=tenants,
            schemas=self.schemas,
            groups=self.groups,
            subscriptions=self.subscriptions,
            erasures=self.erasures,
            tracks=WatchCache(store, TRACKS, stored(Track)),
        )
        self.mirrors = MirrorService(for_mirrors)

        ends = Ends(context, calls, owners)
        lags = Lags(context, owners, topics, self.groups, self.host, ends)
        gauges = Gauges(context, owners, topics, tenants, self.audit)
        self.monitor = Monitor(
            context, calls, self.membership, owners, ends, lags, gauges, self.is_ready
        )
        defaults = TopicDefaults(
            config.copies, config.default_partitions, config.auto_create_topics
        )
        partitions = Partitions(context, calls, owners, logs)
        self.core = Core(
            runtime=runtime,
            budget=self.budget,
            meters=self.monitor.meters,
            access=self.access,
            subscriptions=self.subscriptions,
            redrives=Redrives(router, topics, letters),
            consumer=partial(Consumer, router, receiver, topics, definitions, tenants, self.format),
            share_groups=ShareCoordinator(context, router, topics, self.groups, self.subscriptions),
            share_consumers=ShareConsumers(context, topics, tenants, self.host),
            listening=Listening(
                runtime=runtime,
                tasks=self.tasks,
                budget=self.budget,
                meters=self.monitor.meters,
                access=self.access,
                ready=self.is_ready,
                connections_max=config.connections_max,
                idle_seconds=config.idle_seconds,
            ),
            schemas=self.schemas,
            outlets=Outlets(context, owners, tenants, self.host, self.subscriptions),
            publisher=publisher,
            named_producers=NamedProducers(admission),
            reader=Reader(context, topics, owners, logs, tenants),
            tables=Tables(context.runtime.blocking, context.cold.objects, self.schemas.topics),
            groups=self.groups,
            transactions=self.transactions,
            audit=self.audit,
            monitor=self.monitor,
            cluster=Cluster(context, self.membership, self.peers, self.clock),
            topics=Topics(runtime.clock, store, topics, self.audit, defaults),
            partitions=partitions,
            chores=Chores(runtime.clock, tasks, calls, partitions),
            attachments=Attachments(calls, topics, owners),
            backfills=BackfillAdmin(context, owners, partitions, tenants),
            moves=Moves(context, topics, owners),
            positions=Positions(runtime.clock, topics, logs, self.groups),
            erasures=self.erasures,
            key_indexes=KeyIndexes(context, logs),
            mirrors=Mirrors(for_mirrors),
            tenants=TenantAdmin(context, tenants, topics, self.groups),
            users=Users(runtime.clock, store, self.access, tenants),
        )

    @property
    def id(self) -> int:
        return self.calls.id

    def is_ready(self) -> bool:
        return self.ready

    async def start_coordinators(self) -> None:
        """Before `start`, in a broker that serves groups and transactions."""
        await self.groups.start(self.is_ready)
        await self.transactions.start(self.is_ready)

    async def start(self, kafka_address: str, http_url: str, pulsar_address: str = "") -> None:
        """The adapters have bound their ports, so no other process has this broker's id."""
        config, runtime, store, tasks = self.config, self.runtime, self.store, self.tasks
        broker_id = stable_hash(kafka_address) % (2**31 - 1)
        self.core.cluster.id = (await join_cluster(store, runtime)).id
        await obey_halt(store, tasks)
        await gather(view.start(tasks) for view in (self.format, self.nodes, self.topics.cache))
        await self.clock.start(tasks, self.nodes, self.peers, broker_id)
        self.rpc.handle(READ_CLOCK, self.clock.read)
        self.rpc.handle(FIND_PROBE, self.store_check.find_probe)
        await note_quorum(store, config.copies // 2 + 1)
        await self.access.start(tasks, config.admin_token)
        port = await self.rpc.listen(config.host, config.rpc_port)
        node = BrokerNode(
            reads_format=FORMAT,
            id=broker_id,
            zone=config.zone,
            rpc_address=join_address(config.advertise or config.host, port),
            kafka_address=kafka_address,
            http_url=http_url,
            pulsar_address=pulsar_address or UNSET,
        )
        self.membership.publish(node)
        self.rpc.handle(OFFER, self.owners.take_offered)
        await self.tenants.start()
        await self._balancer.start()
        await self.core.moves.start()
        await self.host.start(self.router, self.rpc)
        await self._cache_eraser.start(self.rpc)
        self.rpc.handle(REACHES_METADATA, partial(reaches_metadata, store))
        self.access.stay_fresh(tasks, self.nodes, self.peers)
        self._failure_detector.start(self.rpc)
        await self._registration.join(tasks)
        self._key_index_steps.start()
        self.rpc.handle(DRAIN, self._registration.drain)
        self.ready = True

    async def stop(self) -> None:
        """Safe after a failed start."""
        if self.membership.created:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(STOP_SECONDS_MAX):
                    await self._registration.announce_leaving()
                    await self._balancer.hand_over_all()
        self.owners.close_all("")
        await self.membership.leave()
        self.ready = False
        self.rpc.close()
        self.peers.close()
        await self.tasks.cancel()

    def _lease_lost(self) -> None:
        self.owners.close_all("the broker's lease is gone")
        # An erasure does not wait for a broker that has left, and its mark may be seen late.
        self.tasks.spawn(self.cold.drop())

    def _problems(self) -> list[str]:
        return [self.store_check.problem, self.cold.problem, self.clock.problem]
