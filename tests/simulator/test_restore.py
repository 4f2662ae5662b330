"""Losing etcd, with and without the bookies."""

import asyncio
import itertools
from dataclasses import replace
from unittest.mock import patch

import pytest
from msgspec import structs

from brokers.groups.seeds import seed_positions
from brokers.state.frames import encode_frames
from brokers.transactions.markers import Markers
from cursor.groups.changes import Committed, CommittedOffset, GroupKey, Unstaged
from metadata.cluster.clock import TIME_KEY, SavedTime
from metadata.store import Delete, Put
from metadata.store.sqlite import SqliteStore
from metadata.topics import topic as topics
from metadata.topics.partitions import partition_key
from offloader.backup.restore import OFFSET_GAP, plan
from offloader.backup.restore.transactions import Judgement, Notes
from tests.simulator.group_workload import Member
from tests.simulator.kafka_client import KafkaClient, Refused, serve_kafka
from tests.simulator.restore_workload import lose_etcd, restore, start_again
from tests.simulator.runner import require_success
from tests.simulator.script import Log, problems, scripted
from tests.simulator.subscriber import Subscriber
from tests.simulator.test_bookies import lose_for_good
from tests.simulator.test_erasure import ADA, BOB, finish, open_ledger
from tests.simulator.test_salvage import Transactions, destroy
from tests.simulator.transaction_workload import OUTPUTS, Writer
from tierlog.cold.manifest import Gap
from tierlog.cold.transactions import MARGIN_MS, Commit, Span
from tierlog.errors import Invalid, OutcomeUnknown, Unavailable
from tierlog.formats import encode
from tierlog.names import DEFAULT_NAMESPACE, PartitionId
from tierlog.records.entry import Decision
from tierlog.records.plain import Record, encode_batch
from tierlog.runtime.system import system_runtime


async def named_log(world, partitions=1, **config):
    """Its name is in the bucket."""
    await world.start()
    config = {name.replace("_", "."): value for name, value in config.items()}
    topic = await world.create_topic("events", partitions, config)
    await asyncio.sleep(1)
    return Log(world, topic)


async def restored_from(world, survivors=None, allow_missing=False):
    await lose_etcd(world, survivors)
    restored = await restore(world, allow_missing)
    await start_again(world)
    return restored


async def values_of(log):
    return {record.offset: record.value for record in await log.client.read_all()}


async def write_past_the_closed_end(log):
    """An entry that is never acknowledged reaches one bookie, which misses the takeover."""
    world, owner = log.world, log.owner
    lagging, *others = world.bookies
    mends = [world.wires.cut(owner.host, other.host) for other in others]
    value, batch = log.batch()
    log.through(owner).append(batch).add_done_callback(lambda call: call.exception())
    await asyncio.sleep(0.3)
    assert lagging.disk.find(value)
    lagging.kill()
    owner.kill(power_loss=True)
    for mend in mends:
        mend()
    owner.start()
    await log.client.insist(log.client.offsets)


@scripted
async def test_every_record_keeps_its_offset_and_the_next_one_follows(world):
    log = await named_log(world)
    await log.write()
    await log.offload()
    world.offloaders[0].kill()
    for _ in range(2):
        await log.write()
        await log.seal()
    last = await log.write()

    restored = await restored_from(world)

    assert restored.certain and len(restored.bookies) == 3
    assert [(each.end_offset, each.next_offset) for each in restored.partitions] == [(4, 4)]
    assert not any(bookie.disk.find(last) for bookie in world.bookies)
    await log.write()
    assert await values_of(log) == log.acknowledged and len(log.acknowledged) == 5
    assert await problems(world) == ""


@scripted
async def test_a_lost_partition_record_is_mended_by_a_restore(world):
    log = await named_log(world)
    await log.write()
    await world.etcd.store.transact([], [Delete(partition_key(log.id))])
    await asyncio.sleep(20)

    await restored_from(world)

    await log.write()
    assert await values_of(log) == log.acknowledged and [*log.acknowledged] == [0, 1]


@scripted
async def test_a_retry_after_the_restore_is_stored_once(world):
    log = await named_log(world)
    await log.write()
    value, batch = log.batch(producer_id=7, producer_epoch=0, base_sequence=0)
    first = await log.client.insist(lambda: log.client.append(batch))

    await restored_from(world)

    assert (await log.client.insist(lambda: log.client.append(batch))).offset == first.offset
    assert [*(await values_of(log)).values()].count(value) == 1


