"""The HTTP server of a broker, which the API, the console and the other adapters share."""

import asyncio
import functools
import os
import ssl
from typing import cast

from aiohttp import web

from brokers.core.services import Core
from brokers.protocols.console import routes as console
from brokers.protocols.http.connections import Connection, HttpConnections
from brokers.protocols.http.errors import errors_as_json
from brokers.protocols.http.gate import answer
from brokers.protocols.http.origin import origin_guard
from brokers.protocols.http.record_json import to_json
from brokers.protocols.http.replies import OPEN_STREAMS, Reply, respond
from brokers.protocols.http.route import JSON, Call, Route
from brokers.protocols.http.routes import PAGES, ROUTES
from brokers.protocols.iceberg import server as iceberg
from brokers.protocols.pulsar_admin import server as pulsar
from brokers.protocols.registry import server as registry
from tierlog.errors import Unavailable
from tierlog.runtime.handshakes import Handshakes
from tierlog.runtime.network import join_address
from tierlog.runtime.tls import TlsLayer

SHUTDOWN_SECONDS_MAX = 1
_REVIEW_SECONDS = 1


class HttpServer:
    def __init__(self, core: Core, advertised_host: str = "") -> None:
        self._core = core
        self._advertised_host = advertised_host
        self._connections = HttpConnections(core.listening)
        self._handshakes = Handshakes()
        self._runner: web.AppRunner | None = None
        self._listener: asyncio.Server | None = None

    async def start(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> int:
        """Returns the port. Until the broker has started too, the API answers 503."""
        self._runner = web.AppRunner(self.application(host), shutdown_timeout=SHUTDOWN_SECONDS_MAX)
        await self._runner.setup()
        server, loop = cast(web.Server, self._runner.server), asyncio.get_running_loop()

        def accept() -> asyncio.Protocol:
            plain = Connection(server, self._connections)
            return TlsLayer(plain, tls, self._handshakes) if tls else plain

        try:
            self._listener = await loop.create_server(accept, host, port, backlog=1024)
        except OSError as error:
            await self.stop()
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise Unavailable(f"cannot listen on {join_address(host, port)}: {cause}") from error
        self._connections.review_every(_REVIEW_SECONDS)
        return int(self._listener.sockets[0].getsockname()[1])

    async def stop(self) -> None:
        runner, self._runner = self._runner, None
        if self._listener:
            self._listener.close()
            self._handshakes.abort_all()
        if runner:
            await runner.cleanup()

    def application(self, host: str) -> web.Application:
        """Only a Route gets in, so nothing is served that does not say what it needs."""
        guard = origin_guard(host, self._advertised_host or host, self._core.access.on)
        app = web.Application(middlewares=[errors_as_json, self._connections.middleware, guard])
        app[OPEN_STREAMS] = set()
        app.on_response_prepare.append(_forbid_sniffing)
        own = [*ROUTES, *PAGES, *console.PAGES]
        others = [(each.serve, each.ROUTES) for each in (registry, iceberg, pulsar)]
        for serve, routes in ((_serve, own), *others):
            for route in routes:
                handler = functools.partial(serve, self._core, route)
                app.router.add_route(route.method, route.path, handler)
                if route.path in ("/healthz", "/readyz"):
                    app.router.add_route("HEAD", route.path, handler)
        return app


async def _serve(core: Core, route: Route, request: web.Request) -> web.StreamResponse:
    call = Call(core, request)
    try:
        result = await answer(route, call)
        if isinstance(result, web.StreamResponse):
            return result
        if result is None:
            return web.Response(status=204)
        if not isinstance(result, Reply):
            raw = isinstance(result, bytes | bytearray | memoryview)
            media_type = route.reply if isinstance(route.reply, str) else JSON
            result = Reply([result] if raw else to_json(result), media_type)
        return await respond(call, result)
    finally:
        call.release()


async def _forbid_sniffing(_: web.Request, response: web.StreamResponse) -> None:
    """Replies hold users' bytes, which a browser must never take for a page or a script."""
    response.headers["X-Content-Type-Options"] = "nosniff"
