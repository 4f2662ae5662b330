"""What all the partitions of one broker share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from bookies.client.pool import BookiePool
from bookies.client.sender import Sender
from brokers.log.key_memory import KeyMemory
from brokers.log.tail import TailCache
from brokers.memory.budget import MemoryBudget
from metadata.cluster.identity import ClusterFormat
from metadata.store import Store
from metadata.store.grouped import Grouped
from metadata.topics.topic import Topic
from tierlog.cold.reader import ColdReader
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Tasks


@dataclass(frozen=True, kw_only=True)
class LogContext:
    runtime: Runtime
    tasks: Tasks
    store: Store
    format: ClusterFormat
    pool: BookiePool
    sender: Sender
    cold: ColdReader
    tails: TailCache
    budget: MemoryBudget
    copies: int
    lease_is_sure: Callable[[], bool]
    check_backlog: Callable[[Topic, int, int], None]
    """Gets a topic that refuses overflow, a partition and its end. Raises if that is full."""

    @cached_property
    def records(self) -> Grouped:
        """For the partitions' records, of which a takeover changes thousands at once."""
        return Grouped(self.store, self.tasks)

    @cached_property
    def key_memory(self) -> KeyMemory:
        return KeyMemory(self.budget)