@scripted
async def test_what_never_reached_the_bucket_has_a_made_name_or_its_added_partition(world):
    old = await named_log(world)
    world.offloaders[0].kill()
    grown = await topics.update_topic(
        world.etcd.store, DEFAULT_NAMESPACE, "events", lambda t: structs.replace(t, partitions=3)
    )
    added, unnamed = Log(world, grown.topic, 2), await Log.create(world, "new")
    await asyncio.gather(old.write(), added.write(), unnamed.write())

    restored = await restored_from(world)

    name = f"restored-{unnamed.topic.id}"
    assert restored.renamed == [f"{DEFAULT_NAMESPACE}/{name}"]
    for log, now in ((old, "events"), (added, "events"), (unnamed, name)):
        topic, _ = await topics.load_topic(world.etcd.store, DEFAULT_NAMESPACE, now)
        assert await values_of(Log(world, topic, log.id.number)) == log.acknowledged


@scripted
async def test_a_replica_that_outran_its_closed_end_gives_way_to_the_next_segment(world):
    log = await named_log(world)
    world.offloaders[0].kill()
    await log.write()
    await write_past_the_closed_end(log)
    await log.write()

    await restored_from(world)

    assert await values_of(log) == log.acknowledged


@scripted
async def test_entries_past_an_end_that_the_bucket_has_are_not_revived(world):
    log = await named_log(world)
    await log.write()
    await write_past_the_closed_end(log)
    await log.offload()

    await restored_from(world)

    assert await values_of(log) == log.acknowledged


@scripted
async def test_a_segment_that_was_closed_as_empty_gives_way_to_a_later_one(world):
    log = await named_log(world)
    world.offloaders[0].kill()
    await log.write()
    await log.seal()
    await write_past_the_closed_end(log)
    await log.write()

    await restored_from(world)

    assert await values_of(log) == log.acknowledged


def test_segments_of_format_1_are_ordered_by_their_entries(monkeypatch):
    monkeypatch.setattr("metadata.cluster.identity.ClusterFormat.current", 1)
    test_a_segment_that_was_closed_as_empty_gives_way_to_a_later_one(0)


@scripted
async def test_a_lagging_bookie_revives_nothing_that_was_erased_or_purged(world):
    world.offloader_config = replace(world.offloader_config, grace_seconds=1)
    ledger = await open_ledger(world)
    purged = await Log.create(world, "purged")
    value = await purged.write()
    await asyncio.sleep(1)
    (lagging := world.bookies[0]).kill()
    await topics.delete_topic(world.etcd.store, DEFAULT_NAMESPACE, "purged", world.clock.now_ms())
    erasure_id = await ledger.erase(ADA)
    await asyncio.sleep(30)
    assert ledger.job(erasure_id).stage == "servers" and lagging.disk.find(value)

    restored = await restored_from(world)

    assert [each.topic for each in restored.partitions] == ["accounts"]
    await finish(ledger)


@scripted
async def test_a_restore_waits_for_a_missing_bookie_unless_it_is_told_not_to(world):
    log = await named_log(world)
    await log.write()
    missing, lagging, holder = world.bookies
    world.wires.cut(log.owner.host, lagging.host)
    await log.write()
    world.wires.mend_all()
    await lose_etcd(world, [lagging, holder])
    claim = world.bucket.backend.get("cluster")
    with pytest.raises(Invalid, match=f"not waiting for the restore: {missing.id}"):
        await restore(world)
    assert world.bucket.backend.get("cluster") == claim

    restored = await restore(world, allow_missing=True)

    assert restored.certain and restored.missing_bookies == (missing.id,)
    await start_again(world)
    await log.write()
    assert await values_of(log) == log.acknowledged and [*log.acknowledged] == [0, 1, 2]


async def resume_after_a_gap(world, second):
    log = await named_log(world)
    world.offloaders[0].kill()
    kept = await log.write()
    await asyncio.sleep(1)
    _, doubtful, lagging = world.bookies
    world.wires.cut(log.owner.host, lagging.host)
    lost = await log.write()
    await log.write()
    for broker in world.brokers:
        broker.kill(power_loss=True)
    await asyncio.sleep(1)
    world.wires.mend_all()
    if second == "damaged":
        doubtful.disk.flip_byte(*doubtful.disk.find(lost)[0])
    elif second == "declared lost":
        await lose_for_good(world, doubtful)
        await asyncio.sleep(1)
    survivors = [lagging] if second == "missing" else [lagging, doubtful]

    restored = await restored_from(world, survivors, allow_missing=True)

    [partition] = restored.partitions
    assert not restored.certain and partition.gaps[0][0] == 1
    assert log.manifest.gaps[0].complete_ms == partition.complete_ms
    await log.client.insist(log.client.offsets)
    new = await log.write_once()
    found = await values_of(log)
    assert (found[0], found[partition.next_offset]) == (kept, new)
    assert partition.next_offset > OFFSET_GAP and found.items() <= log.acknowledged.items()
    assert len(found) == (3 if second == "damaged" else 2)


