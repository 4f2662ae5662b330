"""One key's events: what the clients take and raise, and the JSON bodies."""

from typing import Annotated

from msgspec import Meta, Struct, field

from tierlog.api.messages import (
    RECORDS_PER_REQUEST_MAX,
    Binary,
    Data,
    Header,
    Int64,
    Problem,
    Request,
    StoredRecord,
)
from tierlog.errors import Invalid

NO_EVENTS = -1
"""The version of a key that has no record."""
APPENDS_PER_REQUEST_MAX = 100
ATOMIC_KEYS_MAX = 1000
ATOMIC_PARTITIONS_MAX = 100
KEY_BYTES_MAX = 2048
"""Percent-encoded, it still fits the request line."""


class VersionConflict(Invalid):
    """`key` is at `current_version` instead of the expected one, and nothing was stored."""

    code = "version_conflict"

    def __init__(self, message: str, current_version: int = NO_EVENTS, key: bytes = b"") -> None:
        super().__init__(message)
        self.current_version = current_version
        self.key = key


def check_key(key: bytes) -> None:
    if len(key) > KEY_BYTES_MAX:
        raise Invalid(f"a key may have {KEY_BYTES_MAX} bytes here, and this one has {len(key)}")


class NewEvent(Request, frozen=True, kw_only=True):
    """Without `timestamp_ms` the event gets the broker's time."""

    value: Data
    headers: list[Header] = field(default_factory=list)
    timestamp_ms: Int64 | None = None


class AppendEvents(Request, frozen=True, kw_only=True):
    events: Annotated[list[NewEvent], Meta(min_length=1, max_length=RECORDS_PER_REQUEST_MAX)]


class EventsAppended(Struct, frozen=True):
    """`version` is the offset of the key's last event."""

    partition: int
    version: int


class KeyAppend(AppendEvents, frozen=True, kw_only=True):
    """`expected_version` is -1 for a key with no events."""

    key: str | Binary
    expected_version: Annotated[int, Meta(ge=NO_EVENTS, le=2**63 - 1)]


class AppendMany(Request, frozen=True, kw_only=True):
    """Each is for another key, and is stored or refused by itself."""

    appends: Annotated[list[KeyAppend], Meta(min_length=1, max_length=APPENDS_PER_REQUEST_MAX)]


class AppendOutcome(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Either the key's new version, or an error."""

    version: int | None = None
    error: Problem | None = None


class AppendOutcomes(Struct, frozen=True):
    """In the order of the request."""

    outcomes: list[AppendOutcome]


class ExpectedVersion(Request, frozen=True, kw_only=True):
    """`version` is -1 for a key with no events."""

    key: str | Binary
    version: Annotated[int, Meta(ge=NO_EVENTS, le=2**63 - 1)]


class KeyedEvent(NewEvent, frozen=True, kw_only=True):
    key: str | Binary


class AtomicAppend(Request, frozen=True, kw_only=True):
    """`expected` names each key of the events once. A partition's events keep their order."""

    expected: Annotated[list[ExpectedVersion], Meta(min_length=1, max_length=ATOMIC_KEYS_MAX)]
    events: Annotated[list[KeyedEvent], Meta(min_length=1, max_length=RECORDS_PER_REQUEST_MAX)]


class AtomicallyAppended(Struct, frozen=True):
    """The keys' new versions, in the order of `expected`."""

    versions: list[EventsAppended]


class EventPage(Struct, frozen=True, kw_only=True):
    """If `more` is true, `version` is the last record's: ask again from the one after it.

    Otherwise it is the key's version, which is -1 if the key has no record. Send `topic_id`
    as the header Topic-Id when you ask again. With `before_version`, it is always the last
    record's, and the next `before_version`.
    """

    records: list[StoredRecord]
    version: int
    more: bool
    topic_id: str | None = None
