"""Records as the client's users give and get them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from tierlog.api import messages
from tierlog.api.messages import Binary, Data, Header, StoredRecord, from_data

Headers = Sequence[tuple[str, bytes | None]]


@dataclass(frozen=True, slots=True)
class NewRecord:
    """`timestamp` is in milliseconds since the Unix epoch. Without it, the broker's time counts."""

    value: bytes | None
    _: KW_ONLY
    key: bytes | None = None
    headers: Headers = ()
    timestamp: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """`timestamp` is in milliseconds since the Unix epoch, or None if the producer gave none."""

    partition: int
    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


def to_message(record: NewRecord) -> messages.NewRecord:
    return messages.NewRecord(
        key=as_data(record.key, "a key"),
        value=as_data(record.value, "a value"),
        headers=as_headers(record.headers),
        timestamp_ms=record.timestamp,
    )


def from_message(stored: StoredRecord) -> Record:
    return Record(
        partition=stored.partition,
        offset=stored.offset,
        timestamp=stored.timestamp_ms,
        key=from_data(stored.key),
        value=from_data(stored.value),
        headers=[(header.key, from_data(header.value)) for header in stored.headers],
    )


def as_data(raw: bytes | None, what: str) -> Data:
    """Always as base64, whose size is known beforehand. JSON's escapes can take six times more."""
    if raw is None:
        return None
    if not isinstance(raw, bytes | bytearray | memoryview):
        raise TypeError(f"{what} must be bytes or None, not {type(raw).__name__}")
    return Binary(bytes(raw))


def as_headers(headers: Headers) -> list[Header]:
    if not all(isinstance(each, tuple | list) and isinstance(each[0], str) for each in headers):
        raise TypeError('headers must be pairs of a name and bytes, as in [("trace", b"7")]')
    return [Header(name, as_data(value, "a header's value")) for name, value in headers]