@scripted
async def test_with_two_bookies_missing_offsets_resume_after_a_gap(world):
    await resume_after_a_gap(world, "missing")


@scripted
async def test_with_one_missing_and_one_damaged_offsets_resume_after_a_gap(world):
    await resume_after_a_gap(world, "damaged")


@scripted
async def test_with_one_missing_and_one_declared_lost_offsets_resume_after_a_gap(world):
    await resume_after_a_gap(world, "declared lost")


@scripted
async def test_with_one_copy_no_bookie_can_be_spared(world):
    world.broker_config = replace(world.broker_config, copies=1)
    await (await named_log(world)).write()

    assert not (await restored_from(world, world.bookies[1:], allow_missing=True)).certain


@scripted
async def test_the_bookies_of_another_cluster_are_refused(world):
    await (await named_log(world)).write()
    await lose_etcd(world, [])
    await restore(world)
    await lose_etcd(world)
    with pytest.raises(Invalid, match="check --store, or stop that bookie"):
        await restore(world)


@pytest.mark.parametrize("bookies", [1, 3])
def test_a_restore_that_stops_at_any_write_to_the_bucket_can_be_run_again(bookies):
    stopped = []

    async def story(world):
        log = await named_log(world)
        await log.write()
        await log.offload()
        await log.write()
        await lose_etcd(world, world.bookies[:bookies])
        writes = itertools.count()

        def cut_off_in_turn():
            if next(writes) == len(stopped):
                world.etcd.cut_off.append("client")
                world.bucket.cut_off.append("client")

        world.bucket.after_write.append(cut_off_in_turn)
        try:
            await restore(world, allow_missing=True)
        except (Unavailable, OutcomeUnknown):
            stopped.append(True)
        else:
            stopped.append(False)
            return
        world.bucket.after_write.clear()
        world.etcd.mend()
        world.bucket.mend()
        assert (await restore(world, allow_missing=True)).certain == (bookies == 3)
        await start_again(world)
        await log.write()
        assert await values_of(log) == log.acknowledged
        assert [*log.acknowledged] == [0, 1, 2 if bookies == 3 else 2 + OFFSET_GAP]

    while all(stopped):
        require_success(story, 0)
    assert len(stopped) > 5


@scripted
async def test_subscriptions_come_back_from_the_bookies(world):
    log = await named_log(world)
    world.offloaders[0].kill()
    for _ in range(3):
        await log.write()
    consumer = await Subscriber.attached(world, log.topic, type="exclusive")
    await (await Subscriber.attached(world, log.topic, "deleted")).delete()
    await consumer.ack(*(each for each in await consumer.drain() if each.offset != 1))

    assert (await restored_from(world)).subscriptions == 1

    assert [each.offset for each in await Subscriber(world, log.topic).drain()] == [1]


async def commit_to(writers, value, producer=0):
    for writer in writers:
        await writer.write(producer, value)
    decision = Decision(writers[0].log.world.clock.now_ms(), len(writers))
    for writer in writers:
        await writer.end(producer, commit=True, decision=decision)


@scripted
async def test_a_tail_that_is_dated_in_the_future_does_not_vouch_for_what_is_lost(world):
    log = await named_log(world)
    world.offloaders[0].kill()
    for broker in world.brokers:
        broker.clock.skew_ms = 100_000
    await log.write()
    await asyncio.sleep(1)
    lagging = world.bookies[0]
    world.wires.cut(log.owner.host, lagging.host)
    lost = await log.write()
    lost_ms = world.clock.now_ms()
    for broker in world.brokers:
        broker.kill(power_loss=True)
        broker.clock.skew_ms = 0
    await asyncio.sleep(1)
    world.wires.mend_all()

    [partition] = (await restored_from(world, [lagging], allow_missing=True)).partitions

    assert partition.end_offset == 1 and lost not in (await values_of(log)).values()
    assert partition.complete_ms < lost_ms


