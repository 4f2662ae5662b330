"""Tenants, namespaces, their policies, and the grants that the routes take."""

import re

import pulsar
import pytest

from tests.brokers.access.secured import OURS, add_namespaces, secured
from tests.harness.pulsar import from_start
from tests.harness.waiting import eventually

QUOTA = {"limit": "1000", "policy": "producer_exception"}


def test_a_tenant_and_its_namespace_come_and_go(admin):
    admin.do("PUT", "tenants/acme", {"adminRoles": [], "allowedClusters": ["standalone"]})
    assert admin.refusal("PUT", "tenants/acme").startswith("409")
    assert "acme" in admin.do("GET", "tenants")
    anyone = {"namespace_auth": {"anonymous": ["produce", "consume"]}}
    policies = {"auth_policies": anyone, "deduplicationEnabled": True, "offload_threshold": -1}
    admin.do("PUT", "namespaces/acme/shop", policies)
    assert admin.do("GET", "namespaces/acme") == ["acme/shop"]
    assert admin.do("GET", "namespaces/acme/shop")["deduplicationEnabled"] is True
    admin.do("PUT", "persistent/acme/shop/orders")
    assert admin.refusal("DELETE", "tenants/acme").startswith("409")
    assert "still has topic" in admin.refusal("DELETE", "namespaces/acme/shop?force=true")
    admin.do("DELETE", "persistent/acme/shop/orders")
    assert "force=true destroys" in admin.refusal("DELETE", "namespaces/acme/shop")
    admin.do("DELETE", "namespaces/acme/shop?force=true")
    eventually(lambda: admin.request("DELETE", "tenants/acme").status == 204)
    assert admin.refusal("GET", "tenants/acme").startswith("404")


