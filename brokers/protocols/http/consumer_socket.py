"""A subscription's consumer on a WebSocket. It lives as long as the socket does."""

import asyncio
import contextlib
import struct
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from brokers.access.needs import Needs
from brokers.memory.pool import Reservation
from brokers.protocols.http.consumers import as_messages
from brokers.protocols.http.errors import MESSAGE_CHARS_MAX
from brokers.protocols.http.record_json import Body, to_json
from brokers.protocols.http.replies import bytes_of, is_small, send
from brokers.protocols.http.route import Call, Route
from brokers.protocols.http.stream import OPEN_STREAMS, STREAMS_MAX, WRITE_SECONDS_MAX
from brokers.protocols.http.subscriptions import SUBSCRIPTION, subscription_of
from brokers.subscriptions.calls import POLL_SECONDS_MAX
from brokers.subscriptions.receiving import Receiver
from cursor.subscriptions.definition import Definition
from cursor.subscriptions.errors import UnknownSubscription
from metadata.topics.topic import Topic
from tierlog.api.messages import RECORDS_PER_REQUEST_MAX, Problem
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
from tierlog.errors import Invalid, OutcomeUnknown, TierlogError, Unavailable
from tierlog.runtime.network import Buffer

PROTOCOL = "tierlog"
"""A browser that offers its token as a subprotocol needs another for the broker to choose."""
FRAME_BYTES_MAX = 512 << 10
ANSWERS_OWED_MAX = 64
_FINAL = 0x80
_ORDERLY = (0, WSCloseCode.OK, WSCloseCode.GOING_AWAY)
"""0 stands for a close frame without a code, which is what a browser sends by default."""
_RETRY_SECONDS = 0.1
_CONFIRM_SECONDS = 1
_FRAME_INFLATION = 4
"""Message ids take about this many times their JSON."""
_decode: Callable[[str | bytes], ConsumerFrame] = msgspec.json.Decoder(ConsumerFrame).decode


async def consume_by_socket(call: Call) -> web.StreamResponse:
    streams = call.request.app[OPEN_STREAMS]
    if len(streams) >= STREAMS_MAX:
        raise Unavailable(f"a broker serves {STREAMS_MAX} streams and sockets at most")
    streams.add(call)
    try:
        return await _Socket(call, *await subscription_of(call)).serve()
    finally:
        streams.remove(call)


