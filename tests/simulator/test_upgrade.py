"""Raising the format. `tests/upgrade` does the same with the real release, and takes minutes."""

import pytest

from metadata.cluster.identity import load_cluster
from metadata.cluster.nodes import OFFLOADERS, OffloaderNode
from metadata.store import Delete, Put
from metadata.topics.partitions import segment_order, used_key
from metadata.upgrade import upgrade_cluster
from tests.simulator.hot_mistakes import found_in_format_1
from tests.simulator.script import Log, problems, scripted
from tierlog import formats
from tierlog.errors import Invalid, NotFound


@scripted
async def test_a_new_cluster_has_the_newest_format(world):
    with pytest.raises(NotFound):
        await upgrade_cluster(world.etcd.store)
    await world.start()
    assert (await load_cluster(world.etcd.store)).format == formats.FORMAT
    assert await problems(world) == ""


@scripted
async def test_the_format_rises_only_when_no_old_server_is_alive(world):
    store = world.etcd.store
    found_in_format_1(world)
    await world.start()
    log = await Log.create(world)
    await log.write()
    assert segment_order(log.record.open_segment.id) is None
    old = Put(f"{OFFLOADERS}old", formats.encode(OffloaderNode(id="old")))
    await store.transact([], [old, Delete(used_key(log.id))])
    assert "upgrade offloader old, and then run `tierlog upgrade`" in await problems(world)
    with pytest.raises(Invalid, match="cannot read format 2: offloader old"):
        await upgrade_cluster(store)

    await store.transact([], [Delete(old.key)])
    assert await upgrade_cluster(store) == 1
    assert await store.get(used_key(log.id))
    assert await problems(world) == ""
    await log.write()
    await log.seal()
    await log.write()
    assert segment_order(log.record.open_segment.id)
    await log.assert_whole()

    await store.transact([], [old])
    assert "must be upgraded: offloader old" in await problems(world)
