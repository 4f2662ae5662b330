"""What all of an offloader's work shares."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

from metadata.cluster.identity import ClusterFormat
from metadata.cluster.store_location import NEVER_MOVED
from metadata.store import Store, Unchanged
from metadata.topics.topic import Topic
from offloader.config import OffloaderConfig
from offloader.hooks import Tables, Typing
from offloader.remembered import Remembered
from tierlog.cold.backend import MissingObject
from tierlog.cold.documents import Fetched
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Listed, Manifest
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Unavailable
from tierlog.names import PartitionId
from tierlog.runtime import Runtime

ATTEMPTS_MAX = 8
_MANIFEST_ITEMS_MAX, _PAGE_ITEMS_MAX = 200_000, 50_000
"""Each takes about 400 bytes."""


class Superseded(Unavailable):
    """What the work was planned on has changed. Plan again."""


class PartitionLocks:
    """They spare wasted work inside one offloader. Safety never rests on them."""

    def __init__(self) -> None:
        self._locks: dict[PartitionId, tuple[asyncio.Lock, int]] = {}

    @contextlib.asynccontextmanager
    async def hold(self, partition: PartitionId) -> AsyncIterator[None]:
        lock, users = self._locks.get(partition) or (asyncio.Lock(), 0)
        self._locks[partition] = lock, users + 1
        try:
            async with lock:
                yield
        finally:
            _, users = self._locks.pop(partition)
            if users > 1:
                self._locks[partition] = lock, users - 1


@dataclass(slots=True)
class StoreGuard:
    """Keeps the work off a store that is no longer the cluster's, or no longer current."""

    not_moved: Unchanged = NEVER_MOVED
    """Holds until the store is moved. Without it, a late eviction would miss the new place."""
    problem: str = ""

    def check(self) -> None:
        if self.problem:
            raise MissingObject(self.problem)


def _count_items(fetched: Fetched[Manifest]) -> int:
    manifest = fetched.document
    return len(manifest.files) + len(manifest.changes) + len(manifest.replaced) // 2


@dataclass(frozen=True, slots=True)
class Context:
    runtime: Runtime
    store: Store
    objects: ObjectStore
    config: OffloaderConfig
    cluster_id: str
    format: ClusterFormat
    typing: Typing | None = None
    tables: Tables | None = None
    guard: StoreGuard = field(default_factory=StoreGuard)
    offloading: PartitionLocks = field(default_factory=PartitionLocks)
    rewriting: PartitionLocks = field(default_factory=PartitionLocks)
    manifests: Remembered[ColdPartition, Fetched[Manifest]] = field(
        default_factory=lambda: Remembered(_count_items, _MANIFEST_ITEMS_MAX)
    )
    pages: Remembered[str, Sequence[Listed]] = field(
        default_factory=lambda: Remembered(len, _PAGE_ITEMS_MAX)
    )

    def now_ms(self) -> int:
        """What is due goes by this, and it has surely come."""
        return self.runtime.clock.earliest_ms()

    def keep_ms(self, topic: Topic | None) -> int:
        """How long the topic's replaced files stay."""
        return max(self.config.grace_ms, topic.settings.snapshot_retention_ms if topic else 0)

    def latest_ms(self) -> int:
        """The start of a grace period, which then lasts at least its time."""
        return self.runtime.clock.now_ms()
