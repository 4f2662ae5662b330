"""The offloader's copy of the metadata. One watch feeds it, so it always shows one moment.

It may lag. It says where to look: whatever destroys data first reads the store itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from metadata.cluster.transaction_timeouts import LONGEST_TIMEOUT_KEY, TIMEOUTS, LongestTimeout
from metadata.jobs.erasures import ERASED, ERASING, MARKS, Erasure, Mark
from metadata.jobs.requests import JOBS, Job
from metadata.store import Item, Put, Store
from metadata.store.watch_cache import WatchCache
from metadata.topics.backfills import BACKFILLS, Backfills
from metadata.topics.key_indexing import KEY_CHECKS, KeyCheck
from metadata.topics.manifest_summaries import SUMMARIES, Summary
from metadata.topics.partitions import OPEN, PARTITIONS, USED, PartitionRecord
from metadata.topics.topic import DELETED, TOPICS, DeletedTopic, LoadedTopic, Topic
from metadata.topics.upkeep import BARRIER_KEY, SWEEPS, UPKEEP, Sweep, Upkeep
from tierlog import formats
from tierlog.errors import TierlogError
from tierlog.names import PartitionId
from tierlog.runtime.tasks import Tasks

_KINDS: dict[str, type[formats.Stored]] = {
    TOPICS: Topic,
    DELETED: DeletedTopic,
    PARTITIONS: PartitionRecord,
    UPKEEP: Upkeep,
    SWEEPS: Sweep,
    OPEN: formats.Stored,
    USED: formats.Stored,
    SUMMARIES: Summary,
    JOBS: Job,
    ERASING: Erasure,
    ERASED: Erasure,
    MARKS: Mark,
    BACKFILLS: Backfills,
    KEY_CHECKS: KeyCheck,
    TIMEOUTS: LongestTimeout,
}


class _Seen(NamedTuple):
    record: Any
    """A TierlogError if it cannot be decoded."""
    revision: int


class View:
    """`changed(prefix, name, record, revision)` follows each put. `name` is the rest of the key."""

    def __init__(self, store: Store, changed: Callable[[str, str, Any, int], None]) -> None:
        self.topics: dict[str, LoadedTopic] = {}
        self.deleted: dict[str, DeletedTopic] = {}
        self.hot: dict[PartitionId, PartitionRecord] = {}
        """The partitions that have segments."""
        self.summaries: dict[PartitionId, Summary] = {}
        self.lost: dict[PartitionId, None] = {}
        """The partitions that were used, and have no record."""
        self.unreadable: dict[str, str] = {}
        self.takeover_listeners: list[Callable[[], None]] = []
        self._store = store
        self._changed = changed
        self._started = False
        self._cache = WatchCache(store, "", _decode, self._apply)

    @property
    def revision(self) -> int:
        return self._cache.revision

    async def start(self, tasks: Tasks) -> None:
        await self._cache.start(tasks)
        self._started = True

    async def reach(self, revision: int) -> None:
        await self._cache.reach(revision)

    async def catch_up(self) -> int:
        """Wait until all that was written before the call is here. Returns that revision."""
        put = Put(BARRIER_KEY, formats.encode(formats.Stored()))
        revision = await self._store.transact([], [put]) or 0
        await self.reach(revision)
        return revision

    def keys(self) -> list[str]:
        return [key for key, seen in self._cache.values.items() if seen]

    def announce(self, key: str) -> None:
        """Report the key's record as if it had just been put."""
        seen = self._cache.values.get(key)
        if seen and key not in self.unreadable:
            prefix, name = _split(key)
            self._changed(prefix, name, seen.record, seen.revision)

    def topic(self, topic_id: str) -> Topic | None:
        """Deleted or not, unless its purge has begun."""
        if live := self.topics.get(topic_id):
            return live.topic
        deleted = self.deleted.get(topic_id)
        return deleted.topic if deleted and not deleted.purging else None

    def partition(self, partition: PartitionId) -> PartitionRecord | None:
        """Without its producers."""
        return self._record(f"{PARTITIONS}{partition}", PartitionRecord)

    def upkeep(self, partition: PartitionId) -> Upkeep | None:
        return self._record(f"{UPKEEP}{partition}", Upkeep)

    def key_check(self, partition: PartitionId) -> KeyCheck | None:
        return self._record(f"{KEY_CHECKS}{partition}", KeyCheck)

    def summary(self, partition: PartitionId) -> Summary:
        return self.summaries.get(partition) or Summary()

    def longest_timeout(self) -> LongestTimeout | None:
        return self._record(LONGEST_TIMEOUT_KEY, LongestTimeout)

    def _record(self, key: str, kind: type[formats.S]) -> formats.S | None:
        seen = self._cache.values.get(key)
        return seen.record if seen and isinstance(seen.record, kind) else None

    def _apply(self, key: str, old: _Seen | None, new: _Seen | None) -> None:
        self.unreadable.pop(key, None)
        if key.startswith((PARTITIONS, USED)):
            self._note_if_lost(_split(key)[1])
        match old.record if old else None:
            case Topic(id=topic_id):
                self.topics.pop(topic_id, None)
            case DeletedTopic(topic=topic):
                self.deleted.pop(topic.id, None)
            case PartitionRecord(epoch=epoch):
                self.hot.pop(PartitionId.parse(_split(key)[1]), None)
                if new and isinstance(new.record, PartitionRecord) and new.record.epoch > epoch:
                    for listener in self.takeover_listeners:
                        listener()
            case Summary():
                self.summaries.pop(PartitionId.parse(_split(key)[1]), None)
        if new is None:
            return
        match record := new.record:
            case TierlogError():
                self.unreadable[key] = str(record)
            case Topic():
                self.topics[record.id] = LoadedTopic(record, new.revision)
            case DeletedTopic():
                self.deleted[record.topic.id] = record
            case PartitionRecord() if record.segments:
                self.hot[PartitionId.parse(_split(key)[1])] = record
            case Summary():
                self.summaries[PartitionId.parse(_split(key)[1])] = record
        if self._started:
            self.announce(key)

    def _note_if_lost(self, name: str) -> None:
        if USED + name in self._cache.values and PARTITIONS + name not in self._cache.values:
            self.lost[PartitionId.parse(name)] = None
        elif self.lost:
            self.lost.pop(PartitionId.parse(name), None)


def _split(key: str) -> tuple[str, str]:
    kind, _, name = key.partition("/")
    return f"{kind}/", name


def _decode(item: Item) -> _Seen | None:
    kind = _KINDS.get(_split(item.key)[0])
    if kind is None:
        return None
    try:
        record = formats.decode(item.value, kind, item.key)
    except TierlogError as error:
        return _Seen(error, item.revision)
    if isinstance(record, PartitionRecord):
        record = replace(record, producers=b"")
    return _Seen(record, item.revision)
