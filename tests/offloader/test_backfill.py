"""The commit of a backfill, with something going wrong at each of its steps."""

import asyncio
import uuid
from pathlib import Path

import pyarrow as pa
import pytest
from msgspec.structs import replace

from brokers.admin import backfills as admin
from metadata.store import list_items
from metadata.topics.backfills import advance_backfill, load_backfills
from metadata.topics.topic import Mirrored
from offloader.backfill.check import check_backfill
from offloader.backfill.publish import publish_backfill
from offloader.backup.restore import OFFSET_GAP
from offloader.deletion.sweep import sweep
from spark_tiered_reader.backfilling.driver import _list_files
from spark_tiered_reader.backfilling.job import Job
from spark_tiered_reader.backfilling.writer import write_slices
from spark_tiered_reader.bucket import Bucket
from spark_tiered_reader.view import load_cold
from tests.harness.iceberg import open_table
from tests.harness.traces import decoded_object, holding
from tests.harness.waiting import soon
from tests.offloader.backup.test_rebuild import SparksStore, back_up, rebuild
from tests.offloader.backup.test_restore import new_rig, reopen, restore  # noqa: F401
from tests.offloader.backup.test_verify import verify
from tests.offloader.erasure.test_erasure import ADA, BOB, erase
from tests.offloader.rig import DAY_MS, HOUR_MS, becomes
from tests.offloader.typed_rig import register, start_typed_offloader
from tierlog.api.backfills import BackfillAborted, NewBackfill
from tierlog.cold.backfills import LISTING_BYTES_MAX, Staging
from tierlog.cold.layout import names_key
from tierlog.errors import AlreadyExists, Invalid, NotOwner, OutcomeUnknown, Unavailable
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.row import HEADERS, TIME

SLICES = 2
"""Only with several does a task learn how many rows precede its own."""
TASK_ROWS = pa.schema(
    {"key": pa.binary(), "value": pa.binary(), "headers": HEADERS, "timestamp": TIME}
    | {"hash": pa.int64(), "task": pa.int32(), "preceding": pa.int64()}
)


class Driver:
    """It calls the broker as the routes do, and runs the executors' code itself."""

    def __init__(self, log):
        self.log, self.id, self.admin = log, uuid.uuid4().hex, log.rig.broker.core.backfills
        self.written = []

    async def begin(self, **options):
        new, topic = NewBackfill(id=self.id, **options), self.log.topic
        plan = (await self.admin.begin(topic, new)).plan
        staging = Staging(topic.namespace, topic.id, self.id)
        self.job = Job(Bucket(self.log.rig.backend.url), staging, plan, None, SLICES)
        self.job.bucket.put(staging.open_key, b"")
        return self

    def write(self, number, *records, after=0):
        """A record is a (key, value) pair or a value."""
        pairs = (each if isinstance(each, tuple) else (None, each) for each in records)
        task = number * SLICES
        rows = [{"key": k, "value": v, "hash": len(v), "task": task} for k, v in pairs]
        batch = pa.RecordBatch.from_pylist([{"task": task, "preceding": after}, *rows], TASK_ROWS)
        self.written += write_slices(self.job, [batch])

    def commit(self):
        commit = _list_files(self.job, self.written)
        return asyncio.ensure_future(self.admin.commit(self.log.topic, self.id, commit))

    async def stage(self):
        return (await load_backfills(self.log.rig.store, self.log.topic.id)).record.latest.stage


async def staged(log, **options):
    """With two records for each partition."""
    driver = await Driver(log).begin(**options)
    for number in range(log.topic.partitions):
        driver.write(number, b"a", b"b")
    return driver


def spark_sees(rig):
    view = load_cold(SparksStore(rig), DEFAULT_NAMESPACE, "events", None)
    return [sum(file.rows for file in files) for files in view.find(lambda *_: True).values()]


def table_rows(log):
    location = log.rig.broker.core.partitions.table_url(log.topic)
    return open_table(location).scan().count()


