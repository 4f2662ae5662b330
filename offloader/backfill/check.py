"""What must hold of a backfill's files before it may be committed. After that, nothing refuses."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow.parquet as pq

from metadata.topics.backfills import Backfill
from metadata.topics.settings import UNLIMITED
from metadata.topics.topic import Topic
from offloader.backfill.listings import Listings, Unfit
from offloader.context import Context
from offloader.files.editor import editing
from tierlog.cold.backfills import backfill_of
from tierlog.cold.files import open_file
from tierlog.cold.layout import ColdPartition, offset_of
from tierlog.cold.manifest import ColdFile
from tierlog.cold.parquet import Footer
from tierlog.errors import Corrupt
from tierlog.records.row import SCHEMA
from tierlog.runtime.tasks import in_parallel


class _Conversion(NamedTuple):
    version: int
    unknown_ids: frozenset[int]


async def check_backfill(context: Context, topic: Topic, backfill: Backfill) -> None:
    """Raises Unfit. Afterwards the store has checked listings, and a schema for their files."""
    _check_age(context, topic, backfill)
    typed = await context.typing.converter(topic) if context.typing else None
    numbers = list(backfill.offsets())
    try:
        listed = await in_parallel(_check_partition(context, topic, backfill, n) for n in numbers)
    except Corrupt as error:
        raise Unfit(f"{error}. Is store= the store of this cluster?") from error
    versions = {file.schema_version for files in listed for file in files}
    if max(versions) > (typed.version if typed else 0):
        raise Unfit("its files have typed columns that the topic lacks")
    if context.typing and min(versions):
        conversion = _Conversion(min(versions), frozenset(backfill.unknown_schema_ids))
        await context.typing.note_written(topic, conversion)
    listings = Listings(context, topic, backfill)
    await in_parallel(listings.keep_checked(*each) for each in zip(numbers, listed, strict=True))


async def _check_partition(
    context: Context, topic: Topic, backfill: Backfill, number: int
) -> Sequence[ColdFile]:
    files = await Listings(context, topic, backfill).submitted(number)
    for file in files:
        if backfill_of(file.name) != backfill.id or offset_of(file.name) != file.first_offset:
            raise Unfit(f"{file.name[:200]!r} is no file of this backfill")
    first_offset = backfill.first_offsets[number]
    ends = [first_offset, *(file.end_offset for file in files)]
    if ends != [*(file.first_offset for file in files), first_offset + backfill.records[number]]:
        raise Unfit(f"the files of partition {number} leave offsets out, or share some")
    async with editing(context, topic, number) as editor:
        manifest = editor.manifest
    if manifest.end_offset != first_offset:
        raise Unfit(
            f"partition {number} of topic {topic.name!r} was written to during the backfill"
        )
    size_bytes = sum(each.size_bytes for each in (*manifest.files, *files))
    _check_room(topic, number, backfill.records[number], size_bytes)
    await in_parallel(_check_file(context, topic, editor.partition, f) for f in files)
    return files


async def _check_file(
    context: Context, topic: Topic, partition: ColdPartition, file: ColdFile
) -> None:
    """The footer lies at the end and has a checksum, so a file that is cut short fails."""
    footer = (await open_file(context.objects, context.runtime.blocking, partition, file)).footer
    offsets = footer.groups[0].first_offset, footer.groups[-1].end_offset
    is_dense = footer.metadata.num_rows == file.rows == file.end_offset - file.first_offset
    if offsets != (file.first_offset, file.end_offset) or not is_dense:
        raise Unfit(f"{footer.url} does not hold the rows that its listing states")
    if topic.settings.indexes_keys and file.key_index is None:
        raise Unfit(f"{footer.url} has no key index")
    await context.runtime.blocking(_check_statistics, footer, file)


def _check_statistics(footer: Footer, file: ColdFile) -> None:
    """Readers skip files by these times, and retention deletes by them."""
    stated = {
        "timestamp": (file.min_timestamp_ms, file.max_timestamp_ms),
        "arrival": (file.min_arrival_ms, file.max_arrival_ms),
    }
    for column, bounds in stated.items():
        dated = [each for each in _statistics(footer, column) if each.has_min_max]
        earliest_ms = min((each.min_raw // 1000 for each in dated), default=None)
        latest_ms = max((each.max_raw // 1000 for each in dated), default=None)
        if bounds != (earliest_ms, latest_ms):
            raise Unfit(f"{footer.url} does not hold the times that its listing states")
    # Values have no statistics, so the footer tells only how many rows have a key.
    keyless = sum(each.null_count or 0 for each in _statistics(footer, "key"))
    if not 0 <= file.tombstones <= file.rows - keyless:
        raise Unfit(f"{footer.url} cannot hold the tombstones that its listing states")


def _statistics(footer: Footer, column: str) -> list[pq.Statistics]:
    """Of the row groups that have them."""
    index, groups = SCHEMA.get_field_index(column), range(footer.metadata.num_row_groups)
    found = (footer.metadata.row_group(number).column(index).statistics for number in groups)
    return [each for each in found if each is not None]


def _check_age(context: Context, topic: Topic, backfill: Backfill) -> None:
    """Retention counts from the beginning, so the load must not have used most of it up."""
    settings, took_ms = topic.settings, context.latest_ms() - backfill.began_ms
    if settings.expires and UNLIMITED < settings.retention_ms <= 2 * took_ms:
        raise Unfit(
            f"the load took {took_ms} ms, and retention.ms of topic {topic.name!r} is "
            f"{settings.retention_ms}, so its records would soon be deleted: raise that setting"
        )


def _check_room(topic: Topic, number: int, records: int, size_bytes: int) -> None:
    settings, where = topic.settings, f"partition {number} of topic {topic.name!r}"
    if settings.expires and UNLIMITED < settings.retention_bytes < size_bytes:
        raise Unfit(
            f"{where} would hold {size_bytes} bytes, and retention.bytes would delete all but "
            f"{settings.retention_bytes} at once: raise that setting"
        )
    if UNLIMITED < settings.backlog_bytes < size_bytes:
        raise Unfit(
            f"{where} would hold {size_bytes} bytes, and queue.backlog.bytes is "
            f"{settings.backlog_bytes}: raise that setting"
        )
    if UNLIMITED < settings.backlog_records < records:
        raise Unfit(
            f"{where} would get {records} records, and queue.backlog.records is "
            f"{settings.backlog_records}: raise that setting"
        )
