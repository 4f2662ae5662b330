"""The offloader's part in turning a key index on: checking and indexing a partition."""

import contextlib

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from metadata.cluster.nodes import Nodes
from metadata.store import Delete, Put, Unchanged
from metadata.topics.key_indexing import KeyCheck, check_key_of, decode_check
from metadata.topics.topic import Topic
from offloader.agenda import NOW
from offloader.context import Context
from offloader.files.catching_up import OPEN_TRANSACTION, WAIT_MS, ask_for_seal, offload_towards
from offloader.files.editor import Editor, editing
from offloader.files.key_indexing import index_keys
from offloader.files.offload_schedule import Mover
from offloader.files.rewrite import rewrite, scan
from offloader.files.walking import next_step, percent_before
from offloader.view import View
from tierlog import formats
from tierlog.errors import TierlogError
from tierlog.names import PartitionId
from tierlog.records.key_partitions import partition_column
from tierlog.runtime.rpc_client import RpcClient

MISPLACED_NOTED_MAX = 20
"""Offsets, of one partition."""
_PROBLEM_CHARS_MAX = 300


class KeyChecker:
    def __init__(
        self, context: Context, view: View, mover: Mover, nodes: Nodes, rpc: RpcClient
    ) -> None:
        self._context = context
        self._view = view
        self._mover = mover
        self._nodes = nodes
        self._rpc = rpc

    async def visit(self, partition: PartitionId) -> int | None:
        """One step, which may be repeated."""
        store, key = self._context.store, check_key_of(partition)
        if (item := await store.get(key)) is None:
            return None
        await self._view.reach(item.revision)
        check, unchanged = decode_check(item).check, [Unchanged(key, item.revision)]
        topic = self._view.topic(partition.topic_id)
        indexing = topic.key_indexing if topic else None
        if not (topic and indexing) or indexing.id != check.indexing.id or indexing.was_on:
            await store.transact(unchanged, [Delete(key)])
            return None
        if check.is_done or indexing != check.indexing:
            return None

        async def save(new: KeyCheck) -> None:
            if new != check:
                await store.transact(unchanged, [Put(key, formats.encode(new))])

        try:
            if await offload_towards(self._mover, partition, check.end_offset) < check.end_offset:
                await save(replace(check, problem=OPEN_TRANSACTION))
                await ask_for_seal(self._nodes, self._rpc, partition)
                return self._context.now_ms() + WAIT_MS
            await save(await self._step(topic, partition, replace(check, problem="")))
        except TierlogError as error:
            with contextlib.suppress(TierlogError):
                await save(replace(check, problem=str(error)[:_PROBLEM_CHARS_MAX]))
            raise
        return NOW

    async def _step(self, topic: Topic, partition: PartitionId, check: KeyCheck) -> KeyCheck:
        context = self._context
        must_check = check.partitions > 1 and check.checked_offset < check.end_offset
        must_index = check.indexing.stage == "indexing" and not check.misplaced_records
        if not check.end_offset or not (must_check or must_index):
            return replace(check, is_done=True, percent=100)
        async with (
            context.rewriting.hold(partition),
            editing(context, topic, partition.number) as editor,
        ):
            return await (_check_files if must_check else _index_files)(editor, check)


async def _check_files(editor: Editor, check: KeyCheck) -> KeyCheck:
    """Only records that a reader can get count, so not those before the partition's start."""
    first_offset = max(check.checked_offset, editor.record.start_offset)
    files, offset = await next_step(editor, first_offset, check.end_offset)
    offsets, number = range(first_offset, offset), editor.partition.number
    for file in files:
        async for rows in scan(editor, file, ("key", "offset"), first_offset):
            check = await editor.context.runtime.blocking(_checked, check, number, offsets, rows)
    if check.indexing.stage == "checking":
        check = replace(check, percent=await percent_before(editor, offset, check.end_offset))
    return replace(check, checked_offset=offset)


def _checked(check: KeyCheck, number: int, offsets: range, rows: pa.Table) -> KeyCheck:
    inside = (pc.field("offset") >= offsets.start) & (pc.field("offset") < offsets.stop)
    if not (rows := rows.filter(inside & pc.field("key").is_valid())):
        return check
    own = partition_column(rows["key"].combine_chunks(), check.partitions)
    if not (rows := rows.filter(pc.not_equal(own, number))):
        return check
    noted = check.misplaced_offsets
    if room := MISPLACED_NOTED_MAX - len(noted):
        firsts = rows.group_by("key", use_threads=False).aggregate([("offset", "min")])
        noted = (*noted, *firsts["offset_min"].sort()[:room].to_pylist())
    return replace(
        check,
        misplaced_records=check.misplaced_records + len(rows),
        misplaced_offsets=noted,
        last_misplaced_offset=rows["offset"][-1].as_py(),
    )


async def _index_files(editor: Editor, check: KeyCheck) -> KeyCheck:
    """Each file gets its index, and then the partition its key runs."""
    if check.indexed_offset >= check.end_offset:
        return replace(check, is_done=not await index_keys(editor))
    files, offset = await next_step(editor, check.indexed_offset, check.end_offset)
    for file in files:
        if file.key_index is None:
            await editor.replace_files([file], await rewrite(editor, [file]))
    percent = await percent_before(editor, offset, check.end_offset)
    return replace(check, indexed_offset=offset, percent=percent)
