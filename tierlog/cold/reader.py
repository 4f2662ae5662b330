"""Replay: Kafka batches from the Parquet files, read ahead into caches that consumers share."""

import asyncio
import bisect
import contextlib
import itertools
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from tierlog.cold.backend import DamagedObject, MissingObject
from tierlog.cold.cache import SharedCache
from tierlog.cold.encoder import ROW_GROUP_BYTES
from tierlog.cold.files import WHOLE_FILE_BYTES_MAX, OpenFile, open_file, read_groups, read_span
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import ColdFile, Listed, Manifest, Page
from tierlog.cold.objects import ObjectStore
from tierlog.cold.pages import Wanted, fetch_page, find_files, overlaps
from tierlog.cold.parquet import RowGroup, parse_group
from tierlog.cold.reached import Reached, check_reaches
from tierlog.cold.recent import RecentManifests
from tierlog.cold.turns import Turns
from tierlog.errors import Corrupt, OffsetOutOfRange
from tierlog.names import PartitionId
from tierlog.records.arrow import arrow_to_batches
from tierlog.records.batch import empty_batch, read_header
from tierlog.records.row import SCHEMA
from tierlog.runtime import Runtime
from tierlog.runtime.network import Buffer
from tierlog.runtime.tasks import Tasks

T = TypeVar("T")
BATCH_BYTES = 256 << 10
READ_AHEAD_GROUPS = 16
GROUPS_PER_REQUEST = 4
"""A request costs the broker more than taking in a row group's bytes does."""
DECODERS_MAX = 2
_LOSS_SHOWN_SECONDS = 10
_USUAL_GROUP_BYTES_MAX = 4 * ROW_GROUP_BYTES
"""Larger groups come of huge records, and are decoded one at a time."""
_FOOTER_INFLATION = 10
"""A parsed footer takes about this many times its stored size."""
_PAGE_BYTES = 64 << 10
"""About what a page of a manifest takes, once it is parsed."""
_ARRIVAL_COLUMNS = ["offset", "arrival"]
_REPLAY_COLUMNS = ("offset", "timestamp", "timestamp_type", "key", "value", "headers")


class _Group(NamedTuple):
    file: OpenFile
    number: int

    @property
    def key(self) -> Hashable:
        return self.file.key, self.number

    @property
    def facts(self) -> RowGroup:
        return self.file.footer.groups[self.number]


