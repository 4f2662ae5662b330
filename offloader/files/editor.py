"""Changing a partition's manifest: read it, write files under fresh names, commit."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from metadata.store import Put, Unchanged
from metadata.topics.manifest_summaries import (
    LoadedSummary,
    Summary,
    least_manifest,
    load_with_summary,
)
from metadata.topics.partitions import PartitionRecord
from metadata.topics.topic import Topic
from metadata.topics.upkeep import SWEEPS, Sweep
from offloader.context import ATTEMPTS_MAX, Context, Superseded
from offloader.files.summary import is_fork, record_commit
from tierlog import formats
from tierlog.cold.backend import MissingObject, UnusableStore
from tierlog.cold.claim import check_claim
from tierlog.cold.documents import Fetched, encode_document
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import ColdFile, Manifest, fetch_manifest
from tierlog.cold.reached import Reached, check_reaches
from tierlog.errors import Corrupt, OutcomeUnknown, require


class Checked(NamedTuple):
    fetched: Fetched[Manifest] | None
    record: PartitionRecord
    summary: LoadedSummary


async def fetch_own(
    context: Context, partition: ColdPartition, known: Fetched[Manifest] | None = None
) -> Fetched[Manifest] | None:
    found = await fetch_manifest(context.objects, context.runtime.blocking, partition, known)
    if found and found.document.cluster_id != context.cluster_id:
        url = context.objects.url_of(partition.manifest_key)
        raise UnusableStore(f"{url} belongs to another cluster ({found.document.cluster_id})")
    return found


async def swap_manifest(
    context: Context, partition: ColdPartition, old: Fetched[Manifest] | None, new: Manifest
) -> Fetched[Manifest] | None:
    """One conditional write, with the next version. None if the manifest is no longer `old`."""
    new = replace(new, version=old.document.version + 1 if old else 0)
    data = await context.runtime.blocking(_encode, new)
    key = partition.manifest_key
    version = await context.objects.put_if(key, data, old.version if old else None)
    return None if version is None else Fetched(new, version)


def _encode(manifest: Manifest) -> bytes:
    require(manifest.is_ordered(), "a manifest's files are in order and inside its range")
    return encode_document(manifest)


async def read_record(
    context: Context, partition: ColdPartition, known: Fetched[Manifest] | None
) -> Checked:
    """The partition's record and a manifest that it continues. Raises Corrupt if it does not."""
    (record, _), summary = await load_with_summary(context.store, partition.id)
    url = context.objects.url_of(partition.manifest_key)
    end_offset = known.document.end_offset if known else 0
    if end_offset > record.next_offset and not (known and known.document.deleted):
        raise Corrupt(f"{url} ends at {end_offset}, past all that the metadata knows of")
    least = least_manifest(record, summary.record)
    if not least.is_met_by(known.document if known else None):
        # Somebody may have committed between the two reads.
        known = await fetch_own(context, partition, known)
        check_reaches(known.document if known else None, least, url)
    if known and is_fork(known, summary.record):
        raise MissingObject(f"{url} was rolled back and written again: run `tierlog store rebuild`")
    return Checked(known, record, summary)


async def checked_end(context: Context, partition: ColdPartition, seen: Summary) -> int:
    """The manifest's end, as it is now. Raises Corrupt if it is lost or was rolled back."""
    found = await context.objects.get(partition.manifest_key, seen.tag)
    if found and found.version == seen.tag:
        return seen.end_offset
    fetched = (await read_record(context, partition, await fetch_own(context, partition))).fetched
    return fetched.document.end_offset if fetched else 0


async def plan_sweep(context: Context, partition: ColdPartition) -> None:
    """Always writes, so that a sweep that is under way does not strike the partition off."""
    key = f"{SWEEPS}{partition.id}"
    due_ms = context.now_ms() + context.config.grace_ms
    sweep = Sweep(namespace=partition.namespace, due_ms=due_ms)
    for _ in range(ATTEMPTS_MAX):
        old = await context.store.get(key)
        put = Put(key, old.value if old else formats.encode(sweep))
        if await context.store.transact([Unchanged(key, old.revision if old else 0)], [put]):
            return
    raise Superseded(f"{key} keeps changing")


