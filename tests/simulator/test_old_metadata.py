"""The rarer turns of an old etcd, a copied disk, and a topic that vanishes."""

import asyncio
from dataclasses import replace
from functools import partial

import pytest

from brokers.log.owned_record import Roll
from metadata.cluster.halt import HALT_KEY
from metadata.damage import discard_unknown_topic
from metadata.store import Delete, Put
from metadata.topics.partitions import (
    EMPTIED_MAX,
    LostRecord,
    PartitionRecord,
    Segment,
    partition_key,
    used_key,
)
from metadata.topics.topic import topic_key
from tests.simulator.runner import require_success
from tests.simulator.script import Log, many_logs, problems, scripted


def restart_on(etcd, machines):
    for machine in machines:
        machine.kill()
        machine.etcd = etcd
        machine.start()


@scripted
async def test_a_snapshot_from_just_before_a_roll_is_noticed(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write()
    await log.owner.stop()
    snapshot = world.etcd.snapshot()
    await log.write()
    restart_on(world.etcd.restored(snapshot), world.machines)
    await asyncio.sleep(3)
    assert not any(machine.server for machine in world.machines)
    assert any("from offset 1 on, which it does not list" in note for note in world.notes)
    restart_on(world.etcd, world.machines)
    await log.assert_whole()


@scripted
async def test_a_bookie_that_could_not_tell_the_old_etcd_accepts_the_newer_one_again(world):
    await world.start(bookies=4)
    log, unaware = await Log.create(world), world.bookies[0]
    await unaware.stop()
    await log.write()
    snapshot = world.etcd.snapshot()
    await asyncio.sleep(6)
    for machine in world.machines:
        machine.kill()
    old = world.etcd.restored(snapshot)
    restart_on(old, [unaware])
    await asyncio.sleep(20)
    assert unaware.server
    restart_on(old, world.machines[1:])
    await asyncio.sleep(3)
    assert not unaware.server

    restart_on(world.etcd, world.machines)
    await world.until_up()
    await log.write()
    await log.assert_whole()


@scripted
async def test_the_halt_of_a_bookie_that_ran_alone_on_a_snapshot_can_be_lifted(world):
    await world.start(bookies=4)
    log, strayed = await Log.create(world), world.bookies[0]
    await strayed.stop()
    await log.write()
    restart_on(world.etcd.restored(world.etcd.snapshot()), [strayed])
    await world.until_up()
    restart_on(world.etcd, [strayed])
    await world.until(lambda: not any(machine.server for machine in world.machines), "the halt")
    assert f"bookie {strayed.id} has seen a later state" in await problems(world)

    strayed.supervised = False
    strayed.wipe()
    await world.etcd.store.transact([], [Delete(HALT_KEY)])
    await log.write()
    await log.assert_whole()


@scripted
async def test_the_only_copy_put_back_to_a_snapshot_stops_the_partition(world):
    world.broker_config = replace(world.broker_config, copies=1)
    await world.start(bookies=1, brokers=1, offloaders=0)
    log, [bookie], [broker] = await Log.create(world), world.bookies, world.brokers
    await log.write()
    snapshot = bookie.disk.snapshot()
    await log.write()
    broker.kill()
    await bookie.stop()
    bookie.disk = snapshot
    restart_on(world.etcd, world.machines)
    await world.until_up()
    assert "may have lost acknowledged records" in await log.refusal(broker)


@scripted
async def test_the_records_of_an_unknown_topic_stay_until_the_operator_discards_them(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    value = await log.write()
    gone = [topic_key(log.topic.namespace, log.topic.name), partition_key(log.id)]
    await world.etcd.store.transact([], [Delete(key) for key in gone])
    await asyncio.sleep(30)
    assert all(bookie.disk.find(value) for bookie in world.bookies)
    assert f"topic {log.topic.id}, which the metadata does not know" in await problems(world)

    await discard_unknown_topic(world.etcd.store, log.topic.id)
    await world.until(lambda: not any(b.disk.find(value) for b in world.bookies), "the deletion")
    assert "does not know" not in await problems(world)


@scripted
async def test_a_partitions_key_from_an_old_snapshot_gives_out_no_offset_again(world):
    await world.start(brokers=1)
    log, store, [broker] = await Log.create(world), world.etcd.store, world.brokers
    await log.write()
    await log.offload()
    old = await store.get(partition_key(log.id))
    value = await log.write()
    await log.offload()
    await broker.stop()
    await world.until(lambda: not any(b.disk.find(value) for b in world.bookies), "the deletion")
    last = await store.get(old.key)
    await store.transact([], [Put(old.key, old.value)])
    broker.start()
    await world.until_up()
    with pytest.raises(LostRecord, match="is older than"):
        await log.write_once(broker)
    assert "(public/default/events) is older than" in await problems(world)

    await store.transact([], [Put(last.key, last.value)])
    await log.write()
    await log.assert_whole()
    await asyncio.sleep(60)
    assert await problems(world) == ""


@scripted
async def test_an_open_segment_shows_that_a_record_is_lost_even_without_its_mark(world):
    world.bookie_config = replace(world.bookie_config, collect_seconds=3600)
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write()
    owner = log.owner
    await world.etcd.store.transact([], [Delete(partition_key(log.id)), Delete(used_key(log.id))])
    await asyncio.sleep(5)
    assert "is missing from the metadata" in await log.refusal(owner)
    assert await world.etcd.store.get(partition_key(log.id)) is None


@pytest.mark.parametrize("harm", [Delete, partial(Put, value=b"{")], ids=["lost", "damaged"])
def test_a_broker_that_finds_a_bad_record_after_a_compaction_serves_the_others(harm):
    async def story(world):
        await world.start(brokers=1, offloaders=0)
        (harmed, other), [broker] = await many_logs(world, 2), world.brokers
        server, store = broker.server, world.etcd.store
        world.etcd.cut_off.append(broker.host)
        last = await store.get(partition_key(other.id))
        await store.transact([], [Put(last.key, last.value)])
        await asyncio.sleep(0.1)  # The watch is held up with that change, and so misses the next.
        await store.transact([], [harm(partition_key(harmed.id))])
        await store.transact([], [Put(last.key, last.value)])
        world.etcd.compact()
        world.etcd.mend()
        await asyncio.sleep(5)
        await other.write_once(broker)
        assert broker.server is server

    require_success(story, 0)


def test_a_record_names_only_so_many_empty_segments_and_only_at_its_end():
    def closed(record, name, end_offset):
        fixed = {"ack_quorum": 1, "copies": 1, "replicas": (), "opened_ms": 0}
        opened = Segment(id=name, first_offset=0, **fixed)
        record = Roll(None, opened, 0, 0, b"").apply(record)
        sealed = Segment(id=name, first_offset=0, end_offset=end_offset, **fixed)
        return Roll(sealed, None, end_offset, end_offset, b"").apply(record)

    record, names = PartitionRecord(), [f"1.{count}.x" for count in range(EMPTIED_MAX + 2)]
    assert closed(record, "an-id-of-format-1", 0).least_format() == 1
    for name in names:
        record = closed(record, name, 0)
    assert list(record.emptied) == names[2:]
    assert closed(record, "2.1.x", 5).emptied == ()
