"""Bookies and their disks: dead, slow, wiped, damaged, full and drained."""

import asyncio
import re
from dataclasses import replace

import pytest

from bookies.client.recovery import NeedsOperator
from brokers.admin.nodes import declare_lost, drain_node
from brokers.log.salvage import GAP_OFFSETS
from tests.simulator.client import RETRIABLE, batches_of
from tests.simulator.script import Log, many_logs, problems, scripted, status
from tierlog.errors import Invalid


async def record_on_two(world):
    """Returns the log, the record's value, and its two holders. The third bookie lacks it."""
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write()
    a, b, c = world.bookies
    world.wires.cut(log.owner.host, c.host)
    value = await log.write()
    assert [bool(bookie.disk.find(value)) for bookie in (a, b, c)] == [True, True, False]
    return log, value, a, b


async def assert_recovery_waits_for(paused, log):
    world = log.world
    paused.freeze()
    log.owner.kill(power_loss=True)
    await asyncio.sleep(30)
    assert log.record.open_segment
    assert re.search(f"recovery .* waits for .*bookie {paused.id}", await problems(world))
    paused.thaw()
    await log.write()
    await log.assert_whole()


def flip(bookie, value):
    for name, position in bookie.disk.find(value):
        bookie.disk.flip_byte(name, position)


async def lose_for_good(world, *bookies):
    identities = [bookie.id for bookie in bookies]
    for bookie in bookies:
        bookie.wipe()
        bookie.start()
    await asyncio.sleep(world.bookie_config.lease_seconds + 1)
    for identity in identities:
        await declare_lost(world.etcd.store, identity)


def small_tail_cache(world):
    world.broker_config = replace(world.broker_config, memory_bytes=64 << 10)


@scripted
async def test_recovery_does_not_believe_a_wiped_bookie(world):
    log, _, a, b = await record_on_two(world)
    a.wipe()
    a.start()
    await assert_recovery_waits_for(b, log)


@scripted
async def test_recovery_does_not_believe_a_bookie_with_a_flipped_byte(world):
    log, value, a, b = await record_on_two(world)
    a.kill()
    flip(a, value)
    a.start()
    await assert_recovery_waits_for(b, log)


@scripted
async def test_recovery_does_not_believe_a_bookie_that_is_declared_lost(world):
    log, _, a, b = await record_on_two(world)
    b.freeze()
    log.owner.freeze()
    identity = a.id
    a.wipe()
    await asyncio.sleep(5)
    await declare_lost(world.etcd.store, identity)
    await asyncio.sleep(20)
    assert log.record.open_segment
    b.thaw()
    await log.assert_whole()


@scripted
async def test_a_wiped_bookie_counts_once(world):
    await world.start(offloaders=0)
    world.bookies[0].wipe()
    world.bookies[0].start()
    await world.until_up()
    for log in await many_logs(world, 10):
        assert len(world.holders(log.record.open_segment)) == 3


