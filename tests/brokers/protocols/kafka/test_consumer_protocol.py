"""The consumer protocol's requests, where no real client shows the answer."""

import asyncio
from uuid import UUID

import pytest
from kafka.protocol import admin, consumer, metadata
from msgspec.structs import replace

from brokers.groups import patterns
from brokers.protocols.kafka.api_versions import ApiVersionsRequest
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.consumer_group_describe import ConsumerGroupDescribeRequest
from brokers.protocols.kafka.consumer_group_heartbeat import ConsumerGroupHeartbeatRequest
from metadata.cluster.identity import CLUSTER_KEY, load_cluster
from metadata.store import Put
from tests.brokers.access.secured import OURS, THEIRS, add_namespaces, secured
from tests.cursor.groups.flock import slots_in
from tierlog import formats
from tierlog.names import DEFAULT_NAMESPACE


def beat(epoch, member_id="m", **fields):
    return ConsumerGroupHeartbeatRequest(
        group_id="g", member_id=member_id, member_epoch=epoch, **fields
    )


def join(member_id="m", pattern=None, **fields):
    said = {"subscribed_topic_regex": pattern} if pattern else {"subscribed_topic_names": ["t"]}
    return beat(0, member_id, rebalance_timeout_ms=1000, topic_partitions=[], **said | fields)


def topics_in(broker, reply):
    ids = (str(each.topic_id) for each in reply.assignment.topic_partitions)
    return [broker.topics.by_id[each].name for each in ids]


async def describe(wire):
    return (await wire.call(ConsumerGroupDescribeRequest(group_ids=["g"]))).groups[0]


async def configure(wire, value, validate_only=False):
    resources = [(32, "g", [("consumer.heartbeat.interval.ms", 0, value)])]
    request = admin.IncrementalAlterConfigsRequest(resources=resources, validate_only=validate_only)
    return (await wire.call(request)).responses[0]


async def test_a_groups_heartbeat_interval_can_be_set_before_it_has_members(wire):
    assert (await configure(wire, "1")).error_code == Code.INVALID_CONFIG
    assert (await configure(wire, "900")).error_code == Code.NONE
    assert (await configure(wire, "800", validate_only=True)).error_code == Code.NONE
    joined = await wire.call(join())
    assert joined.heartbeat_interval_ms == 900
    await wire.call(admin.AlterConfigsRequest(resources=[(32, "g", [])], validate_only=False))
    assert (await wire.call(beat(joined.member_epoch))).heartbeat_interval_ms == 3000


async def test_only_the_first_version_is_given_a_member_id(node, wire):
    assert (await wire.call(join(""), 1)).error_code == Code.INVALID_REQUEST
    joined = await wire.call(join(""), 0)
    [share] = joined.assignment.topic_partitions
    topic_id = UUID(node.broker.topics.get(DEFAULT_NAMESPACE, "t").id)
    assert (share.topic_id, share.partitions) == (topic_id, [0, 1])
    again = await wire.call(beat(joined.member_epoch, joined.member_id), 0)
    assert (again.error_code, again.assignment) == (Code.NONE, None)


async def test_each_refusal_has_its_own_code(wire):
    assert (await wire.call(beat(1))).error_code == Code.UNKNOWN_MEMBER_ID
    assert (await describe(wire)).error_code == Code.GROUP_ID_NOT_FOUND
    await wire.call(join(instance_id="i"))
    for request, code in [
        (beat(9), Code.FENCED_MEMBER_EPOCH),
        (join("n", instance_id="i"), Code.UNRELEASED_INSTANCE_ID),
        (beat(1, "n", instance_id="i"), Code.FENCED_INSTANCE_ID),
        (join("n", server_assignor="mine"), Code.UNSUPPORTED_ASSIGNOR),
        (beat(-3), Code.INVALID_REQUEST),
    ]:
        assert (await wire.call(request)).error_code == code


async def test_offsets_are_committed_and_fetched_at_the_members_epoch(wire):
    epoch = (await wire.call(join())).member_epoch

    async def commit(epoch, version):
        kind = consumer.OffsetCommitRequest
        topic = kind.OffsetCommitRequestTopic
        place = topic.OffsetCommitRequestPartition(partition_index=0, committed_offset=5)
        topics = [topic(name="t", partitions=[place])]
        request = kind(
            group_id="g", member_id="m", generation_id_or_member_epoch=epoch, topics=topics
        )
        return (await wire.call(request, version)).topics[0].partitions[0].error_code

    async def fetch(member_id, epoch):
        kind = consumer.OffsetFetchRequest
        asked = kind.OffsetFetchRequestGroup(
            group_id="g", member_id=member_id, member_epoch=epoch, topics=None
        )
        [group] = (await wire.call(kind(groups=[asked]), 9)).groups
        return group.error_code or group.topics[0].partitions[0].committed_offset

    assert await commit(epoch + 1, 9) == Code.STALE_MEMBER_EPOCH
    assert await commit(epoch + 1, 8) == Code.ILLEGAL_GENERATION
    assert await commit(epoch, 9) == Code.NONE
    assert await fetch("m", epoch + 1) == Code.STALE_MEMBER_EPOCH
    assert await fetch("n", epoch) == Code.UNKNOWN_MEMBER_ID
    assert await fetch("m", epoch) == await fetch(None, -1) == 5


