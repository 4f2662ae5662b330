"""Erasure on virtual time. The ledger searches everything at the moment that one is done."""

import asyncio
from dataclasses import replace

import pytest

from bookies import protocol
from bookies.protocol import About, SegmentRef
from brokers.admin.nodes import declare_lost
from metadata.jobs import erasures
from metadata.store import Delete, Put
from metadata.topics.partitions import partition_key
from metadata.topics.topic import DELETED, delete_topic
from offloader.erasure.eraser import KEPT_MS
from tests.simulator.erasure_workload import INDEXED, Ledger, serve_erasures
from tests.simulator.script import scripted
from tests.simulator.stores import at_once
from tests.simulator.time_passing import pass_time
from tests.simulator.world import check
from tierlog.errors import NotFound, OutcomeUnknown, Unavailable
from tierlog.records.entry import parse_entries

ADA, BOB = b"<ada>", b"<bob>"


async def open_ledger(world, offloaders=1, bookies=3, **config):
    serve_erasures(world)
    await world.start(bookies=bookies, offloaders=offloaders)
    config = {name.replace("_", "."): value for name, value in config.items()}
    ledger = Ledger(world, await world.create_topic("accounts", 1, INDEXED | config))
    await ledger.write(ADA, BOB, ADA)
    return ledger


async def finish(ledger):
    await ledger.until_done()
    await ledger.check_all()


def keys_in_etcd(world, prefix):
    return [item.key for item in at_once(world.etcd.store.range(prefix)).items]


def parquet_files(world):
    return [key for key in world.bucket.backend.list_keys("") if key.endswith(".parquet")]


@scripted
async def test_a_put_that_arrives_after_the_erasure_brings_nothing_back(world):
    ledger, bucket, held = await open_ledger(world), world.bucket.backend, []

    def put_if(key, data, version):
        if key.endswith(".parquet") and not held:
            held.extend((key, data, version))
            raise OutcomeUnknown("the request is still on its way")
        return type(bucket).put_if(bucket, key, data, version)

    bucket.put_if = put_if
    await ledger.erase(ADA)
    await ledger.until_done()
    put_if(*held)
    check(not ledger.traces(ADA), "a late PUT has brought an erased key back")


async def erased_during_an_offload_with_a_bookie_down(world):
    ledger = await open_ledger(world)
    down, offloader = world.bookies[0], world.offloaders[0]
    await asyncio.sleep(1)
    down.kill()
    files = parquet_files(world)
    world.bucket.after_write.append(lambda: parquet_files(world) != files and offloader.freeze())
    await ledger.write(BOB, ADA)
    await ledger.client.insist(ledger.client.seal)
    await world.until(lambda: offloader.process.frozen, "the upload")
    world.bucket.after_write.clear()
    erasure_id = await ledger.erase(ADA)
    offloader.thaw()
    await asyncio.sleep(60)
    job = ledger.job(erasure_id)
    assert job.stage == "servers" and f"bookie {down.id} is down" in job.problem
    assert {place.split()[0] for place in ledger.traces(ADA)} == {down.host}
    return ledger, down


@scripted
async def test_an_erasure_is_not_done_until_a_bookie_that_was_down_is_back_and_clean(world):
    ledger, down = await erased_during_an_offload_with_a_bookie_down(world)
    down.start()
    await finish(ledger)


@scripted
async def test_an_erasure_is_not_done_while_a_lost_record_makes_a_bookie_keep_the_key(world):
    ledger, down = await erased_during_an_offload_with_a_bookie_down(world)
    store = world.etcd.store
    record = await store.get(partition_key(ledger.topic.partition(0)))
    await store.transact([], [Delete(record.key)])
    down.start()
    await asyncio.sleep(90)
    assert ledger.traces(ADA) and not keys_in_etcd(world, erasures.ERASED)
    await store.transact([], [Put(record.key, record.value)])
    await finish(ledger)


