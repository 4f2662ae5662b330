"""What every write passes on its way to a partition, whichever way it takes."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from brokers.log.errors import TooLarge
from brokers.log.partition import Appended, Partition
from brokers.memory.budget import MemoryBudget
from brokers.memory.pool import Reservation
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Owners
from brokers.ownership.routing import Logs
from brokers.schemas.service import Schemas
from brokers.tenants.service import Tenants
from brokers.transactions.append_routing import AtomicAppends
from metadata.topics.topic import Topic
from tierlog.api.errors import Throttled
from tierlog.errors import Invalid, NotFound, TierlogError
from tierlog.records.batch import Batch
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Tasks


@dataclass(frozen=True, slots=True, kw_only=True)
class Admission:
    runtime: Runtime
    tasks: Tasks
    budget: MemoryBudget
    topics: Catalog
    owners: Owners
    logs: Logs
    tenants: Tenants
    schemas: Schemas
    atomic_appends: AtomicAppends
    append_in_transaction: Callable[[Partition, Batch, str | None], asyncio.Future[Appended]]

    async def check(self, topic: Topic, batch: Batch, memory: Reservation | None = None) -> None:
        """What refuses a batch without its partition. A compressed one inflates into `memory`."""
        if len(batch.data) > topic.settings.max_message_bytes:
            raise TooLarge(
                f"{len(batch.data)} bytes for one partition are over the topic's max.message.bytes "
                f"of {topic.settings.max_message_bytes}"
            )
        if topic.settings.validates_values:
            await self.schemas.check(topic, batch, memory)


def is_refusal(error: TierlogError) -> bool:
    """Whether it is about the write itself, which may have been allowed on its first try."""
    return isinstance(error, Invalid | Throttled) and not isinstance(error, NotFound)