@scripted
async def test_a_bucket_that_is_dated_in_the_future_does_not_vouch_for_what_is_lost(world):
    log = await named_log(world)
    confirmed = SavedTime(time_ms=world.clock.now_ms() + 50_000, confirmations=1)
    await world.etcd.store.transact([], [Put(TIME_KEY, encode(confirmed))])
    servers = *world.brokers, *world.offloaders
    for server in servers:
        server.kill()
        server.clock.skew_ms = 50_000
        server.start()
    await log.write()
    await log.offload()
    world.offloaders[0].kill()
    await log.write()
    lost_ms = world.clock.now_ms()
    for server in servers:
        server.kill(power_loss=True)
        server.clock.skew_ms = 0
    assert log.manifest.complete_ms > lost_ms

    [partition] = (await restored_from(world, [])).partitions

    assert partition.end_offset == 1 and partition.complete_ms < lost_ms
    assert log.manifest.gaps[0].complete_ms < lost_ms


@scripted
async def test_a_file_that_is_dated_in_the_future_does_not_date_a_gap(world):
    log = await named_log(world)
    await log.write()
    await log.offload()
    arrival_ms = log.manifest.files[0].max_arrival_ms

    assert log.manifest.complete_before(Gap(1, 5, arrival_ms + 50_000)) == arrival_ms
    assert log.manifest.complete_before(Gap(1, 5, arrival_ms - 50_000)) == 0


@scripted
async def test_the_bucket_alone_gives_only_whole_transactions(world):
    log = await named_log(world, partitions=2)
    both = first, second = Transactions(log), Transactions(Log(world, log.topic, 1))
    await commit_to(both, b"whole")
    await second.log.offload()
    began_ms = world.clock.now_ms()
    await commit_to(both, b"in part")
    committed_ms = world.clock.now_ms()
    plain = await log.write()
    await commit_to([first], b"alone")
    await log.offload()

    restored = await restored_from(world, [])

    assert [each.dropped_offsets for each in restored.partitions] == [1, 0]
    assert began_ms <= log.manifest.gaps[0].complete_ms <= committed_ms
    assert await first.visible() == [b"whole", plain, b"alone"]
    assert await second.visible() == [b"whole"]


@pytest.fixture
def short_margin(monkeypatch):
    for module in ("offloader.files.transaction_spans", "offloader.backup.restore.transactions"):
        monkeypatch.setattr(f"{module}.MARGIN_MS", 10_000)


@pytest.mark.usefixtures("short_margin")
@scripted
async def test_old_transactions_stay_whole_when_their_notes_are_deleted(world):
    log = await named_log(world, partitions=2)
    both = first, second = Transactions(log), Transactions(Log(world, log.topic, 1))
    await commit_to(both, b"old")
    await asyncio.gather(first.log.offload(), second.log.offload())
    await asyncio.sleep(45)
    await commit_to([first], b"new")
    await log.offload()
    keys = world.bucket.backend.list_keys("")
    assert [key.split("/")[-2] for key in keys if "/transactions/" in key] == ["0", "1"]
    world.bucket.backend.delete([f"{DEFAULT_NAMESPACE}/progress"])

    await restored_from(world, [])

    assert (await first.visible(), await second.visible()) == ([b"old", b"new"], [b"old"])


async def finish_an_erasure(world, bookies):
    ledger = await open_ledger(world)
    await Log(world, ledger.topic).offload()
    world.offloaders[0].kill()
    await ledger.write(BOB, ADA)
    await ledger.erase(ADA)
    await lose_etcd(world, world.bookies[:bookies])

    await restore(world)

    assert sum(file.rows for file in Log(world, ledger.topic).manifest.files) == (
        2 if bookies else 1
    )
    if not bookies:
        del ledger.kept[3]
    await start_again(world)
    world.etcd.after_write.append(ledger._search_if_done)
    await finish(ledger)
    await asyncio.sleep(1)
    assert not world.bucket.backend.list_keys("@erasures/")


@scripted
async def test_an_erasure_that_was_under_way_is_finished(world):
    await finish_an_erasure(world, bookies=3)


@scripted
async def test_an_erasure_is_finished_though_the_record_that_names_its_key_is_lost(world):
    await finish_an_erasure(world, bookies=0)


async def in_transaction(world, name, slot, value, position=1):
    """It has written to both partitions, and staged a position."""
    writer = Writer((member := Member(world)).client, name)
    await writer.start()
    for leader in OUTPUTS:
        await writer.write(leader, value)
    await writer.stage(member, slot, position)
    return writer


