"""Serve the registry under /registry, with Confluent's media type and form of errors."""

import functools

import msgspec
from aiohttp import web

from brokers.broker import Broker
from brokers.registry.errors import Code, Refusal
from brokers.registry.handlers import ROUTES, Handler, RegistryCall
from tierlog.errors import Invalid, OutcomeUnknown, TierlogError, Unavailable
from tierlog.names import check_namespace
from tierlog.schemas.errors import InvalidSchema

MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
# Confluent's clients take a base URL and no query, so a namespace goes into the path.
_ROOTS = ("/registry", "/registry/namespaces/{tenant}/{name}")


def add_registry(app: web.Application, broker: Broker) -> None:
    for root in _ROOTS:
        for method, path, handler in ROUTES:
            app.router.add_route(method, root + path, functools.partial(_serve, broker, handler))
    # Clients probe for newer features, and fall back only on a 404 that they can parse.
    app.router.add_route("*", "/registry/{rest:.*}", _unknown)


async def _serve(broker: Broker, handler: Handler, request: web.Request) -> web.Response:
    try:
        if not broker.ready:
            raise Unavailable("the broker is starting or stopping")
        result = await _handle(RegistryCall(broker, request), handler)
    except Refusal as refusal:
        return _failure(refusal.number.status, refusal.number, refusal)
    except InvalidSchema as error:
        return _failure(Code.INVALID_SCHEMA.status, Code.INVALID_SCHEMA, error)
    except Invalid as error:
        return _failure(400, Code.BAD_REQUEST, error)
    except TierlogError as error:
        retry = isinstance(error, Unavailable | OutcomeUnknown)
        return _failure(503 if retry else 500, Code.STORE_FAILED, error)
    if isinstance(result, str):
        return web.Response(text=result)
    return web.Response(body=msgspec.json.encode(result), content_type=MEDIA_TYPE)


async def _handle(call: RegistryCall, handler: Handler) -> object:
    if "tenant" in call.request.match_info:
        call.namespace = f"{call.path('tenant')}/{call.path('name')}"
        check_namespace(call.namespace)
    try:
        return await handler(call)
    finally:
        call.release()


async def _unknown(request: web.Request) -> web.Response:
    return _failure(
        404, 404, f"the registry has no route {request.method} {request.rel_url.raw_path}"
    )


def _failure(status: int, number: int, message: object) -> web.Response:
    shown = str(message).encode(errors="backslashreplace").decode()
    body = msgspec.json.encode({"error_code": number, "message": shown})
    return web.Response(status=status, body=body, content_type=MEDIA_TYPE)
