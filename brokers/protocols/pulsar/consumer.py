"""One consumer or reader: its permits, and the task that pushes its messages."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Mapping

from brokers.core.attachments import Attachment
from brokers.core.outlet import Offer, Outlet, Undeliverable
from brokers.core.subscriber import Subscriber
from brokers.memory.pool import NoRoom
from brokers.protocols.pulsar import chunks, schemas
from brokers.protocols.pulsar.chunks import FRAME_BYTES_MAX
from brokers.protocols.pulsar.frames import Frame, command_frame
from brokers.protocols.pulsar.messages import Kind, Message, given, text_of
from brokers.protocols.pulsar.session import Session, properties_of
from tierlog.errors import BrokenInvariant, NotOwner, TierlogError
from tierlog.records.pulsar.page import Style, Written
from tierlog.schemas.pulsar.info import Kind as Type

PERMITS_MAX = 2**31
OFFERS_PER_CLEARANCE_MAX = 8
_RETRY_SECONDS = 1.0
_REPORT_SECONDS = 60
_DECODING_SCHEMAS = (Type.JSON, Type.PROTOBUF, Type.AVRO, Type.PROTOBUF_NATIVE, Type.AUTO_CONSUME)
log = logging.getLogger(__name__)


class Consumer:
    def __init__(self, session: Session, request: Message, outlet: Outlet, whole: bool) -> None:
        """With `whole` it was attached under the name of a plain topic."""
        self.outlet = outlet
        self.subscriber = outlet if isinstance(outlet, Subscriber) else None
        self.subscription: bytes = request.subscription
        self.name: bytes = request.consumer_name
        self.type: int = request.type
        self.place = outlet.topic.id, outlet.number
        self.permits = 0
        self.began_ms = session.core.runtime.clock.now_ms()
        self.sent_messages = self.sent_bytes = 0
        self.style = Style(request.consumer_id, given(request, "epoch", -1))
        self._session = session
        self._whole = whole
        self._properties = properties_of(request)
        self._shown_end = False
        self._has_schema = request.schema.type in _DECODING_SCHEMAS
        self._framings: Mapping[int, bytes] | None = None
        self._schemas_known_below = 0
        self._shown_active: bool | None = None
        self._report_at = -math.inf
        self._pushing: asyncio.Task[None] | None = None
        self._kind = self.subscriber.definition.settings.type if self.subscriber else ""
        self.style.by_key = self._kind == "key_shared"

    @property
    def takes_masks(self) -> bool:
        """Only Java's client counts a masked message as acknowledged. Others would wait for it."""
        session, subscriber = self._session, self.subscriber
        return not subscriber or session.is_java or subscriber.company in session.acks_by_index

    def start(self) -> None:
        """Once the client has been told that it is attached."""
        if not self.outlet.closed:
            self._pushing = self._session.core.listening.tasks.spawn(self._push())

    def flow(self, permits: int) -> None:
        self._set_permits(min(self.permits + permits, PERMITS_MAX))
        self.outlet.news.set()

    def review(self) -> None:
        self.outlet.news.set()

    def describe(self) -> Attachment:
        subscriber = self.subscriber
        return Attachment(
            partition=self.outlet.number,
            name=text_of(self.name),
            address=self._session.peer_host,
            client=self._session.client,
            since_ms=self.began_ms,
            properties=self._properties,
            subscription=text_of(self.subscription),
            member=subscriber.name if subscriber else "",
            is_active=subscriber.is_active if subscriber else True,
            permits=max(0, self.permits),
            unacknowledged=subscriber.unacknowledged if subscriber else 0,
            backlog=self.outlet.backlog,
            sent_messages=self.sent_messages,
            sent_bytes=self.sent_bytes,
        )

    def detach(self) -> None:
        self.outlet.send_away()

    def closing_frame(self) -> Frame:
        """The client then looks the topic up again, and attaches anew."""
        return command_frame(Kind.CLOSE_CONSUMER, consumer_id=self.style.consumer_id, request_id=-1)

    def stop_pushing(self) -> None:
        if self._pushing:
            self._pushing.cancel()

    def close(self) -> None:
        self.stop_pushing()
        self.outlet.close()
        self._session.remove(self)

    async def _push(self) -> None:
        try:
            await self._push_while_attached()
        except BrokenInvariant:
            raise
        except Exception as error:  # It ends this connection, and not the broker.
            log.exception("pushing to a Pulsar consumer failed")
            self._session.pipeline.refuse(str(error))
        self._pushing = None
        self.close()
        self._session.pipeline.send(self.closing_frame())

    async def _push_while_attached(self) -> None:
        while self._is_attached():
            try:
                await self._push_some()
            except NotOwner:
                break
            except TierlogError as error:
                self._report(error)
                await asyncio.sleep(_RETRY_SECONDS)

    def _is_attached(self) -> bool:
        """A plain topic that has grown would otherwise be read in its first partition alone."""
        with contextlib.suppress(TierlogError):
            self.outlet.check()
            return not (self._whole and self.outlet.topic.partitions > 1)
        return False

    async def _push_some(self) -> None:
        outlet, pipeline = self.outlet, self._session.pipeline
        self._show_active()
        if self.permits <= 0 or not outlet.may_offer():
            await self._wait_for_news()
            return
        await outlet.clear()
        for _ in range(OFFERS_PER_CLEARANCE_MAX):
            if not pipeline.takes_more:
                await pipeline.drained()
                return
            if self.permits <= 0 or not self._is_attached():
                return
            self._show_active()
            if (offer := outlet.offer(self.permits)) is None:
                await self._wait_for_news()
                return
            if await self._send(offer):
                return
            await asyncio.sleep(0)

    async def _wait_for_news(self) -> None:
        self._show_end()
        await self.outlet.news.wait()

    async def _send(self, offer: Offer) -> float:
        """Returns the seconds for which it is over its quota."""
        outlet, style, session = self.outlet, self.style, self._session
        style.takes_masks, style.permits = self.takes_masks, self.permits
        if self._has_schema:
            self._follow_schemas()
        written = offer.page.write(
            style, offer.offsets, offer.unsettled, offer.failures, outlet.bytes_max, FRAME_BYTES_MAX
        )
        if written.met_unknown_schema and offer.offsets.max() >= self._schemas_known_below:
            end_offset = outlet.end_offset  # It may have been registered only just now.
            await schemas.find(session.core, session.caller, outlet.topic, None)
            self._schemas_known_below = end_offset
            return 0
        if int.from_bytes(written.frames[:4]) + 4 > FRAME_BYTES_MAX:
            return await self._send_large(offer, written)
        pause_seconds = self._count_sent(offer, written)
        await self._release(written)
        session.pipeline.send_joined(written.frames)
        return pause_seconds

    async def _send_large(self, offer: Offer, written: Written) -> float:
        """It cannot wait for room, which its own page may be taking."""
        outlet, session, budget = self.outlet, self._session, self._session.core.budget
        if cause := chunks.problem_with(written.frames[4:]):
            if not outlet.set_aside(problem := Undeliverable(written.offsets.min(), cause)):
                raise problem
            self._report(problem)
            return 0
        with budget.for_read(outlet.topic.namespace) as memory:
            memory.add(len(written.frames))
            if budget.is_far_over(memory):
                raise NoRoom("too many large messages are on their way")
            pause_seconds = self._count_sent(offer, written)
            uuid = b"%d-%d" % (outlet.number, written.offsets.min())
            frames = await session.core.runtime.blocking(chunks.fit, written.frames[4:], uuid)
        if not frames:
            outlet.take_apart(written)
            self._set_permits(self.permits + len(written.offsets))
            return pause_seconds
        self._set_permits(self.permits - len(frames) + 1)
        await self._release(written)
        session.pipeline.send(*frames)
        return pause_seconds

    async def _release(self, written: Written) -> None:
        if (storing := self.outlet.storing(written)) is None:
            return
        with self._session.core.budget.for_read(self.outlet.topic.namespace) as memory:
            memory.add(len(written.frames))
            try:
                await storing
            except TierlogError as error:  # They count as held, so it must not go on without them.
                raise NotOwner(str(error)) from error

    def _report(self, error: TierlogError) -> None:
        """The protocol has no way to tell the client."""
        if (now := self._session.core.runtime.clock.monotonic()) >= self._report_at:
            self._report_at = now + _REPORT_SECONDS
            topic, number = self.outlet.topic.name, self.outlet.number
            log.warning("a Pulsar consumer of partition %d of %r waits: %s", number, topic, error)

    def _count_sent(self, offer: Offer, written: Written) -> float:
        pause_seconds, count = self.outlet.sent(offer, written), len(written.offsets)
        self.sent_messages += count
        self.sent_bytes += len(written.frames)
        self._set_permits(self.permits - count)
        return pause_seconds

    def _set_permits(self, permits: int) -> None:
        self.permits = permits
        if self.subscriber:
            self.subscriber.set_hungry(permits > 0)

    def _show_active(self) -> None:
        subscriber = self.subscriber
        if subscriber and self._kind == "failover" and subscriber.is_active != self._shown_active:
            self._shown_active = subscriber.is_active
            fields = {"consumer_id": self.style.consumer_id, "is_active": self._shown_active}
            self._session.pipeline.send(command_frame(Kind.ACTIVE_CONSUMER_CHANGE, **fields))

    def _show_end(self) -> None:
        if not self._shown_end and self.outlet.has_ended and not self.outlet.backlog:
            self._shown_end = True
            frame = command_frame(Kind.END_OF_TOPIC, consumer_id=self.style.consumer_id)
            self._session.pipeline.send(frame)

    def _follow_schemas(self) -> None:
        framings = schemas.framings(self._session.core, self.outlet.topic)
        if framings is not self._framings:
            self._framings, self.style.framings = framings, schemas.by_id(framings)
