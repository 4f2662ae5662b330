"""Turning the key index of an existing topic on, and off again."""

import itertools

import pytest
from msgspec.structs import replace

from brokers.log.errors import KeyIndexNotReady, NoKeyIndex
from metadata.store import list_items
from metadata.topics.key_indexing import KEY_CHECKS
from metadata.topics.topic import InvalidPartitions
from tests.offloader.backup.test_restore import new_rig, restore  # noqa: F401
from tests.offloader.erasure.test_erasure import traces
from tests.offloader.erasure.test_search import FILE_BY_FILE, erased
from tests.offloader.rig import becomes, in_memory
from tests.offloader.test_backfill import Driver
from tierlog.api.partitioner import partition_for
from tierlog.cold.catalog import read_topic
from tierlog.records.keys import WrongPartition


@pytest.fixture(autouse=True)
def quick_rounds(monkeypatch):
    monkeypatch.setattr("brokers.admin.key_index_steps._ROUND_SECONDS", 0.01)


def keys_of(number, count=1, partitions=2):
    names = (b"<key %d>" % each for each in itertools.count())
    own = (key for key in names if partition_for(key, partitions) == number)
    return list(itertools.islice(own, count))


[HERE], [THERE] = keys_of(0), keys_of(1)


def current(log):
    return log.rig.broker.topics.by_id[log.topic.id]


async def shown(log):
    return await log.rig.broker.core.key_indexes.describe(current(log))


async def reaches(log, state):
    await becomes(lambda: current(log).key_index, state)


async def history(log, key):
    page = await log.rig.broker.logs.history(current(log), key, 0, 1000)
    return [record.value for record in page.records]


async def grow(log, partitions):
    topics, topic = log.rig.broker.topics, log.topic
    log.topic = await topics.update(
        topic.namespace, topic.name, lambda old: replace(old, partitions=partitions)
    )


@in_memory
async def test_the_history_is_indexed_and_the_index_can_go_again(bare_rig):
    rig = bare_rig
    await rig.start()
    await rig.start_offloader(**FILE_BY_FILE, unindexed_files_max=1, page_files=2)
    log = await rig.create(partitions=2)
    for value in b"abcdef":
        await log.offload((HERE, bytes([value])), (None, b"keyless"), evict=True)
    await log.append((HERE, b"hot"))
    await log.alter(key_index="true")
    with pytest.raises(KeyIndexNotReady, match="not complete yet"):
        await history(log, HERE)
    with pytest.raises(InvalidPartitions):
        await grow(log, 3)
    await reaches(log, "on")

    assert all(file.key_index for file in log.manifest.files) and log.manifest.key_runs
    assert b"".join(await history(log, HERE)) == b"abcdefhot"
    assert await rig.broker.logs.version(current(log), THERE) == -1
    with pytest.raises(WrongPartition):
        await log.append((THERE, b"stray"))
    await becomes(lambda: list_items(rig.store, KEY_CHECKS), [])

    await log.alter(key_index="false")
    await reaches(log, "off")
    assert read_topic(rig.backend, log.topic.namespace, "events").config == {"key.index": "false"}
    await becomes(lambda: log.manifest.key_runs, ())
    await log.append((THERE, b"welcome"))
    with pytest.raises(NoKeyIndex):
        await history(log, HERE)
    await grow(log, 3)


@in_memory
async def test_a_grown_topic_is_refused_with_a_few_keys_and_its_producers_never_are(rig):
    log = await rig.create()
    strays = keys_of(1, 50)
    await log.offload(*((key, b"v") for key in (HERE, *strays, *strays)))
    await grow(log, 2)
    await log.alter(key_index="true")
    await log.partition(1).append((HERE, b"not refused"))
    await reaches(log, "refused")

    report = await shown(log)
    first = report.misplaced[0]
    assert (first.partition, first.records, first.last_offset) == (0, 100, 100)
    listed = [(k.key.encode(), k.offset, k.belongs_in) for k in report.misplaced_keys]
    assert len(listed) == 20 and listed[:2] == [(strays[0], 1, 1), (strays[1], 2, 1)]
    assert "key.index" not in current(log).config
    assert b"<key" not in repr(await list_items(rig.store, "")).encode()
    with pytest.raises(NoKeyIndex, match="wrong partitions"):
        await history(log, HERE)

    await erased(log, strays[0])
    assert strays[0].decode() not in [each.key for each in (await shown(log)).misplaced_keys]
    for number in (0, 1):
        await rig.broker.core.partitions.trim(log.topic, number, None)
    await log.alter(key_index="true")
    await reaches(log, "on")