async def stopped_midway(rig, log, **options):
    """The offloader has died with the files in the manifest of partition 0, and not of 1."""
    driver = await staged(log, **options)
    await log.partition(1).offload(evict=True)
    trap = rig.trap("get", driver.job.staging.checked_key(1))
    commit = driver.commit()
    await trap.reached.wait()
    await soon(lambda: log.stored_manifest.is_hiding)
    await rig.stop_offloaders()
    commit.cancel()
    assert await driver.stage() == "committed"
    return driver


async def committed_without_offloader(rig, log, driver):
    await rig.stop_offloaders()
    commit = driver.commit()
    await becomes(driver.stage, "checking")
    loaded = await load_backfills(rig.store, log.topic.id)
    await check_backfill(rig.context(), log.topic, loaded.record.latest)
    await advance_backfill(rig.store, log.topic.id, loaded.record.latest, "checked")
    await becomes(driver.stage, "committed")
    return commit


async def test_half_a_commit_is_seen_by_nobody_and_the_next_offloader_ends_it(rig):
    await start_typed_offloader(rig)
    log = await rig.create(partitions=2)
    await log.append(b"old")
    context, _, _ = rig.offloaders[0].monitor.started
    await context.tables.publish(log.topic, [0])
    driver = await stopped_midway(rig, log, append=True)

    assert (log.manifest.end_offset, spark_sees(rig), table_rows(log)) == (3, [1, 0], 1)
    for number in (0, 1):
        with pytest.raises(NotOwner, match="is being published"):
            await rig.broker.owners.take(log.topic, number)
    assert (await driver.admin.abort(log.topic, driver.id)).state == "committed"
    for number in (0, 1):
        await sweep(rig.context(), log.partition(number).cold, log.topic)

    await start_typed_offloader(rig)
    await becomes(driver.stage, "done")
    assert (spark_sees(rig), table_rows(log)) == ([3, 2], 5)
    table = open_table(rig.broker.core.partitions.table_url(log.topic))
    assert {each.summary["total-records"] for each in table.snapshots()} == {"0", "1", "5"}
    assert await log.append(b"new") == 3
    await log.offload(evict=True)
    assert await log.values() == [b"old", b"a", b"b", b"new"]
    assert (await verify(rig, rig.store)).problems == []


async def test_the_table_waits_for_all_partitions(rig):
    await start_typed_offloader(rig)
    log = await rig.create(partitions=2)
    await log.append(b"old")
    await stopped_midway(rig, log, append=True)
    rig.refused = "/checked-backfills/"
    await start_typed_offloader(rig)
    with pytest.raises(Unavailable, match="is being published"):
        await rig.offloaders[0]._tables.publish(log.topic, [0])
    assert table_rows(log) == 1


@pytest.mark.parametrize("key", ["0/manifest.json", "names/events"])
async def test_a_write_whose_reply_is_lost_is_not_made_twice(rig, key):
    log = await rig.create(partitions=2)
    await log.offload(b"old")
    driver = await staged(log, append=True)
    trap = rig.trap("put_if", key, after=True, error=OutcomeUnknown("no reply"))
    assert (await driver.commit()).state == (await driver.commit()).state == "done"
    assert trap.reached.is_set()
    assert (spark_sees(rig), await log.values()) == ([3, 2], [b"old", b"a", b"b"])


async def test_an_offloader_that_slept_through_the_commit_harms_no_later_write(rig):
    log = await rig.create()
    driver = await staged(log)
    commit = await committed_without_offloader(rig, log, driver)
    loaded = await load_backfills(rig.store, log.topic.id)
    trap = rig.trap("get", driver.job.staging.checked_key(0), after=True)
    late = publish_backfill(rig.context(), log.topic, loaded, loaded.record.latest)
    late = asyncio.ensure_future(late)
    await trap.reached.wait()
    await rig.start_offloader()
    assert (await commit).state == "done"
    await log.append(b"new")
    trap.released.set()

    with pytest.raises(Unavailable, match="another offloader has published"):
        await late
    assert await log.values() == [b"a", b"b", b"new"]


