"""Every HTTP route, taken from the router, against every kind of caller."""

import re
from pathlib import Path

import pytest

from brokers.protocols.http.route import Route
from brokers.protocols.http_server import HttpServer
from tests.brokers.access.secured import OURS, THEIRS

OPEN = {
    "GET /",
    "GET /console/{file}",
    "GET /healthz",
    "HEAD /healthz",
    "GET /readyz",
    "HEAD /readyz",
    "GET /v1/openapi.json",
    "* /registry/{rest}",
    "* /iceberg/{rest}",
    "* /admin/{rest}",
    "* /lookup/{rest}",
    "POST /iceberg/v1/oauth/tokens",
}
OWNERS = {"admin", "root"}
ADMITTED = {
    "sign-in": {
        "no grant",
        "rival",
        "produce",
        "consume",
        "other topics",
        "create",
        "monitor",
        *OWNERS,
    },
    "any": {"create", "produce", "consume", "other topics", "monitor", *OWNERS},
    "produce": {"produce", "other topics", *OWNERS},
    "consume": {"consume", "other topics", *OWNERS},
    "create": {"create", *OWNERS},
    "admin": OWNERS,
    "monitor": {"monitor", "root"},
    "cluster admin": {"root"},
}
VALUES = {
    "tenant": "acme",
    "namespace": "shop",
    "topic": "orders",
    "subject": "orders-value",
    "partition": "0",
}


def promised(method, path):
    """Written down by hand, so that the code is not its own judge."""
    if path.startswith("/registry"):
        if method in ("PUT", "DELETE"):
            return "admin"
        return (
            "produce"
            if re.search(r"(?<!ity)/subjects/{subject}/versions$", path) and method == "POST"
            else "any"
        )
    if path.startswith("/iceberg"):
        return "consume" if "{namespace}" in path else "sign-in"
    if path.startswith("/console/data"):
        own = (
            ("session", "sign-in"),
            ("/cluster", "monitor"),
            ("/effect", "admin"),
            ("/partitions/|/history|/seek", "consume"),
            ("/records", "produce"),
        )
        return next((grant for pattern, grant in own if re.search(pattern, path)), "any")
    rows = re.findall(r"(.+): +(.+)", Path(__file__).with_name("route_grants.txt").read_text())
    return {route: grant for grant, route in rows}[f"{method} {path}"]


def routes(server):
    app = HttpServer(server.broker.core).application("127.0.0.1")
    return [(route.method, route.resource.canonical) for route in app.router.routes()]


def url(path):
    return re.sub(r"{(\w+)}", lambda name: VALUES.get(name[1], "x"), path) + f"?namespace={OURS}"


async def test_each_route_takes_its_own_callers_and_no_others(server):
    callers = {
        "no grant": await server.user(),
        "rival": await server.user("admin", home=THEIRS),
        "produce": await server.user("produce"),
        "consume": await server.user("consume"),
        "other topics": await server.user("produce", "consume", topics="other-*"),
        "create": await server.user("create"),
        "monitor": await server.user("monitor", scope="cluster"),
        "admin": await server.user("admin"),
        "root": await server.user("admin", scope="cluster"),
    }
    await server.topic("keeps-the-namespace")
    forged = callers["root"]._replace(token=callers["root"].token[:-1])
    guarded = [(method, path) for method, path in routes(server) if f"{method} {path}" not in OPEN]
    assert len(guarded) == len(routes(server)) - len(OPEN) > 100
    for method, path in guarded:
        for stranger in (None, forged):
            reply = await server.http(stranger, method, url(path))
            assert (reply.status, "WWW-Authenticate" in reply.headers) == (401, True), path
        grant = promised(method, path)
        expected = ADMITTED[grant] - ({"other topics"} if "{topic}" in path else set())
        statuses = {
            kind: (await server.http(login, method, url(path))).status
            for kind, login in callers.items()
        }
        assert {kind for kind in callers if statuses[kind] != 403} == expected, (method, path)
        assert all(status < 500 and status != 401 for status in statuses.values()), (method, path)


async def test_each_admin_route_is_audited_whether_done_or_refused(server):
    await server.topic("keeps-the-namespace")
    root, weak = await server.user("admin", scope="cluster"), await server.user("consume")
    changes = [
        (method, path)
        for method, path in routes(server)
        if method != "GET"
        and f"{method} {path}" not in OPEN
        and re.search("admin|create", promised(method, path))
    ]
    for method, path in changes:
        for login in (root, weak):
            await server.http(login, method, url(path))
    done, refused = await server.audit(root), await server.audit(weak)
    assert len(done) == len(changes) > 20
    assert [entry["action"] for entry in refused] == [entry["action"] for entry in done]
    assert {entry["outcome"] for entry in refused} == {"forbidden"}
    assert {"erase", "create_token", "delete_schema"} < {entry["action"] for entry in done}


def test_a_route_must_say_what_it_needs():
    with pytest.raises(TypeError, match="needs"):
        Route("GET", "/new", print, "Says nothing")
