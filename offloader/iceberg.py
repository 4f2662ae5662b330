"""Publish each topic's files as an Iceberg table. The manifests stay the authority.

The table notes, for each partition, the version of the manifest that it shows, and that only rises.
Before the sweep deletes anything, it has the table commit the manifest that it raised. A publisher
that read an earlier manifest then loses its commit, so the table never names a swept file.
"""

import asyncio
import hashlib
import importlib
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager

from msgspec.structs import replace

from metadata.topics import Topic
from offloader.context import PartitionLocks
from offloader.iceberg_state import Current, Listing, TableState, Versions
from offloader.typed import Converters
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest, fetch_manifest
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt, TierlogError, Unavailable
from tierlog.names import PartitionId
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Signal, Tasks, gather
from tierlog.schemas.topic import table_key

PAUSE_SECONDS = 2.0
"""Between rounds, so that one commit covers many changes."""
_RETRY_SECONDS = 10.0
_TOPICS_AT_ONCE = 4
_ATTEMPTS_MAX = 16
_CLEAN_EVERY = 10
log = logging.getLogger(__name__)


class IcebergTables:
    def __init__(
        self,
        runtime: Runtime,
        objects: ObjectStore,
        converters: Converters,
        check_claim: Callable[[], Awaitable[None]],
    ) -> None:
        self._runtime = runtime
        self._objects = objects
        self._converters = converters
        self._check_claim = check_claim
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
            for _ in range(_ATTEMPTS_MAX):
                current = await versions.current()
                # A first version is looked at again: a purge may have removed the table meanwhile.
                if manifests and current.number > 1 and not _outdated(current, manifests, least):
                    break
                # After the table: a sweep from here on must commit, and so makes this commit fail.
                manifests = await self._manifests(topic, numbers)
                if any(manifest.deleted for manifest in manifests.values()):
                    await versions.remove()
                    return
                outdated = _outdated(current, manifests, least)
                if not outdated:
                    return
                await self._check_claim()
                await self._commit(topic, versions, current, outdated)
            else:
                raise Unavailable(f"the Iceberg table of {topic.name!r} keeps changing")
            if current.number % _CLEAN_EVERY == 0:
                await versions.drop_old(current.number)

    async def _manifests(self, topic: Topic, numbers: list[int]) -> dict[int, Manifest]:
        manifests = {}
        for number in numbers:
            partition = ColdPartition(topic.namespace, topic.id, number)
            if found := await fetch_manifest(self._objects, self._runtime.blocking, partition):
                manifests[number] = found.document
        return manifests

    async def _commit(
        self, topic: Topic, versions: Versions, current: Current, outdated: dict[int, Manifest]
    ) -> None:
        # PyIceberg takes a second to import, so that waits for the first table, and for a thread.
        await self._runtime.blocking(importlib.import_module, "offloader.iceberg_files")
        from offloader.iceberg_files import Table, render_listing, render_metadata, render_snapshot

        # After the manifests, so that the columns are no older than any file's.
        converter = await self._converters.converter(topic)
        location = self._objects.url_of(table_key(topic.namespace, topic.id))
        table = Table(
            location, topic.id, current.number + 1, converter.schema if converter else None
        )
        listings = dict(current.state.listings)
        for number, manifest in outdated.items():
            old = listings.get(number)
            listing = Listing(manifest_version=manifest.version, digest=_digest(manifest))
            if old and old.digest == listing.digest:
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


def _outdated(
    current: Current, manifests: dict[int, Manifest], least: Mapping[int, int]
) -> dict[int, Manifest]:
    def is_outdated(number: int, manifest: Manifest) -> bool:
        shown = current.state.listings.get(number)
        if shown is None:
            return True
        if shown.manifest_version >= manifest.version:
            return False
        return shown.digest != _digest(manifest) or shown.manifest_version < least.get(number, 0)

    return {number: each for number, each in manifests.items() if is_outdated(number, each)}


def _digest(manifest: Manifest) -> str:
    names = " ".join(file.name for file in manifest.files)
    return hashlib.sha256(names.encode()).hexdigest()[:32]
