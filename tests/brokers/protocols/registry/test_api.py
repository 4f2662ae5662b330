import asyncio
import base64
import json
import uuid
from unittest import mock

import fastavro
import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
)
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from brokers.schemas.messages import Proposal
from brokers.schemas.service import Schemas
from metadata.connect import open_metadata
from tests.brokers.protocols.registry.clients import avro, http, refusal, succeed
from tests.offloader.typed_bench import TOPIC, Bench
from tests.tierlog.schemas.samples import optional, record
from tierlog.runtime.system import system_runtime
from tierlog.schemas.errors import InvalidSchema


@pytest.fixture
def registry(empty_registry):
    return empty_registry


V1 = record(n="int")
V2 = optional(V1, "note", "string")


def test_a_schema_has_one_id_and_a_version_in_each_subject(registry):
    odd = "a/b c%2F{é}?.proto"
    assert [registry.register_schema("s", avro(each)) for each in (V1, V2, V1)] == [1, 2, 1]
    assert registry.register_schema(odd, Schema(json.dumps(V2, indent=2, sort_keys=True))) == 2
    assert registry.get_subjects() == [odd, "s"]
    assert registry.get_subjects(subject_prefix="a") == registry.get_subjects(limit=1) == [odd]
    assert registry.get_versions("s") == [1, 2]
    assert registry.get_latest_version("s").schema_id == 2
    assert registry.lookup_schema(odd, avro(V2)).version == 1
    assert json.loads(registry.get_schema(1).schema_str) == V1
    assert [(v.subject, v.version) for v in registry.get_schema_versions(2)] == [(odd, 1), ("s", 2)]
    assert registry.get_subjects_by_schema_id(1) == ["s"]
    assert registry.get_schema_types() == ["AVRO", "JSON", "PROTOBUF"]


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ({"type": "string"}, "string"),
        (record("shop.Order", n={"type": "int"}), record("Order", n="int") | {"namespace": "shop"}),
        (record("s.A", a=record("s.B"), b="s.B"), record("s.A", a=record("B"), b={"type": "B"})),
    ],
)
def test_two_spellings_of_an_avro_schema_are_one_schema(registry, written, sent):
    schema_id = registry.register_schema("a", avro(written))
    assert registry.lookup_schema("a", avro(sent)).schema_id == schema_id
    assert [registry.register_schema(subject, avro(sent)) for subject in "ab"] == [schema_id] * 2
    assert registry.get_versions("a") == [1]


def test_what_only_java_can_parse_comes_back_in_a_spelling_for_all(registry):
    colour = {"type": "enum", "name": "Farbe", "symbols": ["ROT"]}
    text = "/* ours */" + json.dumps(record("my-shop.Größe", a={"type": "Farbe"}, b=colour))
    stored = registry.get_schema(registry.register_schema("a", Schema(text, "AVRO")))
    assert fastavro.parse_schema(json.loads(stored.schema_str))["name"] == "my-shop.Größe"


async def test_an_invalid_default_is_refused_unless_the_registry_has_it_already(tmp_path):
    bench = Bench(tmp_path)
    schema = record() | {"fields": [{"name": "n", "type": "int", "default": None}]}
    with pytest.raises(InvalidSchema, match="the default of the field n"):
        await bench.register(schema, "AVRO")
    with mock.patch("brokers.schemas.registrar.check_flawless"):
        schema_id = await bench.register(schema, "AVRO")
    assert await bench.register(schema, "AVRO") == schema_id
    assert [field.name for field in (await bench.converters.converter(TOPIC)).fields[0].type] == [
        "n"
    ]


