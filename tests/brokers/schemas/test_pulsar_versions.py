"""A topic's Pulsar schemas, through the functions that the binary protocol calls."""

import asyncio
import io
import json
from types import SimpleNamespace

import fastavro
import pytest
from google.protobuf import api_pb2, descriptor_pb2, descriptor_pool, message_factory, text_format
from msgspec import json as fast_json
from msgspec.structs import replace

from brokers.access.caller import Anyone, Caller
from brokers.protocols.pulsar import schemas
from brokers.protocols.pulsar.schemas import IncompatibleSchema
from brokers.schemas.errors import Refusal
from brokers.schemas.messages import Proposal
from brokers.schemas.pulsar_history import REGISTRY_VERSIONS
from brokers.schemas.pulsar_versions import PULSAR_SCHEMA_BYTES_MAX
from metadata.topics.pulsar_subjects import pulsar_subject
from metadata.topics.topic import Mirrored
from offloader.files.typed_copies import restore_schemas
from tests.offloader.conftest import bare_rig, store_url  # noqa: F401
from tests.offloader.typed_bench import Bench
from tests.offloader.typed_rig import register, start_typed_offloader
from tests.tierlog.schemas.samples import filled, json_object, optional, record
from tierlog.errors import Unauthenticated
from tierlog.names import DEFAULT_NAMESPACE as HERE
from tierlog.records.plain import Record
from tierlog.schemas.pulsar.info import Kind, Native, SchemaInfo, joined

ONE = record(n="int")
TWO = optional(ONE, "note", "string")
OTHER = record(n="string")
FILES = [
    'name: "geo/point.proto" package: "geo" syntax: "proto2" message_type { name: "Point" '
    'field { name: "x" number: 4 type: TYPE_SINT32 label: LABEL_OPTIONAL } }',
    'name: "trip.proto" package: "cab" syntax: "proto3" dependency: "geo/point.proto" '
    'message_type { name: "Unused" } message_type { name: "Fleet" nested_type { name: "Trip" '
    'field { name: "to" number: 2 type: TYPE_MESSAGE type_name: ".geo.Point" '
    "label: LABEL_OPTIONAL } } }",
]


def sent(kind, data=b"", **properties):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    pairs = [SimpleNamespace(key=key, value=value) for key, value in properties.items()]
    return SimpleNamespace(name="sent", schema_data=data, type=int(kind), properties=pairs)


def native(message, *files):
    listed = descriptor_pb2.FileDescriptorSet(file=files).SerializeToString()
    return sent(Kind.PROTOBUF_NATIVE, fast_json.encode(Native(listed, message, "trip.proto")))


def key_value(value, encoding):
    types = {"key.schema.type": "STRING", "value.schema.type": "AVRO"}
    data = joined(b"", json.dumps(value).encode())
    return sent(Kind.KEY_VALUE, data, **types, **{"kv.encoding.type": encoding})


def avro_bytes(schema, value):
    fastavro.schemaless_writer(out := io.BytesIO(), schema, value)
    return out.getvalue()


def trip_files():
    return [text_format.Parse(text, descriptor_pb2.FileDescriptorProto()) for text in FILES]


class Client:
    def __init__(self, log):
        self.log, self.core, self.topic = log, log.rig.broker.core, log.topic

    async def producer(self, schema, caller=None):
        return await schemas.for_producer(self.core, caller or Anyone(), self.topic, schema)

    async def consumer(self, schema):
        await schemas.for_consumer(self.core, Anyone(), self.topic, schema)

    async def find(self, version=None):
        return await schemas.find(self.core, Anyone(), self.topic, version)

    @property
    def framings(self):
        return schemas.framings(self.core, self.topic)

    async def typed(self, schema, *payloads):
        """The filled fields of each payload's row in Parquet."""
        version = await self.producer(schema)
        headers = (("__value_schema_id", self.framings[version]),)
        await start_typed_offloader(self.log.rig)
        await self.log.offload(*(Record(None, each, headers) for each in payloads))
        rows = self.log.rows("data", "data_error")[-len(payloads) :]
        return [error or filled(data) for data, error in rows]


@pytest.fixture
async def rig(bare_rig):  # noqa: F811
    await bare_rig.start()
    return bare_rig


@pytest.fixture
async def client(rig):
    return Client(await rig.create("orders"))


