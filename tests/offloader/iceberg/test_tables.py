import asyncio
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pyiceberg.expressions import EqualTo, GreaterThanOrEqual

from offloader.iceberg import format_1, history, versions
from offloader.iceberg.state import PartitionListing, TableState
from tests.harness.waiting import soon
from tests.offloader.typed_bench import TOPIC, Bench, open_table, partition
from tests.offloader.typed_rig import register, start_typed_offloader
from tests.tierlog.schemas.samples import avro_value, decimal, json_object, optional, record
from tierlog import formats
from tierlog.errors import Corrupt, NewerFormat, Unavailable
from tierlog.runtime.tasks import Tasks
from tierlog.schemas.topic import table_key

METADATA = "acme/shop/t1/iceberg/metadata/"


@pytest.fixture(params=[1, 2], ids="format {}".format)
async def bench(tmp_path, request):
    return Bench(tmp_path / "cold store", request.param)


def keep_versions(monkeypatch, count):
    for module in (format_1, history):
        monkeypatch.setattr(module, "VERSIONS_KEPT", count)


@pytest.mark.parametrize("place", ["folder", "s3"])
async def test_the_table_follows_offload_merge_and_retention(place, tmp_path, request):
    bench = Bench(tmp_path if place == "folder" else request.getfixturevalue("s3"))
    bench.commit([await bench.write(range(3)), await bench.write(range(3, 5))])
    bench.commit([await bench.write([100], 1, headers=[[{"key": "h", "value": None}]])], 1)
    await bench.tables.publish(TOPIC, [0, 1])
    assert bench.scan() == [0, 1, 2, 3, 4, 100]
    assert bench.scan("headers")[-1] == [{"key": "h", "value": None}]

    merged = await bench.write(range(5))
    bench.commit([merged])
    await bench.tables.publish(TOPIC, [0])
    assert bench.scan() == [0, 1, 2, 3, 4, 100]
    (task,) = open_table(bench.location).scan(EqualTo("partition", 0)).plan_files()
    assert task.file.file_path == bench.objects.url_of(partition(0).file_key(merged.name))

    bench.commit([]), bench.commit([], 1)
    await bench.tables.publish(TOPIC, [0, 1])
    assert bench.scan() == []
    await bench.tables.remove(TOPIC)
    assert bench.backend.list_keys(METADATA) == []


async def test_bounds_prune_files_and_drop_no_row(bench):
    timeless = await bench.write([20], timestamp=[None])
    bench.commit([await bench.write(range(10)), await bench.write(range(10, 20)), timeless])
    await bench.tables.publish(TOPIC, [0])
    table = open_table(bench.location)
    assert len(list(table.scan(EqualTo("offset", 9)).plan_files())) == 1
    late = GreaterThanOrEqual("timestamp", datetime(1970, 1, 1, 0, 0, 0, 19_000, UTC).isoformat())
    assert len(list(table.scan(late).plan_files())) == 2
    assert table.scan(late).to_arrow()["offset"].to_pylist() == [19]


async def test_files_of_every_schema_version_read_as_one_table(bench):
    tags = {"type": "map", "values": {"type": "array", "items": record("Tag", n="int")}}
    first = record(n="int", price=decimal(4, 1), tags=tags)
    second = optional(record(n="long", price=decimal(20, 1), tags=tags), "note", "string")
    await bench.schemas.registrar.set_level(TOPIC.namespace, None, "NONE")
    files = []
    fields = {"price": Decimal("1.5"), "tags": {"k": [{"n": 1}]}}
    for offset, schema, more in ((1, first, {"n": 1}), (2, second, {"n": 2**40, "note": "x"})):
        value = avro_value(await bench.register(schema, "AVRO"), schema, fields | more)
        files.append(await bench.write([offset], value=[value]))
    bench.commit(files)
    await bench.tables.publish(TOPIC, [0])
    fields["tags"] = [("k", [{"n": 1}])]
    assert bench.scan("data") == [
        fields | {"n": 1, "note": None},
        fields | {"n": 2**40, "note": "x"},
    ]