class _Socket:
    def __init__(self, call: Call, topic: Topic, definition: Definition) -> None:
        self._call = call
        self._subscriptions = call.broker.subscriptions
        self._topic = topic
        self._definition = definition
        self._name = f"socket-{call.broker.runtime.new_id()}"
        self._beat_seconds = definition.settings.consumer_timeout_ms / 4000
        self._socket = web.WebSocketResponse(
            heartbeat=2 * self._beat_seconds,
            max_msg_size=FRAME_BYTES_MAX,
            compress=False,
            protocols=[PROTOCOL],
        )
        self._failed = False
        """Whether the consumer has gone in any other way than by an orderly close."""
        self._credit = 0
        self._credited = asyncio.Event()
        self._sending = asyncio.Lock()
        self._answers: set[asyncio.Future[None]] = set()

    async def serve(self) -> web.StreamResponse:
        if not self._socket.can_prepare(self._call.request):
            raise Invalid("this route takes only a WebSocket")
        await self._subscriptions.attach(self._topic, self._definition, self._name)
        try:
            await self._socket.prepare(self._call.request)
            await self._until_one_ends(self._listen, self._deliver, self._beat, self._confirm)
        except TierlogError as error:
            with contextlib.suppress(ConnectionError):
                await self._send(_error_frame(error))
            code = WSCloseCode.POLICY_VIOLATION if isinstance(error, Invalid) else 1011
            await self._socket.close(code=code)
        except ConnectionError:
            self._failed = True
        finally:
            # An acknowledgement that came before the end must not count as a failure.
            await asyncio.gather(*self._answers, return_exceptions=True)
            with contextlib.suppress(TierlogError):
                await self._subscriptions.detach(
                    self._topic, self._definition, self._name, self._failed
                )
        return self._socket

    async def _until_one_ends(self, *loops: Callable[[], Awaitable[None]]) -> None:
        tasks = [asyncio.ensure_future(loop()) for loop in loops]
        try:
            await next(iter(asyncio.as_completed(tasks)))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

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
                self._credit += frame.count
                self._credited.set()
                continue
            if len(self._answers) >= ANSWERS_OWED_MAX:
                await asyncio.wait(self._answers, return_when=asyncio.FIRST_COMPLETED)
            memory = Reservation(self._call.broker.budget, self._call.memory.account)
            answer = self._call.broker.tasks.attempt(self._answer(frame))
            memory.add(_FRAME_INFLATION * len(message.data))
            answer.add_done_callback(partial(_release, memory))
            self._answers.add(answer)
            answer.add_done_callback(self._answers.discard)
            if self._call.broker.budget.room_bytes(memory.account) < 0:
                await asyncio.wait(self._answers)

    async def _answer(self, frame: AckFrame | NackFrame) -> None:
        where = (self._topic, self._definition)
        answer: BrokerFrame = DoneFrame(frame.request)
        try:
            self._call.confirm()
            if isinstance(frame, AckFrame):
                await self._subscriptions.ack(*where, frame.ids, frame.cumulative)
            else:
                await self._subscriptions.nack(*where, self._name, frame.ids, frame.delay_ms)
        except TierlogError as error:
            answer = _error_frame(error, frame.request)
        with contextlib.suppress(ConnectionError):
            await self._send(answer)

    async def _deliver(self) -> None:
        epoch = 1
        while await self._credited.wait():
            limit = min(self._credit, RECORDS_PER_REQUEST_MAX)
            try:
                receiver = await self._receiver()
                await self._call.reading.room()
                deliveries = await receiver.receive(epoch, limit, POLL_SECONDS_MAX, lambda: False)
            except (Unavailable, OutcomeUnknown) as error:
                epoch += isinstance(error, OutcomeUnknown)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            self._credit -= len(deliveries)
            if not self._credit:
                self._credited.clear()
            if deliveries:
                self._call.confirm()
                await self._send(MessagesFrame(await as_messages(self._call, deliveries)))
                deliveries.clear()

    async def _beat(self) -> None:
        while self._call.broker.ready:
            await asyncio.sleep(self._beat_seconds)
            with contextlib.suppress(Unavailable, OutcomeUnknown):
                await (await self._receiver()).heartbeat()
        raise Unavailable("the broker is stopping")

    async def _confirm(self) -> None:
        while True:
            await asyncio.sleep(_CONFIRM_SECONDS)
            self._call.confirm()

    async def _receiver(self) -> Receiver:
        """The topic may have got more partitions."""
        topic, definition = await subscription_of(self._call)
        if definition.id != self._definition.id:
            raise UnknownSubscription(f"subscription {definition.name!r} was deleted")
        self._topic, self._definition = topic, definition
        return self._subscriptions.receiver(topic, definition, self._name)

    async def _send(self, frame: BrokerFrame) -> None:
        body = to_json(frame)
        async with self._sending:
            if is_small(body):
                await self._in_time(self._socket.send_frame(bytes_of(body), WSMsgType.TEXT))
            else:
                await self._send_fragments(body)

    async def _send_fragments(self, body: Body) -> None:
        """aiohttp sends only whole messages. Its pings may come between the fragments."""
        opcode = WSMsgType.TEXT

        async def write(data: Buffer, flags: int = 0) -> None:
            nonlocal opcode
            head, opcode = _frame_head(flags | opcode, len(data)), WSMsgType.CONTINUATION
            await self._in_time(self._call.request.writer.write(head + data))

        try:
            await send(self._call, body, write)
            await write(b"", _FINAL)
        except asyncio.CancelledError:
            self._call.hang_up()  # No other message can follow half of one.
            raise

    async def _in_time(self, writing: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(WRITE_SECONDS_MAX):
                await writing
        except TimeoutError:
            self._call.hang_up()
            raise ConnectionAbortedError from None


def _frame_head(first_byte: int, size_bytes: int) -> bytes:
    """RFC 6455, section 5.2."""
    if size_bytes < 126:
        return bytes([first_byte, size_bytes])
    if size_bytes < 1 << 16:
        return struct.pack(">BBH", first_byte, 126, size_bytes)
    return struct.pack(">BBQ", first_byte, 127, size_bytes)


def _release(memory: Reservation, _: object) -> None:
    memory.release()


def _error_frame(error: TierlogError, request: int | None = None) -> ErrorFrame:
    return ErrorFrame(Problem(error.code, str(error)[:MESSAGE_CHARS_MAX]), request)


ROUTES = [
    Route(
        "GET",
        SUBSCRIPTION + "/socket",
        consume_by_socket,
        "Consume over a WebSocket",
        frames=(ConsumerFrame, BrokerFrame),
        needs=Needs.CONSUME,
    ),
]
