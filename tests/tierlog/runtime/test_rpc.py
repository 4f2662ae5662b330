import asyncio
import dataclasses
import socket

import pytest

from tests.harness.waiting import soon
from tierlog.errors import Fenced, Invalid, OutcomeUnknown, Unavailable
from tierlog.runtime import rpc
from tierlog.runtime.network import Refused, split_address
from tierlog.runtime.rpc import Method
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.rpc_server import RpcServer
from tierlog.runtime.system import system_runtime
from tierlog.runtime.tasks import Tasks

ECHO = Method("echo", str, bytes)
HOLD = Method("hold", int, int)
LONG = 60
GOLDEN_CALL = bytes.fromhex("00000014 00000007 01 04 00000003") + b"echo\xa2hi" + b"abc"
GOLDEN_REPLY = bytes.fromhex("00000011 00000007 01 00 00000007") + b"\xc4\x05hiabc"


class Pair:
    """A server whose HOLD calls end when the test says so, and a client."""

    def __init__(self):
        self.tasks, runtime = Tasks(), system_runtime()
        self.server, self.client = RpcServer(runtime, self.tasks), RpcClient(runtime, self.tasks)
        self.held = {}
        self.server.handle_bulk(ECHO, self._echo)
        self.server.handle(HOLD, self._hold)

    def call(self, method, request, seconds=LONG, payload=()):
        return self.client.call(self.address, method, request, seconds, payload)

    async def hold(self, number, seconds=LONG):
        call = self.call(HOLD, number, seconds)
        await soon(lambda: number in self.held)
        return call

    async def _echo(self, text, payload):
        return text.encode() + payload

    def _hold(self, number):
        self.held[number] = asyncio.get_running_loop().create_future()
        return self.held[number]


@pytest.fixture
async def pair():
    pair = Pair()
    pair.address = f"127.0.0.1:{await pair.server.listen('127.0.0.1', 0)}"
    yield pair
    pair.client.close()
    pair.server.close()
    await pair.tasks.cancel()


async def exchange(pair, data):
    """All that the server sends for these bytes, up to one reply's length."""
    reader, writer = await asyncio.open_connection(*split_address(pair.address))
    writer.write(data)
    try:
        return await reader.readexactly(len(GOLDEN_REPLY))
    except (asyncio.IncompleteReadError, ConnectionError):
        return b""
    finally:
        writer.transport.abort()


async def test_golden_bytes(pair):
    assert await exchange(pair, GOLDEN_CALL) == GOLDEN_REPLY


@pytest.mark.parametrize(
    "data",
    [
        GOLDEN_CALL[:8] + b"\x02" + GOLDEN_CALL[9:],
        *(size.to_bytes(4) + GOLDEN_CALL[4 : 4 + size] for size in (0, 9, 13, 16)),
        (rpc.FRAME_BYTES_MAX + 1).to_bytes(4),
    ],
)
async def test_a_newer_short_or_oversized_frame_ends_its_link_only(pair, data):
    call = await pair.hold(1)
    assert await exchange(pair, data) == b""
    pair.held[1].set_result(10)
    assert await call == 10


async def test_calls_arrive_in_order_and_end_in_any(pair):
    calls = [pair.call(HOLD, number) for number in range(200)]
    await soon(lambda: len(pair.held) == 200)
    assert list(pair.held) == list(range(200))
    for number in reversed(range(200)):
        pair.held[number].set_result(-number)
    assert await asyncio.gather(*calls) == [-number for number in range(200)]


async def test_an_error_keeps_its_kind_and_its_text(pair):
    call = await pair.hold(1)
    pair.held[1].set_exception(Fenced("später"))
    with pytest.raises(Fenced, match=r"^später$"):
        await call


@pytest.mark.parametrize(
    ("method", "kind", "text"),
    [
        (Method("absent", str, str), Unavailable, "has no method b'absent'"),
        (Method("hold", str, int), Invalid, "a malformed call of b'hold'"),
        (Method("echo", str, int), OutcomeUnknown, "a malformed reply"),
    ],
)
async def test_a_mismatch_fails_that_call_alone(pair, method, kind, text):
    with pytest.raises(kind, match=text):
        await pair.call(method, "text")
    assert await pair.call(ECHO, "a", payload=[b"b", memoryview(b"c")]) == b"abc"