async def test_a_number_that_iceberg_cannot_widen_is_hidden_until_every_file_has_it(bench):
    await bench.register(json_object(n="integer", city="string"))
    bench.commit([await bench.write([0], value=[b'{"n": 1, "city": "Oslo"}'])])
    await bench.tables.publish(TOPIC, [0])
    await bench.register(json_object(n="number", city="string"))
    bench.commit([await bench.write([1], 1, value=[b'{"n": 1.5}'])], 1)
    await bench.tables.publish(TOPIC, [1])
    assert bench.scan("data") == [{"city": "Oslo"}, {"city": None}]
    bench.commit([await bench.write([0], value=[b'{"n": 1, "city": "Oslo"}'])])
    await bench.tables.publish(TOPIC, [0])
    assert bench.scan("data") == [{"n": 1.0, "city": "Oslo"}, {"n": 1.5, "city": None}]


async def test_a_list_is_hidden_with_the_last_field_of_its_items(bench):
    first, second = (
        record(id="int", items={"type": "array", "items": record("Item", n=n)})
        for n in ("int", "double")
    )
    value = avro_value(await bench.register(first, "AVRO"), first, {"id": 7, "items": [{"n": 1}]})
    bench.commit([await bench.write([0], value=[value])])
    await bench.tables.publish(TOPIC, [0])
    await bench.register(second, "AVRO")
    await bench.tables.publish(TOPIC, [0])
    assert bench.scan("data") == [{"id": 7}]


async def test_a_late_schema_shows_once_the_history_is_typed(bench):
    bench.commit([await bench.write([0], value=[b'{"n": 1}'])])
    await bench.register(json_object(n="integer"))
    bench.commit([await bench.write([1], 1, value=[b'{"n": 2}'])], 1)
    await bench.tables.publish(TOPIC, [0, 1])
    assert "data" not in open_table(bench.location).schema().column_names
    bench.commit([await bench.write([0], value=[b'{"n": 1}'])])
    await bench.tables.publish(TOPIC, [0])
    assert bench.scan("data") == [{"n": 1}, {"n": 2}]


async def test_offloaders_that_publish_at_once_lose_nothing(bench):
    async def offload(number):
        tables, files = bench.new_tables(), []
        for offset in range(number * 10, number * 10 + 4):
            files.append(await bench.write([offset], number))
            bench.commit(files, number)
            await tables.publish(TOPIC, [number])

    await asyncio.gather(*map(offload, range(3)))
    assert bench.scan() == [number * 10 + step for number in range(3) for step in range(4)]


class Pause:
    """Holds a publisher between its reading of the manifests and its commit."""

    def __init__(self):
        self.reached, self.over = asyncio.Event(), asyncio.Event()

    async def __call__(self):
        self.reached.set()
        await self.over.wait()


async def paused_publisher(bench):
    pause = Pause()
    task = asyncio.create_task(bench.new_tables(pause).publish(TOPIC, [0]))
    await pause.reached.wait()

    async def resume():
        pause.over.set()
        await task

    return resume


@pytest.mark.parametrize("commits_meanwhile", [0, 25])
async def test_a_paused_publisher_never_names_a_swept_file(bench, monkeypatch, commits_meanwhile):
    keep_versions(monkeypatch, 3)
    kept, swept = await bench.write([0]), await bench.write([1])
    bench.commit([kept])
    await bench.tables.publish(TOPIC, [0])
    bench.commit([kept, swept])
    resume = await paused_publisher(bench)
    for _ in range(1 + commits_meanwhile):
        await bench.tables.release(TOPIC, 0, bench.commit([kept]), 2**62)
    bench.backend.delete([partition(0).file_key(swept.name)])
    await resume()
    assert bench.scan() == [0]


@pytest.mark.parametrize("rolled_back", [False, True])
async def test_a_sweep_stops_if_its_manifest_goes_back_before_the_table_follows(bench, rolled_back):
    key = partition(0).manifest_key
    bench.commit([await bench.write([0])])
    await bench.tables.publish(TOPIC, [0])
    earlier, raised = bench.backend.get(key).data, bench.commit([])
    bench.backend.delete([key])
    if rolled_back:
        bench.backend.put(key, earlier)
    with pytest.raises(Corrupt, match="has gone back during a sweep"):
        await bench.tables.release(TOPIC, 0, raised, 0)


@pytest.mark.parametrize("published_before", [False, True])
async def test_a_paused_publisher_does_not_bring_back_a_purged_table(bench, published_before):
    bench.commit([await bench.write([0])])
    if published_before:
        await bench.tables.publish(TOPIC, [0])
    bench.commit([await bench.write([1])])
    resume = await paused_publisher(bench)
    await bench.tables.remove(TOPIC)
    bench.commit([], deleted=True)
    await resume()
    assert bench.backend.list_keys(METADATA) == []


