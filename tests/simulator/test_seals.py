"""Segments that end while their partition goes on taking writes."""

import asyncio
from dataclasses import replace

from brokers.admin.nodes import drain_node
from brokers.log.salvage import GAP_OFFSETS
from offloader.files.group_logs import copy_log
from tests.simulator.client import RETRIABLE
from tests.simulator.hot_mistakes import found_in_format_1
from tests.simulator.script import Log, scripted
from tests.simulator.test_bookies import lose_for_good
from tierlog.cold.documents import decode_document
from tierlog.cold.log_copy import LogCopy, log_copy_key
from tierlog.records.plain import decode_batches
from tierlog.runtime.tasks import outcomes

SEGMENT_BYTES = 2000


async def small_segments(world, **counts):
    await world.start(**{"offloaders": 0, **counts})
    log = await Log.create(world, config={"segment.bytes": SEGMENT_BYTES})
    await log.write()
    return log


def once_announced(world, log, act):
    """The owner still hears that its swap has landed."""

    def check():
        if log.record.successor:
            world.etcd.after_write.remove(check)
            act()

    world.etcd.after_write.append(check)


def slow_down_etcd(world):
    call = world.etcd.call

    async def slowly(host, work, writes):
        await asyncio.sleep(0.5)
        return await call(host, work, writes)

    world.etcd.call = lambda host, work, writes: (slowly if writes else call)(host, work, writes)


async def write_into_successor(world, log):
    """Leaves the owner cut off from etcd between its two swaps, with its lease kept alive."""
    owner = log.owner
    once_announced(world, log, lambda: world.spawn(world.etcd.be_down(1000)))
    await log.write_once(owner, SEGMENT_BYTES)
    await world.until(lambda: log.record.successor, "the announcement")
    await asyncio.sleep(0.1)
    for _ in range(3):
        await log.write_once(owner)
    assert log.record.successor and len(log.record.segments) == 1
    return owner


@scripted
async def test_no_write_waits_for_a_slow_etcd(world):
    log = await small_segments(world)
    owner = log.owner
    slow_down_etcd(world)
    while len(log.record.sealed_segments) < 3:
        began = world.loop.now
        await asyncio.gather(*(log.write_once(owner, 500) for _ in range(3)))
        assert world.loop.now - began < 0.2
        await asyncio.sleep(0.05)
    await log.assert_whole()


@scripted
async def test_a_takeover_recovers_a_successor(world):
    log = await small_segments(world)
    (await write_into_successor(world, log)).kill()
    world.etcd.mend()
    await log.write()
    await log.assert_whole()
    assert not log.record.successor


