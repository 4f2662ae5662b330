"""One Pulsar client's frames: which handler each goes to, and how a refusal is answered.

Many producers and consumers share a connection, so every command overlaps the others. Receipts
leave in the order of the sends, and the other answers when they are ready.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from brokers.access.needs import Needs
from brokers.core.services import Core
from brokers.listeners.connections import Connections
from brokers.listeners.pipeline import Pipeline, Started
from brokers.listeners.sign_in import SignIn
from brokers.protocols.pulsar import lookup
from brokers.protocols.pulsar.chunks import NeedsRoom
from brokers.protocols.pulsar.connect import connect
from brokers.protocols.pulsar.consumers import Consumers
from brokers.protocols.pulsar.errors import NotOffered, error_fields
from brokers.protocols.pulsar.frames import Frame, Malformed, command_frame, read_command
from brokers.protocols.pulsar.messages import FIELDS, Kind, Message
from brokers.protocols.pulsar.producers import Producers
from brokers.protocols.pulsar.session import Session
from brokers.protocols.pulsar.unfinished import Replies
from tierlog.errors import TierlogError, Unavailable
from tierlog.runtime.network import Link

KEEP_ALIVE_SECONDS = 30
"""A client that is silent for so long is pinged, and has as long again to answer."""
REQUEST_SECONDS_MAX = 25
"""Clients wait for 30."""
_PARSED_BYTES_PER_BYTE = 40
_SEND = Kind.SEND.value

Work = Awaitable[list[Frame]]


class Handler(NamedTuple):
    handle: Callable[[Message], Work | None]
    refusal: Kind | None = Kind.ERROR
    refusal_fields: dict[str, int] | None = None
    in_turn: bool = False
    """Its answer waits for the receipts of earlier sends."""


class Connection(Pipeline):
    def __init__(self, connections: Connections, link: Link, core: Core) -> None:
        sign_in = SignIn(connections, link)
        super().__init__(connections, link, sign_in)
        lanes = core.named_producers.new_lanes()
        session = self._session = Session(core, self, sign_in, link.peer_host, lanes)
        producers = self._producers = Producers(session)
        consumers = self._consumers = Consumers(session)
        self._loop = asyncio.get_running_loop()
        self._nothing: Replies = self._loop.create_future()
        self._nothing.set_result(None)
        self._silent_rounds = 0
        self._has_asked_for_room = False
        self._keeping_alive = self._loop.call_later(KEEP_ALIVE_SECONDS, self._keep_alive)
        self._handlers: dict[int, Handler] = {
            Kind.PING: Handler(lambda _: self.send(command_frame(Kind.PONG)), None),
            Kind.PONG: Handler(lambda _: None, None),
            Kind.PARTITIONS: Handler(
                partial(lookup.partitions, session), Kind.PARTITIONS_RESPONSE, {"failed": 1}
            ),
            Kind.LOOKUP: Handler(
                partial(lookup.lookup, session), Kind.LOOKUP_RESPONSE, {"outcome": 2}
            ),
            Kind.TOPICS: Handler(partial(lookup.topics, session)),
            Kind.GET_SCHEMA: Handler(partial(lookup.get_schema, session), Kind.GET_SCHEMA_RESPONSE),
            Kind.ADD_SCHEMA: Handler(partial(lookup.add_schema, session), Kind.ADD_SCHEMA_RESPONSE),
            Kind.PRODUCER: Handler(producers.attach, in_turn=True),
            Kind.CLOSE_PRODUCER: Handler(producers.close, in_turn=True),
            Kind.SUBSCRIBE: Handler(consumers.subscribe),
            Kind.FLOW: Handler(consumers.flow, None),
            Kind.ACK: Handler(consumers.ack, Kind.ACK_RESPONSE),
            Kind.REDELIVER: Handler(consumers.redeliver, None),
            Kind.SEEK: Handler(consumers.seek),
            Kind.LAST_MESSAGE_ID: Handler(consumers.last_message_id),
            Kind.CONSUMER_STATS: Handler(consumers.stats, Kind.CONSUMER_STATS_RESPONSE),
            Kind.UNSUBSCRIBE: Handler(consumers.unsubscribe),
            Kind.CLOSE_CONSUMER: Handler(consumers.close),
            Kind.NEW_TRANSACTION: Handler(_no_transactions, Kind.NEW_TRANSACTION_RESPONSE),
            Kind.COORDINATOR: Handler(_no_transactions, Kind.COORDINATOR_RESPONSE),
        }

    def start(self, frame: memoryview, overlapping: bool) -> Started | None:
        session, self._silent_rounds = self._session, 0
        command, rest = read_command(frame)
        kind = command.type
        if kind == _SEND and session.client:
            if overlapping and session.lanes.full:
                return None
            replies: Replies = self._loop.create_future()
            try:
                self._producers.send(command.send, rest, replies)
            except NeedsRoom as need:
                self._has_asked_for_room = True
                has_room = self.intake.reserve_for_decoding(need.size_bytes)
                return self.start(frame, overlapping) if has_room else None
            if self._has_asked_for_room:  # Its producer may have been closed meanwhile.
                self._has_asked_for_room = False
                self.intake.drop_decoded()
            return Started("Send", None, replies, True)
        if not session.client and kind == Kind.CONNECT:
            return Started("Connect", None, self.run(connect(session, command.connect)))
        if not session.client:
            raise Malformed("its first command is not a successful CONNECT")
        if (handler := self._handlers.get(kind)) is None:
            raise Malformed(f"command {kind} is not offered")
        session.caller.require(Needs.SIGN_IN)
        request, name = getattr(command, FIELDS[kind]), _API_NAMES[kind]
        try:
            work = handler.handle(request)
        except TierlogError as error:
            work = None
            self.send(*self._refusal(handler, name, request, error))
        if work is None:
            return Started(name, None, self._nothing, True)
        size_bytes = _PARSED_BYTES_PER_BYTE * (len(frame) - len(rest))
        self.intake.unsettled_bytes += size_bytes
        answering = self.run(self._answer_when_done(handler, name, request, work))
        return Started(name, None, answering, True, size_bytes)

    def encode(self, header: Any, response: list[Frame]) -> list[Frame]:
        return response

    def link_lost(self, reason: str) -> None:
        """Its names and messages are free at once, though a write may still wait."""
        super().link_lost(reason)
        self._detach_all()

    def ended(self) -> None:
        self._keeping_alive.cancel()
        self._detach_all()

    def _detach_all(self) -> None:
        for attached in list(self._session.attached):
            attached.close()

    async def _answer_when_done(
        self, handler: Handler, name: str, request: Message, work: Work
    ) -> list[Frame] | None:
        try:
            async with asyncio.timeout(REQUEST_SECONDS_MAX):
                frames = await work
        except TimeoutError:
            late = Unavailable(f"the broker could not answer in {REQUEST_SECONDS_MAX} s")
            frames = self._refusal(handler, name, request, late)
        except TierlogError as error:
            frames = self._refusal(handler, name, request, error)
        if handler.in_turn:
            return frames
        self.send(*frames)
        return None

    def _refusal(
        self, handler: Handler, name: str, request: Message, error: TierlogError
    ) -> list[Frame]:
        self._session.core.meters.failed("pulsar", name, error.code)
        if handler.refusal is None or not request.HasField("request_id"):
            return []
        fields = {**error_fields(error), **(handler.refusal_fields or {})}
        if handler.refusal == Kind.ACK_RESPONSE:
            fields["consumer_id"] = request.consumer_id
        return [command_frame(handler.refusal, request_id=request.request_id, **fields)]

    def _keep_alive(self) -> None:
        """A dead client must not keep its exclusive subscription, or its producer's name."""
        self._keeping_alive = self._loop.call_later(KEEP_ALIVE_SECONDS, self._keep_alive)
        self._silent_rounds = 0 if self.is_holding_back else self._silent_rounds + 1
        if self._silent_rounds > 2:
            self.refuse("it does not answer a ping")
        elif self._silent_rounds == 2 and self._session.client:
            self.send(command_frame(Kind.PING))
        for attached in list(self._session.attached):
            attached.review()
        self._producers.forget_closed()
        self._consumers.forget_closed()


def _no_transactions(request: Message) -> None:
    raise NotOffered.feature("transactions")


_API_NAMES = {kind: kind.name.title().replace("_", "") for kind in Kind}
