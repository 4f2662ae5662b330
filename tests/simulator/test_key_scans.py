"""Searches for a key, and late key indexes, with one thing going wrong at a chosen moment."""

import asyncio

from metadata.jobs.erasures import part_id
from tests.simulator.erasure_workload import Ledger, serve_erasures
from tests.simulator.key_scan_workload import KEYS, LateIndex, serve_key_index, start_world
from tests.simulator.restore_workload import lose_etcd, restore, start_again
from tests.simulator.script import Log, scripted
from tests.simulator.test_erasure import ADA, BOB, finish


@scripted
async def test_a_search_that_was_under_way_is_finished_after_a_restore(world):
    serve_erasures(world)
    ledger = Ledger(world, await start_world(world))
    for number in (0, 1):
        await ledger.write(ADA, BOB, number=number)
        await Log(world, ledger.topic, number).offload()
    for offloader in world.offloaders:
        offloader.kill()
    await ledger.write(BOB, ADA, number=1)
    erasure_id = await ledger.erase(ADA, for_good=False)
    await ledger.write(ADA, number=1)
    await lose_etcd(world)

    assert (await restore(world)).erasures == [erasure_id]

    await start_again(world)
    world.etcd.after_write.append(ledger._search_if_done)
    await finish(ledger)
    assert ledger.job(part_id(erasure_id, 1)).records == 2
    await asyncio.sleep(1)
    assert not world.bucket.backend.list_keys("@erasures/")


async def late_index(world):
    serve_key_index(world)
    index = LateIndex(world, await start_world(world))
    for key in KEYS:
        await index.write(key)
    return index


@scripted
async def test_a_stray_is_noticed_or_refused_whenever_it_comes(world):
    index = await late_index(world)
    await index.alter(b"true")
    await world.until(lambda: index.state == "indexing", "the first check")
    while index.state == "indexing":
        await index.write(KEYS[0], is_stray=True)
    await index.write(KEYS[0], is_stray=True)
    await index.finish()


@scripted
async def test_a_stray_that_comes_after_the_first_seal_rules_the_index_out(world):
    index = await late_index(world)
    for offloader in world.offloaders:
        offloader.kill()
    await index.alter(b"true")
    await asyncio.sleep(3)
    await index.write(KEYS[0], is_stray=True)
    assert not await index.read(KEYS[0])
    world.offloaders[0].start()
    await index.until_settled()
    assert index.state == "refused"


@scripted
async def test_the_index_ends_only_once_the_bucket_knows(world):
    index = await late_index(world)
    await index.alter(b"true")
    await index.until_settled()
    await asyncio.sleep(30)
    for offloader in world.offloaders:
        offloader.kill()
    await index.alter(b"false")
    await asyncio.sleep(5)
    await index.write(KEYS[0], is_stray=True)
    await lose_etcd(world)
    await restore(world)
    await start_again(world)
    await index.finish()
    assert index.state == "on"
