"""Erasure on a topic without a key index, where a key may be in any partition."""

import pytest

from metadata.jobs import erasures
from metadata.jobs.sealed_keys import SEALED_KEYS_PREFIX
from metadata.store import list_items
from metadata.topics.dead_letters import ORIGIN_HEADER, note_holder
from tests.offloader.erasure.test_erasure import ADA, BOB, begin, finish, job, traces, waits_for
from tests.offloader.rig import becomes, in_memory
from tierlog.errors import OutcomeUnknown, Unavailable
from tierlog.records.plain import Record

pytestmark = in_memory
FILE_BY_FILE = {"step_bytes": 1, "merge_files_min": 1000}


async def shown(log, erasure_id):
    return await log.rig.broker.erasures.describe(erasure_id, await job(log, erasure_id))


async def erased(log, key):
    erasure_id = await begin(log, key)

    async def state():
        return (await shown(log, erasure_id)).state

    await becomes(state, "done")
    return await shown(log, erasure_id)


async def test_a_key_goes_from_every_partition_and_tier_and_later_records_stay(rig):
    rig.backend.versioned = True
    log = await rig.create(partitions=4)
    cold, hot, unused, other = map(log.partition, (1, 3, 0, 2))
    await cold.offload((ADA, b"1"), (None, b"2"), (b"", b"3"), evict=True)
    await cold.offload((BOB, b"4"))
    await hot.append((BOB, b"5"), (ADA, b"6"), (ADA, None))
    await other.offload((BOB, b"7"))
    untouched = {*cold.listed_files()[1:], *other.listed_files()}

    done = await erased(log, ADA)

    assert (done.records, done.scanned_percent) == (3, 100)
    assert cold.rows("offset", "value") == [(1, b"2"), (2, b"3"), (3, b"4")]
    assert await hot.values() == [b"5"] and await unused.values() == []
    assert untouched <= {*cold.listed_files(), *other.listed_files()}
    assert not traces(rig, ADA) and not rig.backend.list_deleted(SEALED_KEYS_PREFIX)
    assert not rig.backend.list_keys(SEALED_KEYS_PREFIX)
    assert (await erased(log, b"")).records == 1 and await cold.values() == [b"2", b"4"]


async def test_a_waiting_search_keeps_no_readable_key_and_spares_what_comes_later(bare_rig):
    await bare_rig.start()
    log = await bare_rig.create(partitions=2)
    await log.partition(1).append((ADA, b"before"))
    erasure_id = await begin(log, ADA)
    assert ADA not in repr(await list_items(bare_rig.store, "")).encode()
    assert not traces(bare_rig, ADA) and (await shown(log, erasure_id)).records is None
    for number in (0, 1):
        await log.partition(number).seal((ADA, b"after"))
    await bare_rig.start_offloader()
    await finish(log, erasure_id)
    assert [await log.partition(number).values() for number in (0, 1)] == [[b"after"]] * 2


@pytest.mark.parametrize(
    ("call", "key_part"), [("start_upload", ".parquet"), ("put_if", "manifest")]
)
@pytest.mark.parametrize("after", [False, True])
async def test_a_search_goes_on_where_its_offloader_died(bare_rig, call, key_part, after):
    rig = bare_rig
    await rig.start()
    await rig.start_offloader(**FILE_BY_FILE)
    log = await rig.create()
    for keys in ([BOB], [BOB], [ADA, BOB, ADA], [BOB], [ADA, BOB]):
        await log.offload(*((key, b"v") for key in keys), evict=True)
    passed, killed = log.listed_files()[:2], rig.trap(call, key_part, after=after)
    erasure_id = await begin(log, ADA)
    await killed.reached.wait()
    assert 20 < (await shown(log, erasure_id)).scanned_percent < 60
    await rig.stop_offloaders()
    rig.calls.clear()

    await rig.start_offloader(**FILE_BY_FILE)
    await finish(log, erasure_id)

    assert not [name for name in passed if ("get_range", log.cold.file_key(name)) in rig.calls]
    assert (await shown(log, erasure_id)).records == 3
    assert log.rows("offset") == [0, 1, 3, 5, 7] and not traces(rig, ADA)


async def test_searches_share_their_reading_and_each_has_its_own_count(bare_rig):
    await bare_rig.start()
    log = await bare_rig.create()
    keys = [b"<key %d>" % number for number in range(6)]
    await log.append(*((key, b"v") for count, key in enumerate(keys, 1) for _ in range(count)))
    ids = [await begin(log, key) for key in keys[1:]]
    await bare_rig.start_offloader()
    await finish(log, *ids)
    assert [(await shown(log, each)).records for each in ids] == [2, 3, 4, 5, 6]
    assert log.rows("key") == keys[:1]
    assert sum(call == "finish_upload" for call, _ in bare_rig.calls) == 1


async def test_an_erasure_runs_until_its_slowest_partition_is_clean(rig):
    log = await rig.create(partitions=2, segment_ms=3_600_000)
    producer = {"producer_id": 7, "producer_epoch": 0, "base_sequence": 0, "transactional": True}
    await log.partition(1).append((ADA, b"1"), (BOB, b"2"), **producer)
    erasure_id = await begin(log, ADA)
    await waits_for(log, erasures.part_id(erasure_id, 1), "transaction")
    assert "transaction" in (await shown(log, erasure_id)).problem
    await (await rig.broker.owners.take(log.topic, 1)).append_marker(7, 0, commit=True)
    await finish(log, erasure_id)
    assert log.partition(1).rows("key") == [BOB]


async def test_a_search_whose_key_is_lost_fails_and_one_without_a_bucket_does_not_begin(bare_rig):
    rig = bare_rig
    await rig.start()
    log = await rig.create(partitions=2)
    await log.partition(1).append((ADA, b"1"))
    rig.refused = ""
    with pytest.raises((Unavailable, OutcomeUnknown), match="the store refuses"):
        await begin(log, ADA)
    assert not await list_items(rig.store, erasures.ERASING)
    rig.refused = None
    erasure_id = await begin(log, ADA)
    rig.backend.delete(rig.backend.list_keys(SEALED_KEYS_PREFIX))
    await rig.start_offloader()

    async def stage():
        return (await job(log, erasure_id)).stage

    await becomes(stage, "failed")
    assert "ask again" in (await shown(log, erasure_id)).problem


def letter(value, *topics):
    return Record(ADA, value, [(ORIGIN_HEADER, name) for name in topics])


async def test_only_its_own_letters_go_from_dead_letter_topics_without_an_index(rig):
    source, dead, last = [await rig.create(name, 2) for name in ("mail", "dead", "last")]
    await note_holder(rig.store, source.topic, dead.topic)
    await note_holder(rig.store, dead.topic, last.topic)
    await dead.append(letter(b"ours", b"mail"), letter(b"theirs", b"staff"), (ADA, b"direct"))
    await dead.partition(1).append(letter(b"ours", b"mail"))
    await last.append(letter(b"ours", b"mail", b"dead"), letter(b"theirs", b"staff", b"dead"))
    done = await erased(source, ADA)
    assert (done.records, done.dead_letters, done.not_covered) == (0, 3, ())
    assert [await each.values() for each in (dead, last)] == [[b"theirs", b"direct"], [b"theirs"]]

    await last.append(letter(b"whose?", b"dead"))
    assert (await erased(source, ADA)).not_covered == ("last",)
    assert await last.values() == [b"theirs", b"whose?"]
