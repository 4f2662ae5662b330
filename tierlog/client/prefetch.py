"""The socket on which a consumer gets messages before its program asks for them."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence

import aiohttp
import msgspec

from tierlog.api.messages import RECORDS_PER_REQUEST_MAX
from tierlog.api.subscriptions import BrokerFrame, Delivered, DoneFrame, FlowFrame, MessagesFrame
from tierlog.errors import Unavailable

_decode: Callable[[str], BrokerFrame] = msgspec.json.Decoder(BrokerFrame).decode
_SHARING_IDS_MAX = 1000
"""So many acknowledgements may wait to share a frame, which then still fits the broker's limit."""
_TURN_SECONDS = 0.005


class Prefetcher:
    """It serves one epoch. What is left in it at its end comes again in the next, uncounted.

    `count` covers what is on its way, what waits here, and what was last taken until that is
    acknowledged. So a program that never acknowledges still gets more.

    At its end, `unsure` gets the unawaited acknowledgements that no answer has covered.
    """

    def __init__(
        self,
        socket: aiohttp.ClientWebSocketResponse,
        count: int,
        hold_seconds: float,
        unsure: Callable[[list[str], bool], None],
    ) -> None:
        self.open = True
        self.problem: Unavailable | None = None
        """Why it has ended, unless it was closed here."""
        self._socket = socket
        self._count = count
        self._hold_seconds = hold_seconds
        self._unsure = unsure
        self._loop = asyncio.get_running_loop()
        self._ready: deque[tuple[float, list[Delivered]]] = deque()
        """Each reply, with the time at which it is too old to take."""
        self._news, self._due = asyncio.Event(), asyncio.Event()
        self._turned_at = 0.0
        self._ahead = self._in_hand = 0
        self._unsent: tuple[list[str], list[str]] = [], []
        """Acknowledgements: the single ones, and the cumulative ones."""
        self._unanswered: deque[tuple[int, list[str], bool]] = deque()
        """Each with the number of the request before it."""
        self._unanswered_count = self._request = 0
        self._answers: dict[int, asyncio.Future[bool]] = {}
        self._writing = asyncio.create_task(self._write())
        self._reading = asyncio.create_task(self._read())

    def take(self, limit: int) -> list[Delivered]:
        """`report` must follow."""
        taken: list[Delivered] = []
        if self._ready and self._ready[0][0] < self._loop.time():
            self._end()
        while self._ready and (room := limit - len(taken)):
            messages = self._ready[0][1]
            taken += messages[:room]
            del messages[:room]
            if not messages:
                self._ready.popleft()
        self._ahead -= len(taken)
        self._in_hand = len(taken)
        return taken

    async def report(self, taken: list[Delivered]) -> None:
        """Before the program gets them, or one that kills it would never count as a failure."""
        self._due.set()
        await self._send(tried=[each.id for each in taken])
        if self._loop.time() > self._turned_at + _TURN_SECONDS:
            await asyncio.sleep(0)  # A program that awaits nothing else would stop the heartbeats.

    async def wait(self, limit: int, seconds: float) -> None:
        """Until there is something to take, or the socket has ended."""
        await self._send(self._grant(limit))
        if self.open and not self._ready:
            self._news.clear()
            timer = self._loop.call_later(seconds, self._news.set)
            try:
                await self._news.wait()
            finally:
                timer.cancel()

    async def ack(self, ids: list[str], cumulative: bool, wait: bool) -> bool:
        """False if the caller must see to them in another way."""
        if self._reading.done():
            return False
        self._in_hand = 0 if cumulative else max(0, self._in_hand - len(ids))
        self._unsent[cumulative].extend(ids)
        if wait:
            return await self.confirm()
        self._unanswered.append((self._request, ids, cumulative))
        self._unanswered_count += len(ids)
        self._due.set()
        if self._unanswered_count >= RECORDS_PER_REQUEST_MAX:
            await self.confirm()
        elif sum(map(len, self._unsent)) > _SHARING_IDS_MAX:
            await self._send()
        return True

    async def confirm(self) -> bool:
        """True once all that was told counts at the broker, or False once the socket has ended."""
        if self._reading.done():
            return False
        self._request += 1
        answer: asyncio.Future[bool] = self._loop.create_future()
        self._answers[self._request] = answer
        await self._send(self._grant(), request=self._request)
        return await answer

    async def close(self) -> None:
        self._end()
        try:
            await self.confirm()
        finally:
            await self._socket.close()
            await asyncio.wait([self._reading, self._writing])

    def _grant(self, wanted: int = 0) -> int:
        credit = max(0, max(wanted, self._count - self._in_hand) - self._ahead) if self.open else 0
        self._ahead += credit
        return credit

    async def _send(
        self, credit: int = 0, tried: Sequence[str] = (), request: int | None = None
    ) -> None:
        single, cumulative = self._unsent
        if credit or tried or request or single or cumulative:
            self._unsent = [], []
            frame = FlowFrame(
                tried=tried,
                ack=single or (),
                ack_cumulative=cumulative or (),
                credit=credit,
                request=request,
            )
            with contextlib.suppress(ConnectionError):  # `_read` sees that too.
                await self._socket.send_bytes(msgspec.json.encode(frame))

    async def _write(self) -> None:
        """What gathers in one turn of the event loop goes in one frame."""
        while await self._due.wait():
            self._due.clear()
            self._turned_at = self._loop.time()
            await self._send(self._grant())

    async def _read(self) -> None:
        cause = "it was closed"
        try:
            while (message := await self._socket.receive()).type is aiohttp.WSMsgType.TEXT:
                frame = _decode(message.data)
                if isinstance(frame, DoneFrame):
                    self._answered(frame.request)
                elif not isinstance(frame, MessagesFrame):
                    cause = frame.error.message
                    break
                elif self.open:
                    self._ready.append((self._loop.time() + self._hold_seconds, frame.messages))
                    self._news.set()
        finally:
            if self.open:
                self.problem = Unavailable(f"the consumer's socket has ended: {cause}")
            self._end()
            self._writing.cancel()
            for _, ids, cumulative in self._unanswered:
                self._unsure(ids, cumulative)
            for answer in self._answers.values():
                if not answer.done():
                    answer.set_result(False)

    def _answered(self, request: int) -> None:
        while self._unanswered and self._unanswered[0][0] < request:
            self._unanswered_count -= len(self._unanswered.popleft()[1])
        if not (answer := self._answers.pop(request)).done():
            answer.set_result(True)

    def _end(self) -> None:
        self.open = False
        self._ready.clear()
        self._news.set()
