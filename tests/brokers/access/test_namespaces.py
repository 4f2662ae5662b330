"""Two tenants use the same names, and neither meets the other."""

import json

import pytest
from kafka.protocol import admin, consumer, metadata, producer

from tests.brokers.access.secured import OURS, THEIRS
from tests.brokers.protocols.kafka.wire import batch_of, values
from tests.harness.waiting import soon
from tierlog.records.plain import Record, encode_batch

UNKNOWN_TOPIC, TOPIC_DENIED, INVALID_TXN_STATE, UNKNOWN_PRODUCER = 3, 29, 48, 49


@pytest.fixture
async def pair(server):
    for namespace in (OURS, THEIRS):
        await server.topic("orders", namespace)
    return [await server.user("admin", home=namespace) for namespace in (OURS, THEIRS)]


async def test_topics_and_groups(server, pair):
    await server.topic("ours-alone")
    kind = consumer.OffsetCommitRequest.OffsetCommitRequestTopic
    position = kind.OffsetCommitRequestPartition(partition_index=0, committed_offset=1)
    async with server.kafka(pair[0]) as ours, server.kafka(pair[1]) as theirs:
        for wire, value in ((ours, b"ours"), (theirs, b"theirs")):
            assert (await wire.produce("orders", batch_of(value))).base_offset == 0
            assert values(await wire.fetch("orders", 0)) == [value]
        listed = await theirs.call(metadata.MetadataRequest(topics=None))
        assert [topic.name for topic in listed.topics] == ["orders"]
        assert (await theirs.fetch("ours-alone", 0)).error_code == UNKNOWN_TOPIC
        topics = [kind(name="orders", partitions=[position])]
        await ours.call(consumer.OffsetCommitRequest(group_id="g", topics=topics))
        for login, wire, count in ((pair[0], ours, 1), (pair[1], theirs, 0)):
            offsets = await wire.call(consumer.OffsetFetchRequest(group_id="g", topics=None))
            assert len(offsets.topics) == count
            assert len((await wire.call(admin.ListGroupsRequest())).groups) == count
            assert len((await server.do("GET", "/v1/groups", login=login))["groups"]) == count


async def test_a_producers_id_is_of_no_use_in_another_namespace(server, pair):
    init = producer.InitProducerIdRequest(transactional_id="w", transaction_timeout_ms=60_000)
    async with server.kafka(pair[0]) as ours, server.kafka(pair[1]) as theirs:
        own_id = (await ours.call(init)).producer_id
        who = {"transactional_id": "w", "producer_id": own_id, "producer_epoch": 0}
        add = producer.AddPartitionsToTxnRequest(
            v3_and_below_topics=[("orders", [0])],
            **{f"v3_and_below_{name}": value for name, value in who.items()},
        )
        await ours.call(add)
        assert (await theirs.call(admin.ListTransactionsRequest())).transaction_states == []
        assert (await theirs.call(init)).producer_id != own_id
        abort = await theirs.call(producer.EndTxnRequest(committed=False, **who))
        assert abort.error_code == UNKNOWN_PRODUCER

        def batch(epoch):
            fields = {"producer_id": own_id, "producer_epoch": epoch, "base_sequence": 0}
            return bytes(
                encode_batch([Record(None, b"v", (), 1)], transactional=True, **fields).data
            )

        for epoch in (0, 1):
            assert (await theirs.produce("orders", batch(epoch))).error_code == INVALID_TXN_STATE
        assert (await ours.produce("orders", batch(0))).error_code == 0
        # On a connection that is older than the one on which the other tenant named this producer.
        assert (await ours.call(producer.EndTxnRequest(committed=True, **who))).error_code == 0


