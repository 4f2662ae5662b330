"""The offloader rewrites stale files unasked."""

import math
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from metadata.cluster.identity import CLUSTER_KEY, Cluster
from metadata.store import Put
from metadata.topics.columns import columns_key
from tests.brokers.protocols.registry.clients import succeed, table_rows
from tests.harness.cluster import Standalone
from tests.harness.waiting import eventually
from tests.offloader.rig import becomes
from tests.offloader.typed_bench import TOPIC, Bench
from tests.offloader.typed_rig import register, start_typed_offloader
from tests.tierlog.schemas.samples import avro_value, framed, json_object, optional, record
from tierlog import formats
from tierlog.cold.documents import decode_document
from tierlog.cold.manifest import Manifest
from tierlog.schemas.topic import TOP_FIELD_IDS

RELEASED = Path(__file__).with_name("typed-standalone-format-1.tar.gz")
"""The data folder of the first release's `standalone`, with a topic for each of its faults."""
SECOND = datetime(1970, 1, 1, 0, 0, 1)
HOUR = {"starts": 3_600_000, "starts_micros": 3_600_000_000}
MENDED = {
    "units": [HOUR | {"at": 1000, "at_local_timestamp": SECOND}] * 2,
    "floats": [
        {"x": x, "wide": "0.00000000"} for x in (5.0, pytest.approx(math.nan, nan_ok=True), 5.0)
    ],
    "renamed": [
        {"amount": 5, "cents": 5, "currency": "EUR"},
        {"amount": None, "cents": 7, "currency": "NOK"},
    ],
    "nullable": [{"value": {"n": 7}, "n": 7}],
    "json": [
        {"id": 1, "at": datetime(2025, 1, 31, 8, tzinfo=UTC), "free": None},
        {"id": 2, "at": None, "free": "1.000000000000000001"},
    ],
    "late": [{"n": 1}],
}


def test_the_files_of_the_first_release_are_mended(tmp_path):
    with tarfile.open(RELEASED) as archive:
        archive.extractall(tmp_path / "data", filter="data")

    with Standalone(tmp_path) as server:

        def mended_file(topic):
            topic_id = succeed(server, "GET", f"/v1/topics/{topic}")["id"]
            folder = Path(server.store_url, "public/default", topic_id, "0")
            (file,) = decode_document(
                (folder / "manifest.json").read_bytes(), Manifest, topic
            ).files
            return file.trusted_version and folder / file.name

        files = {topic: eventually(lambda t=topic: mended_file(t)) for topic in MENDED}
        assert {t: pq.read_table(file)["data"].to_pylist() for t, file in files.items()} == MENDED
        group = pq.read_metadata(files["floats"]).row_group(0).to_dict()
        (x,) = (column for column in group["columns"] if column["path_in_schema"] == "data.x")
        assert (x["is_stats_set"], x["has_dictionary_page"]) == (False, False)
        eventually(
            lambda: (
                {t: [row.get("data") for row in table_rows(server, t)] for t in MENDED} == MENDED
            ),
            ignoring=(OSError, ValueError),
        )


async def test_an_idle_topic_is_typed_when_its_schema_comes_or_names_more(rig):
    await start_typed_offloader(rig)
    log = await rig.create()
    await log.offload(b'{"a": 1, "b": 2}', evict=True)
    for fields, data in (("a", {"a": 1}), ("ab", {"a": 1, "b": 2})):
        await register(log, "JSON", json_object(**dict.fromkeys(fields, "integer")))
        await becomes(lambda: log.manifest.files[0].schema_version, len(fields))
        assert log.rows("data") == [data]


async def test_records_are_typed_when_the_schema_that_they_name_joins_the_topic(rig):
    await start_typed_offloader(rig)
    log, paid = await rig.create(), record("Paid", cents="int")
    await register(log, "AVRO", record(n="int"))
    value = avro_value(await register(log, "AVRO", paid, "Paid"), paid, {"cents": 5})
    await log.offload(value, framed(2**31, b"only begins with a zero"), evict=True)
    (file,) = log.manifest.files

    await register(log, "AVRO", optional(record(n="long"), "note", "string"))
    await log.offload(compact=True)
    assert log.manifest.files == (file,)
    await log.alter(value_schema_subjects="Paid")
    await becomes(lambda: log.rows("data"), [{"n": None, "note": None, "cents": 5}, None])


@pytest.fixture
async def bench(tmp_path):
    return Bench(tmp_path)


async def test_a_schema_that_arrives_while_a_file_is_written_makes_it_stale(bench):
    await bench.register(record(n="int"), "AVRO")
    old = await bench.converters.converter(TOPIC)
    file = await bench.write(range(1), value=[framed(2, b"")])
    await bench.register(record("Other"), "AVRO", "orders-Other")
    assert (await bench.converters.converter(TOPIC)).is_current(file)
    await bench.converters.note_written(TOPIC, old)
    assert not (await bench.converters.converter(TOPIC)).is_current(file)
    assert (await bench.converters.history(TOPIC)).wrong_fields(
        file.trusted_version
    ) == TOP_FIELD_IDS


async def test_a_version_that_the_first_release_made_leaves_no_older_file_current(bench):
    await bench.register(record(n="int"), "AVRO")
    file = await bench.write(range(1))
    columns = replace((await bench.converters.converter(TOPIC)).schema.columns, version=2)
    await bench.store.transact([], [Put(columns_key(TOPIC.id), formats.encode(columns))])
    assert not (await bench.converters.converter(TOPIC)).is_current(file)


@pytest.mark.parametrize(
    ("cluster_format", "names"), [(1, ["at", "at_local_timestamp", "value"]), (2, ["at"])]
)
async def test_until_the_upgrade_older_servers_find_their_columns(bench, cluster_format, names):
    cluster = Cluster(format=cluster_format, id="c", created_ms=0)
    await bench.store.transact([], [Put(CLUSTER_KEY, formats.encode(cluster))])
    at = {"type": "long", "connect.name": "io.debezium.time.Timestamp"}
    await bench.register(["null", record(at=at)], "AVRO")
    schema = (await bench.converters.converter(TOPIC)).schema
    assert [field.name for field in schema.columns.data.fields] == names
    assert schema.encode().startswith(b'{"format":%d,' % cluster_format)


async def test_versions_count_in_their_subjects_order_whatever_their_ids(bench):
    renamed = record() | {"fields": [{"name": "b", "type": "int", "aliases": ["a"]}]}
    await bench.register(renamed, "AVRO", "elsewhere")
    ids = [await bench.register(schema, "AVRO") for schema in (record(a="int"), renamed)]
    assert (await bench.converters.converter(TOPIC)).schema.columns.schema_ids == (*ids,) == (2, 1)
