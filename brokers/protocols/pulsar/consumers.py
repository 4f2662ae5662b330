"""The consumers and readers of one connection, and their commands."""

import logging
from collections.abc import Awaitable, Sequence
from datetime import UTC, datetime

from brokers.access.admin import Deed, administering
from brokers.access.needs import Needs
from brokers.core.outlets import Follower, Joining, Outlet
from brokers.core.reader_seeks import seek_key
from brokers.core.sent_batches import Acknowledged
from brokers.protocols.pulsar import message_ids, schemas
from brokers.protocols.pulsar.consumer import Consumer
from brokers.protocols.pulsar.errors import NotOffered, UnknownConsumer
from brokers.protocols.pulsar.frames import Frame, command_frame
from brokers.protocols.pulsar.messages import Kind, Message, given, text_of
from brokers.protocols.pulsar.names import find, parse_name
from brokers.protocols.pulsar.session import Session
from cursor.subscriptions.definition import Kind as SubscriptionType
from metadata.topics.topic import Topic
from tierlog.errors import Invalid, Unavailable
from tierlog.names import NAME_CHARS_MAX

NAME_BYTES_MAX = 1024
TYPES: dict[int, SubscriptionType] = {0: "exclusive", 1: "shared", 2: "failover", 3: "key_shared"}
_TYPE_NAMES = ("Exclusive", "Shared", "Failover", "Key_Shared")
_STICKY = 1
_END = 2**63 - 1
log = logging.getLogger(__name__)


