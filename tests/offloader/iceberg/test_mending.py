"""Tables that the first release wrote, or that lay in another place."""

import json

from metadata.store import Delete
from metadata.topics.upkeep import SWEEPS
from offloader.iceberg.mending import MENDED_KEY
from offloader.iceberg.state import BASIS_PROPERTY
from offloader.typed_offloader import TypedOffloader
from tests.harness.waiting import soon
from tests.offloader.typed_bench import TOPIC, Bench, open_table
from tests.tierlog.schemas.samples import json_object
from tierlog.schemas.topic import table_key

METADATA = "acme/shop/t1/iceberg/metadata/"


def newest_metadata(backend, folder):
    key = f"{folder}v{int(backend.get(folder + 'version-hint.text').data)}.metadata.json"
    return key, json.loads(backend.get(key).data)


def as_the_first_release_wrote_it(backend, folder):
    key, metadata = newest_metadata(backend, folder)
    del metadata["properties"][BASIS_PROPERTY]
    backend.put(key, json.dumps(metadata | {"sort-orders": []}).encode())


async def test_a_table_of_the_first_release_learns_the_files_of_all_its_partitions(tmp_path):
    bench = Bench(tmp_path)
    await bench.register(json_object(n="integer"))
    for number in range(2):
        bench.commit([await bench.write([number], number, value=[b'{"n": 1}'])], number)
    await bench.tables.publish(TOPIC, [0, 1])
    as_the_first_release_wrote_it(bench.backend, METADATA)
    await bench.tables.publish(TOPIC, [0])
    assert bench.scan("data") == [{"n": 1}] * 2


async def test_a_table_follows_its_store_to_another_place(tmp_path):
    old = Bench(tmp_path / "old")
    old.commit([await old.write([0])])
    await old.tables.publish(TOPIC, [0])
    (tmp_path / "old").rename(tmp_path / "new")
    new = Bench(tmp_path / "new")
    await new.tables.mend(TOPIC)
    assert new.scan() == [0]


async def test_an_idle_table_of_the_first_release_is_mended_unasked(rig):
    async def restart():
        await rig.stop_offloaders()
        offloader = TypedOffloader(rig.runtime, rig.store, rig.objects, rig.context().config)
        rig.offloaders.append(offloader)
        await offloader.start()

    await restart()
    log = await rig.create("idle")
    await log.offload(b"a", evict=True)
    location = table_key(log.topic.namespace, log.topic.id)
    folder = f"{location}/metadata/"
    await soon(lambda: rig.store.get(MENDED_KEY))
    await rig.stop_offloaders()
    as_the_first_release_wrote_it(rig.backend, folder)
    for prefix in (SWEEPS, MENDED_KEY):
        found = await rig.store.range(prefix)
        await rig.store.transact([], [Delete(item.key) for item in found.items])
    await restart()
    await soon(lambda: rig.store.get(MENDED_KEY))
    assert newest_metadata(rig.backend, folder)[1]["sort-orders"] == [{"order-id": 0, "fields": []}]
    assert open_table(rig.objects.url_of(location)).scan().to_arrow()["value"].to_pylist() == [b"a"]
