"""A mirror's schemas come from the registry of a second tierlog."""

import asyncio
import json
import uuid

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from msgspec.structs import replace

from brokers.mirrors import source_registry
from brokers.mirrors.schemas import REVISITS_MAX, SchemaCopier
from brokers.schemas.messages import Proposal
from brokers.schemas.service import Schemas
from metadata.store import Delete
from metadata.topics.topic import topic_key
from offloader.backup.restore.topics import restore_topics
from offloader.catalog.names import publish_name
from offloader.files.typed_copies import restore_schemas
from tests.brokers.protocols.registry.clients import succeed
from tests.harness.cluster import Standalone
from tests.offloader.conftest import bare_rig, store_url  # noqa: F401
from tests.offloader.rig import becomes
from tests.offloader.typed_bench import Bench
from tests.offloader.typed_rig import register, start_typed_offloader
from tests.tierlog.schemas.samples import avro_value, json_object, record
from tierlog.errors import Unavailable
from tierlog.names import DEFAULT_NAMESPACE as HERE
from tierlog.records.plain import Record

CENTS, YEARS, TEXT = record(cents="int"), record(years="int"), record(s="string")
FOREIGN = "the record was mirrored, and its schema has not come from the mirror's source"


class Source:
    """An empty registry."""

    def __init__(self, server):
        self._server, self._path = server, f"/registry/namespaces/tests/{uuid.uuid4().hex}"
        self.url = server.http_url + self._path
        self.call("PUT", "/config", {"compatibility": "NONE"})

    def call(self, method, path, body=None):
        return succeed(self._server, method, self._path + path, body)

    def add(self, subject, schema, **more):
        body = {"schema": schema if isinstance(schema, str) else json.dumps(schema), **more}
        return self.call("POST", f"/subjects/{subject}/versions", body)["id"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Standalone(tmp_path_factory.mktemp("source")) as running:
        yield running


@pytest.fixture
def source(server):
    return Source(server)


@pytest.fixture
async def rig(bare_rig):  # noqa: F811
    await bare_rig.start()
    return bare_rig


@pytest.fixture
async def session():
    async def count(*_):
        trace.requests.append(None)

    trace = aiohttp.TraceConfig()
    trace.on_request_start.append(count)
    trace.requests = []
    async with aiohttp.ClientSession(trace_configs=[trace]) as opened:
        yield opened


@pytest.fixture
def copier(rig, session, source):
    return SchemaCopier(rig.broker.schemas, session, source.url, "m")


async def held(rig):
    registry = await rig.broker.schemas.registries.load(HERE)
    return {(s, v.number): (v.id, v.deleted_ms is None) for s, v in registry.all_versions()}


async def change(log, **fields):
    await log.rig.broker.topics.update(HERE, log.topic.name, lambda old: replace(old, **fields))


async def mirrored(rig, *records, mirror="m", **settings):
    """A topic as its mirror would have left it, with its records in the bucket."""
    log = await rig.create("orders", **settings)
    await log.append(*records)
    await change(log, mirror=mirror)
    await start_typed_offloader(rig)
    await log.offload()
    return log


def filled(log):
    """Each row's fields, or its error. None while the files have no typed columns."""
    if not all(file.schema_version for file in log.manifest.files):
        return None
    rows = log.rows("data", "data_error")
    return [error or {k: v for k, v in data.items() if v is not None} for data, error in rows]


async def test_all_that_the_records_may_name_comes_under_its_ids(rig, source, copier):
    source.add("other-value", record(x="int"))
    source.add("parts-value", record("Part", n="int"))
    source.add("parts-value", record("Part", unused="int"))
    links = [{"name": "Part", "subject": "parts-value", "version": 1}]
    source.add("orders-value", CENTS)
    source.add("orders-value", record(part="Part"), references=links)
    source.call("DELETE", "/subjects/orders-value/versions/1")
    source.add("orders-key", '"string"')
    source.add("orders-shop.Paid", record("shop.Paid", n="int"))
    source.add("shop.Opened", record("shop.Opened", n="int"))
    source.add("geo%2Fa.proto", 'syntax = "proto3"; message A {}', schemaType="PROTOBUF")
    source.call("DELETE", "/subjects/orders-key")
    await rig.broker.schemas.registrar.set_mode(HERE, None, "READONLY")

    assert await copier.copy(HERE, ["orders"]) == {}
    assert await held(rig) == {
        ("parts-value", 1): (2, True),
        ("orders-value", 1): (4, False),
        ("orders-value", 2): (5, True),
        ("orders-key", 1): (6, False),
        ("orders-shop.Paid", 1): (7, True),
        ("shop.Opened", 1): (8, True),
        ("geo/a.proto", 1): (9, True),
    }
    source.call("DELETE", "/subjects/shop.Opened")
    source.call("DELETE", "/subjects/orders-key?permanent=true")
    await copier.copy(HERE, ["orders"])
    now = await held(rig)
    assert (now["shop.Opened", 1], now["orders-key", 1]) == ((8, False), (6, False))


async def test_with_many_subjects_a_call_stays_cheap_and_finds_a_new_version(
    rig, source, copier, session
):
    topics = [f"t{number:02}" for number in range(4 * REVISITS_MAX)]
    for topic in topics:
        source.add(f"{topic}-value", CENTS)
    await copier.copy(HERE, topics)
    before = await rig.broker.schemas.registries.load(HERE)
    requests = session.trace_configs[0].requests
    requests.clear()
    await copier.copy(HERE, topics)
    assert len(requests) == 2 + 3 * REVISITS_MAX
    await SchemaCopier(rig.broker.schemas, session, source.url, "m").copy(HERE, topics)
    assert await rig.broker.schemas.registries.load(HERE) == before

    source.add("t39-value", YEARS)
    await copier.copy(HERE, topics)
    assert (await held(rig))["t39-value", 2] == (2, True)
    for topic in topics:
        source.add(f"{topic}-value", YEARS)
    await copier.copy(HERE, topics, everything=True)
    assert len(await held(rig)) == 2 * len(topics)


async def test_two_brokers_may_copy_at_once(rig, source, copier, session):
    for number in range(10):
        source.add(f"t{number % 3}-value", record(f"R{number}", n="int"))
    other = SchemaCopier(Schemas(rig.runtime, rig.store), session, source.url, "m")
    calls = (each.copy(HERE, ["t0", "t1", "t2"]) for each in (copier, other))
    assert await asyncio.gather(*calls) == [{}, {}]
    assert sorted(schema_id for schema_id, _ in (await held(rig)).values()) == [*range(1, 11)]


async def test_a_clash_stops_the_topics_that_it_may_concern(rig, source, copier):
    for subject, schema in (("a", YEARS), ("b", TEXT), ("c", record(c="int"))):
        await rig.broker.schemas.registrar.register(HERE, subject, Proposal(json.dumps(schema)))
    source.add("orders-key", CENTS)
    source.add("Part", record("Part", n="int"))
    source.add("same-value", record(c="int"))
    links = [{"name": "Part", "subject": "Part", "version": 1}]
    source.add("user-value", record(part="Part"), references=links)

    stopped = await copier.copy(HERE, ["orders", "same", "user", "by-record-name"])
    assert stopped.keys() == {"orders", "user", "by-record-name"}
    assert stopped["orders"] == (
        "subject 'orders-key' cannot be copied: id 1 of subject 'orders-key' belongs to another "
        "schema here: version 1 of subject 'a'"
    )
    assert "id 2 of subject 'Part'" in stopped["user"]
    assert {subject for subject, _ in await held(rig)} == {"a", "b", "c", "same-value"}
    assert await copier.copy(HERE, ["orders", "same", "user", "by-record-name"]) == stopped


async def test_a_subject_that_begins_again_clashes_until_it_is_removed_here(rig, source, copier):
    source.add("orders-value", CENTS)
    await copier.copy(HERE, ["orders"])
    for query in ("", "?permanent=true"):
        source.call("DELETE", "/subjects/orders-value" + query)
    source.add("orders-value", YEARS)
    assert "is schema 1 here" in (await copier.copy(HERE, ["orders"]))["orders"]
    for permanent in (False, True):
        await rig.broker.schemas.registrar.delete(HERE, "orders-value", None, permanent)
    assert await copier.copy(HERE, ["orders"]) == {}
    assert await held(rig) == {("orders-value", 1): (2, True)}


async def test_ids_that_are_given_out_here_keep_clear_of_the_sources(rig, source, copier):
    await copier.copy(HERE, ["orders"])
    await rig.broker.schemas.registrar.register(HERE, "local", Proposal(json.dumps(YEARS)))
    source.add("orders-value", CENTS)
    assert await copier.copy(HERE, ["orders"]) == {}


async def test_records_that_come_before_their_schemas_are_typed_later(rig, source, copier):
    by_guid = source.call("POST", "/subjects/Other/versions", {"schema": json.dumps(TEXT)})
    header = ("__value_schema_id", b"\1" + uuid.UUID(by_guid["guid"]).bytes)
    values = [avro_value(2, CENTS, {"cents": 5}), avro_value(3, YEARS, {"years": 6})]
    log = await mirrored(rig, *values, Record(None, b"\2x", (header,)))
    source.add("orders-value", CENTS)
    source.call("DELETE", "/subjects/orders-value")
    await copier.copy(HERE, ["orders"])
    await becomes(lambda: (filled(log) or [])[:2], [{"cents": 5}, FOREIGN])
    source.add("orders-value", YEARS)
    await copier.copy(HERE, ["orders"])
    await becomes(lambda: filled(log)[:2], [{"cents": 5}, {"years": 6}])
    await change(log, config={"value.schema.subjects": "Other"})
    await copier.copy(HERE, ["orders"])
    await becomes(lambda: filled(log), [{"cents": 5}, {"years": 6}, {"s": "x"}])


async def test_a_schema_that_is_here_already_types_records_only_once_it_is_compared(
    rig, source, copier
):
    log = await mirrored(rig, avro_value(1, CENTS, {"cents": 5}))
    await register(log, "AVRO", CENTS)
    await becomes(lambda: filled(log), [FOREIGN])
    source.add("orders-value", CENTS)
    await copier.copy(HERE, ["orders"])
    await becomes(lambda: filled(log), [{"cents": 5}])


@pytest.mark.parametrize("copies", ["with a clash", "never", "for another mirror"])
async def test_a_mirrored_record_never_has_the_local_schema_of_its_id(rig, source, copier, copies):
    mirror = "other" if copies == "for another mirror" else "m"
    log = await mirrored(rig, avro_value(1, CENTS, {"cents": 5}), mirror=mirror)
    assert await register(log, "AVRO", YEARS) == 1
    source.add("orders-value", CENTS if copies == "with a clash" else YEARS)
    if copies != "never":
        assert bool(await copier.copy(HERE, ["orders"])) == (copies == "with a clash")
    await becomes(lambda: filled(log), [FOREIGN])

    await change(log, mirror="", promoted_ms=rig.clock.now_ms())
    await log.offload(avro_value(1, YEARS, {"years": 6}))
    await becomes(lambda: filled(log), [FOREIGN, {"years": 6}])
    await log.offload(compact=True)
    assert filled(log) == [FOREIGN, {"years": 6}]


async def test_a_first_schema_after_the_promotion_leaves_mirrored_ids_alone(rig):
    log = await mirrored(rig, b'{"n": 1}', b'\0\0\0\0\1{"n": 2}', b"\0")
    await change(log, mirror="", promoted_ms=rig.clock.now_ms())
    assert await register(log, "JSON", json_object(n="integer")) == 1
    await becomes(lambda: (filled(log) or [])[:2], [{"n": 1}, FOREIGN])


async def test_restore_keeps_what_mirrored_records_may_name(rig, source, copier, store_url):  # noqa: F811
    source.add("orders-value", CENTS)
    log = await mirrored(rig, avro_value(1, CENTS, {"cents": 5}))
    await copier.copy(HERE, ["orders"])
    await becomes(lambda: filled(log), [{"cents": 5}])
    new = Bench(store_url)
    await restore_schemas(new.store, new.objects, HERE, [log.topic])
    schema = (await new.schemas.topics.resolve(log.topic)).schema
    assert schema.columns.provenance.schema_ids == (1,)


@pytest.mark.parametrize("was_promoted", [False, True])
async def test_a_restored_topic_without_a_schema_knows_its_mirrored_records(rig, was_promoted):
    log = await mirrored(rig, avro_value(1, CENTS, {"cents": 5}))
    if was_promoted:
        await change(log, mirror="", promoted_ms=rig.clock.now_ms())
    await rig.stop_offloaders()
    await publish_name(rig.context(), HERE, "orders")
    await rig.store.transact([], [Delete(topic_key(HERE, "orders"))])
    (found,) = (await restore_topics(rig.context(), [], 0))[HERE]
    (arrival,) = log.rows("arrival")
    assert not found.topic.mirror and found.topic.was_mirrored(arrival.timestamp() * 1000)


def serving(replies):
    """A registry with these replies by path, for what a tierlog would never send."""

    async def answer(request):
        reply = replies.get(request.path, web.Response(status=404))
        return reply if isinstance(reply, web.Response) else web.json_response(reply)

    app = web.Application()
    app.router.add_get("/{rest:.*}", answer)
    return TestServer(app, host="127.0.0.1")


def only_version(subject, schema_id, **fields):
    version = {"id": schema_id, "schema": json.dumps(CENTS)} | fields
    return {f"/subjects/{subject}/versions": [1], f"/subjects/{subject}/versions/1": version}


async def test_a_schema_that_cannot_be_held_is_named_and_stops_nothing(rig, session):
    circle = [{"name": "R", "subject": "circle-value", "version": 1}]
    replies = {
        **only_version("bad-value", 1, schema="{"),
        **only_version("ruled-value", 2, ruleSet={"domainRules": [{"type": "ENCRYPT"}]}),
        **only_version("circle-value", 3, references=circle),
        **only_version("tagged-value", 4, metadata={"properties": {"owner": "sales"}}),
        **only_version("orders-value", 5),
        **only_version(":.eu:orders-value", 5, schema=json.dumps(YEARS)),
    }
    replies["/subjects"] = [path.split("/")[2] for path in replies if path.endswith("/1")]
    log = await mirrored(rig, avro_value(5, YEARS, {"years": 6}))
    async with serving(replies) as other:
        copier = SchemaCopier(rig.broker.schemas, session, str(other.make_url("/")), "m")
        assert await copier.copy(HERE, ["bad", "ruled", "circle", "tagged", "orders"]) == {}
    assert copier.skipped.keys() == {"bad-value", "ruled-value", "circle-value", "orders-value"}
    assert await held(rig) == {("tagged-value", 1): (4, True), ("orders-value", 1): (5, True)}
    await becomes(lambda: filled(log), [FOREIGN])


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ({"status": 401, "text": "secret"}, "refuses the mirror's credentials"),
        ({"status": 302, "headers": {"Location": "/secret"}}, "redirect"),
        ({"status": 500, "text": "secret"}, "HTTP 500"),
        ({"status": 404}, "check its URL"),
        ({"text": "<html>secret"}, "does not answer as a schema registry"),
        ({"text": " " * 2000}, "more than 1000 bytes"),
        (None, "cannot be reached"),
    ],
)
async def test_a_source_that_fails_is_unavailable(tmp_path, session, monkeypatch, reply, words):
    monkeypatch.setattr(source_registry, "REGISTRY_REPLY_BYTES_MAX", 1000)
    async with serving({"/subjects": web.Response(**reply or {}), "/secret": []}) as other:
        url = other.make_url("/").with_user("secret").with_password("secret")
        copier = SchemaCopier(Bench(tmp_path).schemas, session, str(url), "m")
        if reply is None:
            await other.close()
        with pytest.raises(Unavailable, match=words) as caught:
            await copier.copy(HERE, ["orders"])
    assert "secret" not in str(caught.value) and caught.value.__cause__ is None
