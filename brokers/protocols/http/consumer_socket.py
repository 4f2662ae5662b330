"""A subscription's consumer on a WebSocket. It lives as long as the socket does."""

import asyncio
import contextlib
import struct
from collections.abc import Callable
from functools import partial

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from brokers.access.needs import Needs
from brokers.core.consumer import Consumer
from brokers.core.consumer_session import ConsumerSession
from brokers.protocols.http.consumers import as_messages, consumer_of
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
    MessagesFrame,
    NackFrame,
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
        return await _Socket(call, consumer).serve()


class _Socket:
    def __init__(self, call: Call, consumer: Consumer) -> None:
        self._call = call
        self._consumer = consumer
        self._session = ConsumerSession(call.core.listening, consumer, call.memory, call.reading)
        self._socket = web.WebSocketResponse(
            heartbeat=2 * self._session.beat_seconds,
            max_msg_size=FRAME_BYTES_MAX,
            compress=False,
            protocols=[PROTOCOL],
        )
        self._failed = False
        """Whether the consumer has gone in any other way than by an orderly close."""
        self._sending = asyncio.Lock()

    async def serve(self) -> web.StreamResponse:
        if not self._socket.can_prepare(self._call.request):
            raise Invalid("this route takes only a WebSocket")
        await self._consumer.attach()
        try:
            await self._socket.prepare(self._call.request)
            await self._session.run(self._listen, self._deliver)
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

    async def _listen(self) -> None:
        while True:
            message = await self._socket.receive()
            if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
                self._failed = message.type != WSMsgType.CLOSE or message.data not in _ORDERLY
                return
            try:
                frame = _decode(message.data)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise Invalid(f"bad frame: {error}") from None
            if isinstance(frame, CreditFrame):
                self._session.grant(frame.count)
            else:
                size_bytes = _FRAME_INFLATION * len(message.data)
                await self._session.answer(partial(self._answer, frame), size_bytes)

    async def _answer(self, frame: AckFrame | NackFrame) -> None:
        answer: BrokerFrame = DoneFrame(frame.request)
        try:
            if isinstance(frame, AckFrame):
                await self._consumer.ack(parse_ids(frame.ids), frame.cumulative)
            else:
                await self._consumer.nack(parse_ids(frame.ids), frame.delay_ms)
        except TierlogError as error:
            answer = _error_frame(error, frame.request)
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