async def test_a_commit_whose_hint_was_never_raised_is_finished_by_the_next(bench):
    for offset in range(2):
        bench.commit([await bench.write([offset])])
        await bench.tables.publish(TOPIC, [0])
    bench.backend.put(METADATA + "version-hint.text", b"1")
    await bench.new_tables().publish(TOPIC, [0])
    assert bench.scan() == [1]


@pytest.mark.parametrize("bench", [1], indirect=True)
async def test_old_metadata_goes_and_an_idle_partition_keeps_its_listing(bench, monkeypatch):
    keep_versions(monkeypatch, 3)
    bench.commit([await bench.write([100], 1)], 1)
    for offset in range(20):
        bench.commit([await bench.write([offset])])
        await bench.tables.publish(TOPIC, [0, 1])
    assert len(bench.backend.list_keys(METADATA)) == 10 * 3 + 2
    assert bench.scan() == [19, 100]


async def test_an_opened_table_stays_readable_for_the_grace_period(bench):
    tables, files = bench.new_tables(grace_ms=3_600_000), []
    for offset in range(versions.VERSIONS_KEPT + 15):
        files.append(await bench.write([offset]))
        bench.commit(files[-1:])
        await tables.publish(TOPIC, [0])
        if offset == 0:
            opened = open_table(bench.location)
    assert opened.scan().to_arrow()["offset"].to_pylist() == [0]
    bench.commit(files[:1])
    await bench.new_tables(grace_ms=0).publish(TOPIC, [0])
    with pytest.raises(FileNotFoundError):
        opened.scan().to_arrow()
    assert bench.scan() == [0]


async def test_a_change_is_published_after_an_outage_and_then_nothing_is_done(bench):
    failures = [Unavailable("the bucket is down")] * 2

    async def flaky():
        if failures:
            raise failures.pop()

    tables, tasks = bench.new_tables(flaky), Tasks()
    tables.start(tasks)
    files = [await bench.write([0])]
    bench.commit(files)
    tables.changed(TOPIC, 0)
    await soon(lambda: bench.backend.get(METADATA + "version-hint.text"))
    await tasks.cancel()
    assert (bench.scan(), failures) == ([0], [])
    before = bench.backend.list_keys(METADATA)
    bench.commit(files)
    await tables.publish(TOPIC, [0, 1])
    assert bench.backend.list_keys(METADATA) == before


async def test_the_state_keeps_its_bytes_and_a_newer_one_stops_the_sweep(bench):
    golden = (
        b'{"format":1,"listings":{"3":{"manifest_version":7,"digest":"d","name":"2-a.avro",'
        b'"number":2,"size_bytes":9,"files":1,"rows":5}}}'
    )
    listing = PartitionListing(
        manifest_version=7, digest="d", name="2-a.avro", number=2, size_bytes=9, files=1, rows=5
    )
    assert formats.encode(TableState(listings={3: listing})) == golden
    await bench.tables.release(TOPIC, 0, bench.commit([]), 0)
    key = METADATA + "v1.metadata.json"
    bench.backend.put(key, re.sub(rb'(format\\":)[12]', rb"\g<1>3", bench.backend.get(key).data))
    with pytest.raises(NewerFormat):
        await bench.tables.release(TOPIC, 0, bench.commit([]), 0)


async def test_files_of_one_name_in_several_partitions_have_their_own_bounds(rig):
    topics = [await rig.create(name, 2) for name in ("first", "second")]
    logs = [topic.partition(number) for topic in topics for number in range(2)]
    for n, log in enumerate(logs):
        await register(log, "JSON", json_object(n="integer"))
        await log.append(b'{"n": %d}' % n)
    await start_typed_offloader(rig)
    await asyncio.gather(*(log.offload() for log in logs))
    assert len({log.manifest.files[0].name for log in logs}) == 1

    def table(log):
        return open_table(rig.objects.url_of(table_key(log.topic.namespace, log.topic.id)))

    def have_all_rows():
        return all(table(topic).scan().count() == 2 for topic in topics)

    await soon(have_all_rows, ignoring=(ValueError, OSError))
    for n, log in enumerate(logs):
        (task,) = table(log).scan(EqualTo("data.n", n)).plan_files()
        assert log.cold.prefix in task.file.file_path