async def test_every_type_comes_back_as_it_was_sent(rig):
    plain = set(Kind) - {Kind.NONE, Kind.AUTO_CONSUME, Kind.EXTERNAL}
    special = {kind: sent(kind, ONE, a="é") for kind in (Kind.AVRO, Kind.JSON, Kind.PROTOBUF)}
    special[Kind.KEY_VALUE] = key_value(ONE, "INLINE")
    special[Kind.PROTOBUF_NATIVE] = native("cab.Fleet.Trip", *trip_files())
    for kind in plain:
        client = Client(await rig.create(kind.name))
        schema = special.get(kind) or sent(kind, b"\xff\0", **{"$ref": "#/nowhere"})
        assert await client.find() is None
        assert [await client.producer(schema), await client.producer(schema)] == [0, 0]
        properties = {each.key: each.value for each in schema.properties}
        same = SchemaInfo(
            name="sent", schema_data=schema.schema_data, type=kind, properties=properties
        )
        assert await client.find() == await client.find(0) == (0, same)
        assert await client.find(1) is None


@pytest.mark.parametrize("kind", [Kind.AVRO, Kind.JSON])
async def test_versions_must_read_one_another(client, kind):
    assert await client.producer(None) is None
    assert await client.producer(sent(kind, ONE)) == 0
    before = client.framings
    assert await client.producer(sent(kind, json.dumps(ONE, indent=2).encode())) == 0
    assert client.framings is before
    assert await client.producer(sent(kind, TWO)) == 1
    assert await client.producer(sent(kind, ONE)) == 0
    assert client.framings == {0: b"\0\0\0\0\1", 1: b"\0\0\0\0\2"}
    for schema, why in (
        (sent(kind, OTHER), "string cannot read int"),
        (sent(kind, record(n="long")), "that version cannot read it"),
        (sent(Kind.STRING), f"it is STRING, and that version is {kind.name}"),
    ):
        for attach in (client.producer, client.consumer):
            with pytest.raises(IncompatibleSchema, match=why):
                await attach(schema)
    await client.consumer(sent(kind, optional(ONE, "more", "int")))
    await client.consumer(sent(Kind.AUTO_CONSUME))
    assert (await client.find())[0] == 1 and await client.producer(None) is None


async def test_the_level_is_the_subjects_or_else_the_namespaces(client):
    core = client.core
    await client.producer(sent(Kind.AVRO, ONE))
    await core.schemas.pulsar.set_level(HERE, "BACKWARD")
    assert await client.producer(sent(Kind.AVRO, record(n="long"))) == 1
    await core.schemas.registrar.set_level(HERE, "orders-value", "NONE")
    assert await client.producer(sent(Kind.STRING)) == 2
    await core.schemas.registrar.set_mode(HERE, None, "READONLY")
    assert await client.producer(sent(Kind.STRING)) == 2
    with pytest.raises(IncompatibleSchema, match="READONLY"):
        await client.producer(sent(Kind.INT8))


async def test_of_rival_first_schemas_one_wins_and_the_others_leave_no_trace(client):
    rivals = [sent(Kind.JSON, record(n=kind)) for kind in ("int", "string", "boolean")]
    found = await asyncio.gather(*map(client.producer, rivals), return_exceptions=True)
    assert sorted(map(str, map(type, found))) == sorted(map(str, [int, *[IncompatibleSchema] * 2]))
    registry = await client.core.schemas.registries.load(HERE)
    assert len(registry.subject("orders-value").versions) == 1


async def test_a_consumer_gives_its_schema_only_to_an_unused_topic(rig, client):
    await client.consumer(sent(Kind.STRING))
    assert (await client.find())[1].type is Kind.STRING
    used = Client(await rig.create("used"))
    await used.log.append(b"from Kafka")
    await used.consumer(sent(Kind.STRING))
    assert await used.find() is None


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        (sent(Kind.AVRO, b"{"), "JSON"),
        (sent(Kind.JSON, b"\xff"), "not UTF-8"),
        (sent(Kind.KEY_VALUE, b"\0\0\0\x09x"), "ends inside its key"),
        (sent(Kind.KEY_VALUE, joined(b"", b""), **{"key.schema.type": "X"}), "no schema type 'X'"),
        (sent(Kind.PROTOBUF_NATIVE, b"[]"), "not a PROTOBUF_NATIVE schema"),
        (native("cab.Fleet.Trip", trip_files()[1]), "lacks the file 'geo/point.proto'"),
        (native("cab.Nothing", *trip_files()), "has no message cab.Nothing"),
        (sent(Kind.PROTOBUF, ONE, __PARSING_INFO__="{"), "bad property"),
        (sent(Kind.STRING, b"x" * PULSAR_SCHEMA_BYTES_MAX), "may have"),
        (sent(Kind.AUTO_CONSUME), "cannot have a schema of type"),
        (sent(99), "no schema type 99"),
        (sent(Kind.STRING, a=b"\xff"), "must be UTF-8"),
    ],
)
async def test_a_bad_schema_is_refused_with_its_cause(client, schema, why):
    with pytest.raises(IncompatibleSchema, match=why):
        await client.producer(schema)
    assert await client.find() is None