@scripted
async def test_an_erasure_is_done_once_a_bookie_that_was_down_is_declared_lost(world):
    ledger, down = await erased_during_an_offload_with_a_bookie_down(world)
    await declare_lost(world.etcd.store, down.id)
    await finish(ledger)


@scripted
async def test_a_broker_that_loses_its_lease_keeps_nothing_that_may_be_erased_meanwhile(world):
    ledger = await open_ledger(world)
    await ledger.erase(BOB)
    await finish(ledger)
    owner = world.owner(ledger.id)
    assert f"{owner.host} cache" in ledger.traces(ADA)
    await world.etcd.store.revoke_lease(owner.server.membership.lease)
    await asyncio.sleep(3)
    assert owner.server.membership.sure and f"{owner.host} cache" not in ledger.traces(ADA)


@scripted
async def test_dead_entries_leave_a_file_whose_live_ones_stay_readable(world):
    ledger = await open_ledger(world)
    other = Ledger(world, await world.create_topic("other", 1))
    await other.write(*[BOB] * 500)
    [name] = {name for name, _ in world.bookies[0].disk.find(ADA)}
    assert name in dict(world.bookies[0].disk.find(b"<other 499>"))
    segment = world.record(other.id).open_segment
    await ledger.erase(ADA)
    await finish(ledger)
    await other.write(BOB)
    assert world.record(other.id).open_segment == segment
    for machine in (*world.bookies, *world.brokers):
        machine.kill(power_loss=True)
        machine.start()
    await other.check_all()


@scripted
async def test_a_torn_write_that_no_index_knows_is_erased_too(world):
    ledger = await open_ledger(world)
    bookie = world.bookies[0]
    await ledger.erase(BOB)
    await ledger.until_done()
    other = Ledger(world, await world.create_topic("other", 1))
    await other.write(b"<carol>")
    await asyncio.sleep(1)
    world.bucket.down = True  # Or the repair would offload Carol's entry, and free its file.
    bookie.config = replace(bookie.config, collect_seconds=3600)
    bookie.kill()
    [(name, _)] = bookie.disk.find(b"<carol>")
    bookie.start()
    await world.until_up()
    # The write's first block was lost, and the start did not get to cut the file.
    bookie.disk.files[name] += bytes(4096) + ADA
    assert f"{bookie.host} {name}" in ledger.traces(ADA)
    world.bucket.down = False
    await ledger.erase(ADA)
    await ledger.until_done()
    assert not ledger.traces(ADA)
    await other.check_all()


@scripted
async def test_a_start_cleans_a_folder_from_before_an_erasure(world):
    ledger = await open_ledger(world)
    other = Ledger(world, await world.create_topic("other", 1))
    await other.write(*[BOB] * 500)
    await asyncio.sleep(1)
    bookie = world.bookies[0]
    set_aside = bookie.disk.snapshot()
    await ledger.erase(ADA)
    await finish(ledger)
    world.bucket.down = True  # Or the repair would offload Bob's entries, and free their file.
    bookie.kill()
    bookie.disk = set_aside
    assert set_aside.find(ADA)
    bookie.start()
    await asyncio.sleep(30)
    assert not set_aside.find(ADA) and set_aside.find(b"<other 499>")
    world.bucket.down = False
    await other.check_all()


@scripted
async def test_a_late_copy_is_refused_even_by_a_bookie_that_has_restarted(world):
    ledger = await open_ledger(world)
    await asyncio.sleep(1)
    bookie, rpc = world.bookies[0], ledger.client._rpc
    ref = SegmentRef.of(ledger.id, world.record(ledger.id).open_segment)
    address = bookie.server.address
    read = protocol.Read(bookie.id, ref, 0, 3, 1000)
    [entry] = parse_entries(await rpc.call(address, protocol.READ, read))
    await ledger.erase(ADA)
    await ledger.until_done()
    await bookie.stop()
    bookie.start()
    await world.until_up()
    with pytest.raises(Unavailable, match="an erasure has dropped segment"):
        await rpc.call(address, protocol.COPY, About(bookie.id, ref), 5, [entry.encoded])
    await ledger.check_all()


