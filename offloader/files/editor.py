"""Changing a partition's manifest: read it, write objects under fresh names, commit."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial

from msgspec.structs import replace

from metadata.topics.manifest_summaries import LoadedSummary
from metadata.topics.partitions import PartitionRecord
from metadata.topics.topic import Topic
from offloader.context import ATTEMPTS_MAX, Context, Superseded
from offloader.files.edits import with_dated_gaps, with_replaced, with_spliced, without_shown
from offloader.files.eviction import evict
from offloader.files.manifests import fetch_own, open_page, read_record, recall, swap_manifest
from offloader.files.replaced import ReplacedList
from offloader.files.reservations import reserve
from offloader.files.summary import is_recorded, record_commit
from offloader.files.sweep_plans import plan_sweep
from offloader.files.tree import Tree
from tierlog import formats
from tierlog.cold import pages
from tierlog.cold.claim import check_claim
from tierlog.cold.documents import Fetched, encode_document
from tierlog.cold.layout import PAGE_SUFFIX, REPLACED_SUFFIX, ColdPartition, name_prefix, offset_of
from tierlog.cold.manifest import ColdFile, Listed, Manifest, Page, Replaced
from tierlog.cold.pages import PageContents, Wanted, describe_page
from tierlog.cold.ranges import joined
from tierlog.cold.reached import Reached, check_reaches
from tierlog.errors import Corrupt, OutcomeUnknown
from tierlog.runtime.tasks import in_parallel

_FILES_AT_ONCE = 256
_REPLACED_PAGES_MAX = 4
"""A manifest names as many replaced objects as so many pages have files."""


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
        self.is_fresh = True
        """The store has shown this editor that it holds the manifest."""
        self.open_page = partial(open_page, context, partition)
        self._fetched = fetched
        self._summary = summary
        self._sweeps = fetched.document.sweeps
        self._to_sweep: list[range] | None = None
        """Empty for the whole folder."""

    @property
    def manifest(self) -> Manifest:
        return self._fetched.document

    @property
    def is_too_long(self) -> bool:
        """It is from a cluster of format 1, and its next commit gives it pages."""
        files = sum(isinstance(each, ColdFile) for each in self.manifest.files)
        return files >= 2 * self.context.config.page_files and self.context.format.current >= 2

    async def find(
        self, wanted: Wanted, limit: int = 2**62, backwards: bool = False
    ) -> list[ColdFile]:
        return await pages.find_files(self.manifest.files, self.open_page, wanted, limit, backwards)

    async def each_file(self, wanted: Wanted = lambda _: True) -> AsyncIterator[ColdFile]:
        """Oldest first, up to the present end. The caller may replace each meanwhile."""
        first_offset, end_offset = 0, self.manifest.end_offset

        def is_next(listed: Listed) -> bool:
            return pages.overlaps(listed, first_offset, end_offset) and wanted(listed)

        while files := await self.find(is_next, _FILES_AT_ONCE):
            for file in files:
                yield file
            first_offset = files[-1].end_offset

    async def opened_at(self, offset: int) -> list[Listed]:
        return await pages.opened_at(self.manifest.files, self.open_page, offset)

    async def file_from(self, offset: int) -> ColdFile | None:
        """The first with a row at the offset or later."""
        return next(iter(await self.find(lambda each: each.end_offset > offset, 1)), None)

    async def leading(self, offset: int, takes: Wanted) -> tuple[int, ColdFile | None]:
        """The end of the files from `offset` on that it takes in a row, and the one that follows.

        A page is taken whole, or else it is opened.
        """
        rest = [each for each in reversed(self.manifest.files) if each.end_offset > offset]
        while rest:
            if takes(each := rest.pop()):
                offset = each.end_offset
            elif isinstance(each, Page):
                rest += (f for f in reversed(await self.open_page(each)) if f.end_offset > offset)
            else:
                return offset, each
        return offset, None

    def fresh_name(self, first_offset: int, suffix: str) -> str:
        return f"{name_prefix(first_offset)}{self.context.runtime.new_id()}{suffix}"

    async def prepare(self, *offsets: range) -> None:
        """Before objects that start at these offsets are written or replaced, so that they are
        swept however this process ends. A short history's folder is swept whole."""
        wanted = self._sweep_with(offsets)
        if self._to_sweep not in ([], wanted):
            await plan_sweep(self.context, self.partition, wanted)
            self._to_sweep = wanted

    async def reserve(self, offsets: range) -> bool:
        """`prepare` for an offload. Whether it has the reserved name at their start."""
        wanted = self._sweep_with([offsets])
        is_own = await reserve(self.context, self.partition, offsets, wanted)
        self._to_sweep = wanted
        return is_own

    def _sweep_with(self, offsets: Sequence[range]) -> list[range]:
        return joined([*(self._to_sweep or ()), *offsets]) if self.manifest.has_pages else []

    async def plan_again(self) -> None:
        """An upload may have ended after the sweep that it was planned for, or the purge."""
        if self._to_sweep is not None:
            await plan_sweep(self.context, self.partition, self._to_sweep)

    async def commit(self, change: Callable[[Manifest], Manifest]) -> None:
        async def edit(manifest: Manifest) -> Manifest:
            return change(manifest)

        await self.edit(edit)

    async def edit(self, change: Callable[[Manifest], Awaitable[Manifest]]) -> None:
        """`change` raises Superseded if its inputs are not current.

        That includes the case that this very commit was made and its reply lost, so after
        Superseded nothing may be deleted: look at the manifest and plan again.
        """
        if self._to_sweep is None:
            await self.prepare(_at(self.manifest.end_offset))
        done = None
        try:
            for _ in range(ATTEMPTS_MAX):
                # A sweep since the manifest was first read may have deleted the new files.
                if self.manifest.sweeps != self._sweeps or self.manifest.deleted:
                    break
                new = await self.shortened(await change(self.manifest))
                with contextlib.suppress(OutcomeUnknown):
                    done = await swap_manifest(self.context, self.partition, self._fetched, new)
                if done:
                    self._fetched, self.is_fresh = done, True
                    await self.record_commit()
                    return
                await self.reload()
            raise Superseded("the manifest changed under a commit")
        finally:
            if tables := self.context.tables:
                known = self.manifest if done and is_recorded(done, self._summary.record) else None
                tables.changed(self.topic, self.partition.number, known)

    async def replace_files(
        self, old: Sequence[ColdFile], new: Sequence[ColdFile], start_offset: int = 0
    ) -> None:
        """`old` are neighbours, and `new` lie within their offsets."""

        async def change(manifest: Manifest) -> Manifest:
            manifest = await self.spliced(manifest, old, new)
            return replace(manifest, start_offset=max(manifest.start_offset, start_offset))

        await self.edit(change)

    async def spliced(
        self, manifest: Manifest, old: Sequence[ColdFile], new: Sequence[ColdFile]
    ) -> Manifest:
        if not old:
            return manifest
        tree, now_ms = self._tree(), self.context.latest_ms()
        files = await tree.splice(manifest.files, old, new)
        gone: list[Listed] = [*old, *tree.dropped]
        await self.prepare(*(_at(each.first_offset) for each in gone))
        manifest = with_spliced(manifest, files, old, new, now_ms)
        return with_replaced(manifest, [each.name for each in gone], now_ms)

    async def shortened(self, manifest: Manifest) -> Manifest:
        """From format 2 on, whatever grows with the history is kept to a bounded size."""
        if self.context.format.current < 2 and not manifest.changes_from:
            return manifest
        tables, width = self.context.tables, self.context.config.page_files
        shown = tables.shown_version(self.topic, self.partition.number) if tables else 0
        manifest = without_shown(manifest, shown)
        if len(manifest.files) >= width:
            files = await self._tree().fold(manifest.files)
            manifest = replace(with_dated_gaps(manifest), files=tuple(files))
        if len(manifest.replaced) > _REPLACED_PAGES_MAX * width:
            earlier, later = manifest.replaced[:-width], manifest.replaced[-width:]
            first_offset = min(offset_of(each.name) for each in earlier)
            await self.prepare(_at(first_offset))
            name = await self._put(first_offset, REPLACED_SUFFIX, ReplacedList(replaced=earlier))
            listing = Replaced(name, max(each.replaced_ms for each in earlier))
            manifest = replace(manifest, replaced=(listing, *later))
        return manifest

    async def evict(self, end_offset: int) -> None:
        if not self.is_fresh:
            await self.reload()
        await evict(self.context, self.partition.id, end_offset)

    async def record_commit(self) -> None:
        known = self._summary
        self._summary = await record_commit(self.context, self.partition, self._fetched, known)
        if self._summary is not known and not is_recorded(self._fetched, self._summary.record):
            # Somebody was ahead. Unless that came after this commit, the manifest was rolled back.
            await read_record(self.context, self.partition, self._fetched)

    async def is_swept(self) -> bool:
        """Since this editor first read the manifest."""
        found = await fetch_own(self.context, self.partition, self._fetched)
        return found is None or found.document.deleted or found.document.sweeps != self._sweeps

    async def reload(self) -> bool:
        """Whether the manifest has changed."""
        self.context.manifests.pop(self.partition)
        old, new = self._fetched, await fetch_own(self.context, self.partition, self._fetched)
        if new is not old:
            new = (await read_record(self.context, self.partition, new)).fetched
        least = Reached(old.document.version, old.document.end_offset)
        url = self.context.objects.url_of(self.partition.manifest_key)
        check_reaches(new.document if new else None, least, url)
        self._fetched, self.is_fresh = new or old, True
        self.context.manifests.put(self.partition, self._fetched)
        return new is not old

    def _tree(self) -> Tree:
        return Tree(self.open_page, self._save_pages, self.context.config.page_files)

    async def _save_pages(self, groups: Sequence[Sequence[Listed]]) -> list[Page]:
        async def save(files: Sequence[Listed]) -> Page:
            contents = PageContents(files=tuple(files))
            name = await self._put(files[0].first_offset, PAGE_SUFFIX, contents)
            self.context.pages.put(name, contents.files)
            return describe_page(name, files)

        await self.prepare(*(_at(files[0].first_offset) for files in groups))
        return await in_parallel(map(save, groups))

    async def _put(self, first_offset: int, suffix: str, document: formats.Stored) -> str:
        name = self.fresh_name(first_offset, suffix)
        await self.context.objects.put(self.partition.file_key(name), encode_document(document))
        return name