async def outcome(world):
    logs = [[r.value for r in await KafkaClient(world).read_all(each)] for each in OUTPUTS]
    return logs, [await Member(world).position(each.number) for each in OUTPUTS]


@scripted
async def test_a_decided_commit_is_finished_and_an_open_transaction_aborted(world):
    world.broker_parts.append(serve_kafka)
    await named_log(world, partitions=2)
    decided = await in_transaction(world, "a", 0, b"decided")
    undecided = await in_transaction(world, "b", 1, b"open")
    with patch.object(Markers, "end", side_effect=Unavailable("no marker gets through")):
        await decided.end(commit=True)
        await lose_etcd(world)

    await restore(world)

    await start_again(world)
    await decided.end(commit=True)
    with pytest.raises(Refused, match="FENCED"):
        await undecided.end(commit=True)
    assert await outcome(world) == ([[b"decided"], [b"decided"]], [1, 0])


@scripted
async def test_a_position_does_not_outlive_the_records_of_its_transaction(world):
    world.broker_parts.append(serve_kafka)
    log = await named_log(world, partitions=2)
    await (await in_transaction(world, "a", 0, b"kept")).end(commit=True)
    await asyncio.gather(log.offload(), Log(world, log.topic, 1).offload())
    await (await in_transaction(world, "a", 0, b"lost in part", 2)).end(commit=True)
    await log.offload()

    await restored_from(world, [])

    assert await outcome(world) == ([[b"kept"], [b"kept"]], [1, 0])


@scripted
async def test_the_manifest_keeps_the_gap_of_a_salvage(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    for _ in range(2):
        lost_ms = world.clock.now_ms()
        await log.write()
        await log.seal()
    await destroy(world, log.record.segments[1])
    await log.client.insist(log.client.salvage)
    world.add_offloader()

    await log.offload()

    [gap] = (manifest := log.manifest).gaps
    assert (gap.first_offset, gap.end_offset) == (1, 2)
    assert 0 < manifest.complete_before(gap) <= lost_ms


@scripted
async def test_a_restore_whose_last_reply_is_lost_still_reports(world):
    log = await named_log(world)
    await log.write()
    save, lost = plan.save_restore, []

    async def save_unheard(store, noted):
        await save(store, noted)
        if noted.done and not lost:
            lost.append(noted)
            raise OutcomeUnknown("etcd does not answer")

    with patch.object(plan, "save_restore", save_unheard):
        assert (await restored_from(world)).certain
    assert lost
    await log.assert_whole()


def test_a_whole_transaction_after_a_hole_does_not_vouch_for_those_before_it():
    span = Span(producer_id=7, first_offset=20, end_offset=21, arrival_ms=9000)
    commit = Commit(producer_id=7, first_offset=20, marker_offset=21, decided_ms=9000, partitions=1)
    notes = {PartitionId("events", 0): Notes({span}, {commit}, [])}
    assert Judgement(notes, 5000, 0, has_holes=False).is_whole(7, 8000)
    with_holes = Judgement(notes, 5000, 0, has_holes=True)
    assert (with_holes.is_whole(7, 5000), with_holes.is_whole(7, 8000)) == (True, False)


async def test_a_position_is_judged_with_its_transaction_even_if_its_stage_is_lost():
    key = GroupKey(DEFAULT_NAMESPACE, "readers")
    position = CommittedOffset(
        topic="events", topic_id="events", partition=0, offset=9, committed_ms=8000
    )
    clamps = {PartitionId("events", 0): lambda offset: offset}

    async def groups_kept(*changes):
        log = encode_batch([Record(value=frame) for frame in encode_frames(changes)]).data
        store = SqliteStore(system_runtime(), ":memory:")
        return await seed_positions(store, [bytes(log)], clamps, 0, is_whole=lambda *_: False)

    assert await groups_kept(Committed(key, (position,))) == 1
    assert await groups_kept(Committed(key, (position,)), Unstaged(key, 7)) == 0


def test_a_transaction_that_was_open_just_before_the_loss_is_not_taken_for_whole():
    complete_ms = 2 * MARGIN_MS
    judgement = Judgement({}, complete_ms, 0, has_holes=False)
    assert judgement.is_whole(7, complete_ms - MARGIN_MS)
    assert not judgement.is_whole(7, complete_ms - 250)
