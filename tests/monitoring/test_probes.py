"""The metrics port of bookies and offloaders."""

import asyncio
from types import SimpleNamespace

import pytest

from bookies.server.monitor import SYNC_SECONDS_MAX, BookieMonitor
from tierlog.errors import Unavailable
from tierlog.monitoring.probes import CONNECTIONS_MAX, serve_probes
from tierlog.runtime.system import system_runtime


@pytest.fixture
def monitor():
    return BookieMonitor(SimpleNamespace(monotonic=lambda: 100), lambda: False)


@pytest.fixture
async def port(monitor):
    async with serve_probes(system_runtime(), monitor, "127.0.0.1", 0) as number:
        yield number


async def exchange(port, line):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(line + b"\r\nHost: bookie\r\n\r\n")
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    return int(head.split()[1]), body.decode()


async def test_a_bookie_that_is_starting_is_healthy_but_not_ready(port):
    assert await exchange(port, b"GET /healthz HTTP/1.1") == (200, "ok\n")
    assert await exchange(port, b"GET /readyz?x HTTP/1.0") == (503, "the bookie is starting\n")
    assert await exchange(port, b"HEAD /readyz HTTP/1.1") == (503, "")
    _, text = await exchange(port, b"GET /metrics HTTP/1.1")
    assert 'tierlog_ready{role="bookie"} 0.0' in text


async def test_a_bookie_whose_disk_hangs_is_not_ready(monitor):
    journal = SimpleNamespace(problem="", commits=SimpleNamespace(sync_began=99))
    monitor.started = journal, SimpleNamespace(full=False), None
    assert await monitor.unready() == ""
    journal.commits.sync_began -= SYNC_SECONDS_MAX
    assert "has not finished a write" in await monitor.unready()


@pytest.mark.parametrize(
    ("line", "status"),
    [
        (b"GET /other HTTP/1.1", 404),
        (b"POST /metrics HTTP/1.1", 405),
        (b"\xff\x00", 400),
        (b"GET /" + b"a" * (16 << 10) + b" HTTP/1.1", 400),
    ],
    ids=["path", "method", "garbage", "size"],
)
async def test_a_bad_request_is_refused(port, line, status):
    assert (await exchange(port, line))[0] == status


async def test_idle_connections_cannot_crowd_out_a_health_check(port):
    idle = [await asyncio.open_connection("127.0.0.1", port) for _ in range(CONNECTIONS_MAX)]
    assert (await exchange(port, b"GET /healthz HTTP/1.1"))[0] == 200
    async with asyncio.timeout(5):
        assert await idle[0][0].read() == b""
    for _, writer in idle:
        writer.close()


async def test_a_port_that_is_taken_is_named(port, monitor):
    with pytest.raises(Unavailable, match=f"cannot listen on 127.0.0.1:{port}"):
        async with serve_probes(system_runtime(), monitor, "127.0.0.1", port):
            pass
