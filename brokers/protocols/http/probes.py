"""The routes for Prometheus and for a load balancer."""

from aiohttp import web

from brokers.access.needs import Needs
from brokers.protocols.http.route import Call, Routes
from tierlog.errors import Unavailable
from tierlog.monitoring.exporter import CONTENT_TYPE

PAGES = Routes()


@PAGES.add("GET", "/healthz", Needs.NOTHING, "Show that the broker runs")
async def show_health(call: Call) -> web.Response:
    """An answer is the proof: it takes a turn of the event loop, and a failed task ends it."""
    return web.Response(text="ok\n")


@PAGES.add("GET", "/readyz", Needs.NOTHING, "Show whether to send it work")
async def show_readiness(call: Call) -> web.Response:
    if reason := await call.core.monitor.unready():
        raise Unavailable(reason)
    return web.Response(text="ok\n")


@PAGES.add("GET", "/metrics", Needs.MONITOR, "Show the metrics")
async def show_metrics(call: Call) -> web.Response:
    body = await call.core.monitor.exporter.scrape()
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})