@scripted
async def test_a_recovered_segment_does_not_vouch_for_its_successor(world):
    world.offloader_config = replace(world.offloader_config, file_bytes=SEGMENT_BYTES // 4)
    log, manifests = await small_segments(world, offloaders=1), []
    (await write_into_successor(world, log)).kill()
    acknowledged_ms = world.clock.now_ms()

    def keep_manifest():
        if manifest := log.manifest:
            manifests.append(manifest)

    world.bucket.after_write.append(keep_manifest)
    await asyncio.sleep(20)
    world.etcd.mend()
    await log.offload()
    partial = [each for each in manifests if 0 < each.end_offset < len(log.acknowledged)]
    assert partial and all(each.complete_ms <= acknowledged_ms for each in partial)
    assert manifests[-1].complete_ms > acknowledged_ms


@scripted
async def test_a_takeover_drops_a_successor_that_was_never_written(world):
    log = await small_segments(world)
    owner = log.owner
    once_announced(world, log, owner.kill)
    await log.write(SEGMENT_BYTES)
    await world.until(lambda: not owner.running, "the announcement")
    await log.write()
    await log.assert_whole()
    assert [segment.first_offset for segment in log.record.segments] == [0, 2]


@scripted
async def test_a_deposed_owner_acknowledges_nothing_more_in_a_successor(world):
    log = await small_segments(world)
    deposed = await write_into_successor(world, log)
    world.etcd.mend()
    world.etcd.cut_off.append(deposed.host)
    await world.etcd.store.revoke_lease(deposed.server.membership.lease)
    await log.write_once(next(each for each in world.brokers if each is not deposed))
    await log.refusal(deposed)
    world.etcd.mend()
    await log.assert_whole()


@scripted
async def test_bookies_keep_and_serve_a_successor(world):
    log = await small_segments(world, brokers=1)
    owner = await write_into_successor(world, log)
    world.etcd.mend()
    world.etcd.cut_off.append(owner.host)
    for bookie in world.bookies:
        bookie.server._collect_now.set()
    await asyncio.sleep(0.5)
    owner.server.owners.owned(log.id)._reading._tail.drop_before(len(log.acknowledged))
    await log.assert_whole()


@scripted
async def test_a_full_successor_takes_writes_until_it_is_listed(world):
    log = await small_segments(world)
    owner = await write_into_successor(world, log)
    for _ in range(3):
        await log.write_once(owner, SEGMENT_BYTES)
        await asyncio.sleep(10)
    world.etcd.mend()
    await asyncio.sleep(3)
    await log.write_once(owner)
    owner.kill()
    await log.write()
    await log.assert_whole()


@scripted
async def test_a_successor_gets_nothing_before_the_drain(world):
    """Only one bookie has the last entries of the first segment, when the owner dies."""
    log = await small_segments(world)
    owner, first = log.owner, log.record.open_segment
    world.etcd.cut_off.append(owner.host)
    await log.write_once(owner, SEGMENT_BYTES)
    for bookie in world.bookies[1:]:
        world.wires.cut(owner.host, bookie.host)
    pending = [world.spawn(log.refusal(owner)) for _ in range(3)]
    await asyncio.sleep(0.1)
    world.etcd.mend()
    await world.until(lambda: log.record.successor, "the announcement")
    await asyncio.sleep(0.1)
    assert log.record.segments == (first,)
    assert list(world.bookies[0].server._journal.index) == [first.id]
    owner.kill()
    await asyncio.gather(*pending)
    await log.write()
    await log.assert_whole()


@scripted
async def test_a_segment_that_does_not_drain_is_rolled_anyway(world):
    log = await small_segments(world, bookies=5)
    owner, holders = log.owner, world.holders(log.record.open_segment)
    slow_down_etcd(world)
    await log.write_once(owner, SEGMENT_BYTES)
    for bookie in holders[1:]:
        bookie.freeze()
    pending = world.spawn(log.write())
    await world.until(lambda: log.record.successor, "the announcement")
    await world.until(lambda: log.record.sealed_segments, "the roll", seconds=2)
    await pending
    await log.assert_whole()


@scripted
async def test_a_log_is_copied_with_its_successor(world):
    log = await small_segments(world, brokers=1, offloaders=1)
    owner, offloader = await write_into_successor(world, log), world.offloaders[0]
    world.etcd.mend()
    world.etcd.cut_off.append(owner.host)
    context, planner, _ = offloader.server.monitor.started
    await offloader.call(copy_log(context, planner._mover._pool, log.id))
    copy = await offloader.call(context.objects.get(log_copy_key(log.id)))
    records = decode_batches(decode_document(copy.data, LogCopy, "").batches)
    assert [record.value for record in records] == list(log.acknowledged.values())


async def successor_on_other_bookies(world):
    log = await small_segments(world, bookies=6)
    for replica in log.record.open_segment.replicas:
        log.owner.server.owners._context.pool.shun(replica.bookie, replica.boot)
    owner = await write_into_successor(world, log)
    world.etcd.mend()
    world.etcd.cut_off.append(owner.host)
    return log, owner


@scripted
async def test_a_bookie_with_a_successor_is_not_safe_to_remove(world):
    log, _ = await successor_on_other_bookies(world)
    progress = await drain_node(world.etcd.store, None, 3, log.record.successor.replicas[0].bookie)
    assert (progress.remaining, progress.safe_to_remove) == (1, False)


@scripted
async def test_a_salvage_stops_the_writer_of_a_successor(world):
    log, deposed = await successor_on_other_bookies(world)
    await lose_for_good(world, *world.holders(log.record.open_segment)[:2])
    await asyncio.sleep(5)
    await log.write_once(deposed)
    heir = log.through(next(each for each in world.brokers if each is not deposed))
    assert await heir.insist(heir.salvage) == [(2, 2 + GAP_OFFSETS)]
    (outcome,) = await outcomes([log.write_once(deposed)])
    assert isinstance(outcome, RETRIABLE)


@scripted
async def test_format_1_has_no_successors(world):
    found_in_format_1(world)
    log, formats = await small_segments(world), set()
    world.etcd.after_write.append(lambda: formats.add(log.record.format))
    for _ in range(3):
        await log.write(SEGMENT_BYTES)
    await world.until(lambda: len(log.record.sealed_segments) >= 2, "the rolls")
    assert formats == {1}