def relist(driver, **fields):
    (written,) = driver.written
    return [replace(written, files=(replace(written.files[0], **fields),))]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda driver, path: path.unlink(),
        lambda driver, path: path.write_bytes(b"{"),
        lambda driver, path: _list_files(driver.job, relist(driver, name="../1/other.parquet")),
        lambda driver, path: _list_files(driver.job, relist(driver, max_timestamp_ms=1)),
    ],
)
async def test_what_becomes_of_a_listing_after_its_check_changes_nothing(rig, spoil):
    log = await rig.create()
    driver = await staged(log)
    commit = await committed_without_offloader(rig, log, driver)
    commit.cancel()
    spoil(driver, Path(rig.backend.url, driver.job.staging.listing_key(0)))
    loaded = await load_backfills(rig.store, log.topic.id)
    await publish_backfill(rig.context(), log.topic, loaded, loaded.record.latest)
    assert tuple(log.manifest.files) == driver.written[0].files
    await rig.start_offloader()
    await becomes(driver.stage, "done")
    assert await log.values() == [b"a", b"b"]
    assert not [key for key in rig.backend.list_keys("") if "backfills/" in key]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "../1/other.parquet"}, "is no file of this backfill"),
        ({"min_timestamp_ms": None}, "does not hold the times"),
        ({"max_timestamp_ms": 1}, "does not hold the times"),
        ({"min_arrival_ms": 1}, "does not hold the times"),
        ({"max_arrival_ms": 1}, "does not hold the times"),
        ({"tombstones": 1}, "cannot hold the tombstones"),
        ({"tombstones": -1}, "cannot hold the tombstones"),
    ],
)
async def test_a_listing_that_misstates_a_file_is_refused(rig, fields, cause):
    log = await rig.create()
    driver = await staged(log)
    driver.written = relist(driver, **fields)
    assert cause in (await driver.commit()).problem
    assert await log.offsets() == (0, 0)


async def test_a_listing_past_the_limit_is_refused(rig):
    log = await rig.create()
    driver = await staged(log)
    driver.written = relist(driver, name="x" * LISTING_BYTES_MAX)
    assert f"more than {LISTING_BYTES_MAX} bytes" in (await driver.commit()).problem


async def test_a_copy_that_is_written_after_the_abort_is_cleared_away(rig):
    log = await rig.create()
    driver = await staged(log)
    trap = rig.trap("put_if", driver.job.staging.checked_key(0))
    commit = driver.commit()
    await trap.reached.wait()
    await advance_backfill(
        rig.store,
        log.topic.id,
        (await load_backfills(rig.store, log.topic.id)).record.latest,
        "aborted",
    )
    await commit
    trap.released.set()
    await becomes(lambda: [key for key in rig.backend.list_keys("") if "backfills/" in key], [])


async def test_a_write_that_slips_in_before_the_hold_aborts_it(rig, monkeypatch):
    log = await rig.create(partitions=2)
    driver, advance = await staged(log), admin.advance_backfill

    async def after_a_write(*arguments):
        await log.partition(1).append(b"live")
        return await advance(*arguments)

    monkeypatch.setattr(admin, "advance_backfill", after_a_write)
    assert "partition 1 of topic 'events' was written to" in (await driver.commit()).problem
    assert await log.partition(1).append(b"more") == 1
    assert [await log.partition(n).values() for n in (0, 1)] == [[], [b"live", b"more"]]
    await becomes(log.stored_files, [])


async def test_an_owner_from_before_the_commit_cannot_reissue_its_offsets(rig):
    log = await rig.create()
    driver = await staged(log)
    owner = await rig.broker.owners.take(log.topic, 0)
    owner.expect_writes()
    await soon(lambda: owner.owned_record.record.open_segment)
    assert (await driver.commit()).state == "done"
    assert owner.closed
    assert await log.append(b"new") == 2


