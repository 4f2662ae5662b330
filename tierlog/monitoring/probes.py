"""/metrics, /healthz and /readyz for the servers that have no other HTTP."""

import asyncio
import contextlib
import functools
import logging
import os
import ssl
from collections.abc import AsyncIterator

from aiohttp import web

from tierlog.errors import Unavailable
from tierlog.monitoring.exporter import CONTENT_TYPE, Exporter, Source, Watched
from tierlog.runtime import Runtime
from tierlog.runtime.network import join_address
from tierlog.runtime.tls import under_tls

CONNECTIONS_MAX = 64
REQUEST_SECONDS_MAX = 10
_HEADERS = {"Allow": "GET, HEAD", "X-Content-Type-Options": "nosniff"}
log = logging.getLogger(__name__)
_malformed_requests = log.getChild("requests")
_malformed_requests.disabled = True  # Whoever reaches the port could fill the log.


@contextlib.asynccontextmanager
async def serve_probes(
    runtime: Runtime,
    watched: Watched,
    host: str,
    port: int,
    tls: ssl.SSLContext | None = None,
    *more: Source,
) -> AsyncIterator[int]:
    """Gives the port. Enter it before the server starts: a long start is no sign of ill health."""
    answer = functools.partial(_answer, watched, Exporter(runtime, watched.metrics, *more))
    server = web.Server(answer, access_log=None, logger=_malformed_requests, auto_decompress=False)
    loop = asyncio.get_running_loop()

    def accept() -> asyncio.Protocol:
        # The oldest go, or idle connections could make a healthy server fail its check.
        for oldest in server.connections[: 1 - CONNECTIONS_MAX]:
            _abort(oldest)
        connection = server()
        loop.call_later(REQUEST_SECONDS_MAX, _abort, connection)
        return connection

    try:
        listener = await loop.create_server(under_tls(accept, tls), host, port)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Unavailable(f"cannot listen on {join_address(host, port)}: {cause}") from error
    try:
        yield int(listener.sockets[0].getsockname()[1])
    finally:
        listener.close()
        for connection in server.connections:
            _abort(connection)


def _abort(connection: web.RequestHandler) -> None:
    if connection.transport:
        connection.transport.abort()


async def _answer(watched: Watched, exporter: Exporter, request: web.BaseRequest) -> web.Response:
    response = await _response(watched, exporter, request)
    response.headers.update(_HEADERS)
    response.force_close()
    return response


async def _response(watched: Watched, exporter: Exporter, request: web.BaseRequest) -> web.Response:
    if request.method not in ("GET", "HEAD"):
        return _text(405, "only GET and HEAD are served")
    if request.path == "/healthz":
        return _text(200, "ok")
    if request.path == "/readyz":
        reason = await watched.unready()
        return _text(503, reason) if reason else _text(200, "ok")
    if request.path != "/metrics":
        return _text(404, "there are /metrics, /healthz and /readyz")
    if request.secure and not request.get_extra_info("peercert"):
        return _text(403, "/metrics needs a client certificate: see --metrics-ca")
    try:
        return web.Response(body=await exporter.scrape(), headers={"Content-Type": CONTENT_TYPE})
    except Exception:
        log.exception("a scrape failed")
        return _text(500, "the scrape failed: see the server's log")


def _text(status: int, text: str) -> web.Response:
    body = f"{text}\n".encode(errors="backslashreplace")
    return web.Response(status=status, body=body, content_type="text/plain", charset="utf-8")
