"""The routes for Prometheus and for a load balancer."""

from aiohttp import web

from brokers.access.needs import Needs
from brokers.protocols.http.route import Call, Route
from tierlog.errors import Unavailable
from tierlog.monitoring.exporter import CONTENT_TYPE


async def show_health(call: Call) -> web.Response:
    """An answer is the proof: it takes a turn of the event loop, and a failed task ends it."""
    return web.Response(text="ok\n")


async def show_readiness(call: Call) -> web.Response:
    if reason := await call.broker.monitor.unready():
        raise Unavailable(reason)
    return web.Response(text="ok\n")


async def show_metrics(call: Call) -> web.Response:
    body = await call.broker.monitor.exporter.scrape()
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})


PAGES = [
    Route("GET", "/healthz", show_health, "Show that the broker runs", needs=Needs.NOTHING),
    Route("GET", "/readyz", show_readiness, "Show whether to send it work", needs=Needs.NOTHING),
    Route("GET", "/metrics", show_metrics, "Show the metrics", needs=Needs.MONITOR),
]