def test_the_schemas_are_listed_and_a_descriptor_reads_as_text(server):
    base = f"/registry/namespaces/tests/{uuid.uuid4().hex}"
    file = FileDescriptorProto(name="visit.proto", syntax="proto3")
    file.message_type.add(name="Visit").field.add(name="page", number=1, type=9, label=1)
    descriptor = {"schema": base64.b64encode(file.SerializeToString()).decode()}
    proto = {"schemaType": "PROTOBUF"}
    for subject, body in [
        *(("a", {"schema": json.dumps(v)}) for v in (V1, V2)),
        ("b", descriptor | proto),
    ]:
        succeed(server, "POST", f"{base}/subjects/{subject}/versions", body)

    def ids(query):
        return [each["id"] for each in succeed(server, "GET", f"{base}/schemas?{query}")]

    queries = ["", "subjectPrefix=a", "latestOnly=true", "offset=1&limit=1"]
    assert [ids(query) for query in queries] == [[1, 2, 3], [1, 2], [2, 3], [2]]
    text = 'syntax = "proto3";\n\nmessage Visit {\n  string page = 1;\n}\n'
    listed = {"subject": "b", "version": 1, "id": 3, "schema": text} | proto
    listed["guid"] = succeed(server, "GET", f"{base}/schemas/ids/3")["guid"]
    assert succeed(server, "GET", f"{base}/schemas")[2] == listed
    assert succeed(server, "POST", f"{base}/subjects/b", {"schema": text} | proto) == listed
    succeed(server, "DELETE", f"{base}/subjects/a")
    assert (ids(""), ids("deleted=true")) == ([3], [1, 2, 3])


def test_refusals_have_confluents_numbers(registry):
    registry.register_schema("s", avro(V1))
    assert refusal(registry.get_latest_version, "other") == 40401
    assert refusal(registry.get_version, "s", 2) == 40402
    assert refusal(registry.get_schema, 2) == 40403
    assert refusal(registry.lookup_schema, "s", avro(V2)) == 40403
    assert refusal(registry.get_compatibility, "s") == 40408
    assert refusal(registry.register_schema, "s", avro(record(n="string"))) == 409
    assert refusal(registry.register_schema, "s", Schema("{}", "JSON")) == 409
    assert refusal(registry.register_schema, "s", Schema("{")) == 42201
    assert refusal(registry.register_schema, "t", avro("Event", ("Event", "s", 9))) == 42201
    assert refusal(registry.get_version, "s", 0) == 42202
    assert refusal(registry.set_compatibility, "s", "SIDEWAYS") == 42203
    assert refusal(registry.register_schema, "x" * 513, avro(V1)) == 42208
    assert registry.get_subjects() == ["s"]


@pytest.mark.parametrize(
    ("level", "accepted"),
    [
        ("NONE", ["same", "added", "dropped", "retyped"]),
        ("BACKWARD", ["same", "dropped", "retyped"]),
        ("BACKWARD_TRANSITIVE", ["same", "dropped"]),
        ("FORWARD", ["same", "added", "retyped"]),
        ("FORWARD_TRANSITIVE", ["same", "added"]),
        ("FULL", ["same", "retyped"]),
        ("FULL_TRANSITIVE", ["same"]),
    ],
)
def test_each_level_compares_in_its_direction(registry, level, accepted):
    registry.register_schema("s", avro(V2))
    registry.register_schema("s", avro(V1))
    registry.set_compatibility("s", level)
    changes = {
        "same": optional(V1, "other", "int"),
        "added": record(n="int", must="int"),
        "dropped": record(),
        "retyped": optional(V1, "note", "int"),
    }
    check = registry.test_compatibility_all_versions
    assert [name for name, schema in changes.items() if check("s", avro(schema))] == accepted


def test_a_subject_follows_the_namespaces_level_until_it_has_its_own(registry):
    other = avro(record(n="string"))
    assert registry.test_compatibility("s", avro(V1))
    registry.register_schema("s", avro(V1))
    assert (registry.get_compatibility(), registry.test_compatibility("s", other)) == (
        "BACKWARD",
        False,
    )
    registry.set_compatibility(level="NONE")
    registry.set_compatibility("s", "FULL")
    assert not registry.test_compatibility("s", other, 1)
    registry.delete_config("s")
    assert registry.register_schema("s", other) == 2


