"""A subscription's consumer on a WebSocket."""

import asyncio
import contextlib
import struct
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from brokers.access.needs import Needs
from brokers.core.consumer import Consumer
from brokers.core.consumer_session import ConsumerSession
from brokers.core.prefetch_session import PrefetchSession
from brokers.protocols.http.consumers import CONSUMER, as_messages, consumer_of
from brokers.protocols.http.errors import MESSAGE_CHARS_MAX
from brokers.protocols.http.record_json import Body, to_json
from brokers.protocols.http.replies import bytes_of, in_time, is_small, lasting, send
from brokers.protocols.http.route import Call, Routes
from brokers.protocols.http.subscriptions import SUBSCRIPTION
from brokers.subscriptions.calls import Delivery
from brokers.subscriptions.ids import parse_ids
from tierlog.api.messages import Problem
from tierlog.api.subscriptions import (
    AckFrame,
    BrokerFrame,
    ConsumerFrame,
    CreditFrame,
    DoneFrame,
    ErrorFrame,
    ExtendFrame,
    FlowFrame,
    HoldFrame,
    MessagesFrame,
    NackFrame,
    Prefetch,
    PrefetchFrame,
    ReleaseFrame,
)
from tierlog.errors import Invalid, TierlogError
from tierlog.runtime.network import Buffer

PROTOCOL = "tierlog"
"""A browser that offers its token as a subprotocol needs another for the broker to choose."""
FRAME_BYTES_MAX = 512 << 10
_FINAL = 0x80
_ORDERLY = (0, WSCloseCode.OK, WSCloseCode.GOING_AWAY)
"""0 stands for a close frame without a code, which is what a browser sends by default."""
_FRAME_INFLATION = 4
"""Message ids take about this many times their JSON."""
_decode: Callable[[str | bytes], ConsumerFrame] = msgspec.json.Decoder(ConsumerFrame).decode
_decode_flow: Callable[[str | bytes], PrefetchFrame] = msgspec.json.Decoder(PrefetchFrame).decode

_Work = Callable[[], Awaitable[list[str] | None]]
"""It may return the ids of lost messages."""
_Asked = tuple[int, _Work]
"""A request's number, and the work that it is answered after."""
_Follow = Callable[[str | bytes], Awaitable[_Asked | None]]
ROUTES = Routes()


@ROUTES.add(
    "GET",
    SUBSCRIPTION + "/socket",
    Needs.CONSUME,
    "Consume over a WebSocket",
    frames=(ConsumerFrame, BrokerFrame),
)
async def consume_by_socket(call: Call) -> web.StreamResponse:
    with lasting(call):
        consumer = await consumer_of(call, f"socket-{call.core.runtime.new_id()}")
        session = ConsumerSession(call.core.listening, consumer, call.memory, call.reading)
        return await _Socket(call, consumer, session).serve(partial(_follow, consumer, session))


@ROUTES.add(
    "GET",
    CONSUMER + "/socket",
    Needs.CONSUME,
    "Prefetch a consumer's messages over a WebSocket",
    query=Prefetch,
    frames=(PrefetchFrame, BrokerFrame),
)
async def prefetch_by_socket(call: Call) -> web.StreamResponse:
    with lasting(call):
        epoch, consumer = call.query(Prefetch).epoch, await consumer_of(call)
        session = PrefetchSession(call.core.listening, consumer, call.memory, call.reading, epoch)
        return await _Socket(call, consumer, session).serve(
            partial(_follow_flow, consumer, session)
        )


async def _follow(consumer: Consumer, session: ConsumerSession, data: str | bytes) -> _Asked | None:
    match frame := _decode(data):
        case CreditFrame():
            session.grant(frame.count)
            return None
        case AckFrame():
            return frame.request, lambda: consumer.ack(parse_ids(frame.ids), frame.cumulative)
        case _:
            return frame.request, partial(_change_hold, consumer, frame)


async def _change_hold(consumer: Consumer, frame: HoldFrame) -> list[str]:
    match frame:
        case NackFrame():
            await consumer.nack(parse_ids(frame.ids), frame.delay_ms, frame.reason, frame.joint)
        case ReleaseFrame():
            await consumer.release(parse_ids(frame.ids), frame.delay_ms)
        case ExtendFrame():
            return await consumer.extend(frame.ids, frame.hold_ms)
    return []


