"""Going on with the erasures that were under way.

Their records leave the manifests here, so that no reader of the new cluster sees one. The jobs are
stored under their old ids, and its offloader deletes the replaced files and ends them. A search may
take hours, for which the cluster does not wait: the offloader begins it again.
"""

from collections.abc import Mapping

import pyarrow.compute as pc
from msgspec.structs import replace

from metadata.jobs import erasures
from metadata.jobs.erasure_copies import ERASURES_PREFIX, ErasureCopy, erasure_id_of
from metadata.jobs.erasures import ERASED, ERASING
from metadata.jobs.sealed_keys import SEALED_KEYS_PREFIX, has_key
from metadata.store import Put
from metadata.topics.topic import Topic
from offloader.context import Context
from offloader.erasure.bucket import read_keys, remove_keys
from offloader.files.editor import Editor, editing
from offloader.files.rewrite import scan
from tierlog import formats
from tierlog.cold.documents import fetch_document
from tierlog.names import PartitionId

Copies = Mapping[str, ErasureCopy]
"""By the erasure's id."""


async def load_erasures(context: Context) -> dict[PartitionId, Copies]:
    copies: dict[PartitionId, dict[str, ErasureCopy]] = {}
    for key in await context.objects.list_keys(ERASURES_PREFIX):
        if key.startswith(SEALED_KEYS_PREFIX):
            continue
        if found := await fetch_document(context.objects, key, ErasureCopy):
            erasure_id = erasure_id_of(key)
            copies.setdefault(erasures.erasure_partition(erasure_id), {})[erasure_id] = (
                found.document
            )
    return dict(copies)


async def resume_erasures(context: Context, topic: Topic, number: int, copies: Copies) -> None:
    store, partition = context.store, topic.partition(number)
    async with editing(context, topic, number) as editor:
        for erasure_id, copy in copies.items():
            # A job that an earlier run stored stays: the records that named its key may be gone.
            if not any(await store.get_many([ERASING + erasure_id, ERASED + erasure_id])):
                job = await _job(editor, erasure_id, copy)
                key = (ERASING if job.ended_ms is None else ERASED) + erasure_id
                await store.transact([], [Put(key, formats.encode(job))])
        pending = await erasures.load_pending(store, partition)
        await remove_keys(editor, [job.erasure for job in pending])


async def _job(editor: Editor, erasure_id: str, copy: ErasureCopy) -> erasures.Erasure:
    """It names its key by the last of the key's records that has survived."""
    manifest, old = editor.manifest, copy.erasure
    job = replace(old, stage="bucket", problem="", end_offset=manifest.end_offset)
    if old.search:
        end_offset = min(old.search.end_offset, manifest.end_offset)
        # Its key is destroyed only after the search.
        offset = 0 if await has_key(editor.context.objects, erasure_id) else end_offset
        return replace(job, search=replace(old.search, offset=offset, end_offset=end_offset))

    def is_lost(offset: int) -> bool:
        return any(gap.first_offset <= offset < gap.end_offset for gap in manifest.gaps)

    if not is_lost(old.last_offset):
        return job
    if keys := (await read_keys(editor, copy.offsets))["key"].to_pylist():
        return replace(job, last_offset=await _last_offset(editor, keys[0], old.last_offset))
    if copy.offsets and all(map(is_lost, copy.offsets)):
        return replace(job, last_offset=-1)
    problem = "the key's last record was lost with etcd, and the job needs it: ask again"
    return replace(job, stage="failed", problem=problem, ended_ms=editor.context.now_ms())


async def _last_offset(editor: Editor, key: bytes, end_offset: int) -> int:
    for file in await editor.find(lambda each: each.first_offset < end_offset, backwards=True):
        offsets = [-1]
        async for rows in scan(editor, file, ("key", "offset")):
            own = pc.and_(pc.equal(rows["key"], key), pc.less(rows["offset"], end_offset))
            offsets += rows["offset"].filter(own)[-1:].to_pylist()
        if offsets[-1] >= 0:
            return offsets[-1]
    return -1
