"""The catalog's routes. Each returns what becomes its JSON, or None for no content."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from brokers.access.needs import Needs
from brokers.protocols.http.route import Call
from tierlog.errors import NotFound, Unauthenticated
from tierlog.names import DEFAULT_NAMESPACE

DEFAULT_TENANT = DEFAULT_NAMESPACE.partition("/")[0]
_NAMESPACES = "/{tenant}/namespaces"
_NAMESPACE = _NAMESPACES + "/{namespace}"
_TABLE = _NAMESPACE + "/tables/{topic}"
_OPEN_TOKEN = "open"
_FORM_BYTES_MAX = 16 << 10


class NoSuchNamespace(NotFound):
    pass


async def config(call: Call) -> dict[str, Any]:
    tenant = call.request.query.get("warehouse") or DEFAULT_TENANT
    if not await _namespaces(call, tenant):
        raise NotFound(f"there is no warehouse {tenant[:100]!r} that you may read: name a tenant")
    # Without the list, clients would send writes and reports.
    endpoints = [
        f"{method} /v1{path.format(tenant='{prefix}', namespace='{namespace}', topic='{table}')}"
        for method, path, handler, _ in HANDLERS
        if path.startswith(_NAMESPACES) and handler not in (list_views, load_view)
    ]
    return {"defaults": {}, "overrides": {"prefix": tenant}, "endpoints": endpoints}


async def token(call: Call) -> dict[str, str]:
    """For clients that take only a credential. Its secret is a token, which comes back as it is."""
    call.needs, call.body_bytes_max = Needs.NOTHING, _FORM_BYTES_MAX
    form = dict(parse_qsl((await call.raw_body()).decode(errors="replace")))
    secret = form.get("client_secret") or form.get("subject_token", "")
    if call.core.access.on:
        try:
            call.core.access.by_token(secret.encode(errors="replace")).require(Needs.SIGN_IN)
        except Unauthenticated:
            call.core.meters.sign_in_refused("http")
            raise
    return {
        "access_token": secret if call.core.access.on else _OPEN_TOKEN,
        "token_type": "bearer",
        "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
    }


async def list_namespaces(call: Call) -> dict[str, Any]:
    names = await _namespaces(call, call.path("tenant"))
    if parent := call.request.query.get("parent"):
        if parent not in names:
            raise NoSuchNamespace(f"there is no namespace {parent[:100]!r}")
        names = []
    return {"namespaces": [[name] for name in names]}


async def load_namespace(call: Call) -> dict[str, Any]:
    await check_namespace(call)
    return {"namespace": [call.path("namespace")], "properties": {}}


async def check_namespace(call: Call) -> None:
    if call.path("namespace") not in await _namespaces(call, call.path("tenant")):
        raise NoSuchNamespace(f"there is no namespace {call.namespace!r}")


async def list_tables(call: Call) -> dict[str, Any]:
    """A client that sends no `pageToken` cannot turn pages, and gets all."""
    await check_namespace(call)
    after, names, more = call.request.query.get("pageToken"), list[str](), True
    while more and not (names and after is not None):
        last = names[-1] if names else after or ""
        topics, more = await call.core.topics.page(call.namespace, last, call.may)
        names += (topic.name for topic in topics)
    identifiers = [{"namespace": [call.path("namespace")], "name": name} for name in names]
    return {"identifiers": identifiers, "next-page-token": names[-1] if more else None}


async def load_table(call: Call) -> dict[str, Any]:
    url, metadata = await call.core.tables.load(
        call.caller, await call.current_topic(), call.reading
    )
    return {"metadata-location": url, "metadata": msgspec.Raw(metadata), "config": {}}


async def check_table(call: Call) -> None:
    await call.current_topic()


async def list_views(call: Call) -> dict[str, Any]:
    """Trino asks although the route is not advertised."""
    await check_namespace(call)
    return {"identifiers": []}


async def load_view(call: Call) -> None:
    raise NotFound("the catalog has no views")


async def _namespaces(call: Call, tenant: str) -> list[str]:
    """Those in which the caller may read some topic."""
    prefix, scopes = f"{tenant}/", await call.core.tenants.scopes()
    own = (scope.name for scope in scopes if scope.name.startswith(prefix))
    return [name.removeprefix(prefix) for name in own if call.caller.may(Needs.CONSUME, name)]


HANDLERS: list[tuple[str, str, Callable[[Call], Awaitable[Any]], Needs]] = [
    ("GET", "/config", config, Needs.SIGN_IN),
    ("POST", "/oauth/tokens", token, Needs.NOTHING),
    ("GET", _NAMESPACES, list_namespaces, Needs.SIGN_IN),
    ("GET", _NAMESPACE, load_namespace, Needs.CONSUME),
    ("HEAD", _NAMESPACE, check_namespace, Needs.CONSUME),
    ("GET", _NAMESPACE + "/tables", list_tables, Needs.CONSUME),
    ("GET", _TABLE, load_table, Needs.CONSUME),
    ("HEAD", _TABLE, check_table, Needs.CONSUME),
    ("GET", _NAMESPACE + "/views", list_views, Needs.CONSUME),
    ("GET", _NAMESPACE + "/views/{view}", load_view, Needs.CONSUME),
]