async def test_it_takes_a_grant(client):
    with pytest.raises(Unauthenticated):
        await client.producer(sent(Kind.STRING), Caller())


async def test_avro_gets_columns_even_with_a_default_that_java_refuses(client):
    flawed = {**ONE, "fields": [{"name": "n", "type": "int", "default": None}]}
    assert await client.typed(sent(Kind.AVRO, flawed), avro_bytes(ONE, {"n": 4})) == [{"n": 4}]


async def test_the_value_of_a_separated_pair_gets_columns(rig, client):
    assert await client.typed(key_value(ONE, "SEPARATED"), b"\x08") == [{"n": 4}]
    with pytest.raises(IncompatibleSchema, match="in the value, n: type mismatch"):
        await client.producer(key_value(OTHER, "SEPARATED"))
    inline = Client(await rig.create("inline"))
    await inline.producer(key_value(ONE, "INLINE"))
    assert inline.framings == {}


async def test_json_gets_columns_whatever_a_client_makes_of_times_and_enums(client):
    part = record("Part", size=["null", "double"], inner=["null", "Part"])
    schema = record(
        parts={"type": "array", "items": part},
        first=["null", "Part"],
        at={"type": "long", "logicalType": "timestamp-millis"},
        color={"type": "enum", "name": "Color", "symbols": ["RED"]},
        name="string",
    )
    value = {"parts": [{"size": 1.5}], "first": {"size": 2}, "at": 1.25, "color": 1, "name": None}
    (row,) = await client.typed(sent(Kind.JSON, schema), json.dumps(value).encode())
    assert (row["parts"][0]["size"], row["first"]["size"]) == (1.5, 2)
    assert (row["at"], row["color"]) == ("1.25", "1")


async def test_a_nested_message_with_an_import_gets_columns(client):
    files, pool = trip_files(), descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    trip = message_factory.GetMessageClass(pool.FindMessageTypeByName("cab.Fleet.Trip"))
    payload = trip(to={"x": -3}).SerializeToString()
    assert await client.typed(native("cab.Fleet.Trip", *files), payload) == [{"to": {"x": -3}}]
    assert await client.producer(native("cab.Fleet.Trip", *files[::-1], files[0])) == 0
    with pytest.raises(IncompatibleSchema, match=r"cab\.Unused"):
        await client.producer(native("cab.Unused", *files))


async def test_protobuf_gets_columns_only_if_its_numbers_are_known(rig, client):
    described = record("Method", name="string", response_streaming="boolean", options="bytes")
    numbers = [
        {"number": 1, "name": "name", "type": "STRING", "label": "LABEL_OPTIONAL"},
        {"number": 5, "name": "response_streaming", "type": "BOOL", "label": "LABEL_OPTIONAL"},
        {"number": 6, "name": "options", "type": "MESSAGE", "label": "LABEL_OPTIONAL"},
    ]
    schema = sent(Kind.PROTOBUF, described, __PARSING_INFO__=json.dumps(numbers))
    payloads = [api_pb2.Method(name="a", response_streaming=True), api_pb2.Method(name="b")]
    assert await client.typed(schema, *(each.SerializeToString() for each in payloads)) == [
        {"name": "a", "response_streaming": True},
        {"name": "b", "response_streaming": False},
    ]
    bare = Client(await rig.create("bare"))
    assert await bare.producer(sent(Kind.PROTOBUF, described)) == 0 and bare.framings == {}


async def test_protobuf_without_numbers_takes_those_of_its_registered_message(rig, client):
    text = 'syntax = "proto3"; message A { int32 other = 1; } '
    text += "message Method { bool response_streaming = 5; string name = 1; }"
    schema_id = await register(client.log, "PROTOBUF", text)
    schema = sent(Kind.PROTOBUF, record("Method", response_streaming="boolean", name="string"))
    payload = api_pb2.Method(name="a", response_streaming=True).SerializeToString()
    [row] = await client.typed(schema, payload)
    assert row == {"name": "a", "response_streaming": True}
    # A record of another protocol still comes under the registered schema's version.
    named = [version for version, each in client.framings.items() if each == client.framings[0]]
    assert named == [2 * REGISTRY_VERSIONS + schema_id, 0]
    await client.core.schemas.pulsar.delete(client.topic)
    assert (await client.find())[0] == REGISTRY_VERSIONS + schema_id

    other = Client(await rig.create("other"))
    await register(other.log, "PROTOBUF", text)
    assert await other.producer(sent(Kind.PROTOBUF, record("B", name="string"))) == 0
    assert 0 not in other.framings


