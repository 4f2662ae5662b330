"""Erasing a key that no index leads to: every file is read, oldest first, a step at a time.

A file's rows are counted in the job before it is rewritten, and the job's offset passes the file
only after that. So a step that is repeated neither misses a row nor counts one twice.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from metadata.jobs import erasures
from metadata.jobs.erasures import Pending, Search
from metadata.jobs.sealed_keys import load_key
from metadata.topics.topic import Topic
from offloader.context import Context
from offloader.deletion.retention import trim
from offloader.erasure.bucket import may_hold, replace_file
from offloader.erasure.rows import came_from, without
from offloader.files import keys
from offloader.files.editor import Editor, editing
from offloader.files.key_indexing import forget_keys
from offloader.files.rewrite import scan
from offloader.files.walking import next_step, percent_before
from tierlog.cold.manifest import ColdFile
from tierlog.runtime.tasks import in_parallel

_LOST_KEY = "the key that it searches for is gone from the bucket: ask again"


class _Seeker(NamedTuple):
    job: Pending
    """As it is stored. The other fields may be ahead of it."""
    search: Search
    key: bytes
    last_offset: int
    records: int


async def search_on(context: Context, topic: Topic, number: int, jobs: Sequence[Pending]) -> None:
    """One step, shared by the jobs that are furthest. So no later job can hold one back."""
    seekers = await _furthest(context, jobs)
    if not seekers:
        return
    offset, end_offset = seekers[0].search.offset, max(s.search.end_offset for s in seekers)
    lasts = [s.search.end_offset - 1 for s in seekers]
    named = pa.table([[s.key for s in seekers], lasts], keys.NO_KEYS.schema)
    doomed = await context.runtime.blocking(keys.latest_offsets, [named])
    stays = partial(without, doomed, seekers[0].job.erasure.origins)
    async with (
        context.rewriting.hold(topic.partition(number)),
        editing(context, topic, number) as editor,
    ):
        await trim(editor)
        await forget_keys(editor, doomed["key"].to_pylist(), stays)
        runs = editor.manifest.key_runs
        files, offset = await next_step(editor, offset, end_offset)
        for file in files:
            if await may_hold(editor, file, doomed):
                counted, has_rows = await _count_file(editor, file, seekers)
                seekers = await _save(context, counted)
                if has_rows:
                    await replace_file(editor, runs, file, stays)
        await _save(context, [await _advanced(editor, each, offset) for each in seekers])


async def _furthest(context: Context, jobs: Sequence[Pending]) -> list[_Seeker]:
    def place(job: Pending) -> tuple[int, tuple[str, ...]]:
        return job.erasure.search.offset if job.erasure.search else 0, job.erasure.origins

    furthest = max(map(place, jobs))
    found = [(job, job.erasure.search) for job in jobs if place(job) == furthest]
    searches = [(job, search) for job, search in found if search]
    opened = await in_parallel(load_key(context.objects, j.id, s.secret) for j, s in searches)
    pairs = list(zip(searches, opened, strict=True))
    lost = [job for (job, _), key in pairs if key is None]
    await erasures.fail_pending(context.store, lost, _LOST_KEY, context.latest_ms())
    return [
        _Seeker(job, search, key, job.erasure.last_offset, job.erasure.records or 0)
        for (job, search), key in pairs
        if key is not None
    ]


async def _count_file(
    editor: Editor, file: ColdFile, seekers: Sequence[_Seeker]
) -> tuple[Sequence[_Seeker], bool]:
    """Also whether the file holds a row to erase, counted earlier or not."""
    has_rows, wanted = False, pa.array([each.key for each in seekers], pa.binary())
    columns = ("key", "offset", "headers") if seekers[0].job.erasure.origins else ("key", "offset")

    def count(rows: pa.Table) -> list[tuple[_Seeker, bool]]:
        rows = rows.filter(pc.is_in(rows["key"], value_set=wanted, skip_nulls=True))
        present = set(pc.unique(rows["key"]).to_pylist())
        return [_counted(s, rows) if s.key in present else (s, False) for s in seekers]

    async for rows in scan(editor, file, columns):
        found = await editor.context.runtime.blocking(count, rows)
        seekers = [seeker for seeker, _ in found]
        has_rows |= any(has_own for _, has_own in found)
    return seekers, has_rows


def _counted(seeker: _Seeker, rows: pa.Table) -> tuple[_Seeker, bool]:
    search, origins = seeker.search, seeker.job.erasure.origins
    is_own = pc.equal(rows["key"], pa.scalar(seeker.key, pa.binary()))
    rows = rows.filter(pc.and_(is_own, pc.less(rows["offset"], search.end_offset)))
    if rows and origins:
        is_letter = came_from(origins, rows)
        others, rows = rows.filter(pc.invert(is_letter)), rows.filter(is_letter)
        if others and pc.any(came_from(search.feeders, others, at_first=True)).as_py():
            seeker = seeker._replace(search=replace(search, in_doubt=True))
    if new := rows["offset"].filter(pc.greater(rows["offset"], seeker.last_offset)):
        seeker = seeker._replace(last_offset=new[-1].as_py(), records=seeker.records + len(new))
    return seeker, bool(rows)


async def _advanced(editor: Editor, seeker: _Seeker, offset: int) -> _Seeker:
    percent = await percent_before(editor, offset, seeker.search.end_offset)
    return seeker._replace(search=replace(seeker.search, offset=offset, percent=percent))


async def _save(context: Context, seekers: Sequence[_Seeker]) -> list[_Seeker]:
    changes = [
        (job, replace(job.erasure, search=search, last_offset=last, records=records, problem=""))
        for job, search, _, last, records in seekers
    ]
    saved = await erasures.swap_pending(context.store, changes)
    return [each._replace(job=job) for each, job in zip(seekers, saved, strict=True)]
