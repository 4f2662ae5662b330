"""How the library's events and tracking records lie in a topic.

An event's key is its originator's id as text, its value is its state, and headers have the rest.
A tracking record has a key for each upstream application, and a JSON value.
"""

from typing import NamedTuple
from uuid import UUID

import msgspec
from eventsourcing.persistence import DataError, Notification, StoredEvent

from tierlog.client.records import NewRecord, Record

_TRACKING = b"$tracking/"


class LastEvent(NamedTuple):
    """The last notification before an offset, which spares a later search those records."""

    id: int | None
    end_offset: int


class Tracked(msgspec.Struct, frozen=True):
    notification_id: int
    last_event: LastEvent


class Event(NamedTuple):
    stored: StoredEvent
    highest_version: int
    """Of its originator, up to this record. A snapshot may follow one of a later version."""


def event_key(originator_id: UUID | str) -> bytes:
    if (key := str(originator_id).encode()).startswith(_TRACKING):
        raise DataError(f"an originator's id may not begin with {_TRACKING.decode()}")
    return key


def tracking_key(application_name: str) -> bytes:
    return _TRACKING + application_name.encode()


def is_tracking(record: Record) -> bool:
    return (record.key or b"").startswith(_TRACKING)


def event_record(event: StoredEvent, highest_version: int) -> NewRecord:
    headers = [
        ("topic", event.topic.encode()),
        ("originator_version", b"%d" % event.originator_version),
        ("originator_id_type", b"uuid" if isinstance(event.originator_id, UUID) else b"text"),
    ]
    if highest_version != event.originator_version:
        headers.append(("highest_version", b"%d" % highest_version))
    return NewRecord(event.state, key=event_key(event.originator_id), headers=headers)


def tracking_record(application_name: str, tracked: Tracked) -> NewRecord:
    return NewRecord(msgspec.json.encode(tracked), key=tracking_key(application_name))


def to_event(record: Record) -> Event:
    headers = {name: value or b"" for name, value in record.headers}
    try:
        text, version = (record.key or b"").decode(), int(headers["originator_version"])
        originator_id = UUID(text) if headers["originator_id_type"] == b"uuid" else text
        stored = StoredEvent(originator_id, version, headers["topic"].decode(), record.value or b"")
        return Event(stored, int(headers.get("highest_version", version)))
    except (KeyError, ValueError) as error:
        raise _foreign(record) from error


def to_notification(record: Record) -> Notification:
    event = to_event(record).stored
    fields = (event.originator_id, event.originator_version, event.topic, event.state)
    return Notification(*fields, id=notification_id(record.offset))


def to_tracked(record: Record) -> Tracked:
    try:
        return msgspec.json.decode(record.value or b"", type=Tracked)
    except msgspec.DecodeError as error:
        raise _foreign(record) from error


def notification_id(offset: int) -> int:
    """The library counts from 1. So an id is also the offset at which the later ones begin."""
    return offset + 1


def _foreign(record: Record) -> DataError:
    return DataError(f"the record at offset {record.offset} was not written by this module")
