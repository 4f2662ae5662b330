"""One client's requests: started in order, and answered in order."""

import asyncio
import logging
import sys
from collections import deque
from collections.abc import Awaitable, Callable

import msgspec
from kafka.protocol.consumer import FetchRequest
from kafka.protocol.metadata import ApiVersionsRequest
from kafka.protocol.producer import AddOffsetsToTxnRequest
from kafka.protocol.sasl import SaslAuthenticateRequest

from brokers.access.needs import Needs
from brokers.listeners.intake import FRAME_OBJECT_BYTES, Intake
from brokers.protocols.kafka import api_versions, sasl_authenticate
from brokers.protocols.kafka.apis import APIS, NAMES
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.decoding import (
    Header,
    Malformed,
    NeedsRoom,
    decode_header,
    decode_request,
)
from tierlog.errors import BrokenInvariant, TierlogError
from tierlog.runtime.network import Buffer, Link

log = logging.getLogger(__name__)

PIPELINED_MAX = 256
PIPELINED_BYTES_MAX = 16 << 20

AFTER_ADD_OFFSETS_SECONDS_MAX = 8
"""librdkafka may wait for ever for a group's coordinator that has left the cluster. It looks for
the new one only when some connection closes. This is long enough for a lease to run out."""

_UNSENT_BYTES_FREE = 64 << 10
"""So much may stay unsent without being counted."""
_API_VERSIONS = ApiVersionsRequest.API_KEY
_FETCH = FetchRequest.API_KEY
_ADD_OFFSETS = AddOffsetsToTxnRequest.API_KEY
_BARE = Header(SaslAuthenticateRequest.API_KEY, -1, 0)
"""Stands in for the header that a bare SASL message and its reply lack."""


class _Started(msgspec.Struct, frozen=True):
    header: Header
    pipelined: bool
    held_bytes: int
    at: float
    response: asyncio.Future[Message]


