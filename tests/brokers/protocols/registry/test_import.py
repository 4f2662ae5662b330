"""Modes, and schemas under the ids that another registry gave them."""

import json
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from brokers.schemas.errors import Refusal
from brokers.schemas.messages import Proposal
from brokers.schemas.service import Schemas
from metadata.cluster.identity import CLUSTER_KEY, Cluster
from metadata.store import Put, Unchanged
from offloader.deletion.namespace_removal import _empty_registry
from offloader.files.typed_copies import restore_schemas
from tests.brokers.protocols.registry.clients import (
    avro,
    create,
    http,
    offload,
    produce,
    refusal,
    succeed,
    table_rows,
)
from tests.offloader.typed_bench import NAMESPACE, TOPIC, Bench
from tests.tierlog.schemas.samples import avro_value, record
from tierlog import formats

LARGEST = 2**31 - 1
NUMBER, TEXT, FLAG = record(n="int"), record(s="string"), record(f="boolean")


@pytest.fixture
def registry(empty_registry):
    return empty_registry


@pytest.fixture
def send(server, registry):
    """Confluent's Python client cannot send an id."""

    def send(subject, schema, schema_id, version=None, **more):
        body = {"schema": json.dumps(schema), "id": schema_id, "version": version, **more}
        _, reply = http(server, "POST", f"{registry.path}/subjects/{subject}/versions", body)
        return {name: each for name, each in reply.items() if name != "guid"}

    return send


def test_a_subjects_mode_comes_before_the_namespaces(server, registry):
    assert (registry.get_global_mode(), refusal(registry.get_mode, "s")) == ("READWRITE", 40409)
    assert refusal(registry.update_mode, "s", "SOMETIMES") == 42204
    assert refusal(registry.delete_mode, "s") == 40401
    assert registry.update_global_mode("readonly") == "READONLY"
    inherited = succeed(server, "GET", f"{registry.path}/mode/s?defaultToGlobal=true")
    assert inherited == {"mode": "READONLY"}
    assert registry.update_mode("s", "READWRITE") == registry.get_mode("s") == "READWRITE"
    assert (registry.get_subjects(), registry.register_schema("s", avro(NUMBER))) == ([], 1)
    assert refusal(registry.register_schema, "other", avro(NUMBER)) == 42205
    registry.update_global_mode("READONLY_OVERRIDE")
    assert refusal(registry.delete_subject, "s") == 42205
    assert succeed(server, "DELETE", f"{registry.path}/mode") == {"mode": "READONLY_OVERRIDE"}
    assert (registry.delete_mode("s"), registry.get_global_mode()) == ("READWRITE", "READWRITE")


def test_read_only_refuses_every_change_and_still_serves_producers(registry, send):
    registry.register_schema("s", avro(NUMBER))
    registry.update_global_mode("READONLY")
    assert registry.register_schema("s", avro(NUMBER)) == 1
    assert refusal(registry.register_schema, "s", avro(TEXT)) == 42205
    assert refusal(registry.delete_version, "s", 1) == 42205
    assert refusal(registry.set_compatibility, "s", "NONE") == 42205
    assert send("s", TEXT, 9)["error_code"] == 42205


def test_import_mode_takes_force_beside_other_schemas_and_takes_only_ids(registry, send):
    registry.register_schema("used", avro(NUMBER))
    assert refusal(registry.update_global_mode, "IMPORT") == 42205
    assert refusal(registry.update_mode, "used", "IMPORT") == 42205
    registry.update_mode("new", "IMPORT")
    assert refusal(registry.register_schema, "new", avro(TEXT)) == 42205
    assert (send("new", TEXT, 5), send("used", TEXT, 5)["error_code"]) == ({"id": 5}, 42205)
    registry.update_global_mode("IMPORT", force=True)
    assert send("used", TEXT, 5) == send("used", TEXT, 5) == {"id": 5}
    assert registry.get_versions("used") == [1, 2]


def test_whatever_another_registry_holds_can_be_imported(registry, send):
    part = record("Part", n="int")
    links = [{"name": "Part", "subject": "part", "version": 4}]
    registry.update_global_mode("IMPORT")
    assert send("part", part, 70, 4) == {"id": 70}
    registry.delete_version("part", 4)
    held = [("a", 9, LARGEST, TEXT), ("a", 2, 40, NUMBER), ("b", 1, 40, NUMBER), ("b", 3, 7, TEXT)]
    for subject, version, schema_id, schema in held * 2:
        assert send(subject, schema, schema_id, version) == {"id": schema_id}
    assert send("c", record(part="Part"), 8, 1, references=links) == {"id": 8}

    for subject, version, schema_id, schema in held:
        assert registry.get_version(subject, version).schema_id == schema_id
        assert json.loads(registry.get_schema(schema_id).schema_str) == schema
    assert (registry.get_versions("a"), registry.get_latest_version("a").version) == ([2, 9], 9)
    assert registry.get_schema(8).references[0].version == 4
    registry.update_global_mode("READWRITE")
    assert registry.register_schema("b", avro(TEXT)) == 7
    assert registry.register_schema("d", avro(FLAG)) == 71