async def test_subscriptions_dead_letters_schemas_and_erasures(server, pair):
    ours, theirs = pair
    path = "/v1/topics/orders/subscriptions/s"
    settings = {"type": "shared", "max_deliveries": 1, "dead_letter_topic": "dead"}
    await server.topic("dead", THEIRS)
    await server.do("PUT", path, settings, ours)
    assert (await server.http(theirs, "GET", path)).status == 404
    await server.do("POST", "/v1/topics/orders/records", {"records": [{"value": "v"}]}, ours)
    await server.do("PUT", f"{path}/consumers/c", login=ours)
    got = await server.do("POST", f"{path}/consumers/c/receive", {"wait_ms": 20_000}, ours)
    nack = {"ids": [got["messages"][0]["id"]], "delay_ms": 0}
    await server.do("POST", f"{path}/consumers/c/nack", nack, ours)

    async def dead_letters(login):
        return (await server.do("GET", "/v1/topics/dead/partitions/0/records", login=login))[
            "records"
        ]

    await soon(lambda: dead_letters(ours))
    assert await dead_letters(theirs) == []

    schema = {"schema": json.dumps("string")}
    number = (await server.do("POST", "/registry/subjects/a-value/versions", schema, ours))["id"]
    assert await server.do("GET", "/registry/subjects", login=theirs) == []
    assert (await server.http(theirs, "GET", f"/registry/schemas/ids/{number}")).status == 404

    await server.do("POST", "/v1/topics", {"name": "k", "config": {"key.index": "true"}}, ours)
    erasure = await server.do("POST", "/v1/topics/k/erasures", {"key": "a-person"}, ours)
    assert (await server.http(theirs, "GET", f"/v1/erasures/{erasure['id']}")).status == 404
    entry = (await server.audit(ours))[-1]
    assert (entry["action"], entry["target"], entry["detail"]) == ("erase", "k", erasure["id"])
    assert "a-person" not in str(entry)


async def test_a_narrowed_grant_hides_other_topics_and_reaches_none_by_a_detour(server, pair):
    ada = await server.user("consume", topics="ord*")
    await server.topic("payroll")
    listed = await server.do("GET", "/v1/topics", login=ada)
    assert [topic["name"] for topic in listed["topics"]] == ["orders"]
    reset = {"topic": "payroll", "offset": 0}
    await server.do("POST", "/v1/group/reset?name=g", reset, pair[0])
    assert (await server.do("GET", "/v1/group?name=g", login=ada))["positions"] == []
    detour = {"type": "shared", "max_deliveries": 1, "dead_letter_topic": "payroll"}
    assert (
        await server.http(ada, "PUT", "/v1/topics/orders/subscriptions/s", detour)
    ).status == 403
    async with server.kafka(ada) as wire:
        listed = await wire.call(metadata.MetadataRequest(topics=None))
        assert [topic.name for topic in listed.topics] == ["orders"]
        offsets = await wire.call(consumer.OffsetFetchRequest(group_id="g", topics=None))
        assert offsets.topics == []


async def test_only_an_admin_creates_a_topic_by_asking_for_it(server, pair):
    kind = metadata.MetadataRequest
    request = kind(topics=[kind.MetadataRequestTopic(name="new")], allow_auto_topic_creation=True)
    for login, code in ((await server.user("produce"), UNKNOWN_TOPIC), (pair[0], 0)):
        async with server.kafka(login) as wire:
            assert (await wire.call(request)).topics[0].error_code == code
    assert [entry["target"] for entry in await server.audit(pair[0])] == ["new"]


@pytest.mark.parametrize(
    ("topics", "subject", "status"),
    [
        ("orders", "orders-value", 200),
        ("orders", "orders-key", 200),
        ("orders", "orders-eu", 200),
        ("orders", "payroll-value", 403),
        ("orders-*", "orders-eu", 403),
    ],
)
async def test_a_schema_takes_a_grant_on_the_topic_that_it_is_for(server, topics, subject, status):
    ada = await server.user("produce", topics=topics)
    body = {"schema": json.dumps({"type": "record", "name": "eu", "fields": []})}
    path = f"/registry/subjects/{subject}/versions"
    assert (await server.http(ada, "POST", path, body)).status == status


async def test_the_audit_log_takes_only_known_settings(server, pair):
    change = {"config": {"segment.ms": "9000", "sasl.jaas.config": "password"}}
    await server.http(pair[0], "PATCH", "/v1/topics/orders", change)
    assert [entry["detail"] for entry in await server.audit(pair[0])] == ["segment.ms=9000"]
