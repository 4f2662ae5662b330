"""Serve the registry under /registry, with Confluent's media type and form of errors."""

from typing import Any, cast

import msgspec
from aiohttp import web

from brokers.access.needs import Needs
from brokers.core.services import Core
from brokers.protocols.http.errors import CHALLENGE
from brokers.protocols.http.gate import answer
from brokers.protocols.http.replies import Reply, respond
from brokers.protocols.http.route import Call, Route
from brokers.protocols.registry.call import RegistryCall
from brokers.protocols.registry.handlers import HANDLERS
from brokers.schemas.errors import Code, Refusal
from tierlog.errors import (
    Forbidden,
    Invalid,
    OutcomeUnknown,
    TierlogError,
    Unauthenticated,
    Unavailable,
)
from tierlog.schemas.errors import InvalidSchema

MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
BODY_BYTES_MAX = 2 << 20
"""Enough for the largest schema, however it is escaped."""
# Confluent's clients take a base URL and no query, so a namespace goes into the path.
_ROOTS = ("/registry", "/registry/namespaces/{tenant}/{namespace}")
_CODES = {
    InvalidSchema: Code.INVALID_SCHEMA,
    Unauthenticated: Code.UNAUTHORIZED,
    Forbidden: Code.FORBIDDEN,
}


async def serve(core: Core, route: Route, request: web.Request) -> web.StreamResponse:
    call = RegistryCall(core, request)
    call.body_bytes_max = BODY_BYTES_MAX
    try:
        result = await answer(route, call)
    except Refusal as refusal:
        return _failure(refusal.number.status, refusal.number, refusal)
    except Invalid as error:
        code = next((_CODES[kind] for kind in _CODES if isinstance(error, kind)), Code.BAD_REQUEST)
        return _failure(code.status, code, error)
    except TierlogError as error:
        retry = isinstance(error, Unavailable | OutcomeUnknown)
        return _failure(503 if retry else 500, Code.STORE_FAILED, error)
    finally:
        call.release()
    if isinstance(result, str):
        return await respond(call, Reply([result.encode()], "text/plain; charset=utf-8"))
    result = msgspec.json.encode(result)
    return await respond(call, Reply([result], MEDIA_TYPE))


async def _unknown(call: Call) -> None:
    method, path = call.request.method, call.request.rel_url.raw_path
    raise Refusal(Code.NO_ROUTE, f"the registry has no route {method} {path}")


def _failure(status: int, number: int, message: object) -> web.Response:
    shown = str(message).encode(errors="backslashreplace").decode()
    body = msgspec.json.encode({"error_code": number, "message": shown})
    headers = CHALLENGE if number == Code.UNAUTHORIZED else None
    return web.Response(status=status, body=body, content_type=MEDIA_TYPE, headers=headers)


ROUTES = [
    *(
        Route(method, root + path, cast(Any, handler), "As Confluent's registry", needs=needs)
        for root in _ROOTS
        for method, path, handler, needs in HANDLERS
    ),
    # Clients probe for newer features, and fall back only on a 404 that they can parse.
    Route("*", "/registry/{rest:.*}", _unknown, "Refuse the rest", needs=Needs.NOTHING),
]