class Connection:
    """Produce requests overlap. Any other runs alone, and so sees all that came before it.

    Reading pauses while a request waits for its turn, or for memory to arrive in. Nothing starts
    while the client leaves replies unread.
    """

    def __init__(self, call: Call, link: Link, forget: Callable[["Connection"], None]) -> None:
        self._call = call
        self._link = link
        self._forget = forget
        self._budget = call.broker.budget
        self._tasks = call.broker.tasks
        self._meters = call.broker.monitor.meters
        self._now = call.broker.runtime.clock.monotonic
        self._waiting: deque[memoryview] = deque()
        self._started: deque[_Started] = deque()
        self._started_bytes = 0
        self._open = True
        self._reading = True
        self._draining = False
        self._muted = False
        self._used = True
        self._intake = Intake(self._budget, self._tasks, link, self._advance, self.refuse)
        self._silence: asyncio.TimerHandle | None = None
        self._stranger = True
        self._notice_sign_in()
        link.on_unfinished(self._adjust_reading)
        self._opened_at = self._used_at = self._now()

    def frame_received(self, frame: memoryview) -> None:
        if self._call.sign_in.pending and not self._call.sign_in.count_frame():
            self.refuse("it sends too many requests before signing in")
        elif self._open:
            self._used = True
            if self._silence:
                self._silence.cancel()
                self._silence = None
            self._waiting.append(frame)
            if self._intake.arrived(frame):
                self._advance()
            else:
                self.refuse("its tenant's requests take too much of the broker's memory")

    def link_lost(self, reason: str) -> None:
        # What waits is still started: with acks=0, a producer may send and hang up.
        if reason.startswith("a frame of"):
            self._warn(reason)
        self._open = False
        self._intake.drop_upload()
        self._adjust_reading()
        self._forget(self)

    def refuse(self, reason: str) -> None:
        """Hang up, which is the protocol's answer where it has no other."""
        if self._open:
            self._warn(reason)
        self._hang_up()

    def review(self, now: float) -> None:
        """Close if it is idle, or has no good credentials."""
        if self._used or self._started or self._muted:
            self._used, self._used_at = False, now
        if problem := self._call.sign_in.problem(now - self._opened_at):
            self.refuse(problem)
        elif now - self._used_at >= self._call.broker.config.idle_seconds:
            self._hang_up()

    def _warn(self, reason: str) -> None:
        call = self._call
        call.sign_in.warn(f"closing the Kafka connection from {call.peer_host}: {reason}")

    def _hang_up(self) -> None:
        self._open = False
        self._intake.drop_upload()
        self._intake.drop_decoded()
        self._intake.finished(sum(len(frame) + FRAME_OBJECT_BYTES for frame in self._waiting))
        self._waiting.clear()
        self._link.close()

    def _notice_sign_in(self) -> None:
        if self._stranger and not self._call.sign_in.pending:
            caller, self._stranger = self._call.sign_in.caller, False
            namespace = caller.payer(caller.namespace)
            self._intake.charge_to(namespace)
            self._call.reply.move_to(self._budget.for_read(namespace).account)

    def _advance(self, _: object = None) -> None:
        self._notice_sign_in()
        try:
            self._answer()
            while self._waiting and not self._draining and self._start(self._waiting[0]):
                self._waiting.popleft()
        except BrokenInvariant as error:
            self._tasks.fail(error)
        except Exception as error:
            if not isinstance(error, TierlogError):
                log.exception("a Kafka request failed")
            self.refuse(str(error))
            # Later requests may be done already, and hold budget.
            asyncio.get_running_loop().call_soon(self._advance)
        self._adjust_reading()

    def _start(self, frame: memoryview) -> bool:
        call = self._call
        if (call.muted_until and self._mute()) or self._intake.awaits_decoding:
            return False
        header = _BARE if call.sign_in.bare else decode_header(frame)
        api = APIS.get(header.api_key)
        if self._started and not (api and api.pipelined and self._has_room()):
            return False
        if not self._open and header.api_key == _FETCH:  # Nobody is there to read the reply.
            self._intake.drop_decoded()
            self._intake.finished(len(frame) + FRAME_OBJECT_BYTES)
            return True
        if not call.broker.ready:
            self._hang_up()
            return False
        began, held_bytes = self._now(), len(frame) + FRAME_OBJECT_BYTES
        response: asyncio.Future[Message]
        if api and api.first_version <= header.version <= api.last_version:
            if api.needs is not Needs.NOTHING:
                call.sign_in.caller.require(Needs.SIGN_IN)
            call.version, call.needs = header.version, api.needs
            # Writing it is what frees a Produce request's frame, so that one must not wait.
            room_bytes = sys.maxsize if api.pipelined else self._intake.decoding_room_bytes
            try:
                decoded = decode_request(frame, api.request, header.version, room_bytes)
            except NeedsRoom as need:
                return self._intake.reserve_for_decoding(need.size_bytes) and self._start(frame)
            call.client_id, request, size_bytes = decoded
            size_bytes += 0 if api.pipelined else len(frame)  # For the copies of its strings.
            self._intake.count_decoded(size_bytes)
            held_bytes += size_bytes
            try:
                work = api.handle(call, request)
            except BaseException:
                self._intake.finished(size_bytes)
                raise
            response = asyncio.ensure_future(work) if api.pipelined else self._run(work)
        elif api and header is _BARE:
            response = self._run(sasl_authenticate.handle_bare(call, frame))
        elif api and header.api_key == _API_VERSIONS:
            header = header._replace(version=0)
            response = self._run(api_versions.refuse(api))
        else:
            raise Malformed(f"version {header.version} of API {header.api_key} is not offered")
        self._started.append(_Started(header, api.pipelined, held_bytes, began, response))
        self._started_bytes += held_bytes
        response.add_done_callback(self._advance)
        if api.pipelined:
            self._intake.write_began()
        return True

    def _mute(self) -> bool:
        """A client that ignores its throttle time is slowed all the same."""
        loop = asyncio.get_running_loop()
        if loop.time() >= self._call.muted_until:
            self._call.muted_until = 0
        elif not self._muted:
            self._muted = True
            loop.call_at(self._call.muted_until, self._unmute)
        return bool(self._call.muted_until)

    def _unmute(self) -> None:
        self._muted = False
        self._advance()

    def _has_room(self) -> bool:
        return (
            self._started[-1].pipelined
            and len(self._started) < PIPELINED_MAX
            and self._started_bytes < PIPELINED_BYTES_MAX
            and not self._call.lanes.full
        )

    def _run(self, work: Awaitable[Message]) -> asyncio.Future[Message]:
        async def outcome() -> Message:
            try:
                return await work
            except Exception as error:  # It ends this connection, and not the broker.
                return error

        return self._tasks.spawn(outcome())

    def _answer(self) -> None:
        """Replies that are ready together leave together, and so the next requests come so."""
        replies: list[list[Buffer]] = []
        try:
            while self._started and self._started[0].response.done():
                if reply := self._finish(self._started.popleft()):
                    replies.append(reply)
        finally:
            if replies and self._open:
                self._send(replies)
            if not (self._draining or self._started):
                self._call.reply.release()

    def _finish(self, started: _Started) -> list[Buffer] | None:
        self._started_bytes -= started.held_bytes
        intake = self._intake
        (intake.finished if started.pipelined else intake.finished_slowly)(started.held_bytes)
        name = NAMES[started.header.api_key]
        self._meters.observe("kafka", name, self._now() - started.at)
        if started.response.cancelled():
            self._hang_up()
        elif isinstance(response := started.response.result(), Exception):
            self._meters.failed("kafka", name, getattr(response, "code", "internal"))
            raise response
        elif response is not None and self._open:
            if started.header.api_key == _ADD_OFFSETS and not self._waiting:
                loop = asyncio.get_running_loop()
                self._silence = loop.call_later(AFTER_ADD_OFFSETS_SECONDS_MAX, self._hang_up)
            return _encode(started.header, response)
        return None

    def _send(self, replies: list[list[Buffer]]) -> None:
        link, memory = self._link, self._call.reply
        link.send(*replies)
        if not self._draining and (size_bytes := link.unsent_bytes) > _UNSENT_BYTES_FREE:
            self._draining = True
            self._tasks.spawn(self._await_drained())
            memory.resize(size_bytes)
            memory.watch(lambda: -link.unsent_bytes, self._evict)
            if self._budget.is_far_over(memory):
                self._evict()

    def _evict(self) -> None:
        self.refuse("it leaves replies unread, and the broker needs the memory")

    async def _await_drained(self) -> None:
        await self._link.drained()
        self._call.reply.release()
        self._draining = False
        self._advance()

    def _adjust_reading(self) -> None:
        if not self._open:
            if not self._started:
                self._call.slow_reads.drop_all()
            return
        # What a throttled client sends must wait in its socket, and not in the shared budget.
        muted = self._call.muted_until and self._mute()
        reading = self._intake.may_read(not (self._waiting or muted))
        if reading != self._reading:
            self._reading = reading
            (self._link.resume_reading if reading else self._link.pause_reading)()


def _encode(header: Header, response: Message) -> list[Buffer]:
    if header is _BARE:
        return list(response)
    head = header.correlation_id.to_bytes(4, signed=True)
    # ApiVersions keeps the oldest header, so that a client of any age can read the reply.
    flexible = APIS[header.api_key].request.flexible_version_q(header.version)
    if flexible and header.api_key != _API_VERSIONS:
        head += b"\0"
    if isinstance(response, list):
        return [head, *response]
    return [head, response.encode(version=header.version)]
