import random

import pytest

from brokers.log import roller
from metadata.jobs.requests import JOBS
from metadata.topics.topic import internal_topic
from tests.harness.waiting import soon
from tests.offloader.rig import HOUR_MS, Log, becomes, on_both_stores
from tests.tierlog.records.samples import random_records
from tierlog.cold.catalog import read_topic
from tierlog.cold.layout import names_key
from tierlog.errors import Corrupt, OutcomeUnknown, Unavailable
from tierlog.records.plain import Record


async def sealed_count(log):
    return len((await log.record()).sealed_segments)


@on_both_stores
async def test_records_read_the_same_before_and_after_the_seam(rig):
    log = await rig.create()
    noise = random.Random(7)
    for _ in range(5):
        await log.append(*random_records(noise))
    before = await log.consume()
    await log.offload(evict=True)
    assert await sealed_count(log) == 0
    await log.append(b"hot")
    assert (await log.consume())[:-1] == before
    assert log.rows("offset", "key", "value") == [(r.offset, r.key, r.value) for r in before]


async def test_an_idle_topic_is_offloaded_and_evicted_unaided(rig, monkeypatch):
    monkeypatch.setattr(roller, "ACTIVE_SECONDS", 0.1)
    log = await rig.create(segment_ms=50, local_retention_ms=50)
    await log.append(b"a", b"b")

    async def segments():
        return (await log.record()).segments

    await becomes(segments, ())
    assert log.rows("value") == await log.values() == [b"a", b"b"]


async def test_hot_copies_stay_for_the_local_retention(rig):
    log = await rig.create(local_retention_ms=HOUR_MS)
    await log.offload(b"a")
    assert await sealed_count(log) == 1
    await rig.pass_time(HOUR_MS)
    await becomes(lambda: sealed_count(log), 0)


@on_both_stores
async def test_a_large_segment_goes_up_in_parts(rig):
    await rig.pass_time(0, part_bytes=5 << 20, row_group_bytes=1 << 20)
    log = await rig.create()
    values = [random.Random(number).randbytes(1_000_000) for number in range(13)]
    for value in values:
        await log.append(value)
    await log.offload(evict=True)
    assert sum(call == "put_part" for call, _ in rig.calls) >= 2
    assert log.rows("value") == await log.values() == values
    assert not rig.backend.list_uploads(log.cold.prefix)


async def test_a_segment_far_over_the_file_size_becomes_several_files(rig):
    await rig.pass_time(0, part_bytes=1, row_group_bytes=2000, file_bytes=3000, read_bytes=1)
    log = await rig.create()
    values = [random.Random(number).randbytes(1000) for number in range(30)]
    for value in values:
        await log.append(value)
    await log.offload(evict=True)
    assert len(log.manifest.files) > 2
    assert log.rows("value") == await log.values() == values


@on_both_stores
@pytest.mark.parametrize(
    ("call", "key_part", "after", "error"),
    [
        ("put_if", ".parquet", False, OutcomeUnknown("the file is lost")),
        ("put_if", ".parquet", True, OutcomeUnknown("the reply is lost")),
        ("put_if", "manifest", False, Unavailable("the commit fails")),
        ("put_if", "manifest", False, OutcomeUnknown("the commit is lost")),
        ("put_if", "manifest", True, OutcomeUnknown("the reply is lost")),
    ],
)
async def test_each_record_is_in_one_listed_file_whichever_step_fails(
    rig, call, key_part, after, error
):
    log = await rig.create()
    await log.offload(b"a")
    trap = rig.trap(call, key_part, after=after, error=error)
    await log.offload(b"b", b"c", evict=True)
    assert trap.reached.is_set()
    assert log.rows("value") == await log.values() == [b"a", b"b", b"c"]


async def test_a_small_file_takes_one_request_also_after_an_offload_has_failed(rig):
    log = await rig.create()
    rig.trap("put_if", ".parquet", error=OutcomeUnknown("the file is lost"))
    await log.offload(b"a")
    rig.calls.clear()
    await log.offload(b"b")
    assert [call for call, target in rig.calls if ".parquet" in target] == ["put_if"]


async def test_a_consumer_that_paused_in_a_segment_resumes_after_its_eviction(rig):
    log = await rig.create()
    for number in range(10):
        await log.append(b"%d" % number)
    first = await log.consume(0, 4)
    await log.offload(evict=True)
    rest = await log.consume(first[-1].offset + 1)
    assert [record.offset for record in first + rest] == list(range(10))


async def test_look_up_by_time_crosses_the_tiers(rig):
    log = await rig.create()
    await log.offload(Record(timestamp=2), Record(timestamp=4), evict=True)
    await log.append(Record(timestamp=6), Record(timestamp=8))
    assert await rig.broker.logs.find_time(log.topic, 0, 9) is None
    assert not any(call == "get_range" for call, _ in rig.calls)
    assert await rig.broker.logs.find_time(log.topic, 0, 3) == (1, 4)
    assert await rig.broker.logs.find_time(log.topic, 0, 5) == (2, 6)


