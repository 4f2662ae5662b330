"""Brokers that die, freeze, come, go, and lose touch with etcd."""

import asyncio
from collections import Counter

import pytest

from brokers.admin.nodes import drain_node
from brokers.log.roller import EXPECTED_SECONDS
from metadata.cluster.lease_guard import STUCK_SECONDS
from tests.simulator.client import RETRIABLE
from tests.simulator.script import Log, many_logs, scripted
from tierlog.errors import NotOwner, OffsetOutOfRange
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import Tasks


def other_broker(world, broker):
    return next(machine for machine in world.brokers if machine is not broker)


def stored_bytes(world):
    return sum(
        sum(bookie.server._journal.index.bytes_by_file().values()) for bookie in world.bookies
    )


async def replaced_owner(world, log):
    """The first owner, which has been cut off from all and still believes in its lease."""
    await log.write()
    deposed = log.owner
    world.etcd.cut_off.append(deposed.host)
    mend = world.wires.cut(deposed.host)
    await world.etcd.store.revoke_lease(deposed.server.membership.lease)
    log.client.broker = other_broker(world, deposed)
    await log.write()
    await log.write()
    mend()
    assert deposed.server.owners.owned(log.id)
    return deposed


@scripted
async def test_a_hundred_partitions_move_within_the_lease_and_a_second(world):
    await world.start(offloaders=0)
    logs = await many_logs(world, 100)
    dead, survivor = world.brokers
    moving = [log for log in logs if log.owner is dead]
    dead.kill(power_loss=True)
    died_at = world.loop.now
    await world.until(
        lambda: all(survivor.server.owners.owned(log.id) for log in moving), "the takeovers"
    )
    await asyncio.gather(*(log.write_once(survivor) for log in logs))
    assert moving and world.loop.now - died_at < world.broker_config.lease_seconds + 1
    await asyncio.gather(*(log.assert_whole() for log in moving))


