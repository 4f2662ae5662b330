"""Publish each topic's files as an Iceberg table. The manifests stay the authority.

Before the sweep deletes anything, it has the table show the manifest that it raised, and end the
snapshots with files that go. A table applies each change once, so no publisher brings one back.
"""

import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol

from metadata.topics.topic import Topic
from offloader.agenda import Agenda
from offloader.context import PartitionLocks
from offloader.files.edits import CHANGES_MAX
from offloader.files.typed import Converters
from offloader.iceberg.format_1 import commit_format_1
from offloader.iceberg.history import Expiry, commit_history
from offloader.iceberg.source import Hidden, Source
from offloader.iceberg.state import Version
from offloader.iceberg.versions import Versions
from offloader.remembered import Remembered
from tierlog.cold.bounds import ColumnBounds
from tierlog.cold.manifest import Manifest
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt, TierlogError, Unavailable
from tierlog.iceberg.metadata import Metadata
from tierlog.names import PartitionId
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Tasks

PAUSE_MS = 2000
"""Between two commits of a topic, so that one covers many changes."""
PROMPT_COMMITS = 5
"""After a quiet time, so many need not wait for the topic's interval."""
DOUBLING_SNAPSHOTS = 2000
"""Every commit writes them all, so the interval doubles with each so many."""
_TOPICS_AT_ONCE = 4
_ATTEMPTS_MAX = 16
_BOUNDS_MAX, _PARTITIONS_MAX = 100_000, 500_000

Known = Mapping[int, Manifest | None]
"""By partition: its manifest, or None if that must be read."""


class Catalog(Protocol):
    """A catalog outside the cluster, which must be told where each table's current version is."""

    async def point(self, topic: Topic, url: str, metadata: Metadata) -> None: ...

    async def remove(self, topic: Topic) -> None: ...


@dataclass(slots=True)
class _Standing:
    shown: dict[int, int] = field(default_factory=dict)
    snapshots: int = 0
    committed_ms: int = 0
    paid_until_ms: int = 0
    """Each commit moves it on by one interval."""


