"""What is taken away is gone on connections, streams and sockets that are open."""

import asyncio

import pytest
from kafka.protocol import metadata

from tests.brokers.access.secured import ADMIN, OURS
from tests.brokers.protocols.kafka.wire import batch_of, fetch_request, shares
from tests.harness.waiting import soon

TOPIC_DENIED = 29
WAYS = {
    "grant": (f"/grants?action=consume&scope={OURS}", "forbidden"),
    "token": ("/tokens?id={}", "unauthenticated"),
    "user": ("", "unauthenticated"),
}


async def write(server, topic):
    path = f"/v1/topics/{topic}/records?namespace={OURS}"
    await server.do("POST", path, {"records": [{"value": "confidential"}]})


@pytest.mark.parametrize("way", WAYS)
async def test_waiting_readers_get_nothing_that_is_written_afterwards(server, way):
    ada, name, (suffix, code) = await server.user("consume"), await server.topic(), WAYS[way]
    topic = f"/v1/topics/{name}"
    await server.do("PUT", f"{topic}/subscriptions/s", {"type": "shared"}, ada)
    offers = ["tierlog", f"bearer.{ada.token}"]
    async with (
        server.kafka(ada) as wire,
        server.session.get(f"{topic}/stream", headers=ada.headers) as stream,
        server.session.ws_connect(f"{topic}/subscriptions/s/socket", protocols=offers) as socket,
    ):
        assert socket.protocol == "tierlog"
        await socket.send_json({"type": "credit", "count": 1})
        wire.send(fetch_request({(name, 0): 0}))
        path = f"{topic}/partitions/0/records?offset=0&wait_ms=30000"
        poll = asyncio.create_task(server.http(ada, "GET", path))
        await server.do("GET", f"{topic}/partitions/0/records?wait_ms=100", login=ada)
        await server.do("DELETE", f"/v1/users/{ada.name}{suffix.format(ada.token_id)}")
        await write(server, name)
        assert b"confidential" not in (await wire.receive_frame() or b"")
        assert (await poll).body["error"]["code"] == code
        events = await stream.text()
        assert code in events
        assert "confidential" not in events
        assert [message.json()["error"]["code"] async for message in socket] == [code]


async def test_a_kafka_connection_follows_its_grants(server):
    ada, topic = await server.user(), await server.topic()
    grants = f"/v1/users/{ada.name}/grants"
    async with server.kafka(ada) as wire:
        assert (await wire.produce(topic, batch_of(b"a"))).error_code == TOPIC_DENIED
        await server.do("POST", grants, {"action": "produce", "scope": OURS})
        assert (await wire.produce(topic, batch_of(b"b"))).base_offset == 0
        [share] = shares(await wire.call(fetch_request({(topic, 0): 0})))
        assert (share.error_code, share.high_watermark) == (TOPIC_DENIED, -1)
        await server.do("DELETE", f"{grants}?action=produce&scope={OURS}")
        assert (await wire.produce(topic, batch_of(b"c"))).error_code == TOPIC_DENIED


async def test_quiet_connections_end_with_their_token_and_another_token_goes_on(server):
    lasting, name = await server.user("consume"), await server.topic()
    path = f"/v1/topics/{name}/subscriptions/s"
    await server.do("PUT", path, {}, lasting)
    brief = await server.token(lasting.name, lifetime_seconds=2)
    async with (
        server.kafka(brief) as ending,
        server.session.ws_connect(f"{path}/socket", headers=brief.headers) as socket,
        server.kafka(lasting) as staying,
    ):
        assert await ending.receive_frame() is None
        assert (await socket.receive_json())["error"]["code"] == "unauthenticated"
        assert (await staying.call(metadata.MetadataRequest(topics=None))).topics
    assert (await server.http(brief, "GET", "/v1/whoami")).status == 401
    listed = (await server.do("GET", f"/v1/users/{lasting.name}"))["tokens"]
    assert [token["id"] for token in listed] == [lasting.token_id]


async def test_a_name_that_is_used_again_inherits_nothing(server):
    ada = await server.user("admin")
    await server.do("DELETE", f"/v1/namespaces/{OURS}")

    async def created():
        return (await server.http(ADMIN, "POST", "/v1/namespaces", {"name": OURS})).status == 200

    await soon(created)
    assert (await server.http(ada, "GET", "/v1/topics")).status == 403
    assert (await server.do("GET", f"/v1/users/{ada.name}"))["grants"] == []
    await server.do("DELETE", f"/v1/users/{ada.name}")
    await server.do("POST", "/v1/users", {"name": ada.name})
    assert (await server.http(ada, "GET", "/v1/whoami")).status == 401


async def test_a_body_that_arrives_after_its_token_was_revoked_does_nothing(server):
    root, revoked = await server.user("admin", scope="cluster"), asyncio.Event()

    async def body():
        yield b"{"
        await revoked.wait()
        yield b"}"

    tokens, headers = f"/v1/users/{root.name}/tokens", {"Content-Type": "application/json"}
    late = asyncio.ensure_future(
        server.session.post(tokens, data=body(), headers=headers | root.headers)
    )
    await soon(lambda: server.audit(root))
    await server.do("DELETE", f"{tokens}?id={root.token_id}")
    revoked.set()
    async with await late as reply:
        assert reply.status == 401
    assert (await server.do("GET", f"/v1/users/{root.name}"))["tokens"] == []
