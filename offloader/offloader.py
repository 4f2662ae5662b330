"""The offloader: the server that writes the cold tier, and keeps it tidy."""

import asyncio
import dataclasses
from functools import partial

from msgspec.structs import replace

from bookies.client.pool import BookiePool
from bookies.client.rollback_check import RollbackCheck
from metadata.cluster.bucket import is_attached
from metadata.cluster.clock import ClusterClock
from metadata.cluster.halt import obey_halt
from metadata.cluster.identity import ClusterFormat, join_cluster
from metadata.cluster.membership import Membership
from metadata.cluster.nodes import OFFLOADERS, Nodes, OffloaderNode
from metadata.cluster.store_location import load_not_moved
from metadata.store import Store
from offloader.config import OffloaderConfig
from offloader.context import Context, StoreGuard
from offloader.hooks import Tables, Typing
from offloader.monitor import OffloaderMonitor
from offloader.scheduling.planner import Planner
from tierlog.cold.objects import ObjectStore
from tierlog.errors import OutcomeUnknown, Unavailable
from tierlog.formats import FORMAT
from tierlog.runtime import Runtime
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import Tasks

__all__ = ["Offloader", "OffloaderConfig"]

_PROBLEM_CHARS_MAX = 1000
_REPORT_SECONDS = 0.5
_RECHECK_SECONDS = 2


class Offloader:
    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        objects: ObjectStore,
        config: OffloaderConfig,
        typing: Typing | None = None,
        tables: Tables | None = None,
    ) -> None:
        self.id = runtime.new_id()
        self.tasks = Tasks()
        self._clock = ClusterClock(runtime, store)
        self._runtime = dataclasses.replace(runtime, clock=self._clock)
        self._store = store
        self._objects = objects
        self._config = config
        self._typing = typing
        self._tables = tables
        self._store_problem = self._witness_problem = ""
        self._rpc = RpcClient(runtime, self.tasks)
        node = OffloaderNode(id=self.id, reads_format=FORMAT)
        self._membership = Membership(runtime, store, self.tasks, node, config.lease_seconds)
        self.monitor = OffloaderMonitor(self.tasks, self._membership)

    async def start(self) -> None:
        """Raises UnusableStore if the bucket is not the cluster's own, or cannot be used."""
        cluster = await join_cluster(self._store, self._runtime)
        await obey_halt(self._store, self.tasks)
        cluster_format = ClusterFormat(self._store)
        await cluster_format.start(self.tasks)
        context = Context(
            self._runtime,
            self._store,
            self._objects,
            self._config,
            cluster.id,
            cluster_format,
            self._typing,
            self._tables,
            StoreGuard(await load_not_moved(self._store)),
        )
        nodes = Nodes(self._store)
        pool = BookiePool(self._runtime, self.tasks, self._rpc, nodes)
        planner = Planner(context, pool, self._rpc, self.id)
        await nodes.start(self.tasks)
        await self._clock.start(self.tasks, nodes, self._rpc, None)
        self._clock.listeners.append(planner.plan_anew)
        try:
            await planner.stamps.admit()
        except (Unavailable, OutcomeUnknown) as error:
            # Repair must go on while a store that has worked before is down.
            if not await is_attached(self._store):
                raise
            self._store_problem = str(error)
        await self._membership.join(OFFLOADERS + self.id)
        await planner.start(self.tasks)
        self.tasks.spawn(self._use_store(planner, RollbackCheck(pool)))
        self.tasks.every(_REPORT_SECONDS, partial(self._report, planner))
        self.monitor.started = (context, planner, nodes)

    async def stop(self) -> None:
        """Work in progress is dropped. Whoever comes next does it again."""
        await self.tasks.cancel()
        self._rpc.close()
        await self._membership.leave()

    async def _use_store(self, planner: Planner, rollback_check: RollbackCheck) -> None:
        await self._wait_for(rollback_check)
        while self._store_problem:
            await asyncio.sleep(_RECHECK_SECONDS)
            try:
                await planner.stamps.admit()
                self._store_problem = ""
            except (Unavailable, OutcomeUnknown) as error:
                self._store_problem = str(error)
        planner.start_cold_work(self.tasks)

    async def _wait_for(self, rollback_check: RollbackCheck) -> None:
        """On an old etcd's word, it could expire or purge what a later change has saved."""
        while True:
            try:
                await rollback_check.require()
            except Unavailable as error:
                self._witness_problem = str(error)
                await asyncio.sleep(_REPORT_SECONDS)
            else:
                self._witness_problem = ""
                return

    async def _report(self, planner: Planner) -> None:
        waiting = self._store_problem or self._witness_problem
        problems = [waiting] if waiting else planner.problems()
        problem = "; ".join(filter(None, (self._clock.problem, _sum_up(problems))))
        self._membership.publish(replace(self._membership.record, problem=problem))


def _sum_up(problems: list[str]) -> str:
    more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
    return problems[0][:_PROBLEM_CHARS_MAX] + more if problems else ""
