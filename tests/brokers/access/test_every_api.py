"""Every Kafka API, from the broker's table and in every version, against every kind of caller."""

from uuid import UUID

import pytest

from brokers.protocols.kafka.apis import APIS, NAMES
from brokers.protocols.kafka.call import Api
from tests.brokers.access.secured import OURS, THEIRS
from tests.brokers.protocols.kafka.wire import batch_of, connect

TOPIC, GROUP, CLUSTER, TRANSACTION = 29, 30, 31, 53
OPEN = {"ApiVersions", "SaslHandshake", "SaslAuthenticate"}
KINDS = {"no grant", "rival", "produce", "consume", "both", "other topics", "admin", "root"}
ROOT = {"root"}
ADMIN = {"admin", *ROOT}
BOTH = {"both", *ADMIN}
PRODUCE, CONSUME = {"produce", *BOTH}, {"consume", *BOTH}
ANY = PRODUCE | CONSUME
UNNAMED = {"other topics"}
"""Admitted where the request names no topic."""
RULES = {
    "Produce": (PRODUCE, {TOPIC, TRANSACTION}),
    "DescribeProducers": (ANY, {TOPIC}),
    "Fetch": (CONSUME, {TOPIC}),
    "ListOffsets": (ANY, {TOPIC}),
    "OffsetForLeaderEpoch": (ANY, {TOPIC}),
    "Metadata": (ANY, {TOPIC}),
    "DescribeConfigs": (ANY, {TOPIC}),
    "DescribeCluster": (KINDS, set()),
    "ListPartitionReassignments": (KINDS, set()),
    "FindCoordinator": (CONSUME | UNNAMED, {GROUP}),
    "DescribeLogDirs": (ANY | UNNAMED, {CLUSTER}),
    "DescribeClientQuotas": (ANY | UNNAMED, {CLUSTER}),
    **dict.fromkeys(
        [
            "CreateAcls",
            "DescribeAcls",
            "DeleteAcls",
            "DescribeUserScramCredentials",
            "AlterUserScramCredentials",
            "AlterClientQuotas",
            "UpdateFeatures",
        ],
        (ROOT, {CLUSTER}),
    ),
    "ConsumerGroupHeartbeat": (CONSUME, {GROUP, TOPIC}),
    "ConsumerGroupDescribe": (CONSUME | UNNAMED, {GROUP}),
    "ShareGroupHeartbeat": (CONSUME, {GROUP, TOPIC}),
    "ShareGroupDescribe": (CONSUME, {GROUP, TOPIC}),
    "ShareFetch": (CONSUME, {GROUP, TOPIC}),
    "ShareAcknowledge": (CONSUME | UNNAMED, {GROUP}),
    "DescribeShareGroupOffsets": (CONSUME, {GROUP, TOPIC}),
    "AlterShareGroupOffsets": (CONSUME, {GROUP, TOPIC}),
    "DeleteShareGroupOffsets": (ADMIN, {GROUP}),
    "OffsetCommit": (CONSUME, {GROUP, TOPIC}),
    "OffsetFetch": (CONSUME, {GROUP, TOPIC}),
    "AddPartitionsToTxn": (PRODUCE, {TRANSACTION, TOPIC}),
    "AddOffsetsToTxn": (BOTH | UNNAMED, {TRANSACTION, GROUP}),
    "TxnOffsetCommit": (BOTH, {TRANSACTION, GROUP, TOPIC}),
    **dict.fromkeys(
        [
            "CreateTopics",
            "DeleteTopics",
            "CreatePartitions",
            "DeleteRecords",
            "AlterConfigs",
            "IncrementalAlterConfigs",
            "AlterPartitionReassignments",
        ],
        (ADMIN, {TOPIC}),
    ),
    **dict.fromkeys(["OffsetDelete", "DeleteGroups"], (ADMIN, {GROUP})),
    **dict.fromkeys(
        ["JoinGroup", "SyncGroup", "Heartbeat", "LeaveGroup", "DescribeGroups", "ListGroups"],
        (CONSUME | UNNAMED, {GROUP}),
    ),
    **dict.fromkeys(
        ["InitProducerId", "EndTxn", "ListTransactions", "DescribeTransactions"],
        (PRODUCE | UNNAMED, {TRANSACTION}),
    ),
}
VALUES = {
    "records": batch_of(b"v"),
    "acks": -1,
    "resource_type": 2,
    "replication_factor": -1,
    "timestamp": -1,
    "assignments": [],
    "configs": [],
    "endpoint_type": 1,
    "validate_only": False,
    "num_partitions": 1,
    "acknowledgement_batches": [],
    "forgotten_topics_data": [],
}
SCALARS = {"string": "orders", "bytes": b"", "bool": False}


