"""All that a protocol adapter is given."""

from dataclasses import dataclass

from brokers.access.service import Access
from brokers.core.consumer import NewConsumer
from brokers.core.publisher import Publisher
from brokers.core.reader import Reader
from brokers.listeners.connections import Listening
from brokers.memory.budget import MemoryBudget
from brokers.monitoring.meters import Meters
from brokers.schemas.service import Schemas
from brokers.subscriptions.service import Subscriptions
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Tasks


@dataclass(frozen=True, slots=True, kw_only=True)
class Core:
    """Nothing here leads to a partition's log, the bookies or the metadata store."""

    runtime: Runtime
    tasks: Tasks
    budget: MemoryBudget
    meters: Meters
    access: Access
    listening: Listening
    schemas: Schemas
    subscriptions: Subscriptions
    consumer: NewConsumer
    publisher: Publisher
    reader: Reader
