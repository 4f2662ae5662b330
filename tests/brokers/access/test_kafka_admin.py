"""Quotas, features and log dirs by Kafka's requests, and what no real client would send."""

import math

from kafka.protocol import admin
from msgspec.structs import replace

from brokers.protocols.kafka import features
from brokers.protocols.kafka.codes import Code
from metadata.cluster.identity import CLUSTER_KEY, load_cluster
from metadata.store import Put
from tests.brokers.access.secured import ADMIN, OURS, THEIRS, secured
from tests.brokers.protocols.kafka.wire import batch_of, connect
from tierlog import formats

RATE = "producer_byte_rate"


async def alter_quota(wire, name, value, key=RATE, kind="user", **fields):
    entry = ([(kind, name)], [(key, value or 0.0, value is None)])
    [result] = (await wire.call(admin.AlterClientQuotasRequest(entries=[entry], **fields))).entries
    return result.error_message


async def quotas(wire, *components, strict=False):
    request = admin.DescribeClientQuotasRequest(components=list(components), strict=strict)
    entries = (await wire.call(request)).entries
    return {each.entity[0].entity_name: each.values[0].value for each in entries}


async def test_quotas_are_those_of_namespaces_and_tenants(server):
    async with server.kafka(ADMIN) as root, server.kafka(await server.user("consume")) as ours:
        wanted = {OURS: 2048.0, "acme/*": 4096.0, THEIRS: 8192.0}
        for name, value in wanted.items():
            assert await alter_quota(root, name, value) is None
        assert await alter_quota(root, OURS, 9999.0, validate_only=True) is None
        assert await quotas(root) == await quotas(root, ("user", 2, None), strict=True) == wanted
        assert await quotas(ours) == {OURS: 2048, "acme/*": 4096}
        assert await quotas(root, ("user", 0, OURS)) == {OURS: 2048}
        for nothing in (("user", 0, THEIRS), ("user", 1, None), ("client-id", 2, None)):
            assert await quotas(ours, nothing) == {}
        shown = await server.do("GET", f"/v1/namespaces/{OURS}")
        assert shown["quotas"] == {"produce.bytes.per.second": 2048}
        assert shown["tenant_quotas"] == {"produce.bytes.per.second": 4096}
        assert await alter_quota(root, OURS, None) is None
        assert await quotas(ours) == {"acme/*": 4096}
    altered = [each for each in await server.audit(ADMIN) if each["action"] == "alter_quotas"]
    assert [each["detail"] for each in altered[::3]] == [f"{RATE}=2048", f"{RATE}="]


async def test_other_quotas_are_refused_by_name(server):
    async with server.kafka(ADMIN) as root:
        for asked, cause in (
            (("admin", 2048.0), "no quota for user admin"),
            ((None, 2048.0), "no quota for user <default>"),
            ((OURS, 2048.0, RATE, "client-id"), "no quota for client-id"),
            ((OURS, 50.0, "request_percentage"), "no quota 'request_percentage'"),
            (("acme/none", 2048.0), "no namespace acme/none"),
            ((OURS, 5.0), "at least 1024"),
            *(((OURS, bad), "whole number") for bad in (2048.5, -1.0, 1e30, math.inf, math.nan)),
        ):
            for dry_run in (False, True):
                assert cause in await alter_quota(root, *asked, validate_only=dry_run)
        assert await quotas(root) == {}


async def test_features_stay_at_the_levels_of_the_format(server):
    own = features.Feature("own.version", level=2, from_format=2)
    later = features.Feature("later.version", level=1, from_format=99)
    features.FEATURES.extend([own, later])
    try:
        async with server.kafka(ADMIN) as root:

            async def update(name, level):
                kind = admin.UpdateFeaturesRequest
                updates = [kind.FeatureUpdateKey(feature=name, max_version_level=level)]
                return (await root.call(kind(feature_updates=updates))).error_message

            assert await update(own.name, 2) is await update("unknown", 0) is None
            assert "never goes back" in await update(own.name, 1)
            assert "tierlog upgrade" in await update(later.name, 1)
            assert "no such feature" in await update("metadata.version", 30)
    finally:
        del features.FEATURES[-2:]


