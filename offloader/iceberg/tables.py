"""Publish each topic's files as an Iceberg table. The manifests stay the authority.

The table notes, for each partition, the version of the manifest that it shows, and that only rises.
Before the sweep deletes anything, it has the table commit the manifest that it raised. A publisher
that read an earlier manifest then loses its commit, so the table never names a swept file.

An Iceberg reader cannot decode values, so the table hides each field that some file has wrong.
"""

import asyncio
import hashlib
import importlib
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import AbstractAsyncContextManager

from msgspec.structs import replace

from metadata.topics.topic import Topic
from offloader.context import PartitionLocks
from offloader.files.typed import Converters
from offloader.iceberg.versions import Basis, Listing, TableState, Version, Versions
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest, fetch_manifest
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt, TierlogError, Unavailable
from tierlog.names import PartitionId
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Signal, Tasks, gather
from tierlog.schemas.topic import TopicSchema, table_key, trusted_version

PAUSE_SECONDS = 2.0
"""Between rounds, so that one commit covers many changes."""
_RETRY_SECONDS = 10.0
_TOPICS_AT_ONCE = 4
_ATTEMPTS_MAX = 16
log = logging.getLogger(__name__)


class IcebergTables:
    def __init__(
        self,
        runtime: Runtime,
        objects: ObjectStore,
        converters: Converters,
        check_claim: Callable[[], Awaitable[None]],
        grace_ms: int,
    ) -> None:
        self._runtime = runtime
        self._objects = objects
        self._converters = converters
        self._check_claim = check_claim
        self._grace_ms = grace_ms
        self._behind: dict[str, tuple[Topic, set[int]]] = {}
        self._wake = Signal()
        self._locks = PartitionLocks()
        self._turns = asyncio.Semaphore(_TOPICS_AT_ONCE)

    def start(self, tasks: Tasks) -> None:
        tasks.spawn(self._follow())

    def changed(self, topic: Topic, number: int) -> None:
        _, numbers = self._behind.get(topic.id) or (topic, set())
        numbers.add(number)
        self._behind[topic.id] = topic, numbers
        self._wake.set()

    async def publish(self, topic: Topic, numbers: Iterable[int]) -> None:
        """Bring these partitions up to date now."""
        await self._publish(topic, sorted(numbers), {})

    async def mend(self, topic: Topic) -> None:
        current = await self._versions(topic).current()
        if current.number and current.basis is None:
            await self.publish(topic, ())

    async def release(self, topic: Topic, number: int, manifest: Manifest) -> None:
        await self._publish(topic, [number], {number: manifest.version})

    async def remove(self, topic: Topic) -> None:
        async with self._hold(topic):
            self._behind.pop(topic.id, None)
            await self._versions(topic).remove()

    async def _follow(self) -> None:
        while True:
            await self._wake.wait()
            done = await gather([self._catch_up(topic_id) for topic_id in self._behind])
            await asyncio.sleep(PAUSE_SECONDS if all(done) else _RETRY_SECONDS)

    async def _catch_up(self, topic_id: str) -> bool:
        async with self._turns:
            if topic_id not in self._behind:
                return True
            topic, numbers = self._behind.pop(topic_id)
            try:
                await self.publish(topic, numbers)
            except TierlogError as error:
                log.warning("the Iceberg table of %s is behind: %s", topic.name, error)
                for number in sorted(numbers):
                    self.changed(topic, number)
                return False
            return True

    async def _publish(self, topic: Topic, numbers: list[int], least: Mapping[int, int]) -> None:
        """`least` has manifest versions that the table must reach even if its files are right."""
        versions = self._versions(topic)
        async with self._hold(topic):
            manifests: dict[int, Manifest] = {}
            basis, drops_versions = None, False
            for _ in range(_ATTEMPTS_MAX):
                current = await versions.current()
                # A first version is looked at again: a purge may have removed the table meanwhile.
                if basis and current.number > 1 and _shows(current, manifests, least, basis):
                    break
                unknown = () if current.basis else current.state.listings
                # After the table: a sweep from here on must commit, and so makes this commit fail.
                manifests = await self._manifests(topic, sorted({*numbers, *unknown}))
                if any(n not in manifests or manifests[n].version < v for n, v in least.items()):
                    raise Corrupt(f"a manifest of {topic.name!r} has gone back during a sweep")
                if not manifests:
                    return
                if any(manifest.deleted for manifest in manifests.values()):
                    await versions.remove()
                    return
                outdated = _outdated(current, manifests, least)
                # After the manifests, so that the columns are no older than any file's.
                schema, basis = await self._columns(topic, current, outdated)
                if _shows(current, manifests, least, basis):
                    return
                await self._check_claim()
                expired_ms = self._runtime.clock.earliest_ms() - self._grace_ms
                first_number = await versions.first_to_keep(current, expired_ms)
                drops_versions = first_number > current.first_number
                basis = replace(basis, first_number=first_number)
                await self._commit(topic, current, outdated, schema, basis)
            else:
                raise Unavailable(f"the Iceberg table of {topic.name!r} keeps changing")
            if drops_versions:
                await versions.drop_old(current)

    async def _columns(
        self, topic: Topic, current: Version, outdated: dict[int, Manifest]
    ) -> tuple[TopicSchema | None, Basis]:
        converter = await self._converters.converter(topic)
        typed_versions = _typed_versions(current, outdated)
        hidden_ids: Collection[int] = ()
        if converter and typed_versions:
            history = await self._converters.history(topic)
            hidden_ids = history.wrong_fields(min(typed_versions.values()))
        return converter.schema if converter else None, Basis(
            first_number=current.first_number,
            columns_version=converter.version if converter else 0,
            hidden_ids=tuple(sorted(hidden_ids)),
            typed_versions=typed_versions,
        )

    async def _manifests(self, topic: Topic, numbers: list[int]) -> dict[int, Manifest]:
        manifests = {}
        for number in numbers:
            partition = ColdPartition(topic.namespace, topic.id, number)
            if found := await fetch_manifest(self._objects, self._runtime.blocking, partition):
                manifests[number] = found.document
        return manifests

    async def _commit(
        self,
        topic: Topic,
        current: Version,
        outdated: dict[int, Manifest],
        schema: TopicSchema | None,
        basis: Basis,
    ) -> None:
        # PyIceberg takes a second to import, so that waits for the first table, and for a thread.
        await self._runtime.blocking(importlib.import_module, "offloader.iceberg.files")
        from offloader.iceberg.files import Table, render_listing, render_metadata, render_snapshot

        versions = self._versions(topic)
        table = Table(versions.location, topic.id, current.number + 1, schema, basis)
        listings = dict(current.state.listings)
        for number, manifest in outdated.items():
            old = listings.get(number)
            listing = Listing(manifest_version=manifest.version, digest=_digest(manifest))
            if current.basis and old and old.digest == listing.digest:
                listing = replace(old, manifest_version=manifest.version)
            elif manifest.files:
                folder = self._objects.url_of(
                    ColdPartition(topic.namespace, topic.id, number).prefix
                )
                data = await self._render(render_listing, table, number, folder, manifest.files)
                listing = replace(
                    listing,
                    name=await versions.put(table.number, self._runtime.new_id(), data),
                    number=table.number,
                    size_bytes=len(data),
                    files=len(manifest.files),
                    rows=sum(file.rows for file in manifest.files),
                )
            listings[number] = listing
        state = TableState(listings=dict(sorted(listings.items())))
        snapshot = await self._render(render_snapshot, table, state)
        name = await versions.put(table.number, self._runtime.new_id(), snapshot)
        now_ms = self._runtime.clock.now_ms()
        await versions.commit(
            table.number, await self._render(render_metadata, table, state, name, now_ms)
        )

    async def _render(self, render: Callable[..., bytes], *arguments: object) -> bytes:
        try:
            return await self._runtime.blocking(render, *arguments)
        except Exception as error:
            # Anything else that escaped a task would stop the offloader.
            raise Corrupt(f"PyIceberg cannot describe the table: {error!r}") from error

    def _versions(self, topic: Topic) -> Versions:
        return Versions(self._objects, table_key(topic.namespace, topic.id))

    def _hold(self, topic: Topic) -> AbstractAsyncContextManager[None]:
        return self._locks.hold(PartitionId(topic.id, 0))


