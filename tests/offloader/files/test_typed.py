import asyncio

import pytest
from msgspec.structs import replace

from brokers.schemas.messages import Link
from metadata.topics.topic import load_topic
from offloader.files.typed_copies import (
    IDS_SKIPPED_BY_RESTORE,
    copy_topic_schema,
    restore_schemas,
)
from tests.harness.topics import create_topic
from tests.harness.waiting import soon
from tests.offloader.typed_bench import NAMESPACE, TOPIC, Bench
from tests.tierlog.schemas.samples import json_object, record
from tierlog.cold.backend import UnusableStore
from tierlog.errors import NewerFormat
from tierlog.runtime.tasks import Tasks
from tierlog.schemas.topic import TopicSchema

SCHEMA_KEY = "acme/shop/t1/schema"


@pytest.fixture
async def bench(tmp_path):
    return Bench(tmp_path)


def names(converter):
    return [field.name for field in converter.fields[0].type]


def stored_schema(bench):
    return TopicSchema.decode(bench.backend.get(SCHEMA_KEY).data, SCHEMA_KEY)


async def test_a_topic_without_a_schema_writes_nothing(bench):
    assert await bench.converters.converter(TOPIC) is None
    assert bench.backend.list_keys("acme/") == []


async def test_a_topic_takes_the_subjects_named_after_it_and_those_it_lists(bench):
    subjects = ["orders-value", "orders-shop.B", "shop.C", "orders-key", "orders-eu-value"]
    for subject, letter in zip(subjects, "ABCDE", strict=True):
        await bench.register(record(f"shop.{letter}", **{letter: "int"}), "AVRO", subject)
    assert names(await bench.converters.converter(TOPIC)) == ["A", "B"]
    listing = replace(TOPIC, config={"value.schema.subjects": "shop.C, absent"})
    assert names(await bench.converters.converter(listing)) == ["A", "B", "C"]


async def test_a_deleted_schema_counts_only_for_topics_that_could_have_used_it(bench):
    await bench.register(json_object(old="string"))
    await bench.schemas.registrar.delete(NAMESPACE, "orders-value", None, False)
    await bench.register(json_object(new="string"))
    later = replace(TOPIC, id="t2", created_ms=bench.runtime.clock.now_ms())
    assert names(await bench.converters.converter(TOPIC)) == ["old", "new"]
    assert names(await bench.converters.converter(later)) == ["new"]


async def test_offloaders_agree_on_the_columns_and_the_bucket_never_goes_back(bench):
    await bench.register(json_object(a="integer"))
    old = await bench.converters.converter(TOPIC)
    await bench.register(json_object(b="string", a="integer"))
    racers = await asyncio.gather(*(bench.new_converters().converter(TOPIC) for _ in range(4)))
    await copy_topic_schema(bench.objects, SCHEMA_KEY, old.schema)
    assert stored_schema(bench).version == 2
    assert all(converter.schema == stored_schema(bench) for converter in racers)


async def test_a_damaged_copy_is_replaced_and_a_newer_one_is_left_alone(bench):
    await bench.register(json_object(a="integer"))
    bench.backend.put(SCHEMA_KEY, b"{")
    assert (await bench.converters.converter(TOPIC)).schema == stored_schema(bench)
    bench.backend.put(SCHEMA_KEY, b'{"format":3}')
    with pytest.raises(NewerFormat):
        await bench.new_converters().converter(TOPIC)


async def test_nothing_is_written_to_the_bucket_of_another_cluster(bench):
    async def foreign():
        raise UnusableStore("another cluster's")

    await bench.register(json_object(a="integer"))
    with pytest.raises(UnusableStore):
        await bench.new_converters(foreign).converter(TOPIC)
    assert bench.backend.list_keys("acme/") == []


async def test_a_rewrite_of_history_wakes_the_topics_upkeep(bench):
    await create_topic(bench.store, TOPIC)
    await bench.register(json_object(a="integer"))
    assert (await bench.converters.converter(TOPIC)).schema.columns.history_version == 0
    created = await load_topic(bench.store, NAMESPACE, TOPIC.name)
    await bench.new_converters().converter(TOPIC)
    assert await load_topic(bench.store, NAMESPACE, TOPIC.name) == created
    await bench.schemas.topics.apply_to_history(TOPIC)
    assert (await bench.converters.converter(TOPIC)).schema.columns.history_version == 1
    assert (await load_topic(bench.store, NAMESPACE, TOPIC.name)).revision > created.revision


async def test_the_registry_is_copied_without_any_offload(bench):
    tasks = Tasks()
    await bench.converters.start(tasks)
    await bench.register("string", "AVRO", "anything")
    await soon(lambda: bench.backend.get("acme/shop/schemas/registry"))
    await tasks.cancel()
    assert bench.backend.get("acme/shop/schemas/1")


async def fill(bench):
    await bench.register(record("Part", n="int"), "AVRO", "parts/one")
    await bench.register(record(p="Part"), "AVRO", references=[Link("Part", "parts/one", 1)])
    await bench.schemas.registrar.set_level(NAMESPACE, "orders-value", "FULL")
    return await bench.converters.converter(TOPIC)


async def test_restore_keeps_ids_and_columns_and_reissues_no_id(bench, tmp_path):
    before = await fill(bench)
    for permanent in (False, True):
        await bench.schemas.registrar.delete(NAMESPACE, "orders-value", None, permanent)
    await bench.converters.converter(TOPIC)
    subjects = (await bench.schemas.registries.load(NAMESPACE)).subjects
    uncopied_id = await bench.register("long", "AVRO", "lost")

    new = Bench(tmp_path)
    for _ in range(2):
        await restore_schemas(new.store, new.objects, NAMESPACE, [TOPIC])
    assert (await new.schemas.registries.load(NAMESPACE)).subjects == subjects
    assert (await new.converters.converter(TOPIC)).schema == before.schema
    assert await new.register(record("Part", n="int"), "AVRO", "parts/one") == 1
    assert await new.register("int", "AVRO", "next") == uncopied_id + IDS_SKIPPED_BY_RESTORE
