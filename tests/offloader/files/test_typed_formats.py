"""What the registry and the typed columns store. The golden files are never written again."""

import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.json import decode as json_decode

from brokers.schemas.messages import Link, Proposal
from metadata.store import Put, scan
from offloader.files.typed_copies import restore_schemas
from tests.offloader.typed_bench import NAMESPACE, TOPIC, Bench
from tierlog.errors import Corrupt, NewerFormat
from tierlog.records.row import SCHEMA
from tierlog.schemas.topic import TopicSchema

HERE = Path(__file__).parent
STORED = dict(
    line.split(" ", 1) for line in (HERE / "schemas-format-1.txt").read_text("utf-8").splitlines()
)
"""By key, in the metadata store or in the bucket: schemas of every format, type and state."""
TYPED_FILE = HERE / "typed-format-1.parquet"
"""A value of each of those schemas, a tombstone, and a value that does not convert."""
IN_BUCKET = [key for key in STORED if key.startswith(NAMESPACE)]
IN_METADATA = [key for key in STORED if key not in IN_BUCKET]
HISTORY = (
    '{"format":1,"version":4,"history_version":4,"cluster_format":2,'
    '"right_since":{"100":4,"101":4,"102":4},"named_ids":[]}'
)
DELETED_MS = 1_700_000_000_000


def registrations():
    """Each version's id, subject and proposal, in the order of registration."""
    found = []
    for key in IN_METADATA:
        subject = json.loads(STORED[key])
        for version in subject.get("versions", ()):
            source = json.loads(STORED[f"schemas/{NAMESPACE}/{version['id']}"])
            links = [Link(r["name"], r["subject"], r["version"]) for r in source["references"]]
            proposal = Proposal(source["text"], source["type"], links)
            found.append((version["id"], subject["name"], proposal))
    return sorted(found, key=lambda each: each[0])


@pytest.fixture
async def bench(tmp_path):
    return Bench(tmp_path)


async def lay_out(bench, keys, **changed):
    for key in keys:
        data = changed.get(key, STORED[key]).encode()
        if key in IN_BUCKET:
            bench.backend.put(key, data)
        else:
            await bench.store.transact([], [Put(key, data)])


async def restore(bench):
    await restore_schemas(bench.store, bench.objects, NAMESPACE, [TOPIC])


async def contents(bench):
    found = {i.key: i.value async for page in scan(bench.store, "") for i in page.items}
    found |= {key: bench.backend.get(key).data for key in bench.backend.list_keys("acme/")}
    return {key: bytes(data).decode() for key, data in found.items()}


async def register_all(bench, each, monkeypatch):
    registrar = bench.schemas.registrar
    await registrar.set_level(NAMESPACE, "orders-value", "NONE")
    for _, subject, proposal in each:
        await registrar.register(NAMESPACE, subject, proposal)
        await bench.converters.converter(TOPIC)
    monkeypatch.setattr(type(bench.runtime.clock), "now_ms", lambda _: DELETED_MS)
    await registrar.delete(NAMESPACE, "orders-value", "1", False)
    await bench.converters.converter(TOPIC)


def as_first_released(data):
    """That release had no column for a message that is a part, and rewrote no files for JSON."""
    if '"source":"sku","shape":{"kind":"string"},"id":1041' not in data:
        return data
    data = re.sub(r',\{"source":"sku","shape":\{"kind":"string"\},"id":1041\}', "", data)
    data = re.sub(r'(?<=id":)104[2-9]', lambda found: str(int(found[0]) - 1), data)
    data = data.replace('"history_version":4', '"history_version":0')
    return (
        TopicSchema.encode(json_decode(data, type=TopicSchema)).decode()
        if "crc32c" in data
        else data
    )


async def test_what_is_stored_keeps_its_bytes(bench, monkeypatch):
    await register_all(bench, registrations(), monkeypatch)
    stored = await contents(bench)
    assert stored.pop("column-histories/t1") == HISTORY
    assert {key: as_first_released(data) for key, data in stored.items()} == STORED


@pytest.mark.parametrize("restored", [False, True])
async def test_stored_schemas_keep_their_ids_and_give_the_stored_columns(bench, restored):
    await lay_out(bench, IN_BUCKET if restored else IN_METADATA)
    if restored:
        await restore(bench)
    for schema_id, subject, proposal in registrations():
        version = await bench.schemas.registrar.look_up(NAMESPACE, subject, proposal, deleted=True)
        assert version.id == schema_id
    stored = pq.read_table(TYPED_FILE)
    (raw,) = stored.select(SCHEMA.names).to_batches()
    typed = (await bench.converters.converter(TOPIC)).add_columns(raw)
    # The message `Line` has since got a column of its own.
    *kept, added = typed.schema.field("data").type
    assert (kept, added.name) == (list(stored.schema.field("data").type), "sku")
    rows = stored.to_pylist()
    # And one bad field no longer costs a value the rest.
    (odd,) = (row for row in rows if row["value"] == b'{"n": "two"}')
    odd |= {"data": dict.fromkeys(field.name for field in kept), "data_type": "Visit"}
    assert pa.table(typed).cast(stored.schema).to_pylist() == rows


def newer(key):
    return {key: STORED[key].replace('"format":1', '"format":3', 1)}


@pytest.mark.parametrize("key", IN_METADATA)
async def test_a_newer_record_is_refused_by_name_and_left_alone(bench, key):
    await lay_out(bench, STORED, **newer(key))
    with pytest.raises(NewerFormat, match=f"{key} has format version 3"):
        await bench.converters.converter(TOPIC)
    assert await contents(bench) == STORED | newer(key)


@pytest.mark.parametrize("key", IN_BUCKET)
async def test_restore_refuses_a_newer_or_damaged_copy_by_name(bench, key):
    await lay_out(bench, IN_BUCKET, **newer(key))
    with pytest.raises(NewerFormat, match=f"{key} has format version 3"):
        await restore(bench)
    await lay_out(bench, [key], **{key: STORED[key].replace('"id":', '"id":9', 1)})
    with pytest.raises(Corrupt, match=f"{key} is damaged"):
        await restore(bench)


@pytest.mark.parametrize("key", [f"{NAMESPACE}/schemas/registry", f"{NAMESPACE}/t1/schema"])
async def test_a_newer_copy_is_never_overwritten(bench, key):
    await lay_out(bench, STORED, **newer(key))
    with pytest.raises(NewerFormat, match=key):
        await bench.converters.converter(TOPIC)
    assert bench.backend.get(key).data.decode() == newer(key)[key]
