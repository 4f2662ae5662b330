"""One producer's sends, and their receipts."""

import logging
from collections.abc import Sequence

import msgspec

from brokers.core.attachments import Attachment
from brokers.core.named_producer import Appended, NamedProducer
from brokers.protocols.pulsar import schemas
from brokers.protocols.pulsar.errors import Error
from brokers.protocols.pulsar.frames import Frame, Malformed, command_frame, read_entry
from brokers.protocols.pulsar.lookup import read_version
from brokers.protocols.pulsar.messages import Command, Kind, Message, text_of
from brokers.protocols.pulsar.session import Session
from brokers.protocols.pulsar.unfinished import Begun, Replies, Unfinished
from metadata.topics.topic import Terminated
from tierlog.api.errors import QuotaExceeded
from tierlog.errors import Forbidden, Invalid, NotFound, TierlogError, Unauthenticated
from tierlog.records.errors import DamagedBatch
from tierlog.records.pulsar.incoming import Incoming

LEDGER = 0
_ABOUT_THE_PRODUCER = (Forbidden, NotFound, QuotaExceeded, Unauthenticated)
"""The client hears of these when it attaches again."""
_REVIEWS_OF_CHUNKS_MAX = 2
log = logging.getLogger(__name__)


class Send(msgspec.Struct):
    producer: "Producer"
    replies: Replies
    sequence_ids: Sequence[int]
    """One for each chunk."""
    highest_id: int
    last_sequence: int
    entry: Incoming
    held_bytes: int = 0
    next_offset: int = 0

    def done(self) -> bool:
        return self.replies.done()

    def set_result(self, result: Appended) -> None:
        stored = result.offset if result.offset >= self.next_offset else -1
        self._end([self.producer.receipt(n, self.highest_id, stored) for n in self.sequence_ids])

    def set_exception(self, error: Exception) -> None:
        self._end(self.producer.failed(self.sequence_ids, self.highest_id, error))

    def _end(self, frames: list[Frame]) -> None:
        if self.held_bytes:
            self.producer.hold(-self.held_bytes)
        self.replies.set_result(frames)