def test_a_clash_is_named_and_changes_nothing(server, registry, send):
    registry.update_global_mode("IMPORT")
    send("a", NUMBER, 5, 1)
    send("gone", FLAG, 6, 1)
    registry.delete_subject("gone")
    registry.delete_subject("gone", permanent=True)
    before = succeed(server, "GET", f"{registry.path}/schemas?deleted=true")
    for reply, words in [
        (send("b", TEXT, 5, 1), "id 5 of subject 'b' belongs to another schema here: version 1 of"),
        (send("a", TEXT, 9, 1), "version 1 of subject 'a' is schema 5 here"),
        (send("b", TEXT, 6, 1), "one that was deleted"),
        (send("b", TEXT, LARGEST + 1), "an id is a number from 1"),
    ]:
        assert reply["error_code"] == 42205 and words in reply["message"]
    assert send("b", TEXT, 9, LARGEST + 1)["error_code"] == 42202
    assert succeed(server, "GET", f"{registry.path}/schemas?deleted=true") == before
    assert send("b", FLAG, 9) == {"id": 9}


def test_records_that_name_imported_ids_get_their_columns(server, topic):
    create(server, topic)
    with SchemaRegistryClient({"url": f"{server.http_url}/registry"}) as client:
        client.update_mode(f"{topic}-value", "IMPORT")
    for schema_id, schema in ((LARGEST, NUMBER), (100_007, TEXT)):
        body = {"schema": json.dumps(schema), "id": schema_id}
        succeed(server, "POST", f"/registry/subjects/{topic}-value/versions", body)
    values = [avro_value(LARGEST, NUMBER, {"n": 1}), avro_value(100_007, TEXT, {"s": "x"})]
    produce(server, topic, values)
    offload(server, topic)
    rows = table_rows(server, topic)
    assert [row["data"] for row in rows] == [{"n": 1, "s": None}, {"n": None, "s": "x"}]


async def imported(bench, schemas, subject="orders-value"):
    registrar = bench.schemas.registrar
    await registrar.set_mode(NAMESPACE, subject, "IMPORT")
    for schema_id, schema in schemas.items():
        await registrar.register(NAMESPACE, subject, Proposal(json.dumps(schema), id=schema_id))


async def test_new_ids_step_over_imported_ones(tmp_path):
    bench = Bench(tmp_path)
    await imported(bench, {2**29 - 1: NUMBER, 2**29: TEXT, 2**29 + 1: FLAG})
    assert await bench.register(record(x="long"), "AVRO", "other") == 2**29 + 2


async def test_restore_brings_back_imported_ids_and_modes(tmp_path):
    old, new = Bench(tmp_path), Bench(tmp_path)
    await imported(old, {LARGEST: NUMBER, 40: TEXT})
    schema = (await old.converters.converter(TOPIC)).schema
    await restore_schemas(new.store, new.objects, NAMESPACE, [TOPIC])
    registry, restored, _ = await new.schemas.topics.resolve(TOPIC)
    assert (restored.sources, registry.mode_of("orders-value")) == (schema.sources, "IMPORT")
    assert await new.register(FLAG, "AVRO", "other") == 1041


async def test_an_id_of_a_deleted_namespace_is_not_served_from_a_cache(tmp_path, monkeypatch):
    async def claimed(*_):
        pass

    monkeypatch.setattr("offloader.deletion.namespace_removal.check_claim", claimed)
    bench = Bench(tmp_path)
    other = Schemas(bench.runtime, bench.store).registries
    context = SimpleNamespace(store=bench.store, objects=bench.objects, cluster_id="")
    for schema in (NUMBER, TEXT):
        await imported(bench, {LARGEST: schema})
        await bench.converters.converter(TOPIC)
        registry = await other.load(NAMESPACE)
        assert json.loads((await other.sources(NAMESPACE, [LARGEST]))[LARGEST].text) == schema
        await _empty_registry(context, registry, Unchanged("absent", 0))
        assert await bench.objects.list_keys(f"{NAMESPACE}/schemas/") == [
            f"{NAMESPACE}/schemas/registry"
        ]


async def test_a_cluster_of_format_1_has_no_modes(tmp_path):
    bench = Bench(tmp_path)
    cluster = formats.encode(Cluster(id="c", created_ms=0))
    await bench.store.transact([], [Put(CLUSTER_KEY, cluster)])
    with pytest.raises(Refusal, match="tierlog upgrade"):
        await imported(bench, {5: NUMBER})
