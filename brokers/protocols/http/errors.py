"""Errors as HTTP replies: a status for the family, and JSON with the stable code."""

import logging

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from brokers.core.refusals import TooLarge
from tierlog.api.errors import QuotaExceeded, Throttled
from tierlog.api.messages import Failure, Problem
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

MESSAGE_CHARS_MAX = 1000
CHALLENGE = {"WWW-Authenticate": 'Bearer realm="tierlog"'}
"""Never Basic, or a browser would ask for a password and then send it unasked."""
_HEADERS = {401: CHALLENGE, 429: {"Retry-After": "1"}}
log = logging.getLogger(__name__)


class PreconditionRequired(Invalid):
    code = "precondition_required"


class RequestTimeout(Invalid):
    code = "request_timeout"


class RequestTooLarge(Invalid):
    code = "request_too_large"


class UnsupportedMediaType(Invalid):
    code = "unsupported_media_type"


_STATUSES: dict[type, int] = {
    Invalid: 400,
    Unauthenticated: 401,
    Forbidden: 403,
    QuotaExceeded: 403,
    NotFound: 404,
    RequestTimeout: 408,
    AlreadyExists: 409,
    RequestTooLarge: 413,
    TooLarge: 413,
    UnsupportedMediaType: 415,
    PreconditionRequired: 428,
    Throttled: 429,
    TierlogError: 500,
    Unavailable: 503,
    OutcomeUnknown: 504,
}
_ROUTING_CODES = {404: NotFound.code, 405: "method_not_allowed"}


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except TierlogError as error:
        status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
        return _failure(status, error.code, str(error), getattr(error, "current_version", None))
    except web.HTTPError as error:
        if error.status not in _ROUTING_CODES:
            raise
        message = f"there is no route {request.method} {request.raw_path.partition('?')[0]}"
        reply = _failure(error.status, _ROUTING_CODES[error.status], message)
        reply.headers.extend(("Allow", methods) for methods in error.headers.getall("Allow", []))
        return reply
    except (web.HTTPException, ConnectionError):
        raise
    except Exception:
        # Not the path, which may hold a key. No erasure reaches a log.
        resource = request.match_info.route.resource
        log.exception("%s %s failed", request.method, resource.canonical if resource else "?")
        return _failure(500, "internal", "the broker failed on this request: see its log")


def _failure(status: int, code: str, message: str, version: int | None = None) -> web.Response:
    shown = message[:MESSAGE_CHARS_MAX].encode(errors="backslashreplace").decode()
    body = msgspec.json.encode(Failure(Problem(code, shown, version)))
    return web.Response(
        status=status, body=body, content_type="application/json", headers=_HEADERS.get(status)
    )
