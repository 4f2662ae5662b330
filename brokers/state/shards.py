"""The coordinators that this broker runs for one internal topic: one shard for each log it owns."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Protocol, TypeVar

from brokers.broker import Broker
from brokers.state.state_log import StateLog, replaying
from metadata.cluster.nodes import BrokerNode
from metadata.store.watch_cache import WatchCache
from metadata.topics.partitions import PARTITIONS
from metadata.topics.topic import Topic
from tierlog.errors import NotOwner, TierlogError, Unavailable
from tierlog.runtime.tasks import gather

TEND_SECONDS = 1.0
logger = logging.getLogger(__name__)


class Shard(Protocol):
    @property
    def log(self) -> StateLog[Any]: ...

    async def run(self) -> None:
        """Keep the shard's timers until its log closes."""

    async def tidy(self) -> None:
        """Expire old state, and compact the log."""


S = TypeVar("S", bound=Shard)


class Shards(Generic[S]):
    def __init__(
        self, broker: Broker, topic: Topic, load: Callable[[StateLog[Any]], Awaitable[S]]
    ) -> None:
        self.topic = topic
        self.wanted: dict[int, None] = {}
        """Logs that must be loaded although they may never have been written."""
        self._broker = broker
        self._load = load
        self._shards: dict[int, S] = {}
        self._loading: dict[int, asyncio.Future[S]] = {}
        self._used = WatchCache(broker.store, f"{PARTITIONS}{topic.id}/", lambda item: True)

    async def start(self) -> None:
        await self._used.start(self._broker.tasks)
        self._broker.tasks.every(TEND_SECONDS, self._tend)

    def leader(self, number: int) -> BrokerNode:
        if node := self._broker.owners.leader(self.topic.partition(number)):
            return node
        raise Unavailable("no broker is ready to coordinate")

    def loaded(self) -> list[S]:
        return [shard for shard in self._shards.values() if not shard.log.closed]

    def in_use(self) -> list[int]:
        return sorted({*map(int, self._used.values), *self._shards, *self.wanted})

    async def get(self, number: int) -> S:
        """Takes the log and replays it on first use. Raises NotOwner if it is another broker's."""
        shard = self._shards.get(number)
        if shard and not shard.log.closed:
            return shard
        if number not in self._loading:
            self._loading[number] = self._broker.tasks.attempt(self._take(number))
        return await asyncio.shield(self._loading[number])

    async def led_here(self) -> list[S]:
        return await gather(self.get(number) for number in self._numbers_led_here())

    def _numbers_led_here(self) -> list[int]:
        leaders = ((n, self._broker.owners.leader(self.topic.partition(n))) for n in self.in_use())
        return [number for number, node in leaders if node and node.id == self._broker.id]

    async def _take(self, number: int) -> S:
        broker = self._broker
        try:
            with replaying():
                partition = await broker.owners.take(self.topic, number)
                shard = await self._load(StateLog(partition, broker.runtime.clock, broker.tasks))
        finally:
            del self._loading[number]
        self._shards[number] = shard
        self.wanted.pop(number, None)
        broker.tasks.spawn(shard.run())
        return shard

    async def _tend(self) -> None:
        """Time-outs and markers cannot wait for a client, so every used log is kept loaded."""
        if not self._broker.ready:
            return
        self._shards = {n: shard for n, shard in self._shards.items() if not shard.log.closed}
        await gather(self._tend_one(number) for number in self._numbers_led_here())

    async def _tend_one(self, number: int) -> None:
        try:
            await (await self.get(number)).tidy()
        except NotOwner as error:
            logger.debug("%s", error)
        except TierlogError as error:
            raise Unavailable(f"log {self.topic.partition(number)}: {error}") from error
