"""What the broker that has a consumer's request asks of the owners of the partitions."""

from types import NoneType
from typing import NamedTuple, TypeVar

from msgspec import Struct

from cursor.subscriptions.changes import LetterLog
from cursor.subscriptions.definition import Definition
from cursor.subscriptions.redriven import Taken
from metadata.topics.subscriptions import cursor_log
from metadata.topics.topic import Topic
from tierlog.api.replicas import AckState
from tierlog.errors import Invalid, OutcomeUnknown, TierlogError
from tierlog.names import PartitionId
from tierlog.records.headers import Headers
from tierlog.runtime.rpc import Method

R = TypeVar("R")

POLL_SECONDS_MAX = 1.0
"""One call waits no longer, so that each one is also a sign of life."""


class Place(Struct, frozen=True, array_like=True):
    """A subscription in one partition."""

    topic: Topic
    number: int
    name: str
    id: str
    version: int

    @classmethod
    def of(cls, topic: Topic, number: int, definition: Definition) -> "Place":
        return cls(topic, number, definition.name, definition.id, definition.version)

    @classmethod
    def all(cls, topic: Topic, definition: Definition) -> list["Place"]:
        return [cls.of(topic, number, definition) for number in range(topic.partitions)]

    @property
    def log(self) -> PartitionId:
        return cursor_log(self.topic.partition(self.number))


class Visit(NamedTuple):
    place: Place
    consumer: str


class Poll(NamedTuple):
    """With a `limit` of 0 it takes nothing, and only tells whether there is something."""

    place: Place
    numbers: list[int]
    """The partitions that this owner is asked about."""
    consumer: str
    epoch: int | None
    """None for a mere sign of life."""
    limit: int
    wait_seconds: float


class Delivery(Struct, frozen=True, array_like=True, gc=False):
    partition: int
    generation: str
    count: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    timestamp: int
    offset: int
    covers_from: int = 0
    """Acknowledged cumulatively, it covers nothing before this: that came in another reply."""
    reason: str = ""
    redriven: bool = False


class Polled(NamedTuple):
    deliveries: list[Delivery]
    ready: bool


class Ack(NamedTuple):
    place: Place
    generation: str
    offsets: list[int]
    cumulative: bool


class AckSpans(NamedTuple):
    place: Place
    generation: str
    spans: list[tuple[int, int]]
    """Each has its first and its last offset."""


class Nack(NamedTuple):
    place: Place
    generation: str
    offsets: list[int]
    consumer: str
    delay_ms: int | None


class Extension(NamedTuple):
    place: Place
    generation: str
    offsets: list[int]
    consumer: str
    hold_ms: int | None


class Letters(NamedTuple):
    """As `Dispatcher.redrive` takes them."""

    place: Place
    log: LetterLog
    end: int
    letters: list[tuple[int, int]]


class Tried(NamedTuple):
    place: Place
    generation: str
    offsets: list[int]
    consumer: str
    epoch: int


class Seek(NamedTuple):
    place: Place
    offset: int


class Follow(NamedTuple):
    """What another cluster's subscription has acknowledged."""

    place: Place
    acks: AckState
    end_offset: int
    """From here on, the offsets are not known to be that cluster's."""


class Standing(NamedTuple):
    floor: int
    end_offset: int
    backlog: int
    held: dict[str, int]
    """By consumer."""
    waiting: int
    problem: str


ACKS = Method("subscription.acks", Place, AckState)
FOLLOW = Method("subscription.follow", Follow, NoneType)
ATTACH = Method("subscription.attach", Visit, NoneType)
DETACH = Method("subscription.detach", Visit, NoneType)
DETACH_FAILED = Method("subscription.detach_failed", Visit, NoneType)
POLL = Method("subscription.poll", Poll, Polled)
PREFETCH = Method("subscription.prefetch", Poll, Polled)
TRIED = Method("subscription.tried", Tried, NoneType)
ACK = Method("subscription.ack", Ack, NoneType)
ACK_SPANS = Method("subscription.ack_spans", AckSpans, NoneType)
NACK = Method("subscription.nack", Nack, NoneType)
NACK_WITH_REASON = Method("subscription.nack_with_reason", tuple[Nack, str, bool], NoneType)
"""With whether the reason may quote other messages, in whichever partitions."""
RELEASE = Method("subscription.release", Nack, NoneType)
EXTEND = Method("subscription.extend", Extension, list[int])
LETTER_MARKS = Method("subscription.letter_marks", Place, list[tuple[LetterLog, int]])
REDRIVE = Method("subscription.redrive", Letters, Taken)
SEEK = Method("subscription.seek", Seek, int)
DESCRIBE = Method("subscription.describe", Place, Standing)
SYNC = Method("subscription.sync", Place, NoneType)


def all_done(results: list[R | TierlogError], changes: bool = True) -> list[R]:
    """A failure is definite only if no partition did its part."""
    done = [each for each in results if not isinstance(each, TierlogError)]
    errors = [each for each in results if isinstance(each, TierlogError)]
    if not errors:
        return done
    error = next((each for each in errors if isinstance(each, Invalid | OutcomeUnknown)), errors[0])
    if changes and done and not isinstance(error, Invalid):
        raise OutcomeUnknown(f"it was done in some partitions only: {error}")
    raise error
