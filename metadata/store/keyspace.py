"""Keys with revisions and a bounded history, in memory: the model behind the SQLite store."""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from metadata.store import (
    Condition,
    Event,
    HistoryCompacted,
    Item,
    KeyRange,
    Operation,
    Put,
    Unchanged,
)
from tierlog.errors import Unavailable

HISTORY_REVISIONS_MAX = 10_000
"""Bounds memory even if nobody calls `compact`."""


class _Change(NamedTuple):
    events: list[Event]
    replaced: list[Item | None]
    """What each event's key held before."""


class Keyspace:
    def __init__(self, items: Iterable[Item] = (), revision: int = 1) -> None:
        self.items = {item.key: item for item in items}
        self.revision = revision
        self._keys = sorted(self.items)
        self._history: deque[_Change] = deque(maxlen=HISTORY_REVISIONS_MAX)

    def holds(self, condition: Condition) -> bool:
        item = self.items.get(condition.key)
        if item is None:
            return condition.revision == 0
        found = item.revision if isinstance(condition, Unchanged) else item.created
        return found == condition.revision

    def plan(self, operations: Sequence[Operation]) -> list[Event]:
        """The events of the next revision. Deleting an absent key is no change."""
        revision = self.revision + 1
        events = []
        for operation in operations:
            old = self.items.get(operation.key)
            if isinstance(operation, Put):
                created = old.created if old else revision
                item = Item(operation.key, operation.value, revision, created, operation.lease)
                events.append(Event(operation.key, revision, item))
            elif old:
                events.append(Event(operation.key, revision, None))
        return events

    def apply(self, events: list[Event]) -> None:
        self._history.append(_Change(events, [self.items.get(event.key) for event in events]))
        self.revision += 1
        for key, _, item in events:
            if item is None:
                del self.items[key]
                del self._keys[bisect_left(self._keys, key)]
                continue
            if key not in self.items:
                insort(self._keys, key)
            self.items[key] = item

    def range(self, prefix: str, after: str, limit: int, revision: int) -> KeyRange:
        if revision > self.revision:
            raise Unavailable(f"the metadata has not reached revision {revision}")
        # Changes come newest first, so the oldest one decides what a key held at `revision`.
        earlier = {
            event.key: item
            for change in self._changes_after(revision or self.revision)
            for event, item in zip(*change, strict=True)
            if event.key.startswith(prefix) and event.key > after
        }
        start = max(bisect_left(self._keys, prefix), bisect_right(self._keys, after))
        items = [
            self.items[key]
            for key in self._keys[start : start + limit + 1 + len(earlier)]
            if key.startswith(prefix) and key not in earlier
        ]
        if earlier:
            items = sorted([*items, *filter(None, earlier.values())])
        return KeyRange(items[:limit], self.revision, len(items) > limit)

    def events_after(self, prefix: str, revision: int) -> list[Event]:
        if revision > self.revision:
            raise HistoryCompacted(f"the metadata is behind revision {revision}")
        changes = reversed(list(self._changes_after(revision)))
        return [
            event for change in changes for event in change.events if event.key.startswith(prefix)
        ]

    def compact(self, revision: int) -> None:
        if revision > self.revision:
            raise Unavailable(f"the metadata has not reached revision {revision}")
        while len(self._history) > self.revision - revision:
            self._history.popleft()

    def _changes_after(self, revision: int) -> Iterator[_Change]:
        count = self.revision - revision
        if count > len(self._history):
            raise HistoryCompacted(f"revision {revision} of the metadata is compacted")
        return islice(reversed(self._history), count)
