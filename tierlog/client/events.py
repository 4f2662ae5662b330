"""The client's methods for the events of keys."""

import secrets
import time
from collections.abc import AsyncGenerator, Iterable, Mapping
from functools import cached_property

from msgspec.structs import asdict

from tierlog.api.events import (
    ATOMIC_KEYS_MAX,
    NO_EVENTS,
    AppendEvents,
    AppendOutcome,
    AtomicallyAppended,
    AtomicAppend,
    EventPage,
    ExpectedVersion,
    KeyAppend,
    KeyedEvent,
    NewEvent,
    VersionConflict,
    check_key,
)
from tierlog.api.messages import RECORDS_PER_REQUEST_MAX, Binary, Failure, from_data
from tierlog.api.paths import topic_path
from tierlog.client import wire
from tierlog.client.append_batching import AppendBatches
from tierlog.client.base import Base
from tierlog.client.records import NewRecord, Record, as_data, as_headers, from_message
from tierlog.client.session import Reply
from tierlog.errors import Invalid, OutcomeUnknown

_CONFLICT, _ATOMIC_CONFLICT = 412, 409
_FIRST_RECORDS_BACKWARDS = 32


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
        raise VersionConflict(outcome.error.message, outcome.error.current_version, key)

    async def append_atomically(
        self, topic: str, events: Iterable[NewRecord], *, expected_versions: Mapping[bytes, int]
    ) -> dict[bytes, int]:
        """Store all the events or none, whatever their keys, and return each key's new version.

        Raises VersionConflict unless every key is at its version in `expected_versions`.
        """
        path, now_ms = topic_path(topic), time.time_ns() // 1_000_000
        expected = dict(expected_versions)
        body = wire.encode(_to_atomic_append(events, expected, now_ms))
        headers = {"Idempotency-Key": secrets.token_hex(16)}

        async def attempt() -> Reply:
            try:
                return await self._session.request(
                    "POST",
                    f"{path}/atomic-appends",
                    body=body,
                    headers=headers,
                    accept=(_ATOMIC_CONFLICT,),
                )
            except OutcomeUnknown:
                # Or a retry that the brokers no longer recognise would be told of a conflict.
                headers["Idempotency-First-Sent"] = str(now_ms)
                raise

        reply, brokers = await self._session.retrying(attempt), self._session.brokers
        if reply.status != _ATOMIC_CONFLICT:
            stored = brokers.decode(reply.content, AtomicallyAppended).versions
            return {key: each.version for key, each in zip(expected, stored, strict=True)}
        error = brokers.decode(reply.content, Failure).error
        if error.current_version is None:
            raise Invalid(f"{brokers.url} did not answer as tierlog does")
        raise VersionConflict(error.message, error.current_version, from_data(error.key) or b"")

    async def history(
        self,
        topic: str,
        key: bytes,
        *,
        from_version: int = 0,
        latest: bool = False,
        backwards: bool = False,
    ) -> AsyncGenerator[Record, None]:
        """The key's committed records in order, or only the `latest`. An offset is a version.

        With `backwards` the newest comes first, and little is read beyond where you stop.
        """
        path = f"{_path(topic, key)}/events"
        _check_version(from_version, "from_version")
        before, limit, topic_id = None, RECORDS_PER_REQUEST_MAX, None
        if backwards and not latest:
            before, limit = 2**63 - 1, _FIRST_RECORDS_BACKWARDS
        query = {"key": key, "latest": latest or None}
        while True:
            rest = {**query, "from_version": from_version, "before_version": before, "limit": limit}
            page = await self._session.get(path, EventPage, rest, topic_id=topic_id)
            for stored in page.records:
                yield from_message(stored)
            if not page.more:
                return
            if before is None:
                from_version = page.version + 1
            else:
                before, limit = page.version, min(4 * limit, RECORDS_PER_REQUEST_MAX)
            topic_id = page.topic_id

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
    _checked_key(key)
    return topic_path(topic)


def _checked_key(key: object) -> bytes:
    if not isinstance(key, bytes):
        raise TypeError(f"a key must be bytes, not {type(key).__name__}")
    check_key(key)
    return key


def _to_atomic_append(
    events: Iterable[NewRecord], versions: dict[bytes, int], now_ms: int
) -> AtomicAppend:
    expected, messages = [], []
    for key, version in versions.items():
        _check_version(version, "an expected version")
        expected.append(ExpectedVersion(key=Binary(_checked_key(key)), version=version))
    for event in events:
        if not isinstance(event, NewRecord):
            raise TypeError(f"an event must be a NewRecord with a key, not {type(event).__name__}")
        plain = _to_message(event, key := _checked_key(event.key), now_ms)
        messages.append(KeyedEvent(key=Binary(key), **asdict(plain)))
    if not (0 < len(messages) <= RECORDS_PER_REQUEST_MAX and 0 < len(expected) <= ATOMIC_KEYS_MAX):
        raise Invalid(
            f"an atomic append has 1 to {RECORDS_PER_REQUEST_MAX} events, and an expected version "
            f"for each of 1 to {ATOMIC_KEYS_MAX} keys"
        )
    return AtomicAppend(expected=expected, events=messages)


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
