"""The cold tier, in cases that a real clock would make too long or too rare."""

import asyncio
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from brokers.state.frames import encode_frames
from metadata.store import Put
from metadata.topics.coordinator_logs import GROUP_LOGS
from metadata.topics.manifest_summaries import load_summary, summary_key
from metadata.topics.upkeep import SWEEPS, Sweep
from offloader.files import editor
from offloader.files.summary import record_commit
from offloader.iceberg.tables import IcebergTables
from tests.simulator.client import Client
from tests.simulator.script import Log, scripted
from tests.simulator.stores import at_once
from tierlog import formats
from tierlog.cold.backend import MissingObject
from tierlog.cold.documents import read_document
from tierlog.cold.layout import ColdPartition
from tierlog.cold.log_copy import LogCopy, log_copy_key
from tierlog.errors import Unavailable
from tierlog.records.plain import Record, decode_batches, encode_batch
from tierlog.schemas.topic import table_key


@scripted
async def test_a_group_log_is_copied_unaided_within_five_minutes_of_a_write(world):
    await world.start(brokers=1)
    client, key = Client(world, GROUP_LOGS), log_copy_key(GROUP_LOGS.partition(0))
    [frame] = encode_frames([])
    for count in (1, 2):
        await client.insist(lambda: client.append(encode_batch([Record(None, frame)])))
        await asyncio.sleep(305)
        copy = read_document(world.bucket.backend, key, LogCopy)
        assert len(decode_batches(copy.batches)) == count


async def fork_the_manifest(world):
    await world.start(brokers=1)
    log, bucket, store = await Log.create(world), world.bucket.backend, world.etcd.store
    await log.write()
    await log.offload()
    await asyncio.sleep(5)
    cold = ColdPartition(log.topic.namespace, *log.id)
    hint_key = f"{table_key(cold.namespace, cold.topic_id)}/metadata/version-hint.text"
    hint = bucket.objects[hint_key]

    def put_if(key, data, version):
        if key == cold.manifest_key:  # Another offloader's commit came first, and has been undone.
            old = at_once(load_summary(store, log.id)).record
            lost = formats.encode(replace(old, version=old.version + 1, tag="undone"))
            at_once(store.transact([], [Put(summary_key(log.id), lost)]))
        return type(bucket).put_if(bucket, key, data, version)

    bucket.put_if = put_if
    await log.write()
    with pytest.raises(MissingObject, match="rolled back and written again"):
        await log.offload()
    await asyncio.sleep(5)
    sweep = formats.encode(Sweep(namespace=cold.namespace, due_ms=0))
    await store.transact([], [Put(f"{SWEEPS}{log.id}", sweep)])
    await asyncio.sleep(120)
    assert bucket.objects[hint_key] == hint


@scripted
async def test_the_table_does_not_follow_a_commit_that_lands_on_a_rolled_back_manifest(world):
    await fork_the_manifest(world)


@scripted
async def test_nor_does_it_follow_one_that_the_offloader_has_kept_in_memory(world):
    async def record_unless_forked(context, partition, fetched, known):
        if (await load_summary(context.store, partition.id)).record.tag == "undone":
            raise Unavailable("the metadata store does not answer")
        return await record_commit(context, partition, fetched, known)

    def changed(tables, topic, number, manifest=None, tell=IcebergTables.changed):
        """A pending order to read the manifest afresh would hide what the planner hands over."""
        if manifest:
            tell(tables, topic, number, manifest)

    with (
        patch.object(editor, "record_commit", record_unless_forked),
        patch.object(IcebergTables, "changed", changed),
    ):
        await fork_the_manifest(world)