@in_memory
async def test_a_stray_that_arrives_behind_the_check_is_found(rig):
    log = await rig.create(partitions=2)
    await log.offload((HERE, b"v"), evict=True)
    checking = rig.trap("get_range", ".parquet")
    await log.alter(key_index="true")
    await checking.reached.wait()
    offset = await log.append((THERE, b"late"))
    checking.released.set()
    await reaches(log, "refused")
    assert [(k.key.encode(), k.offset) for k in (await shown(log)).misplaced_keys] == [
        (THERE, offset)
    ]


@in_memory
@pytest.mark.parametrize(("commit", "ending"), [(True, "refused"), (False, "on")])
async def test_a_stray_in_an_open_transaction_counts_once_it_is_committed(rig, commit, ending):
    log = await rig.create(partitions=2, segment_ms=3_600_000)
    producer = {"producer_id": 7, "producer_epoch": 0, "base_sequence": 0, "transactional": True}
    await log.append((THERE, b"v"), **producer)
    await log.alter(key_index="true")

    async def waits():
        return "transaction" in (await shown(log)).problem

    await becomes(waits, True)
    await (await rig.broker.owners.take(log.topic, 0)).append_marker(7, 0, commit=commit)
    await reaches(log, ending)


@in_memory
async def test_a_compacted_stray_is_no_obstacle_and_an_erasure_still_finds_its_files(rig):
    log = await rig.create(partitions=2, cleanup_policy="compact", delete_retention_ms=0)
    await log.offload((THERE, b"1"), (HERE, b"2"))
    await log.offload((THERE, None), compact=True)
    await becomes(lambda: log.rows("key"), [HERE])
    await log.partition(1).append((THERE, b"3"))
    await log.alter(key_index="true")
    await reaches(log, "on")
    assert any(log.cold.prefix in name for name in traces(rig, THERE))

    done = await erased(log, THERE)

    assert (done.records, done.scanned_percent) == (1, None) and not traces(rig, THERE)


@in_memory
async def test_indexing_goes_on_where_its_offloader_died(bare_rig):
    rig = bare_rig
    await rig.start()
    await rig.start_offloader(**FILE_BY_FILE)
    log = await rig.create()
    for value in (b"a", b"b", b"c"):
        await log.offload((HERE, value), evict=True)
    killed = rig.trap("finish_upload", log.listed_files()[2].partition("-")[0], after=True)
    await log.alter(key_index="true")
    await killed.reached.wait()
    assert ((await shown(log)).state, (await shown(log)).percent) == ("indexing", 66)
    indexed = log.listed_files()[:2]
    await rig.pass_time(0, **FILE_BY_FILE)
    await reaches(log, "on")
    assert log.listed_files()[:2] == indexed and await history(log, HERE) == [b"a", b"b", b"c"]


async def test_the_check_waits_for_a_backfill(rig):
    log = await rig.create(partitions=2)
    driver = await Driver(log).begin()
    await log.alter(key_index="true")

    async def waits():
        return "backfill" in (await shown(log)).problem

    await becomes(waits, True)
    assert not await list_items(rig.store, KEY_CHECKS)
    await driver.admin.abort(log.topic, driver.id)
    await reaches(log, "on")


async def test_a_restore_does_not_trust_an_index_that_was_not_complete(rig, new_rig):  # noqa: F811
    log = await rig.create(partitions=2)
    await log.offload((THERE, b"stray"), evict=True)
    checking = rig.trap("get_range", ".parquet")
    await log.alter(key_index="true")
    await checking.reached.wait()
    namespace = log.topic.namespace
    await becomes(lambda: read_topic(rig.backend, namespace, "events").config, current(log).config)
    await rig.stop()

    await restore(new := new_rig())
    await new.start()
    log.rig = new
    assert current(log).key_index == "checking"
    await new.start_offloader()
    await reaches(log, "refused")