async def test_a_last_commit_in_a_deleted_topic_gets_the_code_that_java_does_not_retry(node, wire):
    joined = await wire.call(join())
    await node.broker.topics.delete(DEFAULT_NAMESPACE, "t")

    async def commit():
        kind = consumer.OffsetCommitRequest
        topic = kind.OffsetCommitRequestTopic
        place = topic.OffsetCommitRequestPartition(partition_index=0, committed_offset=5)
        topics = [
            topic(topic_id=joined.assignment.topic_partitions[0].topic_id, partitions=[place])
        ]
        request = kind(group_id="g", member_id="m", generation_id_or_member_epoch=1, topics=topics)
        return (await wire.call(request, 10)).topics[0].partitions[0].error_code

    assert await commit() == Code.UNKNOWN_TOPIC_ID
    assert (await wire.call(beat(1))).assignment.topic_partitions == []
    assert await commit() == Code.UNKNOWN_TOPIC_OR_PARTITION


@pytest.mark.parametrize(("name", "codes"), [("", []), (None, [Code.UNKNOWN_TOPIC_ID])])
async def test_metadata_leaves_out_an_unknown_id_that_is_asked_for_as_java_does(wire, name, codes):
    asked = metadata.MetadataRequest.MetadataRequestTopic(name=name, topic_id=UUID(int=7))
    reply = await wire.call(metadata.MetadataRequest(topics=[asked]), 12)
    assert [each.error_code for each in reply.topics] == codes


async def test_older_tools_see_the_group_and_a_listing_filters_by_type(wire):
    await wire.call(join())
    await wire.call(join("n"))
    [group] = (await wire.call(admin.DescribeGroupsRequest(groups=["g"]), 4)).groups
    assert (group.group_state, group.protocol_data) == ("CompletingRebalance", "uniform")
    assert slots_in(group.members[0].member_assignment) == {("t", 0), ("t", 1)}
    for kind, listed in [("Consumer", [("consumer", "Reconciling")]), ("classic", [])]:
        reply = await wire.call(admin.ListGroupsRequest(types_filter=[kind]))
        assert [(each.group_type, each.group_state) for each in reply.groups] == listed


async def test_a_cluster_of_format_1_does_not_offer_it(node, wire):
    async def offered():
        reply = await wire.call(ApiVersionsRequest(), 5)
        features = {each.name for each in reply.finalized_features}
        return {each.api_key for each in reply.api_keys} & {68, 69}, "group.version" in features

    assert await offered() == ({68, 69}, True)
    old = replace(await load_cluster(node.store), format=1)
    await node.broker.format.cache.reach(
        await node.store.transact([], [Put(CLUSTER_KEY, formats.encode(old))])
    )
    assert await offered() == (set(), False)
    refused = await wire.call(join())
    assert refused.error_code == Code.UNSUPPORTED_VERSION
    assert "format 2" in refused.error_message
    assert "format 2" in (await configure(wire, "900")).error_message


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(", "missing )"),
        (r"(t)\1", "invalid escape"),
        ("t" * 4097, "4096 characters"),
        ("(.?){1000}", "5000 steps"),
        (r"\pL" * 9, "8 Unicode classes"),
    ],
)
async def test_a_pattern_that_is_wrong_or_too_costly_is_refused(wire, pattern, cause):
    refused = await wire.call(join(pattern=pattern))
    assert refused.error_code == Code.INVALID_REGULAR_EXPRESSION
    assert cause in refused.error_message
    assert (await describe(wire)).error_code == Code.GROUP_ID_NOT_FOUND


async def test_a_costly_pattern_lets_others_run_between_names(node):
    topics = node.broker.topics
    for number in range(20):
        await topics.create(DEFAULT_NAMESPACE, "a" * 200 + str(number), 1, {})
    fitting = asyncio.create_task(
        patterns.Patterns(topics).fitting(DEFAULT_NAMESPACE, "(a*)*(.?){400}7")
    )
    rounds = 0
    while not fitting.done():
        rounds += 1
        await asyncio.sleep(0)
    assert (fitting.result(), rounds > 20) == (("a" * 200 + "17", "a" * 200 + "7"), True)


async def test_a_pattern_reaches_only_whole_names_that_the_member_may_read(tmp_path):
    async with secured(tmp_path) as server:
        await add_namespaces(server)
        for name in ("orders", "orders-eu", "my-orders", "others"):
            await server.topic(name)
        await server.topic("orders-us", THEIRS)
        reader = await server.user("consume", topics="orders*")
        async with server.kafka(reader) as wire:
            refused = await wire.call(join(subscribed_topic_names=["others"]))
            assert refused.error_code == Code.TOPIC_AUTHORIZATION_FAILED
            joined = await wire.call(join(pattern="o.*"))
            assert topics_in(server.broker, joined) == ["orders", "orders-eu"]
            grant = {"action": "consume", "scope": OURS, "topics": "*"}
            await server.do("POST", f"/v1/users/{reader.name}/grants", grant)
            widened = await wire.call(beat(joined.member_epoch))
            assert topics_in(server.broker, widened) == ["orders", "orders-eu", "others"]
        async with server.kafka(await server.user("consume", topics="orders")) as wire:
            hidden = await describe(wire)
            assert (hidden.error_code, hidden.members) == (Code.TOPIC_AUTHORIZATION_FAILED, [])
            assert (await configure(wire, "900")).error_code == Code.GROUP_AUTHORIZATION_FAILED
            await wire.call(join("n", pattern="o.*"))
        async with server.kafka(reader) as wire:
            target = (await describe(wire)).members[1].target_assignment
            assert [each.topic_name for each in target.topic_partitions] == ["orders"]