async def test_a_sweep_spares_the_files_until_the_commit_and_then_takes_a_failed_tasks(rig):
    log = await rig.create()
    await log.offload(b"old")
    driver = await staged(log, append=True)
    driver.written.clear()
    driver.write(0, b"a", b"b")
    await sweep(rig.context(), log.cold, log.topic)
    assert len(log.stored_files()) == 3
    assert (await driver.commit()).state == "done"
    await rig.pass_time(2 * DAY_MS)
    await becomes(lambda: len(log.stored_files()), 2)
    assert log.rows("value") == [b"old", b"a", b"b"]


async def test_a_sweep_that_the_commit_overtakes_deletes_nothing_of_it(rig):
    log = await rig.create()
    await log.offload(b"old")
    driver = await staged(log, append=True)
    trap = rig.trap("put_if", log.cold.manifest_key, after=True)
    sweeping = asyncio.ensure_future(sweep(rig.context(), log.cold, log.topic))
    await trap.reached.wait()
    assert (await driver.commit()).state == "done"
    trap.released.set()
    with pytest.raises(Unavailable, match="nothing is deleted"):
        await sweeping
    assert log.rows("value") == [b"old", b"a", b"b"]


async def test_a_dead_drivers_files_are_swept_and_so_is_a_late_one(rig):
    log = await rig.create(partitions=2)
    driver = await staged(log)
    name = log.stored_files()[0]
    await rig.pass_time(HOUR_MS)
    await becomes(driver.stage, "aborted")
    assert not [key for key in rig.backend.list_keys("") if "backfill" in key]
    with pytest.raises(BackfillAborted):
        driver.write(0, b"late")
    assert (await driver.commit()).problem == "its driver fell silent"
    rig.backend.put(log.cold.file_key(name), b"was on its way")
    await rig.pass_time(2 * DAY_MS)
    await becomes(log.stored_files, [])
    assert await log.append(b"first") == 0


async def test_a_hold_ends_when_broker_and_driver_are_gone(rig):
    log = await rig.create()
    await staged(log)
    loaded = await load_backfills(rig.store, log.topic.id)
    await advance_backfill(rig.store, log.topic.id, loaded.record.latest, "holding")
    with pytest.raises(NotOwner):
        await rig.broker.owners.take(log.topic, 0)
    await rig.pass_time(20_000)
    assert await log.append(b"first") == 0


async def test_a_second_backfill_replaces_only_a_silent_one(rig, monkeypatch):
    log = await rig.create()
    first = await staged(log)
    with monkeypatch.context() as patch, pytest.raises(AlreadyExists, match="under way"):
        patch.setattr(admin, "_WAIT_SECONDS_MAX", 0)
        await Driver(log).begin()
    await rig.pass_time(12_000)
    second = await Driver(log).begin()
    second.write(0, b"second")
    with pytest.raises(Invalid, match="given up for another"):
        await first.commit()
    assert (await second.commit()).state == "done"
    assert (await log.values(), len(log.stored_files())) == ([b"second"], 1)


@pytest.mark.parametrize(
    ("settings", "spoil", "cause"),
    [
        ({}, lambda driver, path: path.unlink(), "is missing"),
        ({}, lambda driver, path: path.write_bytes(path.read_bytes()[:-9]), "fails its checksum"),
        ({}, lambda driver, path: driver.write(0, b"c", after=1), "leave offsets out, or share"),
        ({}, lambda driver, path: driver.write(0, b"c", after=3), "leave offsets out, or share"),
        ({"retention_bytes": 100}, None, "retention.bytes would delete"),
        ({"retention_ms": 1}, None, "would soon be deleted"),
        ({"queue_backlog_records": 1}, None, "queue.backlog.records is 1"),
    ],
)
async def test_what_is_unfit_or_would_be_deleted_at_once_is_refused(rig, settings, spoil, cause):
    log = await rig.create(**settings)
    driver = await staged(log)
    if spoil:
        spoil(driver, Path(rig.backend.url, log.cold.file_key(log.stored_files()[0])))
    assert cause in (await driver.commit()).problem
    assert await log.offsets() == (0, 0)