def sample(kind, version, topic_id=None):
    """A message in which each list has one item, each name is "orders" and each number 0."""

    def value(field):
        if field.is_struct_array():
            return [sample(field.data_class, version, topic_id)]
        if field.is_struct():
            return sample(field.data_class, version, topic_id)
        if field.type_str == "uuid":
            return topic_id
        return [value(field.array_of)] if field.is_array() else SCALARS.get(field.type_str, 0)

    fields = [
        f
        for f in kind.fields.values()
        if f.for_version_q(version) and not f.tagged_field_q(version)
    ]
    # A topic that could have both is given by its name.
    if "name" in (f.name for f in fields):
        fields = [f for f in fields if f.name != "topic_id"]
    return kind(**{f.name: VALUES[f.name] if f.name in VALUES else value(f) for f in fields})


def denials(message):
    """The authorization errors anywhere in a response."""
    if isinstance(message, list):
        return {code for item in message for code in denials(item)}
    if isinstance(message, UUID):
        return set()
    found = set()
    for name in getattr(message, "fields", ()):
        value = getattr(message, name)
        found |= {value} if name.endswith("error_code") else denials(value)
    return found & {TOPIC, GROUP, CLUSTER, TRANSACTION}


def guarded():
    return [(NAMES[key], api) for key, api in APIS.items() if NAMES[key] not in OPEN]


async def test_each_api_takes_its_own_callers_and_no_others(server):
    callers = {
        "no grant": await server.user(),
        "rival": (await server.user("admin", home=THEIRS)).into(OURS),
        "produce": await server.user("produce"),
        "consume": await server.user("consume"),
        "both": await server.user("produce", "consume", topics="ord*"),
        "other topics": await server.user("produce", "consume", topics="order"),
        "admin": await server.user("admin"),
        "root": await server.user("admin", scope="cluster"),
    }
    assert callers.keys() == KINDS
    for name, api in guarded():
        admitted, codes = RULES[name]
        if not server.broker.topics.get(OURS, "orders"):
            await server.topic("orders")
        topic_id = UUID(server.broker.topics.get(OURS, "orders").id)
        for kind, login in callers.items():
            async with server.kafka(login) as wire:
                for version in range(api.first_version, api.last_version + 1):
                    request = sample(api.request, version, topic_id)
                    found = denials(await wire.call(request, version))
                    assert bool(found) != (kind in admitted), (name, version, kind, found)
                    assert found <= codes, (name, version, kind)


async def test_each_api_hangs_up_on_one_who_has_not_signed_in(server):
    for name, api in guarded():
        async with connect(server.node.kafka_address) as wire:
            wire.send(sample(api.request, api.last_version))
            assert await wire.receive_frame() is None, name


async def test_each_admin_api_is_audited_whether_done_or_refused(server):
    admin, weak = await server.user("admin"), await server.user("produce", "consume")
    apis = [api for name, api in guarded() if RULES[name][0] == ADMIN]
    for login in (admin, weak):
        async with server.kafka(login) as wire:
            for api in apis:
                await wire.call(sample(api.request, api.last_version))
    done, refused = await server.audit(admin), await server.audit(weak)
    assert len(done) == len(refused) == len(apis)
    assert {entry["outcome"] for entry in refused} == {"forbidden"}
    first = done[0]
    assert (first["action"], first["namespace"], first["outcome"]) == ("create_topic", OURS, "ok")
    assert all(entry["target"].startswith("orders") for entry in done + refused)


def test_an_api_must_say_what_it_needs():
    with pytest.raises(TypeError, match="needs"):
        Api(None, 0, 0, print)
