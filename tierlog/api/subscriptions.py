"""The JSON bodies of the HTTP routes for subscriptions, and the frames of their WebSocket."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tierlog.api.messages import (
    RECORDS_PER_REQUEST_MAX,
    Int32,
    Int64,
    Position,
    Problem,
    Request,
    StoredRecord,
)
from tierlog.api.paths import topic_path
from tierlog.names import check_name

RECEIVE_WAIT_MS_MAX = 30_000
REASON_BYTES_MAX = 1000
_YEAR_MS = 365 * 86_400_000

SubscriptionType = Literal["exclusive", "failover", "shared", "key_shared"]
Span = Annotated[int, Meta(ge=0, le=_YEAR_MS)]
Count = Annotated[int, Meta(ge=1, le=RECORDS_PER_REQUEST_MAX)]
Ids = Annotated[list[str], Meta(min_length=1, max_length=RECORDS_PER_REQUEST_MAX)]
_Text = Annotated[str, Meta(max_length=255)]


def subscription_path(topic: str, name: str) -> str:
    check_name(name, "subscription")
    return f"{topic_path(topic)}/subscriptions/{name}"


def cut_reason(text: str) -> str:
    """A worker that has failed must not fail again for the length of its stack trace."""
    data = text[:REASON_BYTES_MAX].encode(errors="backslashreplace")
    return data[:REASON_BYTES_MAX].decode(errors="ignore")


class Subscribe(Request, frozen=True, kw_only=True):
    """What is left out stays as it is, or takes its default in a new subscription."""

    start: Literal["earliest", "latest"] = "latest"
    type: SubscriptionType | Literal["key-shared"] | None = None
    routing_keys: Annotated[tuple[_Text, ...], Meta(max_length=32)] | None = None
    headers: Annotated[dict[_Text, _Text | None], Meta(max_length=32)] | None = None
    match: Literal["all", "any"] | None = None
    ack_on_delivery: bool | None = None
    ack_timeout_ms: Annotated[int, Meta(ge=100, le=_YEAR_MS)] | None = None
    consumer_timeout_ms: Annotated[int, Meta(ge=2000, le=86_400_000)] | None = None
    backoff_ms: Span | None = None
    backoff_max_ms: Span | None = None
    max_deliveries: Int32 | None = None
    dead_letter_topic: str | None = None


class SubscriptionSummary(Struct, frozen=True, kw_only=True):
    name: str
    created_ms: int
    type: SubscriptionType
    routing_keys: tuple[str, ...]
    headers: dict[str, str | None]
    match: Literal["all", "any"]
    ack_on_delivery: bool
    ack_timeout_ms: int
    consumer_timeout_ms: int
    backoff_ms: int
    backoff_max_ms: int
    max_deliveries: int
    dead_letter_topic: str


class SubscriptionList(Struct, frozen=True):
    subscriptions: list[SubscriptionSummary]


class CursorState(Struct, frozen=True, kw_only=True):
    """All before `offset` is acknowledged. A partition out of reach has nulls."""

    partition: int
    offset: int | None = None
    end_offset: int | None = None
    backlog: int | None = None
    unacknowledged: int | None = None
    waiting: int | None = None
    problem: str = ""


class ConsumerState(Struct, frozen=True, kw_only=True):
    name: str
    unacknowledged: int


class SubscriptionDetail(SubscriptionSummary, frozen=True, kw_only=True):
    """The sums are over the partitions that could be reached."""

    backlog: int
    unacknowledged: int
    consumers: list[ConsumerState]
    partitions: list[CursorState]


class SeekTo(Request, frozen=True, kw_only=True):
    """To an offset, kept within each partition; to a time; or to the end. Give one of the three."""

    partition: Int32 | None = None
    offset: Int64 | None = None
    time_ms: Int64 | None = None
    end: bool = False


class Sought(Struct, frozen=True):
    positions: list[Position]


class Detach(Request, frozen=True, kw_only=True):
    """With `failed`, each message that the consumer holds counts a failed delivery."""

    failed: bool = False


class Receive(Request, frozen=True, kw_only=True):
    """Start `epoch` at 1, and raise it after a request whose reply was lost, or was 504.

    In epoch 0 any reply may have been lost, so a cumulative acknowledgement stays within one.
    """

    limit: Count = 1
    wait_ms: Annotated[int, Meta(ge=0, le=RECEIVE_WAIT_MS_MAX)] = 0
    epoch: Int32 = 0


class Prefetch(Request, frozen=True, kw_only=True):
    """Raise `epoch` for each socket. What was sent before and not tried then comes again."""

    epoch: Annotated[int, Meta(ge=1, le=2**31 - 1)]


class Delivered(StoredRecord, frozen=True, kw_only=True, omit_defaults=True):
    """`reason` says why its last delivery failed. A `redriven` one has been a dead letter."""

    id: str
    delivery_count: int
    reason: str | None = None
    redriven: bool = False


class Received(Struct, frozen=True):
    messages: list[Delivered]


class Acknowledge(Request, frozen=True, kw_only=True):
    """`cumulative` also covers all that lies before each message in its partition.

    It covers no redriven message, so acknowledge those singly.
    """

    ids: Ids
    cumulative: bool = False


class Reject(Request, frozen=True, kw_only=True):
    """`delay_ms` takes the place of the back-off. A long `reason` is cut.

    A `joint` reason may quote another message that has a key, so it stays out of dead letters. With
    several `ids`, that is the default.
    """

    ids: Ids
    delay_ms: Span | None = None
    reason: str = ""
    joint: bool | None = None


class Release(Request, frozen=True, kw_only=True):
    """The messages come again after `delay_ms`, and no failure is counted."""

    ids: Ids
    delay_ms: Span = 0


class Extend(Request, frozen=True, kw_only=True):
    """The holds last for `hold_ms` from now, by default for `ack_timeout_ms`."""

    ids: Ids
    hold_ms: Annotated[int, Meta(ge=100, le=_YEAR_MS)] | None = None


class Extended(Struct, frozen=True):
    """`lost` has the ids of the messages that the consumer no longer holds."""

    lost: list[str]


class Redrive(Request, frozen=True, kw_only=True):
    """One step, of at most `limit` letters. After the first, pass its reply's `until`."""

    limit: Annotated[int, Meta(ge=1)] | None = None
    until: list[Int64] | None = None


