"""Grants that name groups and transactional ids, against every request and route there is."""

import re
from uuid import UUID

import msgspec
import pytest
from kafka.protocol import admin, producer
from msgspec.structs import replace

from metadata.cluster.identity import CLUSTER_KEY, load_cluster
from metadata.store import Put
from metadata.tenancy.grants import check_grant
from metadata.tenancy.users import USERS, User
from tests.brokers.access.secured import ADMIN, OURS
from tests.brokers.access.test_every_api import GROUP, RULES, TRANSACTION, denials, guarded, sample
from tests.brokers.access.test_every_route import OPEN, routes, url
from tierlog import formats
from tierlog.api.access import Grant
from tierlog.errors import Invalid

NAMING = {
    "groups": (GROUP, r"group_ids?|groups|groups_names|key|coordinator_keys"),
    "transactional_ids": (TRANSACTION, r".*transactional_ids?"),
}
"""The refusal, and the fields in which Kafka's requests name one."""
ACTIONS = {"groups": "consume", "transactional_ids": "produce"}
SECRET = "their-secret"


async def team(server, **patterns):
    """May produce and consume, on every topic."""
    login = await server.user()
    for resource, action in ACTIONS.items():
        grant = {"action": action, "scope": OURS, resource: patterns.get(resource, "*")}
        await server.do("POST", f"/v1/users/{login.name}/grants", grant)
    return login


def names_one(kind, version, pattern):
    return any(
        names_one(field.data_class, version, pattern)
        if field.is_struct_array() or field.is_struct()
        else "string" in field.type_str and re.fullmatch(pattern, field.name)
        for field in kind.fields.values()
        if field.for_version_q(version)
    )


@pytest.mark.parametrize("resource", NAMING)
async def test_each_request_that_names_one_needs_a_grant_on_it(server, resource):
    topic_id = UUID(server.broker.topics.get(OURS, await server.topic("orders")).id)
    (code, fields), tried = NAMING[resource], set()
    owner, other = [await team(server, **{resource: each}) for each in ("ord*", "order")]
    async with server.kafka(owner) as owners, server.kafka(other) as others:
        for name, api in guarded():
            if "both" not in RULES[name][0]:  # It is for admins, who have them all.
                continue
            # An earlier Produce makes nothing of the id: it cannot join a transaction.
            for version in range(
                12 if name == "Produce" else api.first_version, api.last_version + 1
            ):
                if names_one(api.request, version, fields):
                    tried.add(name)
                    request = sample(api.request, version, topic_id)
                    assert denials(await others.call(request, version)) == {code}, (name, version)
                    assert not denials(await owners.call(request, version)), (name, version)
    assert "TxnOffsetCommit" in tried
    assert len(tried) >= 6


async def test_each_route_that_names_one_needs_a_grant_on_it(server):
    await server.topic("orders")
    owner, other = await team(server, groups="x"), await team(server, groups="y")
    named = [
        (method, url(path) + ("" if "{subscription}" in path else "&name=x"))
        for method, path in routes(server)
        if re.search(r"{subscription}|{group}|/group\b", path)
    ]
    admitted = 0
    for method, path in named:
        assert (await server.http(other, method, path)).status == 403, path
        admitted += (await server.http(owner, method, path)).status != 403
    # The rest are for admins: deleting either, also by Pulsar's route, and resetting a group.
    assert admitted == len(named) - 4 > 10


async def test_no_list_shows_another_teams(server):
    await server.topic("orders")
    owner, other = await team(server), await team(server, groups="a*", transactional_ids="a*")
    query = f"?namespace={OURS}"
    await server.do("POST", f"/v1/topics/orders/records{query}", {"records": [{"value": "v"}]})
    await server.do("PUT", f"/v1/topics/orders/subscriptions/{SECRET}{query}", {})
    await server.do("POST", f"/v1/group/reset{query}&name={SECRET}", {"topic": "orders"})
    async with server.kafka(owner) as wire:
        begin = producer.InitProducerIdRequest(transactional_id=SECRET, transaction_timeout_ms=9000)
        assert (await wire.call(begin)).error_code == 0

    async def telling(login):
        told = set()
        for method, path in routes(server):
            if method == "GET" and f"GET {path}" not in OPEN:
                told |= (
                    {path} if SECRET in str(await server.http(login, method, url(path))) else set()
                )
        async with server.kafka(login) as wire:
            for name, api in guarded():
                if name.startswith("List") and SECRET in str(await wire.call(api.request())):
                    told.add(name)
        return told

    lists = {"ListGroups", "ListTransactions", "/v1/groups", "/v1/topics/{topic}/subscriptions"}
    assert await telling(owner) >= {*lists, "/console/data/lag"}
    assert await telling(other) == set()


