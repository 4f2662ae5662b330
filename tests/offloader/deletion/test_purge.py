import asyncio

import pytest

from metadata.store import Delete, scan
from metadata.tenancy.undeleting import undelete_topic
from metadata.topics.deleted import list_deleted
from metadata.topics.lost_partitions import PURGED
from metadata.topics.partitions import partition_key
from metadata.topics.topic import UnknownTopic
from offloader.context import Superseded
from offloader.files.editor import Editor, editing
from offloader.files.rewrite import rewrite
from tests.offloader.rig import DAY_MS, HOUR_MS, becomes, on_both_stores
from tierlog.cold.catalog import NamesRecord, read_topic
from tierlog.cold.documents import read_document
from tierlog.cold.layout import names_key, topic_prefix
from tierlog.errors import AlreadyExists
from tierlog.names import DEFAULT_NAMESPACE


async def delete(log):
    await log.rig.broker.topics.delete(log.topic.namespace, log.topic.name)


async def undelete(rig):
    _, revision = await undelete_topic(rig.store, DEFAULT_NAMESPACE, "events")
    await rig.broker.topics.cache.reach(revision)


async def traces(log):
    """All that is left of the topic in the metadata and in the store."""
    rig, prefix = log.rig, topic_prefix(log.topic.namespace, log.topic.id)
    keys = [item.key async for page in scan(rig.store, "") for item in page.items]
    objects = rig.backend.list_keys(prefix) + rig.backend.list_uploads(prefix)
    return [key for key in keys if log.topic.id in key] + objects


def tombstones(log):
    """What tells a bookie or a late offloader that the topic is gone for good."""
    return [PURGED + log.topic.id, log.cold.manifest_key]


async def test_a_deleted_topic_comes_back_whole_within_the_grace_period(rig):
    log = await rig.create(retention_ms=2 * DAY_MS)
    await log.offload(b"cold", evict=True)
    await log.append(b"hot")
    await delete(log)
    await becomes(lambda: read_topic(rig.backend, DEFAULT_NAMESPACE, "events"), None)
    await rig.pass_time(DAY_MS - HOUR_MS)
    assert [each.topic for each in await list_deleted(rig.store, DEFAULT_NAMESPACE)] == [log.topic]
    await undelete(rig)
    await rig.pass_time(2 * HOUR_MS)
    await log.offload(b"later")
    assert log.rows("value") == await log.values() == [b"cold", b"hot", b"later"]
    assert read_topic(rig.backend, DEFAULT_NAMESPACE, "events").id == log.topic.id


async def test_undelete_needs_a_free_name_and_takes_the_latest_topic(rig):
    with pytest.raises(UnknownTopic):
        await undelete(rig)
    await delete(await rig.create())
    second = await rig.create()
    with pytest.raises(AlreadyExists):
        await undelete(rig)
    await delete(second)
    await undelete(rig)
    assert rig.broker.topics.get(DEFAULT_NAMESPACE, "events") == second.topic


@on_both_stores
async def test_nothing_is_left_after_deaths_in_an_upload_and_in_the_purge(rig):
    old = await rig.create(partitions=3)
    await old.offload(b"old")
    await rig.pass_time(0, part_bytes=1, row_group_bytes=1)
    killed = rig.trap("put_part", after=True)
    await old.seal(b"old")
    await killed.reached.wait()
    await rig.stop_offloaders()
    await delete(old)
    new = await rig.create()
    killed = rig.trap("delete", old.topic.id)
    await rig.pass_time(DAY_MS)
    await killed.reached.wait()
    with pytest.raises(AlreadyExists):
        await undelete(rig)
    assert await list_deleted(rig.store, DEFAULT_NAMESPACE) == []

    await rig.pass_time(0)
    await new.offload(b"new", evict=True)
    assert new.rows("value") == await new.values() == [b"new"]
    await becomes(lambda: traces(old), tombstones(old))
    assert old.manifest.deleted
    assert old.manifest.files == old.manifest.replaced == ()


async def test_a_page_that_is_put_after_the_purge_is_swept_too(rig):
    log = await rig.create()
    for value in (b"a", b"b", b"c", b"d"):
        await log.offload(value)

    async def slow_rewrite():
        async with editing(rig.context(page_files=2), log.topic, 0) as editor:
            files = editor.manifest.files[:1]
            await editor.replace_files(files, await rewrite(editor, files))

    paused = rig.trap("put", ".page")
    late = asyncio.ensure_future(slow_rewrite())
    await paused.reached.wait()
    await delete(log)
    await rig.pass_time(DAY_MS)
    await becomes(lambda: traces(log), tombstones(log))
    paused.released.set()
    with pytest.raises(Superseded):
        await late
    assert [key for key in rig.backend.list_keys(log.cold.prefix) if key.endswith(".page")]
    await rig.pass_time(DAY_MS)
    await becomes(lambda: traces(log), tombstones(log))


@pytest.mark.parametrize("call", ["reserve", "put_if"])
async def test_an_offloader_that_slept_through_the_purge_puts_no_file(rig, monkeypatch, call):
    log = await rig.create()
    await rig.stop_offloaders()
    await log.seal(b"a")
    trap, reserve = rig.trap(call, ".parquet"), Editor.reserve

    async def reserve_late(editor, offsets):
        await trap.spring()
        return await reserve(editor, offsets)

    if call == "reserve":
        monkeypatch.setattr(Editor, "reserve", reserve_late)
    sleeper = asyncio.create_task(log.offload_by_hand())
    await trap.reached.wait()
    await delete(log)
    await rig.pass_time(DAY_MS)
    await becomes(lambda: traces(log), tombstones(log))
    trap.released.set()
    with pytest.raises(Superseded):
        await sleeper
    assert not log.stored_files()


async def test_a_name_remembers_its_purged_topic(rig):
    old = await rig.create()
    await old.offload(b"a")
    await delete(old)
    await rig.pass_time(2 * DAY_MS)
    await becomes(lambda: old.manifest.deleted, True)
    new = await rig.create()
    await new.offload(b"b")
    record = read_document(rig.backend, names_key(DEFAULT_NAMESPACE, "events"), NamesRecord)
    assert (record.topic.id, record.deleted) == (new.topic.id, ())
    assert [topic.id for topic in record.former] == [old.topic.id]


@pytest.mark.parametrize("harm", ["a damaged manifest", "a lost record"])
async def test_deleting_a_broken_topic_ends_its_trouble(rig, harm):
    log = await rig.create()
    await log.offload(b"a", evict=True)
    await delete(log)
    await rig.stop_offloaders()
    if harm == "a damaged manifest":
        rig.backend.put(log.cold.manifest_key, b"not a manifest")
    else:
        await rig.store.transact([], [Delete(partition_key(log.cold.id))])
    await rig.pass_time(DAY_MS)
    await becomes(lambda: traces(log), tombstones(log))
    assert log.manifest.deleted
    await becomes(rig.problem, "")
