"""The events, notifications and tracking records of one topic, with asyncio."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from eventsourcing.persistence import (
    IntegrityError,
    Notification,
    OperationalError,
    StoredEvent,
    Tracking,
)

from tierlog.api.events import NO_EVENTS, VersionConflict
from tierlog.api.messages import RECORDS_PER_REQUEST_MAX
from tierlog.client.records import NewRecord, Record
from tierlog.errors import OffsetOutOfRange
from tierlog.eventsourcing import layout
from tierlog.eventsourcing.datastore import LogClient
from tierlog.eventsourcing.layout import LastEvent, Tracked
from tierlog.runtime.tasks import in_parallel

_ATTEMPTS_MAX = 16
_UNSEARCHED_MAX = 1000
"""Records that may follow the `last_event` of a tracking record, before that is renewed."""


class _Append(NamedTuple):
    """To one key."""

    expected_version: int
    records: list[NewRecord]


class EventLog:
    def __init__(self, client: LogClient, topic: str) -> None:
        self._client = client
        self._topic = topic
        self._last_event = LastEvent(None, 0)

    async def insert(self, events: Sequence[StoredEvent], tracking: Tracking | None) -> list[int]:
        """All or nothing. Returns their notification ids, if the topic has one partition."""
        keys = [layout.event_key(each.originator_id) for each in events]
        by_key = defaultdict[bytes, list[StoredEvent]](list)
        for key, event in zip(keys, events, strict=True):
            by_key[key].append(event)
        if not events and not tracking:
            return []
        for attempt in range(_ATTEMPTS_MAX):
            prepared = await in_parallel(
                self._prepare(key, own, may_guess=not attempt) for key, own in by_key.items()
            )
            appends, order = dict(zip(by_key, prepared, strict=True)), keys
            if tracking:
                key = layout.tracking_key(tracking.application_name)
                appends[key], order = await self._prepare_tracking(key, tracking), [key, *keys]
            rest = {key: iter(each.records) for key, each in appends.items()}
            # A conflict says only that a key has moved. The next attempt sees whether that matters.
            with contextlib.suppress(VersionConflict):
                versions = await self._client.append_atomically(
                    self._topic,
                    [next(rest[key]) for key in order],
                    expected_versions={key: each.expected_version for key, each in appends.items()},
                )
                end = layout.notification_id(max(versions.values())) + 1
                return list(range(end - len(events), end))
        raise OperationalError(f"other writers came first {_ATTEMPTS_MAX} times: nothing is stored")

    async def select(
        self,
        originator_id: UUID | str,
        gt: int | None,
        lte: int | None,
        desc: bool,
        limit: int | None,
    ) -> list[StoredEvent]:
        """Backwards where that can stop early, as it does at a snapshot's version."""
        key, backwards = layout.event_key(originator_id), gt is not None or (desc and bool(limit))
        found: list[StoredEvent] = []
        history = self._client.history(self._topic, key, backwards=backwards)
        async with contextlib.aclosing(history):
            async for record in history:
                event, highest = layout.to_event(record)
                version = event.originator_version
                if (gt is None or version > gt) and (lte is None or version <= lte):
                    found.append(event)
                if not backwards:
                    continue
                # No earlier record has a version above this.
                ceiling = highest - (version == highest)
                if gt is not None and ceiling <= gt:
                    break
                wanted = limit if desc and limit and limit <= len(found) else None
                if wanted and sum(each.originator_version > ceiling for each in found) >= wanted:
                    break
        return sorted(found, key=lambda each: each.originator_version, reverse=desc)[:limit]

    async def notifications(
        self, after: int | None, limit: int, stop: int | None, topics: Sequence[str]
    ) -> list[Notification]:
        found: list[Notification] = []
        offset, size = after, limit
        while len(found) < limit and (stop is None or (offset or 0) < stop):
            more, offset, is_at_end = await self.page(offset, size, topics)
            found += (each for each in more if stop is None or each.id <= stop)
            if is_at_end:
                break
            size *= 2
        return found[:limit]

    async def page(
        self, after: int | None, size: int, topics: Sequence[str], wait_seconds: int = 0
    ) -> tuple[list[Notification], int, bool]:
        """Among the next `size` records. Also the next `after`, and whether the log ends there."""
        size = min(size, RECORDS_PER_REQUEST_MAX)
        try:
            page = await self._client.page(self._topic, after, size, wait_seconds)
        except OffsetOutOfRange:
            # Notifications that are still to come are no error, unlike those that have expired.
            if after is None or after < (await self._client.offsets(self._topic)).start:
                raise
            await asyncio.sleep(min(wait_seconds, 1))
            return [], after, True
        events = (layout.to_notification(r) for r in page.records if not layout.is_tracking(r))
        wanted = [each for each in events if not topics or each.topic in topics]
        return wanted, page.next_offset, page.next_offset >= page.end_offset

    async def last_notification_id(self) -> int | None:
        """It looks back from the end, until it meets an event or what was known before."""
        offsets, known, size = await self._client.offsets(self._topic), self._last_event, 1
        end = offsets.stable
        while end > (floor := max(offsets.start, known.end_offset)):
            first = max(floor, end - size)
            for record in await self._records(first, end):
                if layout.is_tracking(record):
                    told = layout.to_tracked(record).last_event
                else:
                    told = LastEvent(layout.notification_id(record.offset), end)
                if told.end_offset >= known.end_offset:
                    known = told
            end, size = first, min(16 * size, _UNSEARCHED_MAX)
        self._last_event = LastEvent(known.id, max(known.end_offset, offsets.stable))
        return known.id

    async def tracked_id(self, application_name: str) -> int | None:
        last = await self._latest(layout.tracking_key(application_name))
        return layout.to_tracked(last).notification_id if last else None

    async def _prepare(self, key: bytes, events: list[StoredEvent], may_guess: bool) -> _Append:
        """Raises IntegrityError if one of their versions is taken."""
        versions = {each.originator_version for each in events}
        if len(versions) < len(events):
            raise IntegrityError(f"two events of {events[0].originator_id} have the same version")
        # An aggregate's first version is 0 or 1, and the append itself proves the guess.
        last = None if may_guess and min(versions) <= 1 else await self._latest(key)
        highest = layout.to_event(last).highest_version if last else min(versions) - 1
        if min(versions) <= highest:
            span = (min(versions) - 1, max(versions))
            for old in await self.select(events[0].originator_id, *span, False, None):
                if (version := old.originator_version) in versions:
                    raise IntegrityError(f"{old.originator_id} has an event of version {version}")
        records = []
        for event in events:
            highest = max(highest, event.originator_version)
            records.append(layout.event_record(event, highest))
        return _Append(last.offset if last else NO_EVENTS, records)

    async def _prepare_tracking(self, key: bytes, tracking: Tracking) -> _Append:
        name, wanted = tracking.application_name, tracking.notification_id
        if last := await self._latest(key):
            if (reached := layout.to_tracked(last).notification_id) >= wanted:
                raise IntegrityError(f"{name} is tracked up to {reached}, which covers {wanted}")
            if last.offset - self._last_event.end_offset >= _UNSEARCHED_MAX:
                await self.last_notification_id()
        record = layout.tracking_record(name, Tracked(wanted, self._last_event))
        return _Append(last.offset if last else NO_EVENTS, [record])

    async def _latest(self, key: bytes) -> Record | None:
        found = [each async for each in self._client.history(self._topic, key, latest=True)]
        return found[0] if found else None

    async def _records(self, offset: int, end_offset: int) -> list[Record]:
        records: list[Record] = []
        while offset < end_offset:
            page = await self._client.page(self._topic, offset, end_offset - offset)
            records += (each for each in page.records if each.offset < end_offset)
            offset = page.next_offset
        return records