def _at(offset: int) -> range:
    return range(offset, offset + 1)


@contextlib.asynccontextmanager
async def editing(
    context: Context, topic: Topic, number: int, *, from_memory: bool = False
) -> AsyncIterator[Editor]:
    """`from_memory` may save a request. A commit or an eviction still asks the store."""
    context.guard.check()
    partition = ColdPartition(topic.namespace, topic.id, number)
    recalled = await recall(context, partition) if from_memory else None
    fetched, record, summary = recalled or await read_record(
        context, partition, await fetch_own(context, partition)
    )
    if fetched is None:
        await check_claim(context.objects, context.cluster_id)
        first = Manifest(cluster_id=context.cluster_id)
        fetched = await swap_manifest(context, partition, None, first)
    if fetched is None or fetched.document.deleted:
        raise Superseded("the manifest was created or deleted by another offloader")
    context.manifests.put(partition, fetched)
    editor = Editor(context, topic, partition, fetched, record, summary)
    editor.is_fresh = not recalled
    try:
        if fetched.document.version:
            await editor.record_commit()  # Whoever made the last one may have died first.
        yield editor
    except Corrupt as error:
        if await editor.reload():
            raise Superseded(f"the manifest changed, and then: {error}") from error
        raise
    except Superseded:
        await editor.plan_again()
        raise
