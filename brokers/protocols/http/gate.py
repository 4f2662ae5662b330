"""What every request passes on the way to its handler, whichever part of the port serves it."""

import base64
import binascii
import logging
from typing import Any

from aiohttp import hdrs, web

from brokers.access.admin import Deed, administering, authorize
from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.core.services import Core
from brokers.protocols.http.route import Call, Route
from tierlog.errors import TierlogError, Unauthenticated, Unavailable

SOCKET_TOKEN_PREFIX = "bearer."
"""A browser cannot give a WebSocket a header, so the token may pose as a subprotocol."""
log = logging.getLogger(__name__)


async def answer(route: Route, call: Call) -> Any:
    """The result of the route's handler, if the caller may have it."""
    if route.needs is Needs.NOTHING:
        return await route.handler(call)
    meters, clock = call.core.meters, call.core.runtime.clock
    began, api, result = clock.monotonic(), f"{route.method} {route.path}", None
    try:
        return (result := await _guarded(route, call))
    except Exception as error:
        meters.failed("http", api, error.code if isinstance(error, TierlogError) else "internal")
        raise
    finally:
        if not _streamed(result):
            meters.observe("http", api, clock.monotonic() - began)


async def _guarded(route: Route, call: Call) -> Any:
    if not call.core.is_ready():
        raise Unavailable("the broker is starting or stopping")
    call.begin(await _identify(call.core, call.request), route.needs, route.about)
    if route.needs.is_admin or route.by_hand:
        return await _administer(route, call)
    call.confirm()
    result = await route.handler(call)
    if route.needs is Needs.CONSUME and not _streamed(result):
        call.confirm()  # The grant may have gone during a long poll.
    return result


async def _administer(route: Route, call: Call) -> Any:
    deed = Deed(call.caller, route.needs, route.handler.__name__, call.namespace, call.target)
    if route.method == hdrs.METH_GET:
        await authorize(call.core.audit, deed)
        return await route.handler(call)
    if route.by_hand:
        call.core.audit.pace(call.caller.name)
    async with administering(call.core.audit, deed) as call.note:
        if route.by_hand:
            call.confirm()  # Its grant may be narrowed to some topics or groups.
        return await route.handler(call)


async def _identify(core: Core, request: web.Request) -> Caller:
    access = core.access
    if not (access.on and (header := _credentials(request))):
        return access.stranger
    scheme, _, text = header.partition(" ")
    try:
        if scheme.lower() == "bearer":
            return access.by_token(text.strip().encode(errors="replace"))
        if scheme.lower() == "basic":
            login, _, password = _from_base64(text).partition(b":")
            return await access.by_password(login.decode(errors="replace"), password)
        raise Unauthenticated("send the header Authorization: Bearer TOKEN")
    except Unauthenticated as error:
        core.meters.sign_in_refused("http")
        log.debug("an HTTP sign-in from %s failed: %s", request.remote, error)
        raise


def _credentials(request: web.Request) -> str:
    if header := request.headers.get(hdrs.AUTHORIZATION):
        return header
    for offer in request.headers.get(hdrs.SEC_WEBSOCKET_PROTOCOL, "").split(","):
        if offer.strip().startswith(SOCKET_TOKEN_PREFIX):
            return "Bearer " + offer.strip().removeprefix(SOCKET_TOKEN_PREFIX)
    return ""


def _from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text.encode(errors="replace"))
    except binascii.Error:
        raise Unauthenticated("the basic credentials are not Base64") from None


def _streamed(result: object) -> bool:
    return isinstance(result, web.StreamResponse) and result.prepared