class Editor:
    """`manifest` is the newest that was seen. `record` was read after the first."""

    def __init__(
        self,
        context: Context,
        topic: Topic,
        partition: ColdPartition,
        fetched: Fetched[Manifest],
        record: PartitionRecord,
        summary: LoadedSummary,
    ) -> None:
        self.context = context
        self.topic = topic
        self.partition = partition
        self.record = record
        self.dirty = False
        self._fetched = fetched
        self._summary = summary
        self._sweeps = fetched.document.sweeps

    @property
    def manifest(self) -> Manifest:
        return self._fetched.document

    async def prepare(self) -> None:
        """Before anything is written that may have to be swept, however this process ends."""
        if not self.dirty:
            await plan_sweep(self.context, self.partition)
            self.dirty = True

    async def commit(self, change: Callable[[Manifest], Manifest]) -> None:
        """`change` raises Superseded if its inputs are not current.

        That includes the case that this very commit was made and its reply lost, so after
        Superseded nothing may be deleted: look at the manifest and plan again.
        """
        await self.prepare()
        try:
            for _ in range(ATTEMPTS_MAX):
                # A sweep since the manifest was first read may have deleted the new files.
                if self.manifest.sweeps != self._sweeps or self.manifest.deleted:
                    break
                new, done = change(self.manifest), None
                with contextlib.suppress(OutcomeUnknown):
                    done = await swap_manifest(self.context, self.partition, self._fetched, new)
                if done:
                    self._fetched = done
                    await self.record_commit()
                    return
                await self.reload()
            raise Superseded("the manifest changed under a commit")
        finally:
            if self.context.tables:
                self.context.tables.changed(self.topic, self.partition.number)

    async def record_commit(self) -> None:
        known = self._summary
        self._summary = await record_commit(self.context, self.partition, self._fetched, known)
        if self._summary is not known and self._summary.record.tag != self._fetched.version:
            # Somebody was ahead. Unless that came after this commit, the manifest was rolled back.
            await read_record(self.context, self.partition, self._fetched)

    async def is_swept(self) -> bool:
        """Since this editor first read the manifest."""
        found = await fetch_own(self.context, self.partition)
        return found is None or found.document.deleted or found.document.sweeps != self._sweeps

    async def replace_files(
        self, old: Sequence[ColdFile], new: Sequence[ColdFile], start_offset: int = 0
    ) -> None:
        def change(manifest: Manifest) -> Manifest:
            current = {file.name for file in manifest.files}
            if not all(file.name in current for file in old):
                raise Superseded("a file was replaced while it was being rewritten")
            return replace(
                manifest.with_files(old, new, self.context.latest_ms()),
                start_offset=max(manifest.start_offset, start_offset),
            )

        await self.commit(change)

    async def reload(self) -> bool:
        """Whether the manifest has changed."""
        old, new = self._fetched, await fetch_own(self.context, self.partition, self._fetched)
        if new is not old:
            new = (await read_record(self.context, self.partition, new)).fetched
        least = Reached(old.document.version, old.document.end_offset)
        url = self.context.objects.url_of(self.partition.manifest_key)
        check_reaches(new.document if new else None, least, url)
        self._fetched = new or old
        return new is not old


@contextlib.asynccontextmanager
async def editing(context: Context, topic: Topic, number: int) -> AsyncIterator[Editor]:
    context.guard.check()
    partition = ColdPartition(topic.namespace, topic.id, number)
    fetched = await fetch_own(context, partition)
    fetched, record, summary = await read_record(context, partition, fetched)
    if fetched is None:
        await check_claim(context.objects, context.cluster_id)
        first = Manifest(cluster_id=context.cluster_id)
        fetched = await swap_manifest(context, partition, None, first)
    if fetched is None or fetched.document.deleted:
        raise Superseded("the manifest was created or deleted by another offloader")
    editor = Editor(context, topic, partition, fetched, record, summary)
    try:
        if fetched.document.version:
            await editor.record_commit()  # Whoever made the last one may have died first.
        yield editor
    except Corrupt as error:
        if await editor.reload():
            raise Superseded(f"the manifest changed, and then: {error}") from error
        raise
    except Superseded:
        if editor.dirty:
            # The upload may have ended after the sweep that it was planned for, or the purge.
            await plan_sweep(context, partition)
        raise