def _shows(
    current: Version, manifests: dict[int, Manifest], least: Mapping[int, int], basis: Basis
) -> bool:
    shown = current.basis and (current.basis.columns_version, current.basis.hidden_ids)
    has_columns = shown == (basis.columns_version, basis.hidden_ids)
    return has_columns and not _outdated(current, manifests, least)


def _typed_versions(current: Version, outdated: dict[int, Manifest]) -> dict[int, int]:
    known = current.basis.typed_versions if current.basis else {}
    versions = {
        number: known.get(number, 0)
        for number, listing in current.state.listings.items()
        if listing.files and number not in outdated
    }
    for number, manifest in outdated.items():
        if manifest.files:
            versions[number] = min(map(trusted_version, manifest.files))
    return dict(sorted(versions.items()))


def _outdated(
    current: Version, manifests: dict[int, Manifest], least: Mapping[int, int]
) -> dict[int, Manifest]:
    def is_outdated(number: int, manifest: Manifest) -> bool:
        shown = current.state.listings.get(number)
        if shown is None or current.basis is None:
            return True
        if shown.manifest_version >= manifest.version:
            return False
        return shown.digest != _digest(manifest) or shown.manifest_version < least.get(number, 0)

    return {number: each for number, each in manifests.items() if is_outdated(number, each)}


def _digest(manifest: Manifest) -> str:
    names = " ".join(file.name for file in manifest.files)
    return hashlib.sha256(names.encode()).hexdigest()[:32]