async def test_a_namespace_does_not_show_the_ids_of_a_deleted_one_of_its_name(server):
    async def listed(*requests):
        await server.do("POST", "/v1/namespaces", {"name": "acme/again"})
        async with server.kafka(await server.user("admin", home="acme/again")) as wire:
            for request in requests:
                assert (await wire.call(request)).error_code == 0
            found = await wire.call(admin.ListTransactionsRequest())
            asked = await wire.call(admin.DescribeTransactionsRequest(transactional_ids=[SECRET]))
        return len(found.transaction_states), asked.transaction_states[0].error_code

    begin = producer.InitProducerIdRequest(transactional_id=SECRET, transaction_timeout_ms=9000)
    assert await listed(begin) == (1, 0)
    await server.do("DELETE", "/v1/namespaces/acme/again")
    assert await listed() == (0, 105)


async def test_a_writer_is_a_transactional_id_under_its_topic(server):
    await server.topic("orders")
    step = {
        "writer": "w",
        "turn": {"run": "r", "number": 0},
        "step": {"type": "begin", "batch": "b"},
    }
    for pattern, status in (("orders/w", 200), ("ord*", 200), ("orders/v", 403), ("", 403)):
        login = await team(server, transactional_ids=pattern)
        assert (
            await server.http(login, "POST", "/v1/topics/orders/writers", step)
        ).status == status


async def test_nobody_can_fence_the_ids_that_writers_share(server):
    request = producer.InitProducerIdRequest(
        transactional_id="tierlog-writers-0-1", transaction_timeout_ms=9000
    )
    async with server.kafka(await server.user("admin")) as wire:
        assert (await wire.call(request)).error_code == TRANSACTION


async def test_a_grant_on_groups_alone_reaches_no_topic_and_no_schema(server):
    await server.topic("orders")
    login = await server.user("consume", topics="")
    for path in ("/v1/topics", "/v1/topics/orders", "/registry/subjects"):
        assert (await server.http(login, "GET", path)).status == 403
    assert (await server.http(login, "GET", "/v1/groups")).status == 200


async def test_the_grant_to_create_holds_only_for_its_topics(server):
    login = await server.user("create", topics="a-*")
    for name, status in (("a-1", 200), ("b-1", 403)):
        assert (await server.http(login, "POST", "/v1/topics", {"name": name})).status == status
    assert (await server.http(login, "DELETE", "/v1/topics/a-1")).status == 403
    outcomes = [(entry["target"], entry["outcome"]) for entry in await server.audit(login)]
    assert outcomes == [("a-1", "ok"), ("b-1", "forbidden"), ("a-1", "forbidden")]


@pytest.mark.parametrize(
    ("grant", "cause"),
    [
        ({"action": "admin", "groups": "g"}, "can be narrowed"),
        ({"action": "consume", "scope": "cluster", "groups": "g"}, "can be narrowed"),
        ({"action": "produce", "groups": "g"}, "produce gives nothing on groups"),
        ({"action": "consume", "topics": "", "groups": ""}, "would allow nothing"),
        ({"action": "consume", "groups": "g\n"}, "printable"),
        ({"action": "consume", "groups": "g" * 250}, "at most 249"),
    ],
)
def test_a_grant_that_makes_no_sense_is_refused(grant, cause):
    with pytest.raises(Invalid, match=cause):
        check_grant(Grant(**{"scope": OURS, **grant}))


async def test_format_1_keeps_the_grants_that_it_knows_and_refuses_the_others(server):
    store = server.node.store
    old = replace(await load_cluster(store), format=1)
    await store.transact([], [Put(CLUSTER_KEY, formats.encode(old))])
    login = await team(server)
    path = f"/v1/users/{login.name}"
    for new in ({"groups": "g"}, {"topics": ""}, {"action": "describe"}):
        grant = {"action": "consume", "scope": OURS, **new}
        assert "tierlog upgrade" in str(
            (await server.http(ADMIN, "POST", f"{path}/grants", grant)).body
        )
    data = (await store.get(USERS + login.name)).value
    record = msgspec.json.decode(data)
    assert (record["format"], "saltings" in record) == (1, False)
    assert {tuple(each) for each in record["grants"]} == {
        ("action", "scope", "topics", "namespace_id")
    }
    # The released client refuses a field that it does not know.
    shown = (await server.do("GET", path))["grants"]
    assert {tuple(each) for each in shown} == {("action", "scope", "topics")}
    consume, produce = formats.decode(data, User, "it").grants
    assert consume.covers("groups", "any")
    assert produce.covers("transactional_ids", "any")