async def test_the_registrys_schemas_are_versions_too(client):
    first = await register(client.log, "AVRO", ONE)
    version, info = await client.find()
    assert (version, json.loads(info.schema_data)) == (REGISTRY_VERSIONS + first, ONE)
    assert client.framings == {version: first.to_bytes(5)}
    with pytest.raises(IncompatibleSchema):
        await client.consumer(sent(Kind.AVRO, OTHER))
    assert await client.producer(sent(Kind.AVRO, ONE)) == 0
    assert client.framings[0] == first.to_bytes(5) and (await client.find())[0] == 0
    second = await register(client.log, "AVRO", TWO)
    assert (await client.find())[0] == REGISTRY_VERSIONS + second
    assert await client.find(version) == (version, info)


async def test_the_registrys_json_and_protobuf_are_described(rig, client):
    await register(client.log, "JSON", json_object(n="integer", **{"a-b": "string"}))
    described = fastavro.parse_schema(json.loads((await client.find())[1].schema_data))
    assert [(f["name"], f["type"]) for f in described["fields"]] == [("n", ["null", "long"])]
    assert await client.producer(sent(Kind.STRING)) == 0
    await client.consumer(sent(Kind.STRING))

    other = Client(await rig.create("other"))
    text = 'syntax = "proto3"; import "google/protobuf/timestamp.proto"; message A {} '
    text += "message B { google.protobuf.Timestamp at = 1; }"
    schema_id = await register(other.log, "PROTOBUF", text)
    assert Native.of((await other.find())[1]).root_message_type_name == "A"
    version, info = await other.find(2 * REGISTRY_VERSIONS + schema_id)
    assert other.framings[version] == schema_id.to_bytes(5) + b"\2\2"
    assert Native.of(info).root_message_type_name == "B"
    assert "google/protobuf/timestamp.proto" in Native.of(info).files()


async def test_after_a_deletion_any_schema_may_come_and_old_versions_still_read(client):
    await client.producer(sent(Kind.AVRO, ONE))
    await client.core.schemas.pulsar.delete(client.topic)
    assert await client.find() is None and (await client.find(0))[0] == 0
    assert await client.producer(sent(Kind.AVRO, OTHER)) == 1


async def test_versions_follow_their_topic_and_end_with_it(rig, client):
    await client.producer(sent(Kind.INT64))
    await client.core.topics.delete(HERE, "orders")
    assert await Client(await rig.create("orders")).find() is None
    client.topic = await client.core.topics.undelete(HERE, "orders", "older")
    assert (await client.find())[1].type is Kind.INT64
    await start_typed_offloader(rig)
    await client.core.topics.delete(HERE, "older")
    await client.core.topics.purge(HERE, "older", 60)
    assert not (await client.core.schemas.registries.load(HERE)).subjects


async def test_the_registrys_routes_cannot_change_them(client):
    await client.producer(sent(Kind.STRING))
    registrar, name = client.core.schemas.registrar, pulsar_subject(client.topic)
    with pytest.raises(Refusal, match="only through Pulsar's"):
        await registrar.delete(HERE, name, None, False)
    with pytest.raises(Refusal, match="only through Pulsar's"):
        await registrar.register(HERE, name, Proposal("{}", "JSON"))


async def test_versions_come_back_from_the_bucket(rig, client, store_url):  # noqa: F811
    await client.producer(sent(Kind.AVRO, ONE, owner="sales"))
    await client.typed(sent(Kind.AVRO, TWO), avro_bytes(TWO, {"n": 1}))
    restored = Bench(store_url)
    await restore_schemas(restored.store, restored.objects, HERE, [client.topic])
    history = await restored.schemas.pulsar.history(client.topic)
    assert history == await client.core.schemas.pulsar.history(client.topic)
    assert [each.version for each in history.live()] == [0, 1]
    await restored.store.close()


async def test_a_mirrored_topic_takes_no_new_schema(client):
    await client.producer(sent(Kind.AVRO, ONE))
    client.topic = replace(client.topic, mirror="m")
    await client.consumer(sent(Kind.AVRO, TWO))
    with pytest.raises(Mirrored):
        await client.producer(sent(Kind.AVRO, TWO))