class ColdReader:
    def __init__(
        self, runtime: Runtime, tasks: Tasks, objects: ObjectStore, cache_bytes: int
    ) -> None:
        self.objects = objects
        self._blocking = runtime.blocking
        self._clock = runtime.clock
        self._loss = "", 0.0
        self._manifests = RecentManifests(runtime, tasks, objects)
        # Reading far ahead is done in compressed bytes, which are several times smaller.
        self._pages = SharedCache[Sequence[Listed]](runtime.clock, tasks, cache_bytes // 32)
        self._files = SharedCache[OpenFile](runtime.clock, tasks, cache_bytes * 3 // 32)
        self._spans = SharedCache[bytes](runtime.clock, tasks, cache_bytes * 3 // 8)
        self._batches = SharedCache[list[Buffer]](runtime.clock, tasks, cache_bytes // 2)
        self._decoders = asyncio.Semaphore(DECODERS_MAX)
        self._oversize = asyncio.Lock()
        self._turns = Turns(max(DECODERS_MAX, cache_bytes // 4 // ROW_GROUP_BYTES))

    @property
    def problem(self) -> str:
        """The object that a read found missing or damaged a moment ago, if any."""
        cause, found_at = self._loss
        return cause if self._clock.monotonic() - found_at < _LOSS_SHOWN_SECONDS else ""

    def check_manifests_by(
        self, reached: Callable[[ColdPartition], Awaitable[Reached | None]]
    ) -> None:
        self._manifests.reached = reached

    async def read(self, partition: ColdPartition, offset: int, bytes_max: int) -> list[Buffer]:
        """At least one batch, from the one that covers `offset`, which must be offloaded."""
        read = partial(self._read, partition, offset, bytes_max)
        return await self.with_manifest(partition, offset + 1, read)

    def peek(self, partition: ColdPartition, offset: int, bytes_max: int) -> list[Buffer] | None:
        """What `read` would give, if that takes no waiting."""
        manifest = self._manifests.trusted(partition)
        if not manifest or manifest.deleted or offset < manifest.start_offset:
            return None
        files = _from_offset(manifest.files, offset)
        while files and isinstance(files[0], Page):
            files = _from_offset(self._pages.peek(partition.file_key(files[0].name)) or (), offset)
        if not files or not (file := self._files.peek(partition.file_key(files[0].name))):
            return None
        group = _Group(file, file.footer.seek(offset))
        if not (batches := self._batches.peek(group.key)):
            return None
        self._files.touch(file.key)
        self._batches.touch(group.key)
        self._read_ahead(partition, files[1:], group)
        return self._take(group, batches, offset, bytes_max)

    async def find_time(
        self, partition: ColdPartition, timestamp_ms: int, from_offset: int, hot_offset: int
    ) -> tuple[int, int] | None:
        """Offset and timestamp of the first record in the range that is dated then or later."""
        if from_offset >= hot_offset:
            return None
        find = partial(self._find_time, partition, timestamp_ms, from_offset, hot_offset)
        return await self.with_manifest(partition, hot_offset, find)

    async def arrivals(self, partition: ColdPartition, offsets: range) -> pa.Table:
        """`offset` and `arrival` of at least those rows, which batches do not tell."""

        async def read(manifest: Manifest) -> pa.Table:
            parts = [SCHEMA.empty_table().select(_ARRIVAL_COLUMNS)]
            inside = partial(overlaps, first_offset=offsets.start, end_offset=offsets.stop)
            for listed in await self.find_files(partition, manifest, inside, len(offsets)):
                file = await self.open(partition, listed)
                for number, facts in enumerate(file.footer.groups):
                    if facts.first_offset < offsets.stop and offsets.start < facts.end_offset:
                        found = await self._span(_Group(file, number)), file.footer, number
                        rows = await self._blocking(parse_group, *found, _ARRIVAL_COLUMNS)
                        parts.append(rows.cast(parts[0].schema))
            return pa.concat_tables(parts)

        return await self.with_manifest(partition, offsets.stop, read)

    async def manifest(self, partition: ColdPartition) -> Manifest | None:
        return await self._manifests.current(partition)

    def forget(self, partition: ColdPartition) -> None:
        """The manifest may have changed. Files never do, so what is cached of them stays."""
        self._manifests.distrust(partition)

    async def drop(self, partition: PartitionId | None = None) -> None:
        """Keep no byte of its files, or of any: an erasure may have deleted some."""
        folder = f"/{partition}/" if partition else ""

        def matches(key: Hashable) -> bool:
            return folder in str(key[0] if isinstance(key, tuple) else key)

        # In this order, since each is filled from the one before.
        for cache in (self._files, self._spans, self._batches):
            await cache.drop(matches)

    async def find_files(
        self,
        partition: ColdPartition,
        manifest: Manifest,
        wanted: Wanted,
        limit: int,
        backwards: bool = False,
    ) -> list[ColdFile]:
        open_page = partial(self._open_page, partition)
        return await find_files(manifest.files, open_page, wanted, limit, backwards)

    async def open(self, partition: ColdPartition, file: ColdFile) -> OpenFile:
        return await self._files.get(*self._file_item(partition, file))

    async def cached(
        self, key: Hashable, size_bytes: int, load: Callable[[], Awaitable[bytes]]
    ) -> bytes:
        """For other parts of a file. `key` is a tuple that starts with the file's."""
        return await self._spans.get(key, size_bytes, load)

    async def from_group(
        self, partition: ColdPartition, file: ColdFile, number: int, use: Callable[[pa.Table], T]
    ) -> T:
        """What `use` makes of that row group, away from the event loop."""
        return await self._decode(_Group(await self.open(partition, file), number), use)

    async def with_manifest(
        self, partition: ColdPartition, end_offset: int, use: Callable[[Manifest], Awaitable[T]]
    ) -> T:
        try:
            with contextlib.suppress(MissingObject):
                return await use(await self._covering(partition, end_offset))
            # The file may have been replaced and swept since the manifest was read.
            self.forget(partition)
            return await use(await self._covering(partition, end_offset))
        except Corrupt as error:
            self._loss = str(error), self._clock.monotonic()
            if isinstance(error, MissingObject):
                raise
            raise DamagedObject(str(error)) from error

    async def _open_page(self, partition: ColdPartition, page: Page) -> Sequence[Listed]:
        load = partial(fetch_page, self.objects, partition, page)
        return await self._pages.get(partition.file_key(page.name), _PAGE_BYTES, load)

    async def _covering(self, partition: ColdPartition, end_offset: int) -> Manifest:
        manifest = await self._manifests.reaching(partition, end_offset)
        if manifest and manifest.deleted:
            raise OffsetOutOfRange("the topic has been deleted")
        url = self.objects.url_of(partition.manifest_key)
        check_reaches(manifest, Reached(-1, end_offset), url)
        return manifest or Manifest(cluster_id="")

    async def _read(
        self, partition: ColdPartition, offset: int, bytes_max: int, manifest: Manifest
    ) -> list[Buffer]:
        if offset < manifest.start_offset:
            raise OffsetOutOfRange(f"offset {offset} is gone: {manifest.start_offset} is the first")
        if not (files := _from_offset(manifest.files, offset)):
            return [empty_batch(offset, manifest.end_offset)]
        while isinstance(first := files[0], Page):
            files = _from_offset(await self._open_page(partition, first), offset)
        file = await self.open(partition, first)
        group = _Group(file, file.footer.seek(offset))
        self._read_ahead(partition, files[1:], group)
        needs_turn = group.key not in self._batches and group.facts.row_bytes > bytes_max
        async with self._turns.loading(group.key) if needs_turn else contextlib.nullcontext():
            batches = await self._batches.get(*self._batches_item(group))
        return self._take(group, batches, offset, bytes_max)

    def _take(
        self, group: _Group, batches: list[Buffer], offset: int, bytes_max: int
    ) -> list[Buffer]:
        after = bisect.bisect_right(batches, offset, key=lambda b: read_header(b).base_offset)
        rest = batches[max(after - 1, 0) :]
        count = max(bisect.bisect_right(list(itertools.accumulate(map(len, rest))), bytes_max), 1)
        (self._turns.extend if count < len(rest) else self._turns.end)(group.key)
        first_offset = group.facts.first_offset
        gap: list[Buffer] = [empty_batch(offset, first_offset)] if offset < first_offset else []
        return gap + rest[:count]

    def _read_ahead(
        self, partition: ColdPartition, next_files: Sequence[Listed], current: _Group
    ) -> None:
        later = self._groups_after(partition, next_files, current)
        for distance, group in enumerate(itertools.islice(later, READ_AHEAD_GROUPS), 1):
            if group is None:
                continue
            if self._lacks(group):
                self._request_from(group, urgent=distance == 1)
                if distance > 1 and self._lacks(group):
                    break
            if distance == 1 and not self._turns.all_taken:
                self._batches.prefetch(*self._batches_item(group))

    def _lacks(self, group: _Group) -> bool:
        return not (group.file.whole or group.key in self._spans or group.key in self._batches)

    def _request_from(self, first: _Group, urgent: bool) -> None:
        """It and its neighbours in one request. Unless it is urgent, it waits for room for all."""
        end = min(first.number + GROUPS_PER_REQUEST, len(first.file.footer.groups))
        groups = (_Group(first.file, number) for number in range(first.number, end))
        run = list(itertools.takewhile(self._lacks, groups))
        totals = list(itertools.accumulate(group.facts.size_bytes for group in run))
        count = bisect.bisect_right(totals, self._spans.room_bytes(urgent))
        if count == len(run) or (urgent and count):
            sizes = {group.key: group.facts.size_bytes for group in run[:count]}
            facts = [group.facts for group in run[:count]]
            self._spans.load_together(sizes, partial(read_groups, self.objects, first.file, facts))

    def _groups_after(
        self, partition: ColdPartition, next_files: Sequence[Listed], current: _Group
    ) -> Iterator[_Group | None]:
        """None stands for a file whose footer is still on its way."""
        for number in range(current.number + 1, len(current.file.footer.groups)):
            yield _Group(current.file, number)
        for listed in next_files[:READ_AHEAD_GROUPS]:
            if isinstance(listed, Page):
                return
            key, size_bytes, load = self._file_item(partition, listed)
            self._files.prefetch(key, size_bytes, load)
            if file := self._files.peek(key):
                yield from (_Group(file, number) for number in range(len(file.footer.groups)))
            else:
                yield None

    async def _find_time(
        self,
        partition: ColdPartition,
        timestamp_ms: int,
        from_offset: int,
        hot_offset: int,
        manifest: Manifest,
    ) -> tuple[int, int] | None:
        def may_hold(part: Listed | RowGroup) -> bool:
            inside = part.end_offset > from_offset and part.first_offset < hot_offset
            latest_ms = part.max_timestamp_ms
            return inside and latest_ms is not None and latest_ms >= timestamp_ms

        while files := await self.find_files(partition, manifest, may_hold, 1):
            file = await self.open(partition, files[0])
            for number, facts in enumerate(file.footer.groups):
                if may_hold(facts):
                    group = _Group(file, number)
                    data = await self._span(group)
                    found = await self._blocking(_search, data, group, timestamp_ms, from_offset)
                    if found:
                        return found if found[0] < hot_offset else None
            from_offset = files[0].end_offset
        return None

    def _file_item(
        self, partition: ColdPartition, file: ColdFile
    ) -> tuple[Hashable, int, Callable[[], Awaitable[OpenFile]]]:
        kept_bytes = file.size_bytes if file.size_bytes <= WHOLE_FILE_BYTES_MAX else 0
        load = partial(open_file, self.objects, self._blocking, partition, file)
        size_bytes = kept_bytes + file.footer_bytes * _FOOTER_INFLATION
        return partition.file_key(file.name), size_bytes, load

    def _span_item(self, group: _Group) -> tuple[Hashable, int, Callable[[], Awaitable[bytes]]]:
        facts = group.facts
        load = partial(read_span, self.objects, group.file, facts.position, facts.size_bytes)
        return group.key, facts.size_bytes, load

    def _batches_item(
        self, group: _Group
    ) -> tuple[Hashable, int, Callable[[], Awaitable[list[Buffer]]]]:
        to_batches = partial(_to_batches, group.facts)
        return group.key, group.facts.row_bytes, partial(self._decode, group, to_batches)

    async def _span(self, group: _Group) -> bytes:
        key, size_bytes, load = self._span_item(group)
        return await (load() if group.file.whole else self._spans.get(key, size_bytes, load))

    async def _decode(self, group: _Group, use: Callable[[pa.Table], T]) -> T:
        data = await self._span(group)
        try:
            oversize = group.facts.row_bytes > _USUAL_GROUP_BYTES_MAX
            async with self._oversize if oversize else contextlib.nullcontext(), self._decoders:
                return await self._blocking(_parse, data, group, use)
        except Corrupt:
            # The damage may have happened on the way, or the operator may put the file back.
            self._spans.discard(group.key)
            self._files.discard(group.file.key)
            raise


def _from_offset(files: Sequence[Listed], offset: int) -> Sequence[Listed]:
    return files[bisect.bisect_right(files, offset, key=lambda file: file.end_offset) :]


def _parse(data: bytes, group: _Group, use: Callable[[pa.Table], T]) -> T:
    return use(parse_group(data, group.file.footer, group.number, _REPLAY_COLUMNS))


def _to_batches(facts: RowGroup, rows: pa.Table) -> list[Buffer]:
    return arrow_to_batches(rows, facts.first_offset, facts.end_offset, BATCH_BYTES)


def _search(
    data: bytes, group: _Group, timestamp_ms: int, from_offset: int
) -> tuple[int, int] | None:
    rows = parse_group(data, group.file.footer, group.number, ("offset", "timestamp"))
    offsets, times_ms = rows["offset"], pc.divide(rows["timestamp"].cast(pa.int64()), 1000)
    wanted = pc.and_(
        pc.greater_equal(times_ms, timestamp_ms), pc.greater_equal(offsets, from_offset)
    )
    row = pc.index(wanted, True).as_py()
    return None if row < 0 else (offsets[row].as_py(), times_ms[row].as_py())
