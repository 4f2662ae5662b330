"""Where a topic's settings come from, and which of them a cluster can store."""

import logging

import pytest
from kafka.protocol import admin
from msgspec.structs import replace

from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.configs import TOPIC_RESOURCE, Source
from metadata.cluster.identity import CLUSTER_KEY, load_cluster
from metadata.store import Put
from metadata.tenancy.changes import update_scope
from metadata.topics.topic import topic_key
from tests.brokers.protocols.kafka.steering import create, partition_of
from tests.brokers.protocols.kafka.wire import batch_of, values
from tests.harness.waiting import soon
from tests.tierlog.records.samples import their_batch
from tierlog import formats
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.errors import InvalidTimestamp
from tierlog.records.plain import Record, encode_batch

DELETE = 1


async def set_defaults(node, defaults):
    await update_scope(node.store, DEFAULT_NAMESPACE, lambda old: replace(old, defaults=defaults))


async def given(wire, name):
    request = admin.DescribeConfigsRequest(resources=[(TOPIC_RESOURCE, name, None)])
    [result] = (await wire.call(request)).results
    return {
        config.name: (config.value, config.config_source)
        for config in result.configs
        if config.config_source != Source.DEFAULT
    }


async def alter(wire, kind, name, configs):
    [result] = (await wire.call(kind(resources=[(TOPIC_RESOURCE, name, configs)]))).responses
    return result


async def test_a_reset_gives_the_inherited_value(node, wire):
    await set_defaults(node, {"retention.ms": "9000000", "segment.ms": "8000"})
    await create(node, "n", config={"segment.ms": "7000", "flush.ms": "5"})
    await set_defaults(node, {"retention.ms": "1000", "segment.ms": "8000"})

    await alter(wire, admin.AlterConfigsRequest, "n", [("segment.bytes", "5000")])
    assert await given(wire, "n") == {
        "retention.ms": ("9000000", Source.CLUSTER_DEFAULT),
        "segment.ms": ("8000", Source.CLUSTER_DEFAULT),
        "segment.bytes": ("5000", Source.TOPIC),
    }
    await alter(wire, admin.AlterConfigsRequest, "n", [("segment.ms", "8000")])
    await alter(wire, admin.IncrementalAlterConfigsRequest, "n", [("retention.ms", DELETE, None)])
    assert await given(wire, "n") == {
        "retention.ms": ("1000", Source.CLUSTER_DEFAULT),
        "segment.ms": ("8000", Source.TOPIC),
    }


async def test_the_maximum_lag_compacts_records_of_the_open_segment(node, wire):
    async def only_the_last_is_left():
        return values(await wire.fetch("n", 0)) == [b"new"]

    await create(node, "n", config={"cleanup.policy": "compact", "max.compaction.lag.ms": "1"})
    await wire.produce("n", their_batch([Record(b"k", value, (), 1) for value in (b"old", b"new")]))
    await soon(only_the_last_is_left)


async def test_the_bounds_on_timestamps_hold_for_a_routed_write(node):
    topic = await create(node, "n", config={"message.timestamp.before.max.ms": "3600000"})
    now_ms = node.broker.runtime.clock.now_ms()
    undated, recent, old = (Record(timestamp=time_ms) for time_ms in (-1, now_ms, 5))
    await node.broker.logs.append(topic, 0, encode_batch([undated, recent, undated]))
    with pytest.raises(InvalidTimestamp, match=r"timestamp 5 is .* before"):
        await node.broker.logs.append(topic, 0, encode_batch([recent, old, undated]))


@pytest.fixture
async def format_1(node):
    cluster = replace(await load_cluster(node.store), format=1)
    await node.store.transact([], [Put(CLUSTER_KEY, formats.encode(cluster))])


async def test_before_an_upgrade_nothing_is_stored_that_format_1_refuses(node, wire, format_1):
    for setting in [
        ("max.compaction.lag.ms", "604800000"),
        ("message.timestamp.after.max.ms", "3600000"),
        ("local.retention.ms", "-2"),
        ("cleanup.policy", " "),
        ("max.message.bytes", "52428800"),
        ("remote.copy.lag.ms", "0"),
    ]:
        altered = await alter(wire, admin.AlterConfigsRequest, "t", [setting])
        request = admin.CreateTopicsRequest(topics=[("n", 1, 1, [], [setting])])
        for result in (altered, *(await wire.call(request)).topics):
            assert result.error_code == Code.INVALID_CONFIG
            assert "tierlog upgrade" in result.error_message
    old = [("max.compaction.lag.ms", str(2**63 - 1)), ("cleanup.policy", "compact")]
    [result] = (await wire.call(admin.CreateTopicsRequest(topics=[("n", 1, 3, [], old)]))).topics
    assert (result.error_code, result.replication_factor) == (Code.NONE, 3)
    assert (await node.store.get(topic_key(DEFAULT_NAMESPACE, "n"))).value.startswith(
        b'{"format":1'
    )


async def test_only_a_partition_of_a_topic_that_is_still_there_warns_of_a_later_owner(
    node, wire, caplog
):
    await create(node, "doomed", 8)
    for number in range(8):
        await wire.produce("doomed", batch_of(b"v"), number)
    kept = await partition_of(node, "t")
    with caplog.at_level(logging.WARNING):
        await node.broker.topics.delete(DEFAULT_NAMESPACE, "doomed")
        await soon(
            lambda: not any(p.topic.name == "doomed" for p in node.broker.owners.all_owned())
        )
        kept.owned_record.ended()
        await soon(lambda: caplog.messages)
    assert caplog.messages == ["giving up partition 0 of 't': it has a later owner"]
