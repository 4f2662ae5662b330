"""One connection of a binary protocol: its requests start in order, and are answered in order."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable
from typing import Any

import msgspec

from brokers.listeners.connections import Connections
from brokers.listeners.intake import FRAME_OBJECT_BYTES, Intake
from brokers.listeners.sign_in import SignIn
from brokers.listeners.unread import hold_until_read
from tierlog.errors import BrokenInvariant, TierlogError
from tierlog.runtime.network import Buffer, Link

log = logging.getLogger(__name__)

PIPELINED_MAX = 256
PIPELINED_BYTES_MAX = 16 << 20
_UNSENT_BYTES_FREE = 64 << 10
"""So much may stay unsent without being counted."""


class Started(msgspec.Struct):
    api: str
    """Its name in the metrics."""
    header: Any
    """Whatever `encode` needs."""
    response: asyncio.Future[Any]
    """It gives None for no reply, or an exception that ends the connection."""
    pipelined: bool = False
    """A write, which overlaps the writes next to it."""
    held_bytes: int = 0
    """What was counted for it in `intake`, besides its frame."""
    at: float = 0


class Pipeline(ABC):
    """A protocol supplies `start` and `encode`.

    Writes overlap. Any other request runs alone, and so sees all that came before it. Reading
    pauses while a request waits for its turn, or for memory to arrive in. Nothing starts while the
    client leaves replies unread.
    """

    def __init__(self, connections: Connections, link: Link, sign_in: SignIn) -> None:
        listening = connections.listening
        self.open = True
        self.reply = listening.budget.for_read("")
        """For the reply in the making, and until the client has read it."""
        self.intake = Intake(listening.budget, listening.tasks, link, self._advance, self.refuse)
        self._connections = connections
        self._listening = listening
        self._link = link
        self._sign_in = sign_in
        self._now = listening.runtime.clock.monotonic
        self._waiting: deque[memoryview] = deque()
        self._started: deque[Started] = deque()
        self._started_bytes = 0
        self._awaited: Started | None = None
        self._reading = True
        self._draining: asyncio.Task[None] | None = None
        self._muted: asyncio.TimerHandle | None = None
        self._silence: asyncio.TimerHandle | None = None
        self._used = True
        self._arrived = False
        self._stranger = True
        self._notice_sign_in()
        link.on_read(self._read)
        self._opened_at = self._used_at = self._now()

    @abstractmethod
    def start(self, frame: memoryview, overlapping: bool) -> Started | None:
        """With `overlapping`, writes are under way, and only another write may start.

        After None the frame is offered again, when a request has ended or `intake` has made room.
        An exception ends the connection.
        """

    @abstractmethod
    def encode(self, header: Any, response: Any) -> list[list[Buffer]]:
        """The reply's frames, each in parts."""

    @abstractmethod
    def ended(self) -> None:
        """The client has gone, and no request runs. It may be called more than once."""

    def run(self, work: Awaitable[Any]) -> asyncio.Future[Any]:
        """The response of a request that needs a task."""

        async def outcome() -> Any:
            try:
                return await work
            except Exception as error:  # It ends this connection, and not the broker.
                return error

        return self._listening.tasks.spawn(outcome())

    def send(self, *frames: list[Buffer]) -> None:
        """In one write. Also for frames that answer no request."""
        if frames:
            self._link.send(*frames)
            self._count_unsent()

    def send_joined(self, frames: Buffer) -> None:
        """The same for frames that have their lengths."""
        self._link.send_joined(frames)
        self._count_unsent()

    @property
    def takes_more(self) -> bool:
        """Frames that answer no request wait for `drained` while this is False."""
        return self._draining is None

    @property
    def is_holding_back(self) -> bool:
        """The client may seem silent only because the broker does not read."""
        return not self._reading and self._draining is None

    async def drained(self) -> None:
        if self._draining:
            await asyncio.wait([self._draining])

    def mute(self, seconds: float) -> None:
        """Over a quota, it starts nothing for so long. A client cannot ignore that."""
        if self._muted:
            self._muted.cancel()
        self._muted = asyncio.get_running_loop().call_later(seconds, self._unmute)

    def expect_request(self, seconds: float) -> None:
        """Hang up unless another comes by then."""
        if not self._waiting:
            self._silence = asyncio.get_running_loop().call_later(seconds, self._hang_up)

    def refuse(self, reason: str) -> None:
        """Hang up, which is the answer where a protocol has no other."""
        if self.open:
            self._warn(reason)
        self._hang_up()

    def review(self, now: float) -> None:
        if self._used or self._started or self._muted:
            self._used, self._used_at = False, now
        if problem := self._sign_in.problem(now - self._opened_at):
            self.refuse(problem)
        elif now - self._used_at >= self._listening.idle_seconds:
            self._hang_up()

    def frame_received(self, frame: memoryview) -> None:
        if self._sign_in.pending and not self._sign_in.count_frame():
            self.refuse("it sends too many requests before signing in")
        elif self.open:
            self._arrived = True
            self._waiting.append(frame)
            self.intake.unsettled_bytes += len(frame) + FRAME_OBJECT_BYTES

    def link_lost(self, reason: str) -> None:
        # What waits is still started: a producer that wants no replies may send and hang up.
        if reason.startswith("a frame of"):
            self._warn(reason)
        self.open = False
        self.intake.drop_upload()
        self._adjust_reading()
        self._connections.remove(self)

    def _read(self) -> None:
        """Requests that came together are counted and started together."""
        if self._arrived:
            self._arrived, self._used = False, True
            if self._silence:
                self._silence.cancel()
                self._silence = None
            if not self.intake.arrived():
                self.refuse("its tenant's requests take too much of the broker's memory")
        self._advance()

    def _warn(self, reason: str) -> None:
        protocol, host = self._connections.protocol, self._link.peer_host
        self._sign_in.warn(f"closing the {protocol} connection from {host}: {reason}")

    def _hang_up(self) -> None:
        self.open = False
        self.intake.drop_upload()
        self.intake.drop_decoded()
        self.intake.unsettled_bytes -= sum(
            len(frame) + FRAME_OBJECT_BYTES for frame in self._waiting
        )
        self.intake.settle()
        self._waiting.clear()
        self._link.close()

    def _notice_sign_in(self) -> None:
        if not self._sign_in.pending:
            caller, self._stranger = self._sign_in.caller, False
            namespace = caller.payer(caller.namespace)
            self.intake.charge_to(namespace)
            self.reply.move_to(self._listening.budget.for_read(namespace).account)

    def _advance(self, _: object = None) -> None:
        if self._stranger:
            self._notice_sign_in()
        try:
            self._answer()
            if self._waiting:
                self._start_waiting()
        except BrokenInvariant as error:
            self._listening.tasks.fail(error)
        except Exception as error:
            if not isinstance(error, TierlogError):
                log.exception("a %s request failed", self._connections.protocol)
            self.refuse(str(error))
        self.intake.settle()
        # No later reply can leave before the oldest, so only that one needs a callback.
        if self._started and self._started[0] is not self._awaited:
            self._awaited = self._started[0]
            self._awaited.response.add_done_callback(self._advance)
        self._adjust_reading()

    def _start_waiting(self) -> None:
        if not self._listening.ready():
            if not self._started:
                self._hang_up()
            return
        waiting, running, intake = self._waiting, self._started, self.intake
        began, wrote = self._now(), False
        while waiting and not (self._draining or self._muted or intake.awaits_decoding):
            if running and not (
                running[-1].pipelined
                and len(running) < PIPELINED_MAX
                and self._started_bytes < PIPELINED_BYTES_MAX
            ):
                break
            if (started := self.start(waiting[0], bool(running))) is None:
                break
            started.at = began
            started.held_bytes += len(waiting.popleft()) + FRAME_OBJECT_BYTES
            running.append(started)
            self._started_bytes += started.held_bytes
            wrote |= started.pipelined
        if wrote:
            intake.writes_began()

    def _unmute(self) -> None:
        self._muted = None
        self._advance()

    def _answer(self) -> None:
        """Replies that are ready together leave together, and so the next requests come so."""
        replies: list[list[Buffer]] = []
        try:
            while self._started and self._started[0].response.done():
                self._awaited = None
                replies += self._finish(self._started.popleft())
        finally:
            if replies and self.open:
                self.send(*replies)
            if self.reply.size_bytes and not (self._draining or self._started):
                self.reply.release()

    def _finish(self, started: Started) -> list[list[Buffer]]:
        self._started_bytes -= started.held_bytes
        intake, meters, label = self.intake, self._listening.meters, self._connections.label
        if started.pipelined:
            intake.unsettled_bytes -= started.held_bytes
        else:
            intake.finished_slowly(started.held_bytes)
        meters.observe(label, started.api, self._now() - started.at)
        if started.response.cancelled():
            self._hang_up()
        elif isinstance(response := started.response.result(), Exception):
            meters.failed(label, started.api, getattr(response, "code", "internal"))
            raise response
        elif response is not None and self.open:
            return self.encode(started.header, response)
        return []

    def _count_unsent(self) -> None:
        link, budget = self._link, self._listening.budget
        if not self._draining and (size_bytes := link.unsent_bytes) > _UNSENT_BYTES_FREE:
            self._draining = self._listening.tasks.spawn(self._await_drained())
            size_bytes = max(size_bytes, self.reply.size_bytes)  # A part pins its whole buffer.
            hold_until_read(budget, self.reply, size_bytes, lambda: -link.unsent_bytes, self._evict)

    def _evict(self) -> None:
        self.refuse("it leaves replies unread, and the broker needs the memory")

    async def _await_drained(self) -> None:
        await self._link.drained()
        self.reply.release()
        self._draining = None
        self._advance()

    def _adjust_reading(self) -> None:
        if not self.open:
            if not self._started:
                self.ended()
            return
        # What a throttled client sends must wait in its socket, and not in the shared budget.
        reading = self.intake.may_read(not (self._waiting or self._muted))
        if reading != self._reading:
            self._reading = reading
            (self._link.resume_reading if reading else self._link.pause_reading)()
