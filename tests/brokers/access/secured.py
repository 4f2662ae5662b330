"""A broker with authentication on, in this process, and callers for it."""

import contextlib
import json
import uuid
from typing import NamedTuple

import aiohttp
from kafka.protocol import sasl

from tests.brokers.protocols.kafka.wire import connect
from tierlog_cli.servers import wiring

ADMIN_TOKEN = "t" * 32
OURS, THEIRS = "acme/shop", "rival/shop"


class Login(NamedTuple):
    name: str
    token: str
    token_id: str = ""

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.token}"}

    def into(self, namespace):
        """For Kafka, where the login names the namespace."""
        return self._replace(name=f"{self.name}@{namespace}")


ADMIN = Login("admin", ADMIN_TOKEN)


class Reply(NamedTuple):
    status: int
    body: object
    headers: object


class Secured:
    def __init__(self, node, session):
        self.node, self.broker, self.session = node, node.broker, session

    async def http(self, login, method, path, body=None, **headers):
        headers |= login.headers if login else {}
        async with self.session.request(method, path, json=body, headers=headers) as reply:
            if reply.content_type == "text/event-stream":
                return Reply(reply.status, None, reply.headers)
            content = await reply.read()
        is_json = reply.content_type.endswith("json") and method != "HEAD"
        return Reply(reply.status, json.loads(content) if is_json else content, reply.headers)

    async def do(self, method, path, body=None, login=ADMIN):
        reply = await self.http(login, method, path, body)
        assert reply.status < 300, reply.body
        return reply.body

    async def user(self, *actions, home=OURS, scope=None, topics="*"):
        name = f"user-{uuid.uuid4().hex[:8]}"
        await self.do("POST", f"/v1/users?namespace={home}", {"name": name})
        for action in actions:
            grant = {"action": action, "scope": scope or home, "topics": topics}
            await self.do("POST", f"/v1/users/{name}/grants", grant)
        return await self.token(name)

    async def token(self, name, **fields):
        issued = await self.do("POST", f"/v1/users/{name}/tokens", fields)
        return Login(name, issued["token"], issued["id"])

    async def topic(self, name=None, namespace=OURS):
        name = name or f"topic-{uuid.uuid4().hex[:8]}"
        await self.broker.topics.create(namespace, name, 1, {})
        return name

    async def audit(self, login):
        entries, after = [], ""
        while after is not None:
            page, after = (await self.do("GET", f"/v1/audit?after={after}")).values()
            entries += page
        return [entry for entry in entries if entry["who"] == login.name]

    @contextlib.asynccontextmanager
    async def kafka(self, login):
        async with connect(self.node.kafka_address) as wire:
            assert (await sign_in(wire, login.name, login.token)).error_code == 0
            yield wire


async def sign_in(wire, name, secret):
    assert (await wire.call(sasl.SaslHandshakeRequest(mechanism="PLAIN"))).error_code == 0
    return await wire.call(sasl.SaslAuthenticateRequest(auth_bytes=f"\0{name}\0{secret}".encode()))


@contextlib.asynccontextmanager
async def secured(folder, **settings):
    settings = {"auth": True, "admin_token": ADMIN_TOKEN, "lease_seconds": 60, **settings}
    async with (
        wiring.standalone(folder, **settings) as node,
        aiohttp.ClientSession(node.http_url) as session,
    ):
        yield Secured(node, session)


async def add_namespaces(server):
    for namespace in (OURS, THEIRS):
        await server.do("POST", "/v1/tenants", {"name": namespace.partition("/")[0]})
        await server.do("POST", "/v1/namespaces", {"name": namespace})