class Consumers:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._by_id: dict[int, Consumer] = {}
        self._attaching: dict[int, object] = {}

    async def subscribe(self, request: Message) -> list[Frame]:
        """A client that has waited too long closes it, and tries again under the same id."""
        session, consumer_id = self._session, request.consumer_id
        self._retire(consumer_id)
        turn = self._attaching[consumer_id] = object()
        try:
            consumer = await self._attach(request)
        finally:
            if is_wanted := self._attaching.get(consumer_id) is turn:
                del self._attaching[consumer_id]
        try:
            if not is_wanted:
                raise Unavailable("the consumer was closed while it attached")
            session.add(consumer)
        except BaseException:
            consumer.close()
            raise
        self._by_id[consumer_id] = consumer
        session.pipeline.send(command_frame(Kind.SUCCESS, request_id=request.request_id))
        consumer.start()
        return []

    def flow(self, request: Message) -> None:
        if consumer := self._by_id.get(request.consumer_id):
            consumer.flow(request.permits)

    def ack(self, request: Message) -> Awaitable[list[Frame]] | None:
        """Only one that asks for a receipt, or names a message that is not held, has to wait."""
        if request.HasField("transaction"):
            raise NotOffered.feature("transactions")
        consumer, others = self._find(request), list[Acknowledged]()
        if request.HasField("validation_error"):
            log.warning("a Pulsar client drops a message of %r", consumer.outlet.topic.name)
        acks = [message_ids.acknowledged(each) for each in request.ids]
        if isinstance(consumer.outlet, Follower):
            consumer.outlet.ack(acks, bool(request.cumulative))
        elif subscriber := consumer.subscriber:
            if not self._session.is_java and any(mask is not None for _, mask in acks):
                self._session.acks_by_index.add(subscriber.company)
            others = subscriber.ack_held(acks, bool(request.cumulative))
        waits = others or request.HasField("request_id")
        return self._finish_ack(consumer, request, others) if waits else None

    def redeliver(self, request: Message) -> None:
        consumer = self._find(request)
        consumer.style.epoch = max(consumer.style.epoch, given(request, "epoch", -1))
        if consumer.subscriber:
            entries = [message_ids.acknowledged(each)[0] for each in request.ids]
            consumer.subscriber.redeliver(entries or None)
        elif isinstance(consumer.outlet, Follower):
            consumer.outlet.rewind()

    async def seek(self, request: Message) -> list[Frame]:
        """The client must hear that the consumer is closed before it hears of the success."""
        session, consumer = self._session, self._find(request)
        outlet = consumer.outlet
        if request.HasField("id"):
            offset = message_ids.seek_offset(request.id)
        else:
            offset = await self._offset_at(outlet.topic, outlet.number, request.publish_time)
        consumer.stop_pushing()
        try:
            if consumer.subscriber:
                await consumer.subscriber.seek(_END if offset is None else offset)
            else:
                names = consumer.subscription, consumer.name, request.consumer_id
                key = _seek_key(outlet.topic, outlet.number, *names)
                await session.core.outlets.seeks.note(
                    key, outlet.end_offset if offset is None else offset
                )
        finally:
            consumer.close()
            session.pipeline.send(consumer.closing_frame())
        return [command_frame(Kind.SUCCESS, request_id=request.request_id)]

    async def last_message_id(self, request: Message) -> list[Frame]:
        outlet = self._find(request).outlet
        last = await outlet.last_record()
        response = command_frame(
            Kind.LAST_MESSAGE_ID_RESPONSE,
            request_id=request.request_id,
            last=message_ids.id_of(*last) if last else message_ids.NONE,
            mark_delete_position=message_ids.mark_delete_position(outlet.position, last),
        )
        return [response]

    async def stats(self, request: Message) -> list[Frame]:
        """The rates are averages since the consumer attached."""
        session, consumer = self._session, self._find(request)
        seconds = max(1, session.core.runtime.clock.now_ms() - consumer.began_ms) / 1000
        response = command_frame(
            Kind.CONSUMER_STATS_RESPONSE,
            request_id=request.request_id,
            message_rate=consumer.sent_messages / seconds,
            byte_rate=consumer.sent_bytes / seconds,
            consumer_name=consumer.name,
            permits=max(0, consumer.permits),
            unacknowledged=consumer.subscriber.unacknowledged if consumer.subscriber else 0,
            address=session.peer_host,
            connected_since=datetime.fromtimestamp(consumer.began_ms / 1000, UTC).isoformat(),
            type=_TYPE_NAMES[consumer.type],
            backlog=consumer.outlet.backlog,
        )
        return [response]

    async def unsubscribe(self, request: Message) -> list[Frame]:
        session, consumer = self._session, self._find(request)
        if subscriber := consumer.subscriber:
            topic, name = subscriber.topic, subscriber.definition.name
            subscriber.check_may_leave(request.force)
            consumer.close()
            if await session.core.outlets.is_unused(topic, subscriber.definition) or request.force:
                target = f"{topic.name}/{name}"
                deed = Deed(
                    session.caller, Needs.CONSUME, "delete_subscription", topic.namespace, target
                )
                async with administering(session.core.audit, deed):
                    await session.core.outlets.delete(topic, subscriber.definition)
        self._retire(request.consumer_id)
        return [command_frame(Kind.SUCCESS, request_id=request.request_id)]

    async def close(self, request: Message) -> list[Frame]:
        """What it has acknowledged is durable by the answer, if the partition is still here."""
        consumer = self._by_id.get(request.consumer_id)
        self._attaching.pop(request.consumer_id, None)
        if consumer and consumer.subscriber:
            consumer.stop_pushing()
            await consumer.subscriber.finish()
        if consumer is self._by_id.get(request.consumer_id):
            self._retire(request.consumer_id)
        return [command_frame(Kind.SUCCESS, request_id=request.request_id)]

    def forget_closed(self) -> None:
        self._by_id = {n: each for n, each in self._by_id.items() if not each.outlet.closed}

    def _find(self, request: Message) -> Consumer:
        if (consumer := self._by_id.get(request.consumer_id)) is None:
            raise UnknownConsumer("the consumer is not attached to this connection")
        return consumer

    def _retire(self, consumer_id: int) -> None:
        if old := self._by_id.pop(consumer_id, None):
            old.close()

    async def _attach(self, request: Message) -> Consumer:
        core, caller = self._session.core, self._session.caller
        if request.type not in TYPES:
            raise Invalid(f"subscription type {request.type} is unknown")
        if max(len(request.subscription), len(request.consumer_name)) > NAME_BYTES_MAX:
            raise Invalid(f"a name may have {NAME_BYTES_MAX} bytes at most")
        name, creates = parse_name(text_of(request.topic)), given(request, "creates_topic", True)
        named = await find(core, caller, name, creates)
        topic, number = named.topic, named.partition()
        caller.require(Needs.CONSUME, topic.namespace, topic.name)
        await schemas.for_consumer(core, caller, topic, given(request, "schema"))
        if given(request, "durable", True):
            outlet: Outlet = await core.outlets.subscribe(caller, topic, number, _joining(request))
        else:
            outlet = await self._follow(request, topic, number)
        return Consumer(self._session, request, outlet, named.number is None)

    async def _follow(self, request: Message, topic: Topic, number: int) -> Outlet:
        session = self._session
        if TYPES[request.type] != "exclusive":
            raise NotOffered.feature(
                "non-durable subscriptions, but for exclusive ones and readers"
            )
        outlets, offset = session.core.outlets, None
        key = _seek_key(
            topic, number, request.subscription, request.consumer_name, request.consumer_id
        )
        if sought := await outlets.seeks.find(key, request.start.SerializePartialToString()):
            offset = sought.seek.offset
        elif request.rollback_seconds > 0:
            time_ms = session.core.runtime.clock.now_ms() - 1000 * request.rollback_seconds
            offset = await self._offset_at(topic, number, time_ms)
        elif request.HasField("start"):
            offset = message_ids.start_offset(request.start)
        elif request.from_earliest:
            offset = 0
        # A client drops what has a lower id than its start, as the rest of a batch would have.
        splits_first = offset == request.start.entry
        follower = await outlets.follow(session.caller, topic, number, offset, splits_first)
        if sought:
            outlets.seeks.keep(sought, follower)
        return follower

    async def _offset_at(self, topic: Topic, number: int, time_ms: int) -> int:
        session = self._session
        return await session.core.reader.offset_at(session.caller, topic, number, max(0, time_ms))

    async def _finish_ack(
        self, consumer: Consumer, request: Message, others: Sequence[Acknowledged]
    ) -> list[Frame]:
        subscriber = consumer.subscriber
        if subscriber and others:
            await subscriber.ack_others(others, bool(request.cumulative))
        if not request.HasField("request_id"):
            return []
        if subscriber:
            await subscriber.flush()
        fields = {"consumer_id": request.consumer_id, "request_id": request.request_id}
        return [command_frame(Kind.ACK_RESPONSE, **fields)]


def _joining(request: Message) -> Joining:
    sharing = request.key_sharing
    is_sticky = TYPES[request.type] == "key_shared" and sharing.mode == _STICKY
    if is_sticky and not sharing.ranges:
        raise Invalid("a sticky consumer must name its ranges of keys")
    return Joining(
        text_of(request.subscription),
        TYPES[request.type],
        "earliest" if request.from_earliest else "latest",
        request.priority,
        text_of(request.consumer_name[:NAME_CHARS_MAX]),
        [(each.start, each.end) for each in sharing.ranges] if is_sticky else (),
    )


def _seek_key(topic: Topic, number: int, subscription: bytes, name: bytes, consumer_id: int) -> str:
    """A reader keeps all of these when it attaches again."""
    return seek_key(topic.partition(number), b"%d/%r/%r" % (consumer_id, subscription, name))