def test_a_deleted_schema_stays_readable_by_id_until_deleted_for_good(registry):
    registry.register_schema("s", avro(V1))
    registry.register_schema("s", avro(V2))
    assert refusal(registry.delete_version, "s", 2, permanent=True) == 40407
    assert registry.delete_version("s", 2) == 2
    assert refusal(registry.delete_version, "s", 2) == 40406
    assert (registry.get_versions("s"), registry.get_versions("s", deleted=True)) == ([1], [1, 2])
    assert registry.register_schema("s", avro(V2)) == 2
    assert refusal(registry.delete_subject, "s", permanent=True) == 40405
    assert registry.delete_subject("s") == [1, 3]
    assert refusal(registry.delete_subject, "s") == 40404
    assert (registry.get_subjects(), registry.get_subjects(deleted=True)) == ([], ["s"])
    assert json.loads(registry.get_schema(1).schema_str) == V1
    assert registry.delete_subject("s", permanent=True) == [1, 2, 3]
    assert refusal(registry.get_schema, 1) == 40403
    assert registry.register_schema("s", avro(record(x="string"))) == 3


def test_a_version_cannot_be_deleted_while_another_refers_to_it(registry):
    registry.register_schema("part", avro(V1))
    whole = registry.register_schema("whole", avro(record("W", e="Event"), ("Event", "part", 1)))
    assert registry.get_schema(whole).references == [SchemaReference("Event", "part", 1)]
    assert registry.get_referenced_by("part", 1) == [whole]
    assert refusal(registry.delete_subject, "part") == 42206
    registry.delete_subject("whole")
    registry.delete_subject("part")
    assert refusal(registry.delete_subject, "part", permanent=True) == 42206


@pytest.mark.parametrize(
    ("path", "body", "number"),
    [
        ("subjects/s/versions", b"not json", 400),
        ("subjects/s/versions", b'{"schema": "\xff"}', 400),
        ("subjects/s/versions", {"schema": '"int"', "schemaType": "XML"}, 400),
        ("subjects/s/versions", {"schema": '"int"', "ruleSet": {"domainRules": [{}]}}, 42205),
        ("subjects/s/versions", {"schema": '"int"', "id": 7}, 42205),
        ("subjects/%00/versions", {"schema": '"int"'}, 42208),
        ("namespaces/a/b%2Fc/subjects/s/versions", {"schema": '"int"'}, 400),
        ("exporters", {}, 404),
    ],
)
def test_a_bad_request_gets_a_clear_refusal(server, path, body, number):
    status, reply = http(server, "POST", f"/registry/{path}", body)
    assert (status, reply["error_code"]) == (int(str(number)[:3]), number)


async def test_brokers_that_register_at_once_agree_on_the_ids(etcd):
    runtime = system_runtime()
    store = await open_metadata(etcd, runtime)

    async def register_all(order):
        registrar = Schemas(runtime, store).registrar
        schemas = {n: Proposal(json.dumps(record(f"R{n}"))) for n in order}
        return {n: await registrar.register("a/b", f"s{n}", each) for n, each in schemas.items()}

    try:
        first, *others = await asyncio.gather(*map(register_all, ["0123", "3210", "2031"]))
    finally:
        await store.close()
    assert others == [first, first]
    assert sorted(first.values()) == [1, 2, 3, 4]


def test_what_tools_ask_first(server, registry):
    roots = ("/registry", "/registry/", registry.path, registry.path + "/")
    assert [succeed(server, "GET", root) for root in roots] == [{}] * 4
    assert registry.get_contexts() == ["."]


def test_normalize_makes_the_order_of_protobuf_fields_a_spelling(server, registry):
    one, other = (
        Schema(f'syntax = "proto3"; message M {{ {fields} }}', "PROTOBUF")
        for fields in ("int32 a = 1; string b = 2;", "string b = 2; int32 a = 1;")
    )
    assert registry.register_schema("s", one) == 1
    assert refusal(registry.lookup_schema, "s", other) == 40403
    assert registry.lookup_schema("s", other, normalize_schemas=True).schema_id == 1
    assert registry.register_schema("s", other, normalize_schemas=True) == 1

    config = f"{registry.path}/config"
    assert succeed(server, "PUT", config, {"normalize": True}) == {"normalize": True}
    assert succeed(server, "GET", config) == {"compatibilityLevel": "BACKWARD", "normalize": True}
    succeed(server, "PUT", f"{config}/exact", {"normalize": False})
    assert [registry.register_schema(subject, other) for subject in ("s", "exact")] == [1, 2]
    succeed(server, "DELETE", config)
    assert succeed(server, "GET", config) == {"compatibilityLevel": "BACKWARD"}