@pytest.mark.parametrize(
    ("method", "path", "body", "refusal"),
    [
        ("PUT", "tenants/new", {"adminRoles": ["ann"]}, "405 .*adminRoles"),
        ("PUT", "tenants/new", {"allowedClusters": ["west"]}, "404 .*'west'"),
        ("PUT", "namespaces/public/new", {"message_ttl_in_seconds": 5}, "405 .*message_ttl"),
        ("PUT", "namespaces/nobody/new", None, "404 .*tenant nobody"),
        ("POST", "namespaces/{}/messageTTL", 5, "405 .*POST /admin/v2/namespaces/.*/messageTTL"),
        ("POST", "namespaces/{}/retention", {"retentionTimeInMinutes": 5}, "405 .*for a time"),
        ("POST", "namespaces/{}/backlogQuota", QUOTA | {"limitTime": 5}, "405 .*by age"),
        ("POST", "namespaces/{}/backlogQuota?backlogQuotaType=message_age", QUOTA, "405 .*_age"),
        ("POST", "namespaces/{}/backlogQuota", {"policy": "x"}, "412 .*producer_exception"),
        ("POST", "namespaces/{}/deduplication", "maybe", "412 bad body"),
        ("POST", "namespaces/{}/permissions/ann", ["functions"], "405 .*'functions'"),
        ("PUT", "persistent/{}/t", {"owner": "ann"}, "405 .*properties"),
        ("PUT", "persistent/{}/t%20t", None, "412 "),
        ("PUT", "persistent/{}/t-partition-1", None, "412 .*that of a partition"),
        ("PUT", "persistent/{}/t/partitions", 0, "422 .*partitions, not 0"),
        ("PUT", "persistent/public/nowhere/t", None, "404 .*public/nowhere"),
        ("PUT", "non-persistent/{}/t", None, "405 "),
        ("GET", "persistent/{}?bundle=0x00_0xff", None, "405 .*'bundle'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(admin, method, path, body, refusal):
    assert re.match(refusal, admin.refusal(method, path.format(admin.namespace), body))
    assert admin.on("GET", "") == [] and "new" not in admin.do("GET", "tenants")


def test_a_namespaces_policy_reaches_the_topics_that_have_none_of_their_own(admin):
    def applied():
        names = ("old", "own", "new")
        return [admin.on("GET", f"{name}/deduplicationEnabled?applied=true") for name in names]

    admin.on("PUT", "old"), admin.on("PUT", "own")
    admin.on("POST", "own/deduplicationEnabled", False)
    admin.on_namespace("POST", "/deduplication", True)
    admin.on("PUT", "new")
    assert applied() == [True, False, True]
    assert [admin.on("GET", f"{n}/deduplicationEnabled") for n in ("old", "own")] == [None, False]
    admin.on("DELETE", "own/deduplicationEnabled")
    assert applied() == [True] * 3
    admin.on_namespace("DELETE", "/deduplication")
    assert applied() == [False] * 3 and admin.on_namespace("GET", "/deduplication") is None


def test_a_policy_that_a_protected_topic_refuses_changes_nothing(admin):
    admin.on("PUT", "a")
    admin.native("POST", "topics", {"name": "b", "config": {"deletion.protection": "true"}})
    none = {"retentionTimeInMinutes": 0, "retentionSizeInMB": 0}
    assert "protected" in admin.refusal("POST", f"namespaces/{admin.namespace}/retention", none)
    assert admin.on_namespace("GET", "/retention") is None
    admin.on("POST", "a/retention", none)
    assert admin.native("GET", "topics/a")["config"]["queue.delete.acknowledged"] == "true"
    assert admin.on("GET", "a/retention") == none


def test_a_backlog_quota_stops_producers_until_the_backlog_is_gone(admin, client):
    consumer = from_start(client, admin.name("t"))
    admin.on_namespace("POST", "/backlogQuota", QUOTA)
    assert admin.on_namespace("GET", "/backlogQuotaMap")["destination_storage"]["limitSize"] == 1000
    producer = client.create_producer(admin.name("t"))
    for _ in range(2):
        producer.send(b"x" * 600)
    with pytest.raises(pulsar.ProducerBlockedQuotaExceededException):
        client.create_producer(admin.name("t"))
    admin.on("POST", "t/subscription/s/skip_all")
    producer.send(b"x" * 600)
    consumer.close()


def test_a_backlog_quota_may_drop_the_oldest_instead(admin, client):
    admin.on("PUT", "t/subscription/s")
    admin.on("POST", "t/backlogQuota", {"limitSize": 2500, "policy": "consumer_backlog_eviction"})
    producer = client.create_producer(admin.name("t"))
    for _ in range(10):
        producer.send(b"x" * 1000)
    eventually(lambda: admin.backlog("t") == 3)


async def test_grants_go_by_the_topic_and_changes_are_audited(tmp_path):
    async with secured(tmp_path) as server:
        await add_namespaces(server)
        user = await server.user("create", "consume", topics="orders")
        base = f"/admin/v2/persistent/{OURS}"

        async def status(method, path, body=None):
            return (await server.http(user, method, path, body)).status

        assert await status("PUT", f"{base}/other/partitions", 2) == 403
        assert await status("PUT", f"{base}/orders/partitions", 2) == 204
        assert await status("GET", f"{base}/orders-partition-1/lastMessageId") == 200
        await server.topic("other")
        await server.do("DELETE", f"{base}/orders/partitions")
        await server.topic("orders-partition-1")
        assert await status("GET", f"{base}/orders-partition-1/lastMessageId") == 403
        assert await server.do("GET", base, login=user) == []
        done = [(e["action"], e["target"], e["outcome"]) for e in await server.audit(user)]
        action = "create_partitioned_topic"
        assert done == [(action, "other", "forbidden"), (action, "orders", "ok")]

        permissions = f"/admin/v2/namespaces/{OURS}/permissions"
        await server.do("POST", f"{permissions}/{user.name}", ["consume"])
        assert await server.do("GET", permissions) == {user.name: ["consume"]}
        assert await status("GET", f"{base}/other/lastMessageId") == 200
        await server.do("DELETE", f"{permissions}/{user.name}")
        assert await status("GET", f"{base}/other/lastMessageId") == 403
