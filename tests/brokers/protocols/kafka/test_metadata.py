import asyncio

import pytest
from kafka.protocol.metadata import MetadataRequest

from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.epochs import leader_epoch
from brokers.protocols.kafka.topic_metadata import LOOKUPS_MAX, STEP_PARTITIONS
from tests.brokers.protocols.kafka.steering import Gate, create
from tests.harness.waiting import soon
from tierlog.names import DEFAULT_NAMESPACE


async def described(wire, names, version=8, **fields):
    response = await wire.call(MetadataRequest(topics=names, **fields), version)
    return {topic.name: (topic.error_code, len(topic.partitions)) for topic in response.topics}


async def test_every_version_names_the_owner(node, wire):
    epoch = leader_epoch(node.broker.core, node.broker.topics.get(DEFAULT_NAMESPACE, "t"))
    for version in range(14):
        response = await wire.call(MetadataRequest(topics=None), version)
        [broker], [topic] = response.brokers, response.topics
        assert f"{broker.host}:{broker.port}" == node.kafka_address
        assert [
            (p.partition_index, p.leader_id, p.isr_nodes, p.offline_replicas)
            for p in topic.partitions
        ] == [(number, broker.node_id, [broker.node_id], []) for number in (0, 1)]
        assert all(p.leader_epoch >= (epoch if version >= 7 else -1) for p in topic.partitions)
    assert await described(wire, []) == {}


@pytest.mark.parametrize("broker_config", [{"default_partitions": 3}])
async def test_a_topic_is_created_when_the_client_allows_it(wire):
    unknown = {"new": (Code.UNKNOWN_TOPIC_OR_PARTITION, 0)}
    assert await described(wire, ["new"], allow_auto_topic_creation=False) == unknown
    assert await described(wire, ["new", "new", "a/b"]) == {
        "new": (Code.NONE, 3),
        "a/b": (Code.INVALID_TOPIC_EXCEPTION, 0),
    }


@pytest.mark.parametrize("broker_config", [{"auto_create_topics": False}])
async def test_auto_creation_can_be_turned_off(wire):
    assert await described(wire, ["new"]) == {"new": (Code.UNKNOWN_TOPIC_OR_PARTITION, 0)}


async def test_one_request_creates_only_so_many_topics_and_the_next_goes_on(wire):
    names = [f"n{index}" for index in range(LOOKUPS_MAX + 1)]
    assert (await described(wire, names))[names[-1]] == (Code.LEADER_NOT_AVAILABLE, 0)

    async def all_created():
        return set((await described(wire, names)).values()) == {(Code.NONE, 1)}

    await soon(all_created)


async def test_known_topics_are_described_while_the_store_hangs(node, wire, monkeypatch):
    monkeypatch.setattr("brokers.protocols.kafka.topic_metadata.LOOKUP_SECONDS_MAX", 0.05)
    Gate(monkeypatch, node.broker.core.topics, "find")
    assert await described(wire, ["t", "new"]) == {
        "t": (Code.NONE, 2),
        "new": (Code.LEADER_NOT_AVAILABLE, 0),
    }


async def test_a_large_reply_lets_the_event_loop_turn(node, wire, monkeypatch):
    await create(node, "wide", 10_000)
    leader, since_turn, longest = node.broker.owners.leader, 0, 0

    def turned():
        nonlocal since_turn
        since_turn = 0

    def counted(partition):
        nonlocal since_turn, longest
        if not since_turn:
            asyncio.get_running_loop().call_soon(turned)
        since_turn += 1
        longest = max(longest, since_turn)
        return leader(partition)

    monkeypatch.setattr(node.broker.owners, "leader", counted)
    assert (await described(wire, None))["wide"] == (Code.NONE, 10_000)
    assert longest <= STEP_PARTITIONS
