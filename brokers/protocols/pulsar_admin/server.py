"""Serve /admin/v2 and /lookup/v2, with Pulsar's statuses and its form of errors."""

import functools
from typing import Any, cast

import msgspec
from aiohttp import web

from brokers.access.needs import Needs
from brokers.core.services import Core
from brokers.protocols.http import errors
from brokers.protocols.http.gate import answer
from brokers.protocols.http.replies import Reply, respond
from brokers.protocols.http.route import JSON, Call, Route
from brokers.protocols.pulsar.errors import NotOffered
from brokers.protocols.pulsar.schemas import IncompatibleSchema
from brokers.protocols.pulsar_admin import (
    cluster,
    messages,
    policies,
    schemas,
    stats,
    subscriptions,
    tenants,
    topics,
)
from brokers.protocols.pulsar_admin.call import AdminCall, Conflict, InUse, Served
from metadata.tenancy.tenants import NotEmpty
from metadata.topics.topic import InvalidPartitions, Protected
from tierlog.api.errors import QuotaExceeded, Throttled
from tierlog.errors import (
    AlreadyExists,
    Forbidden,
    Invalid,
    NotFound,
    OutcomeUnknown,
    TierlogError,
    Unauthenticated,
    Unavailable,
)
from tierlog.schemas.errors import InvalidSchema

_STATUSES: dict[type, int] = {
    Unauthenticated: 401,
    Forbidden: 403,
    NotFound: 404,
    NotOffered: 405,
    errors.RequestTimeout: 408,
    AlreadyExists: 409,
    Conflict: 409,
    IncompatibleSchema: 409,
    NotEmpty: 409,
    Protected: 409,
    InUse: 412,
    Invalid: 412,
    QuotaExceeded: 412,
    errors.RequestTooLarge: 413,
    InvalidPartitions: 422,
    InvalidSchema: 422,
    Throttled: 429,
    TierlogError: 500,
    OutcomeUnknown: 503,
    Unavailable: 503,
}
_TABLES = (cluster, tenants, policies, topics, stats, subscriptions, messages, schemas)


async def serve(core: Core, route: Route, request: web.Request) -> web.StreamResponse:
    call = AdminCall(core, request)
    try:
        result = await answer(route, call)
        if result is None:
            return web.Response(status=204)
        if isinstance(result, web.StreamResponse):
            return result
        return await respond(call, Reply([msgspec.json.encode(result)], JSON))
    except TierlogError as error:
        status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
        reason = str(error)[: errors.MESSAGE_CHARS_MAX].encode(errors="backslashreplace").decode()
        body = msgspec.json.encode({"reason": reason})
        headers = errors.CHALLENGE if status == 401 else None
        return web.Response(status=status, body=body, content_type=JSON, headers=headers)
    finally:
        call.release()


def _route(served: Served) -> Route:
    @functools.wraps(served.handler)
    async def handler(call: AdminCall) -> object:
        call.check_options(served.options)
        if served.method != "GET" and call.core.cluster.format.current < 2:
            raise Invalid("Pulsar's admin routes need format 2: run `tierlog upgrade`")
        return await served.handler(call)

    return Route(served.method, served.path, cast(Any, handler), "As Pulsar's", needs=served.needs)


async def _unknown(call: Call) -> None:
    raise NotOffered.feature(f"route {call.request.method} {call.request.rel_url.raw_path}")


ROUTES = [
    *(_route(served) for module in _TABLES for served in module.ROUTES),
    # Not 404, which Pulsar's clients take for a missing topic or schema.
    Route("*", "/admin/{rest:.*}", _unknown, "Refuse the rest", needs=Needs.NOTHING),
    Route("*", "/lookup/{rest:.*}", _unknown, "Refuse the rest", needs=Needs.NOTHING),
]
