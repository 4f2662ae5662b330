"""The producers of one connection: attaching them, finding them for a send, and closing them."""

import base64

from brokers.access.needs import Needs
from brokers.core.outlets import Joining
from brokers.protocols.pulsar import schemas
from brokers.protocols.pulsar.errors import NotOffered
from brokers.protocols.pulsar.frames import Frame, command_frame
from brokers.protocols.pulsar.lookup import version_bytes
from brokers.protocols.pulsar.messages import Kind, Message, given, text_of
from brokers.protocols.pulsar.names import find, parse_name
from brokers.protocols.pulsar.producer import Producer
from brokers.protocols.pulsar.session import Session, properties_of
from brokers.protocols.pulsar.unfinished import Replies
from tierlog.errors import Unavailable

_NAME_BYTES = 9
"""Of a name that the broker makes. Each record carries it, so it is short."""


class Producers:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._by_id: dict[int, Producer] = {}
        self._attaching: dict[int, object] = {}

    async def attach(self, request: Message) -> list[Frame]:
        """A client that has waited too long closes it, and tries again under the same id."""
        producer_id = request.producer_id
        self._retire(producer_id)
        turn = self._attaching[producer_id] = object()
        try:
            return await self._attach(request, turn)
        finally:
            if self._attaching.get(producer_id) is turn:
                del self._attaching[producer_id]

    def send(self, request: Message, rest: memoryview, replies: Replies) -> None:
        """A client that was told to attach again may still have sends on their way."""
        if producer := self._by_id.get(request.producer_id):
            producer.send(request, rest, replies)
        else:
            replies.set_result(None)

    async def close(self, request: Message) -> list[Frame]:
        if producer := self._by_id.get(request.producer_id):
            await producer.named.settled()
        if producer is self._by_id.get(request.producer_id):
            self._retire(request.producer_id)
        return [command_frame(Kind.SUCCESS, request_id=request.request_id)]

    def forget_closed(self) -> None:
        self._by_id = {n: each for n, each in self._by_id.items() if each in self._session.attached}

    def _retire(self, producer_id: int) -> None:
        self._attaching.pop(producer_id, None)
        if old := self._by_id.pop(producer_id, None):
            old.retire()

    async def _attach(self, request: Message, turn: object) -> list[Frame]:
        session, core, caller = self._session, self._session.core, self._session.caller
        if request.encrypted:
            raise NotOffered.feature("end-to-end encryption")
        if request.access_mode:
            raise NotOffered.feature("exclusive producers")
        named = await find(core, caller, parse_name(text_of(request.topic)), creates=True)
        topic, number = named.topic, named.partition()
        caller.require(Needs.PRODUCE, topic.namespace, topic.name)
        version = await schemas.for_producer(core, caller, topic, given(request, "schema"))
        if version is None:  # Its messages may each name one, which it learnt from another broker.
            await schemas.find(core, caller, topic, None)
        if subscription := text_of(request.initial_subscription):
            await core.outlets.ensure(caller, topic, Joining(subscription, "shared", "earliest"))
        name = request.name or base64.urlsafe_b64encode(core.runtime.random.randbytes(_NAME_BYTES))
        epoch = None if request.name and given(request, "named_by_user", True) else request.epoch
        if self._attaching.get(request.producer_id) is not turn:
            raise Unavailable("the producer was closed while it attached")
        attached = core.named_producers.attach(
            caller, topic, number, name, epoch, session.lanes, session.pipeline.mute
        )
        producer = self._by_id[request.producer_id] = Producer(
            session, request.producer_id, attached, properties_of(request)
        )
        try:
            session.add(producer)
            last = await attached.last_sequence()
        except BaseException:
            producer.retire()
            raise
        fields = {"name": name, "last_sequence_id": last, "schema_version": version_bytes(version)}
        return [command_frame(Kind.PRODUCER_SUCCESS, request_id=request.request_id, **fields)]
