"""What must hold of a backfill's files before it may be committed. After that, nothing refuses."""

from collections.abc import Sequence
from typing import NamedTuple

from metadata.topics.backfills import Backfill
from metadata.topics.settings import UNLIMITED
from metadata.topics.topic import Topic
from offloader.context import Context
from offloader.files.editor import editing
from tierlog.cold.backend import MissingObject
from tierlog.cold.backfills import Listing, Staging, backfill_of
from tierlog.cold.documents import fetch_document
from tierlog.cold.files import open_file
from tierlog.cold.layout import ColdPartition, offset_of
from tierlog.cold.manifest import ColdFile
from tierlog.errors import Corrupt, Invalid
from tierlog.runtime.tasks import in_parallel


class Unfit(Invalid):
    """The backfill is to be aborted."""


class _Conversion(NamedTuple):
    version: int
    unknown_ids: frozenset[int]


async def listed_files(
    context: Context, topic: Topic, backfill: Backfill, number: int
) -> Sequence[ColdFile]:
    """The names are checked at each reading, since whoever wrote the listing can change it."""
    key = Staging(topic.namespace, topic.id, backfill.id).listing_key(number)
    if (found := await fetch_document(context.objects, key, Listing)) is None:
        raise MissingObject(f"{context.objects.url_of(key)} is missing")
    for file in found.document.files:
        if backfill_of(file.name) != backfill.id or offset_of(file.name) != file.first_offset:
            raise Unfit(f"{file.name[:200]!r} is no file of this backfill")
    return found.document.files


async def check_backfill(context: Context, topic: Topic, backfill: Backfill) -> None:
    """Raises Unfit. Afterwards the store has a schema that covers the files."""
    _check_age(context, topic, backfill)
    typed = await context.typing.converter(topic) if context.typing else None
    try:
        checks = (_check_partition(context, topic, backfill, n) for n in backfill.offsets())
        versions = {version for some in await in_parallel(checks) for version in some}
    except Corrupt as error:
        raise Unfit(f"{error}. Is store= the store of this cluster?") from error
    if max(versions) > (typed.version if typed else 0):
        raise Unfit("its files have typed columns that the topic lacks")
    if context.typing and min(versions):
        conversion = _Conversion(min(versions), frozenset(backfill.unknown_schema_ids))
        await context.typing.note_written(topic, conversion)


async def _check_partition(
    context: Context, topic: Topic, backfill: Backfill, number: int
) -> set[int]:
    """Returns the versions of the files' typed columns."""
    files = await listed_files(context, topic, backfill, number)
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
    return {file.schema_version for file in files}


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
    if UNLIMITED < settings.backlog_records < records:
        raise Unfit(
            f"{where} would get {records} records, and queue.backlog.records is "
            f"{settings.backlog_records}: raise that setting"
        )
