import logging

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from brokers.protocols.http.errors import errors_as_json


async def test_the_log_names_a_failed_requests_route_and_not_its_key(caplog):
    async def fail(request):
        raise RuntimeError("a fault")

    app = web.Application(middlewares=[errors_as_json])
    app.router.add_get("/keys/{key}", fail)
    async with TestClient(TestServer(app, host="127.0.0.1")) as client:
        assert (await client.get("/keys/ada")).status == 500
    errors = [each.getMessage() for each in caplog.records if each.levelno >= logging.ERROR]
    assert errors == ["GET /keys/{key} failed"]
