"""What the coordinators of groups and of transactions share: names that hash onto fixed logs."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from brokers.log.context import LogContext
from brokers.ownership.owners import Owners
from brokers.ownership.router import Router
from brokers.state.seeds import seeded_logs
from brokers.state.shards import Shard, Shards
from brokers.state.state_log import StateLog
from metadata.cluster.nodes import BrokerNode
from metadata.store.watch_cache import WatchCache
from metadata.topics.coordinator_logs import log_of
from metadata.topics.partitions import PARTITIONS
from metadata.topics.topic import Topic
from tierlog.errors import NotOwner, TierlogError, Unavailable
from tierlog.runtime.tasks import gather

TEND_SECONDS = 1.0
logger = logging.getLogger(__name__)


class CoordinatorShard(Shard, Protocol):
    async def tidy(self) -> None:
        """Expire old state, and compact the log."""


S = TypeVar("S", bound=CoordinatorShard)


class Coordinator(ABC, Generic[S]):
    logs: Topic
    seeds: str
    """Where a restore leaves the state of these logs."""

    def __init__(self, context: LogContext, owners: Owners, router: Router) -> None:
        self._context = context
        self._owners = owners
        self._router = router
        self._shards = Shards(context.tasks, self._take)
        self._used = WatchCache(context.store, f"{PARTITIONS}{self.logs.id}/", lambda item: True)
        self._wanted: set[int] = set()
        """Logs that are in use although the watch may not show it."""

    async def start(self, is_ready: Callable[[], bool]) -> None:
        async def tend() -> None:
            if is_ready():
                await self._tend()

        self._wanted.update(await seeded_logs(self._context.store, self.seeds))
        await self._used.start(self._context.tasks)
        self._context.tasks.every(TEND_SECONDS, tend)

    def leader(self, number: int) -> BrokerNode:
        return self._router.leader(self.logs.partition(number))

    def loaded(self) -> list[S]:
        return self._shards.all_loaded()

    async def get(self, number: int) -> S:
        """Takes the log and replays it on first use. Raises NotOwner if it is another broker's."""
        return await self._shards.get(self.logs, number)

    async def of(self, key: tuple[str, str]) -> S:
        return await self.get(log_of(*key))

    async def led_here(self) -> list[S]:
        return await gather(self.get(number) for number in self._numbers_led_here())

    @abstractmethod
    async def _load(self, log: StateLog[Any]) -> S: ...

    def _numbers_led_here(self) -> list[int]:
        in_use = sorted({*map(int, self._used.values), *self._wanted})
        leaders = ((n, self._owners.leader(self.logs.partition(n))) for n in in_use)
        return [number for number, node in leaders if node and node.id == self._owners.id]

    async def _take(self, topic: Topic, number: int) -> S:
        partition = await self._owners.take(topic, number)
        self._wanted.add(number)
        log: StateLog[Any] = StateLog(partition, self._context.runtime.clock, self._context.tasks)
        try:
            return await self._load(log)
        except TierlogError as error:
            # Work that the load has begun must not write behind the next load's replay.
            log.close(str(error) or error.code)
            raise

    async def _tend(self) -> None:
        """Time-outs and markers cannot wait for a client, so every used log is kept loaded."""
        self._shards.drop_closed()
        await gather(self._tend_one(number) for number in self._numbers_led_here())

    async def _tend_one(self, number: int) -> None:
        try:
            await (await self.get(number)).tidy()
        except NotOwner as error:
            logger.debug("%s", error)
        except TierlogError as error:
            raise Unavailable(f"log {self.logs.partition(number)}: {error}") from error
