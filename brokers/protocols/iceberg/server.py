"""Serve the catalog under /iceberg, with Iceberg's form of errors."""

from typing import Any, cast

import msgspec
from aiohttp import hdrs, web

from brokers.access.needs import Needs
from brokers.core.services import Core
from brokers.protocols.http.errors import CHALLENGE
from brokers.protocols.http.gate import answer
from brokers.protocols.http.replies import Reply, respond
from brokers.protocols.http.route import JSON, Call, Route
from brokers.protocols.iceberg.handlers import HANDLERS, NoSuchNamespace, token
from tierlog.errors import (
    Forbidden,
    Invalid,
    NotFound,
    OutcomeUnknown,
    TierlogError,
    Unauthenticated,
    Unavailable,
)
from tierlog.names import InvalidName

_ROOT = "/iceberg/v1"


class _ReadOnly(Invalid):
    pass


_KINDS: list[tuple[type[TierlogError], int, str]] = [
    (Unauthenticated, 401, "NotAuthorizedException"),
    (Forbidden, 403, "ForbiddenException"),
    (NoSuchNamespace, 404, "NoSuchNamespaceException"),
    (_ReadOnly, 406, "UnsupportedOperationException"),
    (Invalid, 400, "BadRequestException"),
    (Unavailable, 503, "ServiceUnavailableException"),
    (OutcomeUnknown, 503, "ServiceUnavailableException"),
    (TierlogError, 500, "ServiceFailureException"),
]
_MISSING = {
    "topic": "NoSuchTableException",
    "view": "NoSuchViewException",
    "namespace": "NoSuchNamespaceException",
}
"""By the last part that a route names. For `db.t.files`, Java first asks for a table `files` in
a namespace `db.t`, and goes on only if it hears that there is no such table."""


async def serve(core: Core, route: Route, request: web.Request) -> web.StreamResponse:
    call = Call(core, request)
    try:
        if (result := await answer(route, call)) is None:
            return web.Response(status=204)
        return await respond(call, Reply([msgspec.json.encode(result)], JSON))
    except TierlogError as error:
        return _failure(route, request, error)
    finally:
        call.release()


def _failure(route: Route, request: web.Request, error: TierlogError) -> web.Response:
    message = str(error).encode(errors="backslashreplace").decode()
    status, kind = next((n, name) for known, n, name in _KINDS if isinstance(error, known))
    if status == 400 and isinstance(error, NotFound | InvalidName):
        parts = (name for part, name in _MISSING.items() if part in request.match_info)
        status, kind = 404, next(parts, "NotFoundException")
    body: dict[str, Any] = {"error": {"message": message, "type": kind, "code": status}}
    if route.handler is token:
        body = {"error": "invalid_client", "error_description": message}
    headers = CHALLENGE if status == 401 else None
    data = msgspec.json.encode(body)
    return web.Response(status=status, body=data, content_type=JSON, headers=headers)


async def _unknown(call: Call) -> None:
    if call.request.method in (hdrs.METH_GET, hdrs.METH_HEAD):
        raise NotFound(f"the catalog has no route {call.request.rel_url.raw_path}")
    raise _ReadOnly("the catalog is read-only: its tables are topics, so produce to those")


ROUTES = [
    *(
        Route(method, _ROOT + path, cast(Any, handler), "As Iceberg's catalog", needs=needs)
        for method, path, handler, needs in HANDLERS
    ),
    Route("*", "/iceberg/{rest:.*}", _unknown, "Refuse the rest", needs=Needs.NOTHING),
]