async def test_a_topic_that_grows_or_is_mirrored_takes_none(rig):
    log = await rig.create()
    driver, update = await staged(log), rig.broker.topics.update
    await update(DEFAULT_NAMESPACE, "events", lambda old: replace(old, partitions=2))
    assert "got more partitions" in (await driver.commit()).problem
    log.topic = await update(DEFAULT_NAMESPACE, "events", lambda old: replace(old, mirror="dr"))
    with pytest.raises(Mirrored):
        await Driver(log).begin()


async def test_format_1_takes_none(rig, monkeypatch):
    log = await rig.create()
    monkeypatch.setattr(type(rig.broker.format), "current", 1)
    with pytest.raises(Invalid, match="needs format 2"):
        await Driver(log).begin()


async def test_its_files_are_indexed_compacted_erased_and_expired_like_any(rig):
    await rig.pass_time(0, page_files=4, unindexed_files_max=1, merge_files_min=1000)
    log = await rig.create(key_index="true", retention_ms=5 * DAY_MS)
    driver = await Driver(log).begin()
    for step in range(12):
        driver.write(0, (ADA, b"a%d" % step), (BOB, b"b%d" % step), after=2 * step)
    driver.write(0, (ADA, b"of a failed task"))
    del driver.written[-1]
    assert (await driver.commit()).state == "done"
    await soon(lambda: log.stored_manifest.key_runs)
    assert len((await rig.broker.logs.history(log.topic, BOB, 0, 100)).records) == 12

    await erase(log, ADA)
    keys = rig.backend.list_keys(log.cold.prefix)
    objects = {key: decoded_object(rig.backend.get(key).data) for key in keys}
    assert (holding(objects, ADA), bool(holding(objects, BOB))) == ([], True)
    await log.alter(cleanup_policy="compact,delete")
    await log.offload(compact=True)
    assert await log.values() == [b"b11"]
    await rig.pass_time(6 * DAY_MS)
    await becomes(log.offsets, (24, 24))


async def test_a_slice_goes_on_in_a_new_file_when_one_is_full(rig, monkeypatch):
    monkeypatch.setattr("spark_tiered_reader.backfilling.writer.FILE_BYTES", 1)
    log = await rig.create()
    driver = await Driver(log).begin()
    rows = ([{"value": value, "hash": 0, "task": 0}] for value in (b"a", b"b", b"c"))
    driver.written += write_slices(
        driver.job, (pa.RecordBatch.from_pylist(r, TASK_ROWS) for r in rows)
    )
    assert len(log.stored_files()) == 3
    assert (await driver.commit()).records == 3
    assert await log.values() == [b"a", b"b", b"c"]


async def test_a_schema_that_comes_during_the_load_types_its_rows(rig):
    await start_typed_offloader(rig)
    log = await rig.create()
    driver = await Driver(log).begin()
    driver.write(0, b'{"n": 7}')
    await register(log, "JSON", {"type": "object", "properties": {"n": {"type": "integer"}}})
    assert (await driver.commit()).state == "done"
    await soon(lambda: log.manifest.files[0].schema_version)
    assert log.rows("data") == [{"n": 7}]


async def test_a_schema_that_its_values_named_before_it_came_types_them(rig):
    def record(name):
        return {"type": "record", "name": name, "fields": [{"name": "n", "type": "int"}]}

    await start_typed_offloader(rig)
    log = await rig.create(value_schema_subjects="later")
    later_id = await register(log, "AVRO", record("First")) + 1
    driver = await Driver(log).begin()
    schema = (await rig.broker.schemas.topics.resolve(log.topic)).schema
    driver.job = driver.job._replace(schema=schema)
    driver.write(0, b"\0" + later_id.to_bytes(4) + b"\x0e")
    assert (await driver.commit()).state == "done"
    assert log.rows("data") == [None]
    assert await register(log, "AVRO", record("Second"), "later") == later_id
    await becomes(lambda: log.rows("data"), [{"n": 7}])


