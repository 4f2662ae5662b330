"""The servers of a cluster. Each live one keeps a key under its lease."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypeVar

import msgspec

from metadata.store import Store, update_record
from metadata.store.watch_cache import WatchCache, stored
from tierlog import formats
from tierlog.runtime.tasks import Tasks, gather

BROKERS = "brokers/"
BOOKIES = "bookies/"
LIVE_BOOKIES = "live-bookies/"
OFFLOADERS = "offloaders/"

Candidate = TypeVar("Candidate", int, str)


class Node(formats.Stored, frozen=True, kw_only=True):
    reads_format: int | msgspec.UnsetType = msgspec.UNSET
    """The newest that its release reads; unset for format 1. Only the node itself writes this
    record, so the field needs no new format, and old servers go on seeing the node."""


class BrokerNode(Node, frozen=True, kw_only=True):
    id: int
    zone: str = ""
    rpc_address: str
    kafka_address: str
    http_url: str
    pulsar_address: str | msgspec.UnsetType = msgspec.UNSET
    """Like `reads_format`, it needs no new format."""
    draining: bool = False
    problem: str = ""

    @property
    def pulsar_url(self) -> str:
        scheme = "pulsar+ssl" if self.http_url.startswith("https:") else "pulsar"
        return f"{scheme}://{self.pulsar_address}" if self.pulsar_address else ""


class BookieRecord(formats.Stored, frozen=True, kw_only=True):
    """Outlives the bookie: only the operator may say that its data is gone."""

    id: str
    address: str
    zone: str = ""
    state: Literal["active", "draining", "lost"] = "active"


class BookieNode(Node, frozen=True, kw_only=True):
    id: str
    address: str
    zone: str = ""
    boot: int
    used_bytes: int
    free_bytes: int
    read_only: bool = False
    damaged_through: int = 0
    """Segments of this boot and earlier ones may have lost entries here."""
    problem: str = ""


class OffloaderNode(Node, frozen=True, kw_only=True):
    id: str
    problem: str = ""


class Nodes:
    """A view of all the servers. The dictionaries are keyed by id, as text."""

    def __init__(self, store: Store) -> None:
        self.broker_cache = WatchCache(store, BROKERS, stored(BrokerNode))
        self.bookie_cache = WatchCache(store, BOOKIES, stored(BookieRecord))
        self.live_bookie_cache = WatchCache(store, LIVE_BOOKIES, stored(BookieNode))
        self.offloader_cache = WatchCache(store, OFFLOADERS, stored(OffloaderNode))
        self.brokers = self.broker_cache.values
        self.bookies = self.bookie_cache.values
        self.live_bookies = self.live_bookie_cache.values
        self.offloaders = self.offloader_cache.values
        self._caches = (
            self.broker_cache,
            self.bookie_cache,
            self.live_bookie_cache,
            self.offloader_cache,
        )

    async def start(self, tasks: Tasks) -> None:
        await gather(cache.start(tasks) for cache in self._caches)

    async def load(self) -> None:
        """Look once, without following changes."""
        await gather(cache.load() for cache in self._caches)

    def live_by_role(self) -> dict[str, Mapping[str, BrokerNode | BookieNode | OffloaderNode]]:
        return {"broker": self.brokers, "bookie": self.live_bookies, "offloader": self.offloaders}

    def bookie_state(self, bookie: str) -> str:
        record = self.bookies.get(bookie)
        return record.state if record else "active"


async def update_bookie(
    store: Store, bookie: str, change: Callable[[BookieRecord | None], BookieRecord]
) -> None:
    await update_record(store, BOOKIES + bookie, BookieRecord, change)


def choose(key: str, candidates: Iterable[Candidate]) -> Candidate | None:
    """Rendezvous hashing: when a candidate comes or goes, only its share of the keys moves."""
    return max(candidates, key=lambda candidate: stable_hash(f"{key} {candidate}"), default=None)


def stable_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