@scripted
async def test_a_dead_bookie_does_not_stop_writes_and_is_made_up_for(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write()
    (dead := world.bookies[0]).kill(power_loss=True)
    for _ in range(40):
        await log.write_once()
        await asyncio.sleep(0.3)
    assert len(log.record.open_segment.replicas) == 2
    dead.start()
    await asyncio.sleep(3)
    await log.write_once()
    assert len(log.record.open_segment.replicas) == 3
    await log.assert_whole()


@scripted
async def test_writes_do_not_wait_for_a_slow_bookie(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write()
    world.wires.delays[world.bookies[0].host] = 1
    for _ in range(40):
        async with asyncio.timeout(0.2):
            await log.write_once()
        await asyncio.sleep(0.3)


@scripted
async def test_with_two_bookies_down_nothing_is_acknowledged_until_one_is_back(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write()
    for bookie in world.bookies[:2]:
        bookie.kill()
    await log.refusal()
    await asyncio.sleep(10)
    assert "needs 2" in await log.refusal()
    world.bookies[0].start()
    await log.write()
    await log.assert_whole()


@scripted
async def test_replicas_lie_in_different_zones(world):
    for zone in "aaabbc":
        world.add_bookie(zone=zone)
    await world.start(bookies=0, offloaders=0)
    segments = [log.record.open_segment for log in await many_logs(world, 30)]
    for segment in segments:
        assert sorted(bookie.config.zone for bookie in world.holders(segment)) == ["a", "b", "c"]
    assert len({replica.bookie for segment in segments for replica in segment.replicas}) == 6


@scripted
async def test_a_short_segment_is_offloaded_before_its_time(world):
    await world.start(bookies=4)
    log = await Log.create(world, config={"local.retention.ms": 3_600_000})
    await log.write()
    world.holders(log.record.open_segment)[0].kill()
    await asyncio.sleep(6)
    await world.until(lambda: log.record.hot_offset == 1, "the repair")
    assert (await status(world)).under_replicated_segments == 0
    await log.assert_whole()


@scripted
async def test_with_the_bucket_down_a_short_segment_is_copied_to_a_spare(world):
    await world.start(bookies=4)
    world.bucket.down = True
    log = await Log.create(world)
    value = await log.write()
    holders = world.holders(log.record.open_segment)
    (spare,) = [bookie for bookie in world.bookies if bookie not in holders]
    holders[0].kill()
    await world.until(lambda: spare in world.holders(log.record.segments[0]), "the repair")
    assert spare.disk.find(value)
    await world.until(lambda: not log.record.open_segment, "the idle segment's end")
    for machine in (*holders, log.owner):
        machine.kill()
    await log.assert_whole()


@scripted
async def test_a_replica_that_fails_to_catch_up_after_a_roll_is_repaired(world):
    await world.start()
    world.bucket.down = True
    log = await Log.create(world)
    await log.write()
    lagging = world.bookies[0]
    world.wires.cut(log.owner.host, lagging.host)
    value = await log.write()
    await log.seal()
    assert lagging in world.holders(log.record.segments[0])
    await world.until(lambda: lagging.disk.find(value), "the repair")


@scripted
async def test_a_consumer_that_waits_at_the_end_gets_the_first_write_from_memory(world):
    small_tail_cache(world)
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.client.insist(lambda: log.client.fetch(0))
    value = await log.write(size=5000)
    for bookie in world.bookies:
        bookie.freeze()
    assert value in batches_of(await log.client.fetch(0))


@scripted
async def test_a_read_goes_round_a_flipped_byte_on_every_bookie(world):
    small_tail_cache(world)
    await world.start(offloaders=0)
    log = await Log.create(world)
    values = [await log.write(size=5000) for _ in range(10)]
    await asyncio.sleep(0.1)
    for bookie, value in zip(world.bookies, values, strict=False):
        flip(bookie, value)
    await log.assert_whole()


@scripted
async def test_damage_that_a_read_finds_is_mended(world):
    small_tail_cache(world)
    await world.start()
    world.bucket.down = True
    log = await Log.create(world)
    value, *_ = [await log.write(size=5000) for _ in range(10)]
    await log.seal()
    asked_first = log.record.segments[0].replicas[0].bookie
    damaged = next(bookie for bookie in world.bookies if bookie.id == asked_first)
    flip(damaged, value)
    assert not damaged.disk.find(value)
    await log.assert_whole()
    await world.until(lambda: damaged.disk.find(value), "the repair")


@scripted
async def test_a_failed_sync_is_not_acknowledged_from_that_bookie(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write()
    boots = {replica.bookie: replica.boot for replica in log.record.open_segment.replicas}
    for bookie in world.bookies:
        bookie.disk.failing_syncs = 1
    await log.write()
    assert all(r.boot > boots[r.bookie] for r in log.record.open_segment.replicas)
    for machine in world.machines:
        machine.kill(power_loss=True)
        machine.start()
    await log.assert_whole()


@scripted
async def test_a_torn_tail_on_every_bookie_loses_nothing_acknowledged(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write()
    owner = log.owner
    for bookie in world.bookies:
        bookie.lose_power_in_next_write()
    await log.refusal(size=20_000)
    owner.kill(power_loss=True)
    for machine in world.machines:
        machine.start()
    await log.write()
    await log.assert_whole()


@scripted
async def test_full_bookies_go_read_only_and_come_back_after_offload(world):
    small_tail_cache(world)
    world.bookie_config = replace(world.bookie_config, capacity_bytes=1 << 20)
    await world.start()
    world.bucket.down = True
    config = {"local.retention.ms": 3_600_000}
    logs = [await Log.create(world, name, config) for name in ("a", "b")]
    for log in logs:
        await log.write()
    with pytest.raises(RETRIABLE):
        for _ in range(100):
            for log in logs:
                await log.write_once(size=10_000)
    await asyncio.sleep(3)
    assert "its disk is full" in await problems(world)
    assert all(sum(bookie.disk.sizes().values()) <= 1 << 20 for bookie in world.bookies)
    processes = [bookie.process for bookie in world.bookies]
    for log in logs:
        await log.assert_whole()
    world.bucket.mend()
    for log in logs:
        await log.write(size=10_000)
        await log.assert_whole()
    assert processes == [bookie.process for bookie in world.bookies]


@scripted
async def test_bookies_get_their_space_back(world):
    await world.start()
    log = await Log.create(world)
    values = [await log.write(size=10_000) for _ in range(20)]
    await log.offload()
    await world.until(
        lambda: not any(bookie.disk.find(value) for bookie in world.bookies for value in values),
        "the collection",
    )
    await log.assert_whole()


@scripted
async def test_a_drain_ends_with_open_empty_and_sealed_segments_safe(world):
    await world.start(bookies=4)
    world.bucket.down = True
    logs = await many_logs(world, 12)
    for log in logs[:8]:
        await log.seal()
    for log in logs[:4]:
        await log.write()
    drained = max(world.bookies, key=lambda bookie: len(bookie.server._journal.index))

    def drain():
        return drain_node(world.etcd.store, None, 3, drained.id)

    progress = await drain()
    assert progress.remaining > 8 and not progress.safe_to_remove and not progress.blockers
    async with asyncio.timeout(120):
        while not (await drain()).safe_to_remove:  # noqa: ASYNC110
            await asyncio.sleep(1)
    assert (await status(world)).under_replicated_segments == 0
    for machine in (drained, *[b for b in world.bookies if b is not drained][:1], *world.brokers):
        machine.kill()
    world.brokers[0].start()
    await asyncio.gather(*(log.assert_whole() for log in logs))


@scripted
async def test_a_drain_that_would_cost_a_copy_names_what_blocks_it(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write()
    progress = await drain_node(world.etcd.store, None, 3, world.bookies[0].id)
    assert not progress.safe_to_remove
    assert "3 copies need 3 other bookies" in progress.blockers[0]
    assert "no offloader" in progress.blockers[1]
    await asyncio.sleep(3)
    await log.write()
    assert len(log.record.open_segment.replicas) == 3


@scripted
async def test_only_a_dead_bookie_can_be_declared_lost_and_it_never_returns(world):
    await world.start(offloaders=0)
    bookie = world.bookies[0]
    with pytest.raises(Invalid, match="is alive"):
        await declare_lost(world.etcd.store, bookie.id)
    await bookie.stop()
    await declare_lost(world.etcd.store, bookie.id)
    bookie.start()
    await asyncio.sleep(3)
    assert not bookie.server and "was declared lost" in "\n".join(world.notes)


@scripted
async def test_a_lost_quorum_stops_for_the_operator_who_can_salvage(world):
    log, _, a, b = await record_on_two(world)
    log.owner.kill(power_loss=True)
    await lose_for_good(world, a, b)
    await asyncio.sleep(5)
    log.client.broker = next(broker for broker in world.brokers if broker.server)
    with pytest.raises(NeedsOperator, match="tierlog topic salvage"):
        await log.client.offsets()
    assert "may have lost acknowledged records" in await problems(world)
    assert await log.client.salvage() == [(1, 1 + GAP_OFFSETS)]
    del log.acknowledged[1]
    await log.write_once()
    assert list(log.acknowledged) == [0, 1 + GAP_OFFSETS]
    await log.assert_whole()
    world.add_offloader()
    await log.offload()
    await log.assert_whole()


@scripted
async def test_a_lost_sealed_segment_is_an_error_until_it_is_salvaged(world):
    small_tail_cache(world)
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write(size=20_000)
    await log.seal()
    await asyncio.sleep(15)
    await lose_for_good(world, *world.bookies)
    log.acknowledged.clear()
    await log.write()
    with pytest.raises(RETRIABLE, match="cannot read segment"):
        await log.through(log.owner).fetch(0)
    assert await log.through(log.owner).salvage() == [(0, 1)]
    await log.assert_whole()


@scripted
async def test_salvage_gives_up_nothing_that_is_in_the_bucket(world):
    small_tail_cache(world)
    await world.start()
    log = await Log.create(world, config={"local.retention.ms": 3_600_000})
    await log.write(size=20_000)
    await log.seal()
    await asyncio.sleep(15)
    world.offloaders[0].kill()
    await lose_for_good(world, *world.bookies)
    assert log.record.sealed_segments
    assert await log.through(log.owner).salvage() == []
    await log.assert_whole()