@scripted
async def test_an_erasure_survives_a_crash_of_everything_after_any_write(world):
    ledger = await open_ledger(world, offloaders=0)
    await ledger.client.insist(ledger.client.seal)
    await ledger.write(ADA, BOB)
    erasure_id = await ledger.erase(ADA)
    offloader, crashes, writes = world.add_offloader(), 0, 0

    def crash_a_write_later_than_last_time():
        nonlocal crashes, writes
        # Each count is tried twice: which write it falls on depends on what else is written.
        if (writes := writes + 1) > crashes // 2:
            crashes, writes = crashes + 1, 0
            for machine in world.machines if crashes % 4 == 0 else [offloader]:
                machine.kill(power_loss=True)
                world.outside.later(0.1, machine.start)

    world.bucket.after_write.append(crash_a_write_later_than_last_time)
    await world.until(lambda: ledger.job(erasure_id).stage != "bucket", "the bucket's part")
    world.bucket.after_write.clear()
    assert crashes >= 12, "it got through the offload, the rewrite and the sweep too soon"
    await finish(ledger)


@scripted
async def test_later_records_of_the_key_stay_even_in_the_same_file(world):
    ledger = await open_ledger(world, offloaders=0)
    await ledger.erase(ADA, for_good=False)
    await ledger.write(ADA)
    await ledger.client.insist(ledger.client.seal)
    world.add_offloader()
    await finish(ledger)
    assert [(at, record.key) for at, record in ledger.kept.items()] == [(1, BOB), (3, ADA)]


@scripted
async def test_an_erasure_outlives_its_topic(world):
    world.offloader_config = replace(world.offloader_config, grace_seconds=0)
    ledger = await open_ledger(world, local_retention_ms=0)
    await ledger.client.insist(ledger.client.seal)
    await world.until(lambda: not world.record(ledger.id).sealed_segments, "the offload")
    await ledger.client.insist(lambda: ledger.client.fetch(0))
    world.offloaders[0].kill()
    await ledger.erase(ADA)
    await delete_topic(world.etcd.store, ledger.topic.namespace, "accounts", world.clock.now_ms())
    world.offloaders[0].start()
    await ledger.until_done()
    await world.until(lambda: not keys_in_etcd(world, DELETED), "the purge")
    assert not ledger.traces(ADA)


@scripted
async def test_an_erasure_fails_if_the_record_that_names_its_key_is_given_up(world):
    ledger = await open_ledger(world, offloaders=0)
    erasure_id = await ledger.erase(ADA)
    lost = [bookie.id for bookie in world.bookies]
    for bookie in world.bookies:
        bookie.wipe()
        bookie.start()
    await asyncio.sleep(10)
    for bookie in lost:
        await declare_lost(world.etcd.store, bookie)
    await asyncio.sleep(1)
    assert await ledger.client.insist(ledger.client.salvage)
    world.add_offloader()
    await asyncio.sleep(10)
    job = ledger.job(erasure_id)
    assert job.stage == "failed" and "ask again" in job.problem


@scripted
async def test_nothing_of_an_erasure_stays_in_the_metadata_for_ever(world):
    ledger = await open_ledger(world)
    erasure_id = await ledger.erase(ADA)
    await ledger.until_done()
    await pass_time(world, KEPT_MS - 120_000)
    await asyncio.sleep(60)
    assert len(keys_in_etcd(world, "eras")) == 2
    await world.until(lambda: not keys_in_etcd(world, "eras"), "the expiry")
    with pytest.raises(NotFound, match=f"kept for {erasures.KEPT_DAYS} days"):
        ledger.job(erasure_id)