async def test_log_dirs_show_the_callers_topics_as_the_quota_counts_them(server):
    for name, namespace in (("a", OURS), ("b", OURS), ("c", THEIRS)):
        await server.topic(name, namespace)
    one = await server.user("produce", topics="a")

    async def sizes(wire, topics=None):
        [folder] = (await wire.call(admin.DescribeLogDirsRequest(topics=topics))).results
        return {t.name: [each.partition_size for each in t.partitions] for t in folder.topics}

    async with server.kafka(one) as wire, server.kafka(ADMIN.into(OURS)) as root:
        for evicts in (False, True):
            assert (await wire.produce("a", batch_of(b"v" * 1000))).error_code == Code.NONE
            if evicts:
                await server.do("POST", f"/v1/topics/a/offload?namespace={OURS}", {"evict": True})
            usage = (await server.do("GET", f"/v1/namespaces/{OURS}"))["usage"]
            total = usage["hot_bytes"] + usage["cold_bytes"]
            assert total > 1000
            assert await sizes(root) == {"a": [total], "b": [0]}
        assert await sizes(wire) == {"a": [total]}
        assert await sizes(wire, [("a", [0, 0, 1, -1]), ("b", [0]), ("c", [0])]) == {"a": [total]}


async def test_bad_scram_credentials_change_nothing(server):
    good = ("new", 1, 4096, b"salt", bytes(32))
    async with server.kafka(ADMIN) as root:
        for deletions, upsertions, code in (
            ([], [("new", 3, *good[2:])], Code.UNSUPPORTED_SASL_MECHANISM),
            ([], [good, good], Code.DUPLICATE_RESOURCE),
            ([("new", 1)], [good], Code.DUPLICATE_RESOURCE),
            ([("new", 2)], [good], Code.RESOURCE_NOT_FOUND),
            ([("new", 1)], [], Code.RESOURCE_NOT_FOUND),
            ([], [good, ("new", 2, *good[2:])], Code.UNACCEPTABLE_CREDENTIAL),
            ([], [(*good[:3], b"", good[4])], Code.UNACCEPTABLE_CREDENTIAL),
            ([], [("a b", *good[1:])], Code.UNACCEPTABLE_CREDENTIAL),
        ):
            kind = admin.AlterUserScramCredentialsRequest
            [result] = (await root.call(kind(deletions=deletions, upsertions=upsertions))).results
            assert result.error_code == code, result.error_message
    assert [user["name"] for user in (await server.do("GET", "/v1/users"))["users"]] == ["admin"]


async def test_without_auth_no_acl_pretends_to_hold(tmp_path):
    async with (
        secured(tmp_path, auth=False, admin_token="") as server,
        connect(server.node.kafka_address) as wire,
    ):
        request = admin.CreateAclsRequest(creations=[(2, "t", 3, "User:a", "*", 3, 3)])
        assert (await wire.call(request)).results[0].error_code == Code.SECURITY_DISABLED


async def test_the_offsets_of_the_tiers(server):
    await server.topic("t")
    async with server.kafka(ADMIN.into(OURS)) as wire:

        async def after(**offload):
            """The first hot offset, the last cold one, and the first that is not cold."""
            assert (await wire.produce("t", batch_of(b"a", b"b"))).error_code == Code.NONE
            if offload:
                await server.do("POST", f"/v1/topics/t/offload?namespace={OURS}", offload)
            return [(await wire.offset_at("t", special)).offset for special in (-4, -5, -6)]

        assert await after() == [0, -1, 0]
        assert await after(evict=True) == [4, 3, 4]
        assert await after(evict=False) == await after() == [4, 5, 6]


async def test_format_1_takes_no_salt_of_a_clients(server):
    store = server.node.store
    old = replace(await load_cluster(store), format=1)
    await store.transact([], [Put(CLUSTER_KEY, formats.encode(old))])
    upsertions = [(name, 1, 4096, b"salt", bytes(32)) for name in ("admin", "new")]
    async with server.kafka(ADMIN) as root:
        reply = await root.call(admin.AlterUserScramCredentialsRequest(upsertions=upsertions))
    assert ["tierlog upgrade" in each.error_message for each in reply.results] == [True, True]