async def test_offload_waits_for_a_transaction_and_leaves_out_the_aborted(rig):
    log = await rig.create()
    partition = await rig.broker.owners.take(log.topic, 0)
    transaction = {"producer_epoch": 0, "base_sequence": 0, "transactional": True}
    await log.append(b"aborted", producer_id=1, **transaction)
    await log.append(b"committed", producer_id=2, **transaction)
    with pytest.raises(Unavailable, match="transaction is still open"):
        await log.offload(b"plain", seconds=1)
    assert log.manifest.end_offset == 0
    await partition.append_marker(2, 0, True)
    await log.seal()
    await partition.append_marker(1, 0, False)
    await log.offload(evict=True)
    assert log.rows("offset", "value") == [(1, b"committed"), (2, b"plain")]
    assert log.manifest.end_offset == 5
    assert await log.values() == [b"committed", b"plain"]


async def test_writes_go_on_while_the_store_is_down_and_offload_resumes(rig):
    log = await rig.create(local_retention_ms=0)
    await log.offload(b"before")
    rig.refused = ""
    await log.seal(b"during")
    assert "public/default/events" in await rig.problem_with("the store refuses")
    with pytest.raises(Unavailable, match="the store refuses"):
        await log.offload(seconds=0.5)
    assert not (await rig.store.range(JOBS)).items
    assert [record.value for record in await log.consume(1)] == [b"during"]
    rig.refused = None
    await becomes(lambda: log.rows("value"), [b"before", b"during"])
    await becomes(rig.problem, "")


async def test_an_offloader_that_starts_in_an_outage_waits_for_the_store(rig):
    log = await rig.create()
    rig.refused = ""
    await rig.pass_time(0)
    await log.seal(b"a")
    await rig.problem_with("the store refuses")
    rig.refused = None
    await becomes(lambda: log.rows("value"), [b"a"])


async def test_a_partition_that_keeps_failing_holds_up_no_other(rig):
    await rig.pass_time(0, offloads_max=1)
    bad = await rig.create(partitions=4)
    await bad.offload(b"a")
    rig.backend.put(bad.cold.manifest_key, b"{ damaged")
    with pytest.raises(Corrupt, match=r"manifest\.json is damaged"):
        await bad.offload(b"b", evict=True)
    for number in (1, 2, 3):
        await bad.partition(number).offload(b"fine")
    await rig.problem_with("events partition 0")
    assert await bad.values() == [b"a", b"b"]


async def test_a_lost_manifest_is_an_error_and_never_a_fresh_start(rig):
    log = await rig.create()
    await log.offload(b"a", evict=True)
    rig.backend.delete([log.cold.manifest_key])
    with pytest.raises(Corrupt, match=r"manifest\.json is missing"):
        await log.offload(b"b")
    assert rig.backend.get(log.cold.manifest_key) is None


async def test_offloaders_share_the_work_and_take_over(rig):
    await rig.start_offloader()
    first = await rig.create(partitions=16, local_retention_ms=0)
    logs = [first.partition(number) for number in range(16)]
    for log in logs:
        await log.seal(b"a")
    await becomes(lambda: [log.rows("value") for log in logs], [[b"a"]] * 16)
    assert sum(call == "put_if" and key.endswith(".parquet") for call, key in rig.calls) == 16
    trap = rig.trap("put_if", ".parquet")
    for log in logs:
        await log.seal(b"b")
    await trap.reached.wait()
    trap.released.set()
    await rig.stop_node(rig.offloaders.pop(0))
    await becomes(lambda: [log.rows("value") for log in logs], [[b"a", b"b"]] * 16)


async def test_a_segment_that_lost_a_bookie_is_offloaded_and_evicted_at_once(bare_rig):
    rig = bare_rig
    await rig.start(bookies=3, copies=3)
    await rig.start_offloader()
    log = await rig.create(local_retention_ms=HOUR_MS)
    await log.offload(b"a")
    await rig.stop_node(rig.bookies.pop())
    await becomes(lambda: sealed_count(log), 0)
    assert await log.values() == [b"a"]


async def test_what_cannot_be_offloaded_is_copied_to_another_bookie(bare_rig):
    rig = bare_rig
    await rig.start(bookies=3, copies=3)
    await rig.start_offloader()
    logs = [await rig.create(), Log(rig, internal_topic("transactions", 1))]
    rig.refused = ""
    for log in logs:
        await log.seal(b"a")
    await rig.start_bookie("spare")
    await rig.stop_node(rig.bookies.pop(0))

    async def repaired():
        for log in logs:
            (segment,) = (await log.record()).sealed_segments
            assert {r.bookie for r in segment.replicas} == {bookie.id for bookie in rig.bookies}
        return True

    await soon(repaired)


async def test_a_damaged_names_record_is_written_again_by_a_first_offload(rig):
    log = await rig.create(partitions=2)
    await log.offload(b"a")
    rig.backend.put(names_key(log.topic.namespace, log.topic.name), b"damaged")
    await log.partition(1).offload(b"b")
    assert read_topic(rig.backend, log.topic.namespace, log.topic.name).id == log.topic.id
