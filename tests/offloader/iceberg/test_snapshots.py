"""A table's history and its bounds, from the offloader that production runs."""

import json

import pytest
from pyiceberg.expressions import EqualTo, GreaterThan, IsNull

from tests.harness.iceberg import open_table
from tests.harness.traces import decoded_object, holding
from tests.offloader.erasure.test_erasure import erase
from tests.offloader.rig import DAY_MS, HOUR_MS, becomes
from tests.offloader.typed_rig import register, start_typed_offloader
from tests.tierlog.schemas.samples import json_object
from tierlog.schemas.topic import table_key

BY_CITY = {"iceberg_bounds_fields": "data.city"}


@pytest.fixture
async def rig(bare_rig):
    await bare_rig.start()
    await start_typed_offloader(bare_rig, page_files=2)
    return bare_rig


async def pass_time(rig, time_ms):
    await rig.pass_time(time_ms)
    await start_typed_offloader(rig, page_files=2)


def table(log):
    return open_table(log.rig.objects.url_of(table_key(log.topic.namespace, log.topic.id)))


def history(log):
    """Each snapshot's operation and offsets. A table may begin with an empty one."""
    found = table(log)
    scans = ((each, found.scan(snapshot_id=each.snapshot_id)) for each in found.snapshots())
    steps = [
        (each.summary.operation.value, sorted(scan.to_arrow()["offset"].to_pylist()))
        for each, scan in scans
    ]
    return steps[steps[0] == ("append", []) :]


def order(key, **fields):
    return key, json.dumps(fields).encode()


async def test_each_change_is_a_snapshot_of_its_kind_and_stays_readable(rig):
    log = await rig.create()
    await log.offload((b"a", b"1"), (b"b", b"1"))
    await log.offload((b"a", b"2"))
    await log.offload(compact=True)
    await log.alter(cleanup_policy="compact")
    await log.offload(compact=True)
    await log.alter(cleanup_policy="delete", retention_ms=1)
    await log.offload(evict=True)
    await becomes(log.listed_files, [])
    await becomes(lambda: len(history(log)), 5)
    assert history(log) == [
        ("append", [0, 1]),
        ("append", [0, 1, 2]),
        ("replace", [0, 1, 2]),
        ("overwrite", [1, 2]),
        ("delete", []),
    ]
    snapshots = table(log).snapshots()
    assert [each.parent_snapshot_id for each in snapshots[1:]] == [
        each.snapshot_id for each in snapshots[:-1]
    ]


async def test_snapshots_and_their_files_stay_for_the_topics_retention_and_then_go(rig):
    log = await rig.create(iceberg_snapshot_retention_ms=7 * DAY_MS)
    await log.offload(b"a")
    await log.offload(b"b", compact=True)
    await pass_time(rig, 6 * DAY_MS)
    await becomes(lambda: log.manifest.sweeps, 1)
    assert history(log)[0] == ("append", [0])
    await pass_time(rig, DAY_MS + HOUR_MS)
    await becomes(log.stored_files, log.listed_files())
    assert history(log) == [("replace", [0, 1])]


async def test_the_tables_own_files_do_not_pile_up(rig):
    log = await rig.create()
    folder = table_key(log.topic.namespace, log.topic.id) + "/"
    counts = []
    for _ in range(4):
        for _ in range(12):
            await log.offload(b"v")
        counts.append(sum(key.endswith(".avro") for key in rig.backend.list_keys(folder)))
        await pass_time(rig, 2 * DAY_MS)
    assert counts[-1] < 2 * counts[0]
    assert history(log)[-1][1] == list(range(48))


async def test_filters_on_typed_fields_skip_files_and_drop_no_row(rig):
    log = await rig.create(**BY_CITY)
    fields = {"n": "integer", "x": "number", "paid": "boolean", "city": "string", "note": "string"}
    await register(log, "JSON", json_object(**fields))
    await log.offload(order(b"a", n=-5, x=0.5, paid=False, city="Lima", note="p"))
    await log.offload(order(b"b", n=7, x=1.5, paid=True, city="Oslo" + "ø" * 99, note="q"))
    await log.offload(order(b"c", paid=False, city="Pune", note="r"))

    def scanned(where):
        scan = table(log).scan(where)
        return len(list(scan.plan_files())), scan.to_arrow()["offset"].to_pylist()

    assert scanned(GreaterThan("data.n", 0)) == (1, [1])
    assert scanned(EqualTo("data.x", 0.5)) == (1, [0])
    assert scanned(EqualTo("data.paid", True)) == (1, [1])
    assert scanned(IsNull("data.n")) == (1, [2])
    assert scanned(EqualTo("data.city", "Oslo" + "ø" * 99)) == (1, [1])
    assert scanned(EqualTo("data.note", "q")) == (3, [1])


async def test_an_erasure_ends_the_snapshots_and_the_bounds_that_hold_the_key(rig):
    log = await rig.create(key_index="true", iceberg_snapshot_retention_ms=DAY_MS * 99, **BY_CITY)
    await register(log, "JSON", json_object(city="string"))
    await log.offload(order(b"ada", city="<Aarhus>"), order(b"bob", city="Lima"))
    await log.offload(order(b"bob", city="Oslo"))
    await log.offload(compact=True)

    def traces():
        found = {key: rig.backend.get(key) for key in rig.backend.list_keys("")}
        stored = {key: decoded_object(each.data) for key, each in found.items() if each}
        return holding(stored, b"<Aarhus>")

    assert any(str(name).endswith(".avro") for name in traces())
    await erase(log, b"ada")
    assert not traces()
    assert history(log) == [("overwrite", [1, 2])]
