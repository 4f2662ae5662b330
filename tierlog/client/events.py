"""The client's methods for one key's events."""

import secrets
import time
from collections.abc import AsyncGenerator, Iterable

from tierlog.client import wire
from tierlog.client.base import Base
from tierlog.client.event_messages import (
    NO_EVENTS,
    AppendEvents,
    EventPage,
    EventsAppended,
    NewEvent,
    VersionConflict,
    check_key,
)
from tierlog.client.messages import RECORDS_PER_REQUEST_MAX, Failure
from tierlog.client.records import NewRecord, Record, as_data, as_headers, from_message
from tierlog.errors import Invalid

_CONFLICT = 412


class Events(Base):
    async def append(
        self,
        topic: str,
        key: bytes,
        events: Iterable[bytes | NewRecord | None],
        *,
        expected_version: int,
    ) -> int:
        """Store all the events or none, and return the key's new version.

        Raises VersionConflict unless the key is at `expected_version`. An event is a value, or a
        NewRecord for one with headers or a timestamp of its own.
        """
        path, session = _path(topic, key), self._session
        if isinstance(events, bytes | bytearray | str):
            raise TypeError("events must be a list, even of one")
        _check_version(expected_version, "expected_version")
        # Stamped here, a retry's events equal the first try's.
        now_ms = time.time_ns() // 1_000_000
        request = AppendEvents(events=[_to_message(event, key, now_ms) for event in events])
        body = wire.encode(request)
        headers = {"If-Match": f'"{expected_version}"', "Idempotency-Key": secrets.token_hex(16)}
        # A conflict is no error to `retrying`: unlike a refusal, it settles the earlier tries too.
        reply = await session.retrying(
            lambda: session.request(
                "POST", path, {"key": key}, body, headers=headers, accept=(_CONFLICT,)
            )
        )
        if reply.status != _CONFLICT:
            return session.brokers.decode(reply.content, EventsAppended).version
        problem = session.brokers.decode(reply.content, Failure).error
        if problem.current_version is None:
            raise Invalid(problem.message)
        raise VersionConflict(problem.message, problem.current_version)

    async def history(
        self, topic: str, key: bytes, *, from_version: int = 0, latest: bool = False
    ) -> AsyncGenerator[Record, None]:
        """The key's committed records in order, or only the `latest`. An offset is a version."""
        path = _path(topic, key)
        _check_version(from_version, "from_version")
        query = {"key": key, "latest": latest or None, "limit": RECORDS_PER_REQUEST_MAX}
        while True:
            page = await self._session.get(path, EventPage, {**query, "from_version": from_version})
            for stored in page.records:
                yield from_message(stored)
            if not page.more:
                return
            from_version = page.version + 1


def _path(topic: str, key: bytes) -> str:
    if not isinstance(key, bytes):
        raise TypeError(f"a key must be bytes, not {type(key).__name__}")
    check_key(key)
    return f"{wire.topic_path(topic)}/events"


def _check_version(version: int, name: str) -> None:
    if not isinstance(version, int) or isinstance(version, bool):
        raise TypeError(f"{name} must be an int, not {type(version).__name__}")
    if version < NO_EVENTS:
        raise Invalid(f"{name} is an offset or NO_EVENTS, not {version}")


def _to_message(event: bytes | NewRecord | None, key: bytes, now_ms: int) -> NewEvent:
    if not isinstance(event, NewRecord):
        return NewEvent(value=as_data(event, "an event"), timestamp_ms=now_ms)
    if event.key not in (None, key):
        raise Invalid("an event has another key than its append")
    return NewEvent(
        value=as_data(event.value, "a value"),
        headers=as_headers(event.headers),
        timestamp_ms=now_ms if event.timestamp is None else event.timestamp,
    )