async def test_a_bug_in_a_handler_stops_the_node(pair):
    call = await pair.hold(1)
    pair.held[1].set_exception(KeyError("bug"))
    with pytest.raises(KeyError):
        await asyncio.wait_for(pair.tasks.failure(), LONG)
    call.cancel()


async def test_a_call_that_never_left_is_unavailable(pair):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(Refused):
            await pair.client.call(f"127.0.0.1:{bound.getsockname()[1]}", ECHO, "")


async def test_a_lost_link_leaves_the_outcome_unknown_and_the_next_call_reconnects(pair):
    call = await pair.hold(1)
    pair.server.close()
    with pytest.raises(OutcomeUnknown, match="lost the link"):
        await call
    assert not pair.held[1].done()
    await pair.server.listen(*split_address(pair.address))
    assert await pair.call(ECHO, "back") == b"back"


async def test_a_time_out_on_a_lively_link_fails_one_call(pair):
    patient, prompt = await pair.hold(1), await pair.hold(2)
    hasty = pair.call(HOLD, 3, seconds=1)
    pair.held[2].set_result(20)
    assert await prompt == 20
    with pytest.raises(OutcomeUnknown, match="did not answer in time"):
        await hasty
    pair.held[3].set_result(30)
    pair.held[1].set_result(10)
    assert await patient == 10


async def test_a_time_out_on_a_silent_link_replaces_the_link(pair):
    for call in (await pair.hold(1), pair.call(HOLD, 2, seconds=0.01)):
        with pytest.raises(OutcomeUnknown, match="did not answer in time"):
            await call
    assert await pair.call(ECHO, "new") == b"new"


async def test_a_cancelled_call_runs_on_and_harms_no_other(pair):
    for number in (1, 2):
        (await pair.hold(number)).cancel()
    pair.held[1].set_result(10)
    pair.held[2].set_exception(Fenced())
    assert await pair.call(ECHO, "next") == b"next"


async def test_a_handler_that_is_cancelled_leaves_the_outcome_unknown(pair):
    call = await pair.hold(1)
    pair.held[1].cancel()
    with pytest.raises(OutcomeUnknown, match="the server is stopping"):
        await call


async def test_calls_in_progress_are_limited(pair, monkeypatch):
    monkeypatch.setattr(rpc, "CALLS_PER_LINK_MAX", 2)
    calls = [await pair.hold(1), await pair.hold(2)]
    with pytest.raises(Unavailable, match="too far behind"):
        await pair.call(HOLD, 3)
    pair.held[1].set_result(10)
    assert await calls[0] == 10
    assert await pair.call(ECHO, "room") == b"room"
    calls[1].cancel()


async def test_a_call_or_reply_past_the_limit_does_not_cost_the_link(pair, monkeypatch):
    call = await pair.hold(1)
    pair.server.handle(Method("large", int, bytes), lambda size: asyncio.sleep(0, bytes(size)))
    monkeypatch.setattr(rpc, "FRAME_BYTES_MAX", 100)
    with pytest.raises(Invalid, match="a call exceeds 100 bytes"):
        await pair.call(ECHO, "", payload=[bytes(86)])
    assert await pair.call(ECHO, "", payload=[bytes(85)]) == bytes(85)
    with pytest.raises(OutcomeUnknown, match="a reply exceeds 100 bytes"):
        await pair.call(Method("large", int, bytes), 100)
    pair.held[1].set_result(10)
    assert await call == 10


async def test_the_bytes_that_wait_for_a_link_are_limited():
    class Silent:
        async def connect(self, *_):
            await asyncio.Event().wait()

    tasks, payload = Tasks(), [bytes(rpc.UNSENT_BYTES_MAX // 4)]
    client = RpcClient(dataclasses.replace(system_runtime(), network=Silent()), tasks)
    calls = [client.call("nowhere:1", ECHO, "", LONG, payload) for _ in range(5)]
    assert [call.done() for call in calls] == [False] * 4 + [True]
    client.close()
    assert {type(call.exception()) for call in calls} == {Unavailable}
    await tasks.cancel()


async def test_a_reply_in_pieces_arrives_whole(pair):
    async def in_pieces(words):
        return rpc.Pieces(memoryview(word) for word in words)

    joined = Method("joined", list[bytes], memoryview)
    pair.server.handle(joined, in_pieces)
    for words in ([], [b"a", b"", bytes(100_000)]):
        assert await pair.call(joined, words) == b"".join(words)