async def test_a_rebuild_takes_the_files_of_a_published_backfill_and_no_others(rig):
    log = await rig.create()
    aborted = await Driver(log).begin()
    aborted.write(0, b"never", b"ever", b"seen")
    late = log.cold.file_key(log.stored_files()[0])
    data = rig.backend.get(late).data
    await aborted.admin.abort(log.topic, aborted.id)
    assert (await (await staged(log)).commit()).state == "done"
    await rig.stop_offloaders()
    rig.backend.put(late, data)
    rig.backend.delete([log.cold.manifest_key, log.cold.copy_key])
    await rebuild(rig)
    assert log.rows("value") == [b"a", b"b"]


async def test_a_rebuild_takes_the_files_of_a_backfill_whose_receipt_is_forgotten(rig, monkeypatch):
    monkeypatch.setattr("offloader.backfill.publish.BACKFILLS_KEPT", 1)
    log = await rig.create()
    assert (await (await staged(log)).commit()).state == "done"
    aborted = await Driver(log).begin(append=True, fingerprint="other")
    aborted.write(0, b"never", b"ever", b"seen")
    late = log.cold.file_key(aborted.written[0].files[0].name)
    data = rig.backend.get(late).data
    await aborted.admin.abort(log.topic, aborted.id)
    assert (await (await staged(log, append=True, fingerprint="other")).commit()).state == "done"
    await rig.stop_offloaders()
    rig.backend.put(late, data)
    rig.backend.delete([log.cold.manifest_key, log.cold.copy_key])
    await rebuild(rig)
    assert log.rows("value") == [b"a", b"b"] * 2


async def test_a_names_record_that_has_gone_back_hides_nothing_in_silence(rig):
    log = await rig.create()
    driver = await staged(log)
    put_back = back_up(rig, names_key(DEFAULT_NAMESPACE, "events"))
    await driver.commit()
    await rig.stop_offloaders()
    put_back()
    with pytest.raises(Unavailable, match="older than its manifests"):
        spark_sees(rig)
    await rebuild(rig)
    assert spark_sees(rig) == [2]


async def test_a_restore_drops_half_a_commit_and_reissues_none_of_its_offsets(rig, new_rig):  # noqa: F811
    log = await rig.create(partitions=2)
    await stopped_midway(rig, log)
    await rig.stop()
    await restore(new := new_rig())
    log = await reopen(new, log)
    assert spark_sees(new) == [0, 0]
    assert not [key for key in new.backend.list_keys("") if "checked-backfills" in key]
    assert await log.offsets() == (0, 2 + OFFSET_GAP)
    assert (await (await staged(log)).commit()).state == "done"
    assert spark_sees(new) == [2, 2]
    await new.pass_time(2 * DAY_MS)
    await becomes(lambda: [len(log.partition(n).stored_files()) for n in (0, 1)], [1, 1])


async def test_a_restore_keeps_one_that_readers_may_have_seen_and_knows_it_again(rig, new_rig):  # noqa: F811
    log = await rig.create(partitions=2)
    driver = await staged(log)
    trap = rig.trap("put_if", "names/events", after=True)
    commit = driver.commit()
    await trap.reached.wait()
    commit.cancel()
    await rig.stop()
    assert log.stored_manifest.is_hiding
    assert spark_sees(rig) == [2, 2]

    await restore(new := new_rig())
    log = await reopen(new, log)
    assert (spark_sees(new), await log.values()) == ([2, 2], [b"a", b"b"])
    assert not log.stored_manifest.is_hiding
    fingerprint = _list_files(driver.job, driver.written).fingerprint
    again = NewBackfill(id=uuid.uuid4().hex, fingerprint=fingerprint)
    assert (await new.broker.core.backfills.begin(log.topic, again)).state == "done"


async def test_a_purge_leaves_nothing_of_a_backfill(rig):
    log = await rig.create(partitions=2)
    await stopped_midway(rig, log)
    await rig.broker.topics.delete(DEFAULT_NAMESPACE, "events")
    await rig.pass_time(2 * DAY_MS)
    await becomes(lambda: list_items(rig.store, "deleted/"), [])
    assert not await list_items(rig.store, "backfill")
    assert not await list_items(rig.store, f"partitions/{log.topic.id}")
    assert not [key for key in rig.backend.list_keys("") if "backfill" in key]
