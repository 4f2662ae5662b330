"""The parts of a broker that mirrors work with."""

from dataclasses import dataclass

from brokers.admin.erasing import Erasures
from brokers.calls import Calls
from brokers.groups.service import GroupCoordinator
from brokers.log.context import LogContext
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Owners
from brokers.ownership.router import Router
from brokers.schemas.service import Schemas
from brokers.subscriptions.service import Subscriptions
from brokers.tenants.service import Tenants
from metadata.jobs.mirrors import Mirror
from metadata.store.watch_cache import WatchCache
from metadata.topics.mirror_tracks import Track
from metadata.topics.topic import Topic


@dataclass(frozen=True, slots=True, kw_only=True)
class Parts:
    context: LogContext
    calls: Calls
    router: Router
    owners: Owners
    topics: Catalog
    tenants: Tenants
    schemas: Schemas
    groups: GroupCoordinator
    subscriptions: Subscriptions
    erasures: Erasures
    tracks: WatchCache[Track]

    def topics_of(self, mirror: Mirror) -> list[Topic]:
        """Those that it still writes."""
        return [each for each in self.topics.all(mirror.namespace) if each.mirror == mirror.name]
