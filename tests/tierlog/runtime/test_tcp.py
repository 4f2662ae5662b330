import asyncio
import contextlib
import socket
from random import Random

import pytest
import uvloop

from tests.harness.waiting import soon
from tierlog.errors import Unavailable
from tierlog.runtime.network import Refused, join_address, split_address
from tierlog.runtime.tcp import TcpLink, TcpNetwork

FRAME_BYTES_MAX = 16 << 20


class End:
    """One end of a link."""

    def __init__(self):
        self.link, self.frames, self.lost = None, [], None

    def accept(self, link):
        self.link = link
        return self

    def frame_received(self, frame):
        self.frames.append(frame)

    def link_lost(self, reason):
        self.lost = reason


class Transport:
    closed = False

    def set_write_buffer_limits(self, high):
        pass

    def is_closing(self):
        return self.closed

    def abort(self):
        self.closed = True


def on_uvloop(work):
    """The servers' event loop, whose transports are not asyncio's."""
    uvloop.run(asyncio.wait_for(work, 60))


def fed_link(scratch=None, frame_bytes_max=FRAME_BYTES_MAX):
    end = End()
    link = TcpLink(end.accept, frame_bytes_max, scratch or memoryview(bytearray(64)))
    link.connection_made(Transport())
    return end


def feed(link, data):
    while data:
        room = link.get_buffer(-1)
        count = min(len(room), len(data))
        room[:count], data = data[:count], data[count:]
        link.buffer_updated(count)


def framed(*frames):
    return b"".join(len(frame).to_bytes(4) + frame for frame in frames)


@contextlib.asynccontextmanager
async def linked(frame_bytes_max=FRAME_BYTES_MAX):
    network, server, client = TcpNetwork(), End(), End()
    listener = await network.listen("127.0.0.1", 0, server.accept, frame_bytes_max)
    with contextlib.closing(listener):
        await network.connect(f"127.0.0.1:{listener.port}", client.accept, FRAME_BYTES_MAX)
        await soon(lambda: server.link)
        with contextlib.closing(client.link):
            yield listener, server, client


def test_frames_are_whole_wherever_the_stream_is_split():
    frames = [b"", b"a", b"", bytes(range(60)), bytes(range(200)), b"last"]
    stream, scratch = framed(*frames), memoryview(bytearray(64))
    for cut in range(len(stream)):
        end, other = fed_link(scratch), fed_link(scratch)
        feed(end.link, stream[:cut])
        feed(other.link, framed(b"\xff" * 50))
        feed(end.link, stream[cut:])
        assert (end.frames, other.frames) == (frames, [b"\xff" * 50])


def test_a_frame_that_is_cut_short_is_never_delivered():
    stream = framed(bytes(100))
    for cut in range(len(stream)):
        end = fed_link()
        feed(end.link, stream[:cut])
        end.link.connection_lost(None)
        assert (end.frames, end.lost) == ([], "the connection was closed")


def test_a_claimed_length_allocates_little_until_its_bytes_arrive():
    end = fed_link(frame_bytes_max=1 << 30)
    feed(end.link, (1 << 30).to_bytes(4) + b"x")
    assert len(end.link.get_buffer(-1)) <= 2 << 20


def test_frames_of_every_size_cross_a_real_link():
    random = Random(1)
    frames = [random.randbytes(size) for size in (0, 1, 131_068, 131_069, 2 << 20, 9 << 20, 3)]

    async def check():
        async with linked() as (_, server, client):
            for frame in frames:
                client.link.send([frame[:1], memoryview(frame)[1:]])
            await soon(lambda: len(server.frames) == len(frames))
            assert list(map(bytes, server.frames)) == frames
            assert server.link.peer_host == "127.0.0.1"

    on_uvloop(check())


def test_a_frame_past_the_limit_closes_the_link():
    async def check():
        async with linked(frame_bytes_max=10) as (_, server, client):
            for size in (10, 11, 1):
                client.link.send([bytes(size)])
            await soon(lambda: server.lost and client.lost)
            assert (server.frames, server.lost) == ([bytes(10)], "a frame of 11 bytes exceeds 10")
            client.link.send([b"is dropped"])
            assert client.link.unsent_bytes == 0

    on_uvloop(check())


@pytest.mark.parametrize("ending", ["reads again", "hangs up"])
def test_a_sender_waits_for_a_receiver_that_does_not_read(ending):
    async def check():
        async with linked() as (listener, server, client):
            server.link.pause_reading()
            for _ in range(8):
                client.link.send([bytes(8 << 20)])
            await soon(lambda: client.link.unsent_bytes)
            drained = asyncio.ensure_future(client.link.drained())
            await asyncio.sleep(0)
            assert not drained.done() and not server.frames
            server.link.resume_reading() if ending == "reads again" else listener.close()
            await drained
            await soon(lambda: len(server.frames) == 8 if ending == "reads again" else client.lost)

    on_uvloop(check())


def test_a_port_in_use_and_a_closed_port_are_named():
    async def check(port):
        network, address = TcpNetwork(), f"127.0.0.1:{port}"
        with pytest.raises(Unavailable, match=f"listen on {address}: address already in use"):
            await network.listen("127.0.0.1", port, End().accept, 1)
        with pytest.raises(Refused, match=f"connect to {address}: connection refused"):
            await network.connect(address, End().accept, 1)

    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        on_uvloop(check(bound.getsockname()[1]))


@pytest.mark.parametrize(("host", "text"), [("a.b", "a.b:1"), ("::1", "[::1]:1")])
def test_an_address_is_joined_and_split(host, text):
    assert (join_address(host, 1), split_address(text)) == (text, (host, 1))