class RedriveStep(Struct, frozen=True, kw_only=True):
    """Ask again while there is `more`, unless it is `full`: then the consumers must catch up first.

    `skipped` counts the letters whose messages are in the queue anyway. `until` has the ends of the
    dead-letter topic, so that a message which fails again is not sent round and round.
    """

    sent: int
    skipped: int
    more: bool
    full: bool
    until: list[int]


class CreditFrame(Request, frozen=True, kw_only=True, tag="credit"):
    """Allows this many more messages."""

    count: Count


class AckFrame(Acknowledge, frozen=True, kw_only=True, tag="ack"):
    """`request` comes back in the answer."""

    request: Int64 = 0


class NackFrame(Reject, frozen=True, kw_only=True, tag="nack"):
    request: Int64 = 0


class ReleaseFrame(Release, frozen=True, kw_only=True, tag="release"):
    request: Int64 = 0


class ExtendFrame(Extend, frozen=True, kw_only=True, tag="extend"):
    request: Int64 = 0


class FlowFrame(Request, frozen=True, kw_only=True, tag="flow"):
    """From a consumer that prefetches. `tried` names the messages that its program now gets.

    With `request` it is answered, once all that the socket has told so far counts and is durable.
    """

    tried: Sequence[str] = ()
    ack: Sequence[str] = ()
    ack_cumulative: Sequence[str] = ()
    credit: Annotated[int, Meta(ge=0, le=RECORDS_PER_REQUEST_MAX)] = 0
    request: Int64 | None = None


class MessagesFrame(Received, frozen=True, tag="messages"):
    pass


class DoneFrame(Struct, frozen=True, tag="done", omit_defaults=True):
    """After `extend`, `lost` has the ids of the messages that the consumer no longer holds."""

    request: int
    lost: list[str] = []


class ErrorFrame(Struct, frozen=True, tag="error"):
    """Without `request`, the socket closes next."""

    error: Problem
    request: int | None = None


HoldFrame = NackFrame | ReleaseFrame | ExtendFrame
ConsumerFrame = CreditFrame | AckFrame | HoldFrame
PrefetchFrame = FlowFrame | HoldFrame
BrokerFrame = MessagesFrame | DoneFrame | ErrorFrame
