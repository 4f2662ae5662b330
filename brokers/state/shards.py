"""The state that this broker has loaded from internal logs: one shard for each log in use."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Protocol, TypeVar

from brokers.state.state_log import StateLog
from metadata.topics.topic import Topic
from tierlog.errors import Corrupt, NewerFormat, OffsetOutOfRange, Unavailable
from tierlog.names import PartitionId
from tierlog.runtime.tasks import Tasks


class Shard(Protocol):
    @property
    def log(self) -> StateLog[Any]: ...

    @property
    def closed(self) -> bool: ...

    async def run(self) -> None:
        """Keep the shard's timers until it closes."""


S = TypeVar("S", bound=Shard)


class Shards(Generic[S]):
    """`load` takes what a partition's shard needs, and replays its log. Callers share one load."""

    def __init__(self, tasks: Tasks, load: Callable[[Topic, int], Awaitable[S]]) -> None:
        self._tasks = tasks
        self._load = load
        self._shards: dict[PartitionId, S] = {}
        self._loading: dict[PartitionId, asyncio.Future[S]] = {}

    def loaded(self, partition: PartitionId) -> S | None:
        shard = self._shards.get(partition)
        return shard if shard and not shard.closed else None

    def all_loaded(self) -> list[S]:
        return [shard for shard in self._shards.values() if not shard.closed]

    async def get(self, topic: Topic, number: int) -> S:
        """Raises NotOwner if the partition is another broker's."""
        shard = self.loaded(topic.partition(number))
        return shard or await asyncio.shield(self.start_loading(topic, number))

    def start_loading(self, topic: Topic, number: int) -> asyncio.Future[S]:
        partition = topic.partition(number)
        if partition not in self._loading:
            self._loading[partition] = self._tasks.attempt(self._replace(topic, number))
        return self._loading[partition]

    def drop_closed(self) -> None:
        for partition in [at for at, shard in self._shards.items() if shard.closed]:
            self._drop(partition)

    async def _replace(self, topic: Topic, number: int) -> S:
        partition = topic.partition(number)
        self._drop(partition)
        try:
            shard = self._shards[partition] = await self._load(topic, number)
        except (Corrupt, NewerFormat) as error:
            # A client must wait for the operator, and never take this for an empty log.
            raise Unavailable(str(error)) from error
        except OffsetOutOfRange as error:
            raise Unavailable("the log was compacted while it was replayed") from error
        finally:
            del self._loading[partition]
        self._tasks.spawn(shard.run())
        return shard

    def _drop(self, partition: PartitionId) -> None:
        """A closed shard may still have writes queued. They must not land behind the next
        shard's replay."""
        if old := self._shards.pop(partition, None):
            old.log.close("its partition has left this broker")