async def _follow_flow(
    consumer: Consumer, session: PrefetchSession, data: str | bytes
) -> _Asked | None:
    async def change_hold(frame: HoldFrame) -> list[str]:
        await session.report()  # The owner must know what was tried.
        return await _change_hold(consumer, frame)

    if not isinstance(frame := _decode_flow(data), FlowFrame):
        return frame.request, partial(change_hold, frame)
    await session.note(frame.tried, frame.ack, frame.ack_cumulative, _FRAME_INFLATION * len(data))
    if frame.credit:
        session.grant(frame.credit)
    return None if frame.request is None else (frame.request, session.report)


class _Socket:
    def __init__(self, call: Call, consumer: Consumer, session: ConsumerSession) -> None:
        self._call = call
        self._consumer = consumer
        self._session = session
        self._socket = web.WebSocketResponse(
            heartbeat=2 * self._session.beat_seconds,
            max_msg_size=FRAME_BYTES_MAX,
            compress=False,
            protocols=[PROTOCOL],
        )
        self._failed = False
        """Whether the consumer has gone in any other way than by an orderly close."""
        self._sending = asyncio.Lock()

    async def serve(self, follow: _Follow) -> web.StreamResponse:
        if not self._socket.can_prepare(self._call.request):
            raise Invalid("this route takes only a WebSocket")
        await self._consumer.attach()
        try:
            await self._socket.prepare(self._call.request)
            await self._session.run(partial(self._listen, follow), self._deliver)
        except TierlogError as error:
            with contextlib.suppress(ConnectionError):
                await self._send(_error_frame(error))
            code = WSCloseCode.POLICY_VIOLATION if isinstance(error, Invalid) else 1011
            await self._socket.close(code=code)
        except ConnectionError:
            self._failed = True
        finally:
            await self._session.close(self._failed)
        return self._socket

    async def _listen(self, follow: _Follow) -> None:
        while True:
            message = await self._socket.receive()
            if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
                self._failed = message.type != WSMsgType.CLOSE or message.data not in _ORDERLY
                return
            try:
                asked = await follow(message.data)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise Invalid(f"bad frame: {error}") from None
            if asked:
                size_bytes = _FRAME_INFLATION * len(message.data)
                await self._session.answer(partial(self._answer, *asked), size_bytes)

    async def _answer(self, request: int, work: _Work) -> None:
        try:
            answer: BrokerFrame = DoneFrame(request, await work() or [])
        except TierlogError as error:
            answer = _error_frame(error, request)
        with contextlib.suppress(ConnectionError):
            await self._send(answer)

    async def _deliver(self, deliveries: list[Delivery]) -> None:
        await self._send(MessagesFrame(await as_messages(self._call, deliveries)))

    async def _send(self, frame: BrokerFrame) -> None:
        body = to_json(frame)
        async with self._sending:
            if is_small(body):
                await in_time(self._call, self._socket.send_frame(bytes_of(body), WSMsgType.TEXT))
            else:
                await self._send_fragments(body)

    async def _send_fragments(self, body: Body) -> None:
        """aiohttp sends only whole messages. Its pings may come between the fragments."""
        opcode = WSMsgType.TEXT

        async def write(data: Buffer, flags: int = 0) -> None:
            nonlocal opcode
            head, opcode = _frame_head(flags | opcode, len(data)), WSMsgType.CONTINUATION
            await in_time(self._call, self._call.request.writer.write(head + data))

        try:
            await send(self._call, body, write)
            await write(b"", _FINAL)
        except asyncio.CancelledError:
            self._call.hang_up()  # No other message can follow half of one.
            raise


def _frame_head(first_byte: int, size_bytes: int) -> bytes:
    """RFC 6455, section 5.2."""
    if size_bytes < 126:
        return bytes([first_byte, size_bytes])
    if size_bytes < 1 << 16:
        return struct.pack(">BBH", first_byte, 126, size_bytes)
    return struct.pack(">BBQ", first_byte, 127, size_bytes)


def _error_frame(error: TierlogError, request: int | None = None) -> ErrorFrame:
    return ErrorFrame(Problem(error.code, str(error)[:MESSAGE_CHARS_MAX]), request)
