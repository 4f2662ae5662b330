"""A second binary protocol, which supplies only its handlers."""

import asyncio
import contextlib

import pytest

from brokers.listeners.pipeline import Pipeline, Started
from brokers.listeners.server import FramedServer
from brokers.listeners.sign_in import SignIn
from tests.harness.waiting import soon
from tierlog.errors import Invalid
from tierlog.runtime.tcp import TcpLink
from tierlog_cli.servers.wiring import standalone


class Echo(Pipeline):
    """A frame that starts with `w` is a write. The test decides when each request ends."""

    def __init__(self, connections, link, responses):
        super().__init__(connections, link, SignIn(connections, link))
        self._responses = responses

    def start(self, frame, overlapping):
        write = frame[:1] == b"w"
        if overlapping and not write:
            return None
        self._responses.append(asyncio.get_running_loop().create_future())
        return Started("Echo", bytes(frame), self._responses[-1], write)

    def encode(self, header, response):
        return [[header, response]]

    def ended(self):
        pass


class EchoServer(FramedServer):
    def __init__(self, listening):
        super().__init__(listening, "Echo")
        self.responses = []

    def connect(self, connections, link):
        return Echo(connections, link, self.responses)


def framed(*frames):
    return b"".join(len(frame).to_bytes(4) + frame for frame in frames)


@pytest.fixture
async def echo(tmp_path):
    async with standalone(tmp_path) as node:
        server = EchoServer(node.broker.core.listening)
        port = await server.listen("127.0.0.1", 0)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(server), contextlib.closing(writer):
            yield server.responses, reader, writer, node.broker.budget


async def test_the_replies_of_one_turn_leave_in_order_and_in_one_write(echo, monkeypatch):
    responses, reader, writer, _ = echo
    writes, send = [], TcpLink.send

    def counted(link, *frames):
        if frames[0][-1] == b"!":
            writes.append(len(frames))
        send(link, *frames)

    monkeypatch.setattr(TcpLink, "send", counted)
    writer.write(framed(b"w0", b"w1", b"w2", b"read", b"w3"))
    await soon(lambda: len(responses) == 3)
    for response in reversed(responses):
        response.set_result(b"!")
    expected = framed(b"w0!", b"w1!", b"w2!")
    assert await reader.readexactly(len(expected)) == expected
    assert (writes, len(responses)) == ([3], 4)


async def test_an_error_ends_the_connection_and_later_requests_free_their_memory(echo):
    responses, reader, writer, budget = echo
    writer.write(framed(b"w0", b"w1", b"w2"))
    await soon(lambda: len(responses) == 3)
    responses[1].set_result(b"!")
    responses[0].set_result(Invalid("no"))
    with contextlib.suppress(ConnectionError):
        assert await reader.read() == b""
    assert budget.used_bytes > 0
    responses[2].set_result(b"!")
    await soon(lambda: budget.used_bytes == 0)
