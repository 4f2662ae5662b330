"""The requests of share groups, where no real client shows the answer."""

from kafka.protocol.consumer import JoinGroupRequest
from msgspec.structs import replace

from brokers.protocols.kafka.api_versions import ApiVersionsRequest
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.share_group_heartbeat import ShareGroupHeartbeatRequest
from cursor.subscriptions.share_acks import Verdict
from metadata.cluster.identity import CLUSTER_KEY, load_cluster
from metadata.store import Put
from tests.brokers.access.secured import OURS, THEIRS, add_namespaces, secured
from tests.brokers.protocols.kafka.wire import batch_of, connect
from tests.simulator.share_member import (
    GROUP,
    acknowledge_request,
    fetch_request,
    messages_in,
    partitions_in,
)
from tierlog import formats
from tierlog.names import DEFAULT_NAMESPACE


def join(topic="t"):
    return ShareGroupHeartbeatRequest(group_id=GROUP, member_id="m", subscribed_topic_names=[topic])


async def test_a_session_is_checked_and_may_be_used_from_a_second_connection(node, wire):
    topic = node.broker.topics.get(DEFAULT_NAMESPACE, "t")
    await wire.call(join())
    await wire.produce("t", batch_of(b"a", b"b"))
    accept = {0: Verdict.ACCEPT}
    for request, code in [
        (fetch_request(topic, 0, 1), Code.SHARE_SESSION_NOT_FOUND),
        (fetch_request(topic, 0, 0, accept), Code.INVALID_REQUEST),
        (acknowledge_request(topic, 0, 0), Code.INVALID_SHARE_SESSION_EPOCH),
        (fetch_request(topic, 0, 0, member=None), Code.INVALID_REQUEST),
    ]:
        assert (await wire.call(request)).error_code == code
    reply = await wire.call(fetch_request(topic, 0, 0, max_wait_ms=30_000), 1)
    assert [each.value for each in messages_in(*partitions_in(reply))] == [b"a", b"b"]
    assert reply.acquisition_lock_timeout_ms == 30_000
    async with connect(node.kafka_address) as second:
        [acked] = partitions_in(await second.call(acknowledge_request(topic, 0, 1, accept)))
    assert acked.error_code == Code.NONE
    repeated = await wire.call(fetch_request(topic, 0, 1))
    assert repeated.error_code == Code.INVALID_SHARE_SESSION_EPOCH
    [beyond] = partitions_in(await wire.call(fetch_request(topic, 2, 2, max_wait_ms=0)))
    assert beyond.error_code == Code.UNKNOWN_TOPIC_OR_PARTITION


async def test_a_classic_consumer_is_told_that_the_group_is_of_another_kind(wire):
    await wire.call(join())
    times = {"session_timeout_ms": 10_000, "rebalance_timeout_ms": 10_000}
    request = JoinGroupRequest(
        group_id=GROUP, member_id="", protocol_type="consumer", protocols=[("range", b"")], **times
    )
    assert (await wire.call(request, 4)).error_code == Code.INCONSISTENT_GROUP_PROTOCOL


async def test_a_cluster_of_format_1_does_not_offer_them(node, wire):
    keys = {76, 77, 78, 79, 90, 91, 92}

    async def offered():
        reply = await wire.call(ApiVersionsRequest(), 5)
        features = {each.name for each in reply.finalized_features}
        return {each.api_key for each in reply.api_keys} & keys, "share.version" in features

    assert await offered() == (keys, True)
    old = replace(await load_cluster(node.store), format=1)
    await node.broker.format.cache.reach(
        await node.store.transact([], [Put(CLUSTER_KEY, formats.encode(old))])
    )
    assert await offered() == (set(), False)
    refused = await wire.call(join())
    assert (refused.error_code, "format 2" in refused.error_message) == (35, True)


async def test_grants_namespaces_and_the_quota_hold_for_a_fetch(tmp_path):
    async with secured(tmp_path) as server:
        await add_namespaces(server)
        topic = server.broker.topics.get(OURS, await server.topic("jobs"))
        other_team = await server.user()
        grant = {"action": "consume", "scope": OURS, "groups": "theirs-*"}
        await server.do("POST", f"/v1/users/{other_team.name}/grants", grant)
        async with server.kafka(other_team) as wire:
            for request in (join("jobs"), fetch_request(topic, 0, 0)):
                assert (await wire.call(request)).error_code == Code.GROUP_AUTHORIZATION_FAILED
        async with server.kafka(await server.user("admin", home=THEIRS)) as wire:
            [found] = partitions_in(await wire.call(fetch_request(topic, 0, 0, max_wait_ms=0)))
            assert found.error_code == Code.UNKNOWN_TOPIC_ID
        quotas = {"quotas": {"consume.bytes.per.second": 1024}}
        await server.do("PATCH", f"/v1/namespaces/{OURS}", quotas)
        async with server.kafka(await server.user("produce", "consume")) as wire:
            await wire.call(join("jobs"))
            for _ in range(2):
                await wire.produce("jobs", batch_of(bytes(4000)))
            reply = await wire.call(fetch_request(topic, 0, 0, max_wait_ms=30_000))
            assert len(messages_in(*partitions_in(reply))) == 1
            assert reply.throttle_time_ms > 0
