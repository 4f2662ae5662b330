"""All that a protocol adapter is given."""

from dataclasses import dataclass

from brokers.access.audit import Audit
from brokers.access.service import Access
from brokers.admin.backfills import BackfillAdmin
from brokers.admin.chores import Chores
from brokers.admin.cluster import Cluster
from brokers.admin.erasing import Erasures
from brokers.admin.key_indexes import KeyIndexes
from brokers.admin.partitions import Partitions
from brokers.admin.positions import Positions
from brokers.admin.tenants import TenantAdmin
from brokers.admin.topics import Topics
from brokers.admin.users import Users
from brokers.core.attachments import Attachments
from brokers.core.consumer import NewConsumer
from brokers.core.named_producer import NamedProducers
from brokers.core.outlets import Outlets
from brokers.core.publisher import Publisher
from brokers.core.reader import Reader
from brokers.core.share_consumer import ShareConsumers
from brokers.core.tables import Tables
from brokers.groups.service import GroupCoordinator
from brokers.listeners.connections import Listening
from brokers.memory.budget import MemoryBudget
from brokers.mirrors.admin import Mirrors
from brokers.monitoring.meters import Meters
from brokers.monitoring.monitor import Monitor
from brokers.ownership.moves import Moves
from brokers.schemas.service import Schemas
from brokers.subscriptions.redrive import Redrives
from brokers.subscriptions.service import Subscriptions
from brokers.subscriptions.share_groups import ShareCoordinator
from brokers.transactions.service import TransactionCoordinator
from tierlog.runtime import Runtime


@dataclass(frozen=True, slots=True, kw_only=True)
class Core:
    """Nothing here leads to a partition's log, the bookies or the metadata store."""

    runtime: Runtime
    budget: MemoryBudget
    meters: Meters
    access: Access
    listening: Listening
    schemas: Schemas
    subscriptions: Subscriptions
    redrives: Redrives
    consumer: NewConsumer
    share_groups: ShareCoordinator
    share_consumers: ShareConsumers
    outlets: Outlets
    publisher: Publisher
    named_producers: NamedProducers
    reader: Reader
    tables: Tables
    groups: GroupCoordinator
    transactions: TransactionCoordinator
    audit: Audit
    monitor: Monitor
    cluster: Cluster
    topics: Topics
    partitions: Partitions
    chores: Chores
    attachments: Attachments
    moves: Moves
    backfills: BackfillAdmin
    positions: Positions
    erasures: Erasures
    key_indexes: KeyIndexes
    mirrors: Mirrors
    tenants: TenantAdmin
    users: Users

    def is_ready(self) -> bool:
        return self.listening.ready()