class Producer:
    def __init__(
        self, session: Session, producer_id: int, named: NamedProducer, properties: dict[str, str]
    ) -> None:
        self.named = named
        self.place = named.topic.id, named.partition.number
        self._properties = properties
        self._began_ms = session.core.runtime.clock.now_ms()
        self._is_detached = False
        self.hold = session.pipeline.intake.hold
        self._session = session
        self._id = producer_id
        self._unfinished = Unfinished(session.pipeline.intake)
        self._reviews = 0
        self._told_to_attach = False
        self._has_warned = False
        self._receipt = Command(type=Kind.SEND_RECEIPT, send_receipt={"producer_id": producer_id})
        self._receipt_fields = self._receipt.send_receipt
        self._receipt_id = self._receipt_fields.id
        self._version = b"", -1, b""
        """The last schema version: as it was sent, as a number, and its id in the registry."""

    def send(self, request: Message, rest: memoryview, replies: Replies) -> None:
        sequence_id, highest_id = request.sequence_id, request.highest_sequence_id
        try:
            metadata, data, payload = read_entry(rest)
            if self._unfinished.messages or metadata.chunks > 1:
                return self._send_in_turn(request, metadata, data, payload, replies)
            entry = self._incoming(metadata, data, payload)
        except Malformed:
            raise
        except TierlogError as error:
            return replies.set_result(self.failed((sequence_id,), highest_id, error))
        last = max(sequence_id, highest_id)
        return self.named.publish(Send(self, replies, (sequence_id,), highest_id, last, entry))

    def receipt(self, sequence_id: int, highest_id: int, offset: int) -> Frame:
        """A repeat has the id (-1, -1)."""
        fields, message_id = self._receipt_fields, self._receipt_id
        fields.sequence_id, fields.highest_sequence_id = sequence_id, highest_id
        message_id.ledger, message_id.entry = LEDGER if offset >= 0 else -1, offset
        data = self._receipt.SerializeToString()
        return [len(data).to_bytes(4) + data]

    def failed(self, sequence_ids: Sequence[int], highest_id: int, error: Exception) -> list[Frame]:
        """Each client fails one message and goes on at another error, and Go's at none. It sends
        all again until its time-out, so nothing behind that message may be stored meanwhile."""
        session = self._session
        session.core.meters.failed("pulsar", "Send", getattr(error, "code", "internal"))
        is_refusal = isinstance(error, Invalid) and not isinstance(error, _ABOUT_THE_PRODUCER)
        if self.named.closed or not is_refusal or self.named.topic.mirror:
            return self._reattach()
        if not self._has_warned:
            self._has_warned = True
            log.warning("refusing a Pulsar message for %r: %s", self.named.topic.name, error)
        if isinstance(error, Terminated) and session.is_java:
            code = Error.TERMINATED
        elif isinstance(error, Terminated):  # The others take it in only when they attach.
            return self._reattach()
        elif session.is_cpp or (session.is_java and isinstance(error, DamagedBatch)):
            code = Error.CHECKSUM
        elif session.is_java:
            code = Error.NOT_ALLOWED
        else:
            code, self._told_to_attach = Error.UNKNOWN, True
            self.close()
        if session.is_java:  # It knows a batch by its last id, and would send it again for ever.
            sequence_ids = [max(n, highest_id) for n in sequence_ids]
        fields = {"producer_id": self._id, "error": code, "text": str(error)}
        frames = [command_frame(Kind.SEND_ERROR, sequence_id=n, **fields) for n in sequence_ids]
        # Java's client sends all again too, if its own copy of a damaged message is sound.
        return frames + self._reattach() if session.is_java and code == Error.CHECKSUM else frames

    def review(self) -> None:
        self._reviews += 1
        is_stuck = self._unfinished.messages and self._reviews > _REVIEWS_OF_CHUNKS_MAX
        if self._is_detached or is_stuck:
            self._session.pipeline.send(*self._reattach())

    def describe(self) -> Attachment:
        return Attachment(
            partition=self.place[1],
            name=text_of(self.named.name),
            address=self._session.peer_host,
            client=self._session.client,
            since_ms=self._began_ms,
            properties=self._properties,
        )

    def detach(self) -> None:
        self._is_detached = True
        self.named.close()

    def close(self) -> None:
        self.named.close()
        self._unfinished.drop()
        self._session.remove(self)

    def retire(self) -> None:
        """Its client has closed it, or attached another under its id."""
        self._told_to_attach = True
        self.close()

    def _reattach(self) -> list[Frame]:
        """The client looks the topic up again, and sends all that has no receipt."""
        told, self._told_to_attach = self._told_to_attach, True
        self.close()
        closing = command_frame(Kind.CLOSE_PRODUCER, producer_id=self._id, request_id=-1)
        return [] if told else [closing]

    def _send_in_turn(
        self,
        request: Message,
        metadata: Message,
        data: memoryview,
        payload: memoryview,
        replies: Replies,
    ) -> None:
        if self.named.closed:
            raise Invalid("the producer is closed")
        unfinished = self._unfinished
        if (begun := unfinished.find(metadata)) is None:
            # Any client but Java's has given up the last message when it begins another.
            if not self._session.is_java or unfinished.is_repeat(metadata):
                unfinished.drop()
            begun = unfinished.begin(metadata, len(data) + len(payload))
        if begun is unfinished.messages[0]:
            self._reviews = 0
        if unfinished.add(begun, request.sequence_id, metadata, payload):
            begun.highest_id = request.highest_sequence_id
            try:
                whole = begun.joining.whole() if begun.joining else memoryview(bytes(payload))
                begun.outcome = self._incoming(metadata, memoryview(bytes(data)), whole)
            except TierlogError as error:
                begun.outcome = error
        for each in unfinished.take_all(replies):
            self._publish(each)

    def _publish(self, begun: Begun) -> None:
        ids, highest_id, outcome = begun.sequence_ids, begun.highest_id, begun.outcome
        begun.joining = begun.outcome = None
        if isinstance(outcome, Incoming):
            last = max(ids[-1], highest_id)
            send = Send(self, begun.replies, ids, highest_id, last, outcome, begun.held_bytes)
            self.named.publish(send)
        elif outcome:
            self.hold(-begun.held_bytes)
            begun.replies.set_result(self.failed(ids, highest_id, outcome))

    def _incoming(self, metadata: Message, data: memoryview, payload: memoryview) -> Incoming:
        if metadata.encryption_keys:
            raise Invalid("tierlog does not offer Pulsar's end-to-end encryption")
        if metadata.HasField("transaction") or metadata.marker_type:
            raise Invalid("tierlog does not offer Pulsar's transactions and markers")
        codec, due_ms = metadata.compression, metadata.deliver_at_time
        batch_size = metadata.batch_size
        if not batch_size and metadata.HasField("batch_size"):
            raise Invalid("a batch must hold at least one message")
        if (version := metadata.schema_version) != self._version[0]:
            self._version = self._read_version(version)
        return Incoming(
            data,
            payload,
            codec,
            metadata.uncompressed_size if codec else 0,
            batch_size,
            self.named.name,
            metadata.sequence_id,
            metadata.publish_time,
            b"%d" % due_ms if due_ms > 0 else b"",
            *self._version[1:],
        )

    def _read_version(self, version: bytes) -> tuple[bytes, int, bytes]:
        if (number := read_version(version)) is None:
            return version, -1, b""
        framings = schemas.framings(self._session.core, self.named.topic)
        return version, number, framings.get(number, b"")
