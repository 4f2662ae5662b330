"""The client's methods for one key's events."""

import time
from collections.abc import AsyncGenerator, Iterable
from functools import cached_property

from tierlog.api.events import (
    NO_EVENTS,
    AppendEvents,
    AppendOutcome,
    EventPage,
    KeyAppend,
    NewEvent,
    VersionConflict,
    check_key,
)
from tierlog.api.messages import RECORDS_PER_REQUEST_MAX, Binary
from tierlog.api.paths import topic_path
from tierlog.client import wire
from tierlog.client.append_batching import AppendBatches
from tierlog.client.base import Base
from tierlog.client.records import NewRecord, Record, as_data, as_headers, from_message
from tierlog.errors import Invalid, OutcomeUnknown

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
        path = _path(topic, key)
        if isinstance(events, bytes | bytearray | str):
            raise TypeError("events must be a list, even of one")
        _check_version(expected_version, "expected_version")
        # Stamped here, a retry's events equal the first try's.
        now_ms = time.time_ns() // 1_000_000
        messages = [_to_message(event, key, now_ms) for event in events]
        if not 0 < len(messages) <= RECORDS_PER_REQUEST_MAX:
            raise Invalid(f"an append has 1 to {RECORDS_PER_REQUEST_MAX} events")
        body = wire.encode(AppendEvents(events=messages)) or b""
        request = KeyAppend(key=Binary(key), expected_version=expected_version, events=messages)
        idempotency_key, shared = self._append_batches.join(path, key, request, len(body))

        async def attempt() -> AppendOutcome:
            nonlocal shared
            first, shared = shared, None
            if first and (outcome := await first):
                if outcome.error is None or outcome.error.current_version is not None:
                    return outcome
                if outcome.error.code == OutcomeUnknown.code:
                    raise OutcomeUnknown(outcome.error.message)
            headers = {"If-Match": f'"{expected_version}"', "Idempotency-Key": idempotency_key}
            return await self._append_alone(path, key, body, headers)

        # A conflict is no error to `retrying`: unlike a refusal, it settles the earlier tries too.
        outcome = await self._session.retrying(attempt)
        if outcome.version is not None:
            return outcome.version
        if outcome.error is None or outcome.error.current_version is None:
            raise Invalid(f"{self._session.brokers.url} did not answer as tierlog does")
        raise VersionConflict(outcome.error.message, outcome.error.current_version)

    async def history(
        self, topic: str, key: bytes, *, from_version: int = 0, latest: bool = False
    ) -> AsyncGenerator[Record, None]:
        """The key's committed records in order, or only the `latest`. An offset is a version."""
        path = f"{_path(topic, key)}/events"
        _check_version(from_version, "from_version")
        query = {"key": key, "latest": latest or None, "limit": RECORDS_PER_REQUEST_MAX}
        topic_id = None
        while True:
            rest = {**query, "from_version": from_version}
            page = await self._session.get(path, EventPage, rest, topic_id=topic_id)
            for stored in page.records:
                yield from_message(stored)
            if not page.more:
                return
            from_version, topic_id = page.version + 1, page.topic_id

    async def _append_alone(
        self, path: str, key: bytes, body: bytes, headers: dict[str, str]
    ) -> AppendOutcome:
        self._append_batches.under_way += 1
        try:
            reply = await self._session.request(
                "POST", f"{path}/events", {"key": key}, body, headers=headers, accept=(_CONFLICT,)
            )
        finally:
            self._append_batches.under_way -= 1
        return self._session.brokers.decode(reply.content, AppendOutcome)

    @cached_property
    def _append_batches(self) -> AppendBatches:
        batches = AppendBatches(self._session)
        self._closing.push_async_callback(batches.close)
        return batches


def _path(topic: str, key: bytes) -> str:
    if not isinstance(key, bytes):
        raise TypeError(f"a key must be bytes, not {type(key).__name__}")
    check_key(key)
    return topic_path(topic)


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
