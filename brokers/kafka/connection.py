"""One client's requests: started in order, and answered in order."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from kafka.protocol.metadata import ApiVersionsRequest

from brokers.kafka import api_versions
from brokers.kafka.apis import APIS
from brokers.kafka.call import Call, Message
from brokers.kafka.decoding import Header, Malformed, decode_header, decode_request
from tierlog.errors import BrokenInvariant, TierlogError
from tierlog.runtime.network import Buffer, Link

log = logging.getLogger(__name__)

PIPELINED_MAX = 256
PIPELINED_BYTES_MAX = 16 << 20

_API_VERSIONS = ApiVersionsRequest.API_KEY


class _Started(NamedTuple):
    header: Header
    pipelined: bool
    frame_bytes: int
    response: asyncio.Future[Message]


class Connection:
    """Produce requests overlap. Any other runs alone, and so sees all that came before it.

    Reading pauses while a request waits its turn, and a producer's also while the broker's
    budget is spent. Nothing starts while the client leaves replies unread.
    """

    def __init__(self, call: Call, link: Link, forget: Callable[["Connection"], None]) -> None:
        self._call = call
        self._link = link
        self._forget = forget
        self._budget = call.broker.budget
        self._tasks = call.broker.tasks
        self._waiting: deque[memoryview] = deque()
        self._started: deque[_Started] = deque()
        self._started_bytes = 0
        self._open = True
        self._reading = True
        self._draining = False
        self._awaiting_room = False
        self._used = True

    def frame_received(self, frame: memoryview) -> None:
        if self._open:
            self._used = True
            self._budget.take(len(frame))
            self._waiting.append(frame)
            self._advance()

    def link_lost(self, reason: str) -> None:
        # What waits is still started: with acks=0, a producer may send and hang up.
        self._open = False
        self._forget(self)

    def refuse(self, reason: str) -> None:
        """Hang up, which is the protocol's answer where it has no other."""
        if self._open:
            log.warning("closing the Kafka connection from %s: %s", self._call.peer_host, reason)
        self._hang_up()

    def close_if_idle(self) -> None:
        """Close if nothing has happened since the last call."""
        if not self._used and not self._started:
            self._hang_up()
        self._used = bool(self._started)

    def _hang_up(self) -> None:
        self._open = False
        self._budget.give(sum(map(len, self._waiting)))
        self._waiting.clear()
        self._link.close()

    def _advance(self, _: object = None) -> None:
        try:
            while self._started and self._started[0].response.done():
                self._finish(self._started.popleft())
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
        call, header = self._call, decode_header(frame)
        api = APIS.get(header.api_key)
        if self._started and not (api and api.pipelined and self._has_room()):
            return False
        if not call.broker.ready:
            self._hang_up()
            return False
        response: asyncio.Future[Message]
        if api and api.first_version <= header.version <= api.last_version:
            call.version = header.version
            call.client_id, request = decode_request(frame, api.request, header.version)
            work = api.handle(call, request)
            response = asyncio.ensure_future(work) if api.pipelined else self._run(work)
        elif api and header.api_key == _API_VERSIONS:
            header = header._replace(version=0)
            response = self._run(api_versions.refuse(api))
        else:
            raise Malformed(f"version {header.version} of API {header.api_key} is not offered")
        self._started.append(_Started(header, api.pipelined, len(frame), response))
        self._started_bytes += len(frame)
        response.add_done_callback(self._advance)
        if api.pipelined and self._budget.exhausted and not self._awaiting_room:
            self._awaiting_room = True
            self._tasks.spawn(self._await_room())
        return True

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

    def _finish(self, started: _Started) -> None:
        self._started_bytes -= started.frame_bytes
        self._budget.give(started.frame_bytes)
        if started.response.cancelled():
            self._hang_up()
        elif isinstance(response := started.response.result(), Exception):
            raise response
        elif response is not None and self._open:
            self._send(_encode(started.header, response))

    def _send(self, parts: list[Buffer]) -> None:
        self._link.send(parts)
        if not self._draining and (drained := self._call.unsent.hold(self._link)):
            self._draining = True
            self._tasks.spawn(self._await_drained(drained))

    async def _await_drained(self, drained: Awaitable[bool]) -> None:
        if not await drained:
            self.refuse("it leaves replies unread, and the broker needs the memory")
        self._draining = False
        self._advance()

    async def _await_room(self) -> None:
        await self._budget.room()
        self._awaiting_room = False
        self._adjust_reading()

    def _adjust_reading(self) -> None:
        reading = not self._waiting and not self._awaiting_room
        if reading != self._reading and self._open:
            self._reading = reading
            (self._link.resume_reading if reading else self._link.pause_reading)()


def _encode(header: Header, response: Message) -> list[Buffer]:
    head = header.correlation_id.to_bytes(4, signed=True)
    # ApiVersions keeps the oldest header, so that a client of any age can read the reply.
    flexible = APIS[header.api_key].request.flexible_version_q(header.version)
    if flexible and header.api_key != _API_VERSIONS:
        head += b"\0"
    if isinstance(response, list):
        return [head, *response]
    return [head, response.encode(version=header.version)]