class IcebergTables:
    def __init__(
        self,
        runtime: Runtime,
        objects: ObjectStore,
        converters: Converters,
        check_claim: Callable[[], Awaitable[None]],
        grace_ms: int,
        catalog: Catalog | None = None,
    ) -> None:
        self._runtime = runtime
        self._objects = objects
        self._converters = converters
        self._check_claim = check_claim
        self._grace_ms = grace_ms
        self._catalog = catalog
        self._behind: dict[str, tuple[Topic, dict[int, Manifest | None]]] = {}
        self._standings = Remembered[str, _Standing](lambda s: len(s.shown), _PARTITIONS_MAX)
        self._bounds = Remembered[str, Sequence[ColumnBounds]](len, _BOUNDS_MAX)
        self._locks = PartitionLocks()
        self._agenda = Agenda[str](
            runtime.clock, self._catch_up, lambda _: True, self._describe, _TOPICS_AT_ONCE
        )

    def start(self, tasks: Tasks) -> None:
        tasks.spawn(self._agenda.run(tasks))

    def problems(self) -> list[str]:
        return self._agenda.problems()

    def changed(self, topic: Topic, number: int, manifest: Manifest | None = None) -> None:
        standing = self._standings.get(topic.id) or _Standing()
        shown = standing.shown.get(number)
        if manifest and shown is not None and manifest.changes_from:
            last = manifest.changes[-1].version if manifest.changes else manifest.changes_from - 1
            if last <= shown:
                return
        self._note(topic, {number: manifest})
        is_urgent = manifest and len(manifest.changes) >= CHANGES_MAX // 8
        self._agenda.want(topic.id, 0 if is_urgent else self._due_ms(topic, standing))

    def note_bounds(self, key: str, bounds: Sequence[ColumnBounds]) -> None:
        self._bounds.put(key, bounds)

    def shown_version(self, topic: Topic, number: int) -> int:
        standing = self._standings.get(topic.id)
        return standing.shown.get(number, 0) if standing else 0

    async def publish(self, topic: Topic, numbers: Iterable[int]) -> None:
        """Bring these partitions up to date now."""
        await self._publish(topic, dict.fromkeys(numbers), self._expiry(topic))

    async def mend(self, topic: Topic) -> None:
        current = await self._source(topic).versions.current()
        is_old = current.basis is None or current.state.format < await self._converters.format()
        if current.number and is_old:
            await self.publish(topic, current.partitions)
        elif current.number:
            await self._announce(topic, current)

    async def release(
        self, topic: Topic, number: int, manifest: Manifest, over_ms: int | None
    ) -> None:
        removed_ms = sys.maxsize if over_ms is None else over_ms
        expiry = self._expiry(topic)._replace(removed_ms=removed_ms, erases=over_ms is None)
        await self._publish(topic, {number: None}, expiry, {number: manifest.version})

    async def remove(self, topic: Topic) -> None:
        async with self._hold(topic):
            self._behind.pop(topic.id, None)
            await self._remove(topic)

    def _note(self, topic: Topic, known: Known) -> None:
        _, waiting = self._behind.get(topic.id) or (topic, {})
        for number, manifest in known.items():
            old = waiting.get(number, manifest)
            waiting[number] = old and manifest and max(old, manifest, key=lambda m: m.version)
        self._behind[topic.id] = topic, waiting

    def _interval_ms(self, topic: Topic, standing: _Standing) -> int:
        return topic.settings.commit_interval_ms << standing.snapshots // DOUBLING_SNAPSHOTS

    def _due_ms(self, topic: Topic, standing: _Standing) -> int:
        credit_ms = (PROMPT_COMMITS - 1) * self._interval_ms(topic, standing)
        return max(standing.committed_ms + PAUSE_MS, standing.paid_until_ms - credit_ms)

    def _describe(self, topic_id: str) -> str:
        behind = self._behind.get(topic_id)
        return f"the Iceberg table of {behind[0].name if behind else topic_id}"

    def _expiry(self, topic: Topic) -> Expiry:
        keep_ms = max(self._grace_ms, topic.settings.snapshot_retention_ms)
        return Expiry(self._runtime.clock.earliest_ms() - keep_ms)

    async def _catch_up(self, topic_id: str) -> int | None:
        if topic_id not in self._behind:
            return None
        topic, known = self._behind[topic_id]
        is_urgent = any(each and len(each.changes) >= CHANGES_MAX // 8 for each in known.values())
        due_ms = self._due_ms(topic, self._standings.get(topic_id) or _Standing())
        if not is_urgent and due_ms > self._runtime.clock.earliest_ms():
            return due_ms
        del self._behind[topic_id]
        try:
            await self._publish(topic, known, self._expiry(topic), is_paced=True)
        except TierlogError as error:
            self._note(self._behind.get(topic_id, (topic,))[0], known)
            if isinstance(error, Hidden):
                return self._runtime.clock.earliest_ms() + PAUSE_MS
            raise
        return None

    async def _publish(
        self,
        topic: Topic,
        known: Known,
        expiry: Expiry,
        least: Mapping[int, int] | None = None,
        is_paced: bool = False,
    ) -> None:
        """`least` has the versions of manifests that a sweep has raised."""
        source, least = self._source(topic), least or {}
        async with self._hold(topic):
            began = None
            for _ in range(_ATTEMPTS_MAX):
                current = await source.versions.current()
                has_history = max(current.state.format, await self._converters.format()) >= 2
                is_first_try, began = began is None, current.number if began is None else began
                is_followed = is_first_try and current.basis and current.state.format >= 2
                manifests = {n: each for n, each in known.items() if each and is_followed}
                unknown = () if current.basis else current.partitions
                manifests |= await source.manifests({*known, *unknown} - manifests.keys())
                if _lacks_backfill(current, manifests):
                    manifests = await source.manifests({*manifests, *range(topic.partitions)})
                if any(n not in manifests or manifests[n].version < v for n, v in least.items()):
                    raise Corrupt(f"a manifest of {topic.name!r} has gone back during a sweep")
                if not manifests:
                    return
                if any(manifest.deleted for manifest in manifests.values()):
                    await self._remove(topic)
                    return
                claim = self._check_claim
                if has_history:
                    new = await commit_history(source, current, manifests, expiry, claim)
                else:
                    aged_ms = expiry.aged_ms
                    new = await commit_format_1(source, current, manifests, least, aged_ms, claim)
                if new:
                    self._note_version(topic, new, is_paced and new.number > began)
                    await self._announce(topic, new, is_needed=not least)
                    return
            raise Unavailable(f"the Iceberg table of {topic.name!r} keeps changing")

    def _note_version(self, topic: Topic, version: Version, is_paid: bool) -> None:
        standing = self._standings.pop(topic.id) or _Standing()
        standing.shown = version.state.shown
        standing.snapshots = len(version.metadata.snapshots) if version.metadata else 0
        if is_paid:
            now_ms = standing.committed_ms = self._runtime.clock.earliest_ms()
            interval_ms = self._interval_ms(topic, standing)
            standing.paid_until_ms = max(standing.paid_until_ms, now_ms) + interval_ms
        self._standings.put(topic.id, standing)

    async def _announce(self, topic: Topic, version: Version, is_needed: bool = True) -> None:
        """A catalog that is down holds up no sweep."""
        if self._catalog and version.metadata:
            url = self._source(topic).versions.url_of_version(version.number)
            try:
                await self._catalog.point(topic, url, version.metadata)
            except TierlogError:
                self.changed(topic, min(version.partitions, default=0))
                if is_needed:
                    raise

    async def _remove(self, topic: Topic) -> None:
        if self._catalog:
            await self._catalog.remove(topic)
        self._standings.pop(topic.id)
        await self._source(topic).versions.remove()

    def _source(self, topic: Topic) -> Source:
        runtime, objects = self._runtime, self._objects
        versions = Versions(runtime, objects, topic.namespace, topic.id)
        return Source(runtime, objects, self._converters, self._bounds, topic, versions)

    def _hold(self, topic: Topic) -> AbstractAsyncContextManager[None]:
        return self._locks.hold(PartitionId(topic.id, 0))


def _lacks_backfill(current: Version, manifests: Mapping[int, Manifest]) -> bool:
    return any(
        manifest.backfill and manifest.backfill.version > current.state.shown.get(number, -1)
        for number, manifest in manifests.items()
    )