@scripted
async def test_a_killed_broker_is_replaced_without_waiting_for_its_lease(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write()
    await asyncio.sleep(1)
    (dead := log.owner).kill()
    await asyncio.sleep(0.5)
    await log.write_once(other_broker(world, dead))
    await log.assert_whole()


@scripted
async def test_a_busy_broker_keeps_its_lease_and_a_stuck_one_loses_it(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write()
    busy, other = log.owner, other_broker(world, log.owner)
    membership, lease, epoch = (
        busy.server.membership,
        busy.server.membership.lease,
        log.record.epoch,
    )
    busy.hold_up()
    await asyncio.sleep(STUCK_SECONDS - 1)
    assert membership.sure
    busy.thaw()
    await log.write()
    assert (membership.lease, log.record.epoch) == (lease, epoch)

    busy.hold_up()
    seconds = STUCK_SECONDS + world.broker_config.lease_seconds + 2
    await world.until(lambda: len(other.server.nodes.brokers) == 1, "the expiry", seconds=seconds)
    assert not membership.sure
    await log.write()
    busy.thaw()
    await world.until(lambda: membership.lease not in (0, lease), "the rejoining")
    await log.assert_whole()


@scripted
async def test_a_thawed_broker_changes_nothing_and_rejoins(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write()
    frozen, lease = log.owner, log.owner.server.membership.lease
    frozen.freeze()
    await log.write()
    stale = log.through(frozen)
    waiting = [stale.append(log.batch()[1]), stale.offsets(), stale.seal(), stale.trim(1)]
    await asyncio.sleep(0.1)
    frozen.thaw()
    for call in waiting:
        with pytest.raises(RETRIABLE):
            await call
    assert log.record.start_offset == 0
    await world.until(lambda: frozen.server.membership.lease not in (0, lease), "the rejoining")
    await world.until(lambda: log.owner is not other_broker(world, frozen), "the handover")
    await log.write()
    assert log.owner is frozen
    assert len(await log.client.read_all()) == len(log.acknowledged)


@scripted
async def test_a_deposed_owner_acknowledges_nothing(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    deposed = await replaced_owner(world, log)
    await log.refusal(deposed)
    await log.assert_whole()


@scripted
async def test_the_end_offset_never_goes_back(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    deposed = await replaced_owner(world, log)
    with pytest.raises(RETRIABLE):
        await log.through(deposed).offsets()
    assert (await log.client.offsets()).end == 3
    log.owner.kill()
    world.etcd.mend()
    assert (await log.client.insist(log.client.offsets)).end == 3


@scripted
async def test_a_deposed_owner_does_not_call_an_offset_out_of_range(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    deposed = await replaced_owner(world, log)
    with pytest.raises(RETRIABLE):
        await log.through(deposed).fetch(3)


@scripted
async def test_a_deposed_owner_does_not_call_a_sequence_out_of_order(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    log.client.broker = await replaced_owner(world, log)
    await log.write()
    await log.assert_whole()


@scripted
async def test_a_revoked_lease_is_noticed_and_replaced(world):
    await world.start(brokers=1, offloaders=0)
    log = await Log.create(world)
    await log.write()
    membership, epoch = log.owner.server.membership, log.record.epoch
    await world.etcd.store.revoke_lease(revoked := membership.lease)
    await world.until(lambda: membership.lease not in (0, revoked), "the rejoining", seconds=1)
    await log.write()
    assert log.record.epoch > epoch
    await log.assert_whole()


@scripted
async def test_a_broker_whose_refreshes_stall_doubts_its_lease_and_rejoins(world):
    await world.start(brokers=1, offloaders=0)
    (broker,) = world.brokers
    membership = broker.server.membership
    lease = membership.lease
    world.etcd.cut_off.append(broker.host)
    await asyncio.sleep(world.broker_config.lease_seconds)
    assert not membership.sure
    await asyncio.sleep(2)
    world.etcd.mend()
    await world.until(lambda: membership.sure, "the rejoining", seconds=5)
    assert membership.lease != lease


@scripted
async def test_a_broker_that_missed_compacted_events_names_the_right_owner(world):
    await world.start(brokers=3, offloaders=0)
    log = await Log.create(world)
    await log.write()
    first = log.owner
    onlooker = other_broker(world, first)
    await asyncio.sleep(1)
    assert onlooker.server.owners.leader(log.id).id == first.server.id
    onlooker.freeze()
    first.kill()
    await log.write()
    await world.create_topic("new")
    world.etcd.compact()
    onlooker.thaw()
    await asyncio.sleep(5)
    await log.write()
    assert onlooker.server.owners.leader(log.id).id == log.owner.server.id
    assert onlooker.server.topics.get(log.topic.namespace, "new")


@scripted
async def test_open_segments_go_on_for_a_minute_without_etcd(world):
    await world.start()
    log = await Log.create(world, config={"segment.bytes": 4000, "segment.ms": 5000})
    await log.write()
    owner, before = log.owner, log.record
    outage = world.spawn(world.etcd.be_down(60))
    client = log.through(owner)
    while not outage.done():
        await log.write_once(owner, size=500)
        assert (await client.offsets()).end == len(log.acknowledged)
        assert (await client.fetch(len(log.acknowledged) - 1)).parts
        await asyncio.sleep(0.5)
    await world.until(lambda: log.record.next_offset > 100, "the overdue roll", seconds=10)
    assert log.record.epoch == before.epoch
    await log.assert_whole()


@scripted
async def test_without_etcd_or_an_open_segment_nothing_is_served_as_current(world):
    await world.start(offloaders=0)
    log = await Log.create(world, config={"segment.ms": 1000})
    await log.write()
    await world.until(lambda: not log.record.open_segment, "the idle segment's end")
    owner = log.owner
    world.spawn(world.etcd.be_down(60))
    with pytest.raises(RETRIABLE):
        await log.through(owner).offsets()


@scripted
async def test_a_new_broker_takes_its_share_and_nothing_is_copied(world):
    await world.start(offloaders=0)
    logs = await many_logs(world, 60)
    await asyncio.sleep(1)
    before, size_bytes = [log.owner for log in logs], stored_bytes(world)
    added = world.add_broker()
    await asyncio.sleep(2)
    assert stored_bytes(world) == size_bytes
    await asyncio.gather(*(log.write() for log in logs))
    assert all(log.owner in (owner, added) for log, owner in zip(logs, before, strict=True))
    assert min(Counter(log.owner for log in logs).values()) >= 8
    assert len({log.owner for log in logs}) == 3


@scripted
async def test_a_stopping_broker_finishes_its_writes_and_leaves_no_open_segment(world):
    await world.start(offloaders=0)
    log = await Log.create(world)
    await log.write()
    for bookie in world.bookies:
        world.wires.delays[bookie.host] = 0.1
    pending = world.spawn(log.write_once())
    await asyncio.sleep(0.05)
    await (leaving := log.owner).stop()
    await pending
    assert (log.record.open_segment, log.record.next_offset) == (None, 2)
    assert log.owner is other_broker(world, leaving)


@scripted
async def test_a_drained_broker_hands_over_and_sends_clients_on(world):
    await world.start(offloaders=0)
    logs = await many_logs(world, 10)
    drained, heir = world.brokers
    peers = RpcClient(world.runtime(world.outside), Tasks())

    def drain(machine):
        return drain_node(world.etcd.store, peers, 3, machine.kafka_address)

    assert (await drain(drained)).remaining
    await asyncio.sleep(1)
    assert (await drain(drained)).safe_to_remove
    await asyncio.gather(*(log.write_once(heir) for log in logs))
    with pytest.raises(NotOwner):
        await logs[0].write_once(drained)
    assert "no other broker" in (await drain(heir)).blockers[0]
    await asyncio.sleep(1)
    await logs[0].write()


@scripted
async def test_an_idle_partition_ends_up_with_no_owner_and_no_segment(world):
    await world.start(brokers=1)
    log = await Log.create(world, config={"segment.ms": 1000, "local.retention.ms": 0})
    await log.write()
    await asyncio.sleep(310)
    assert (log.owner, log.record.segments) == (None, ())
    assert not world.brokers[0].server.owners.all_owned()
    await log.assert_whole()


@scripted
async def test_a_trim_outside_the_log_is_refused(world):
    await world.start(brokers=1, offloaders=0)
    log = await Log.create(world)
    await log.write()
    for offset in (-2, 2):
        with pytest.raises(OffsetOutOfRange, match="ends at 1"):
            await log.client.trim(offset)


@scripted
async def test_a_takeover_shares_its_swaps_and_opens_segments_for_a_while(world):
    await world.start(brokers=1, offloaders=0)
    logs, swaps = await many_logs(world, 40), []
    world.etcd.after_write.append(lambda: swaps.append(None))
    world.brokers[0].kill()
    world.brokers[0].start()
    await world.until(
        lambda: all(log.record.next_offset and log.record.open_segment for log in logs), "openings"
    )
    assert len(swaps) < 3 * len(logs)
    await asyncio.sleep(EXPECTED_SECONDS + 5)
    assert not any(log.record.open_segment for log in logs)
    await logs[0].assert_whole()
