"""The keys of one partition with `key.index`: their versions, and appends that depend on them.

A key's version is the offset of its last committed record. Nothing else is stored about it: what is
known here is a cache, which the pages of the hot index prove current or not.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from brokers.log.appender import Appended, Appender
from brokers.log.context import LogContext
from brokers.log.errors import KeyUndecided
from brokers.log.key_history import PAGE_BYTES, Found, KeyHistory, bytes_of
from brokers.log.key_memory import Shelf
from brokers.log.key_pages import KeyPages
from brokers.log.parts import AtomicPart
from brokers.log.reading import Reading
from tierlog.api.events import NO_EVENTS
from tierlog.cold.key_reader import KeySearch
from tierlog.errors import Fenced, NotOwner, OutcomeUnknown, Unavailable
from tierlog.records.batch import Batch
from tierlog.records.entry import list_request_ids
from tierlog.records.keys import hash_key, records_at
from tierlog.records.plain import Record, decode_batches, encode_batch
from tierlog.runtime.tasks import in_parallel

T = TypeVar("T")
_ATTEMPTS_MAX = 8
_KNOWN_BYTES = 400


class Condition(NamedTuple):
    key: bytes
    version: int
    request_id: bytes
    """The same in every retry, and in no other append."""
    ends_in_tombstone: bool


Part = tuple[Condition, int]
"""One of the appends in a batch, and the number of its records."""


class AppendResult(NamedTuple):
    stored: bool
    version: int
    """Of the append's last record if it is stored, and else the key's."""


class AtomicResult(NamedTuple):
    offsets: tuple[int, ...]
    """Where each part begins, if they are stored."""
    conflict: tuple[bytes, int] | None = None
    """A key that is not at the expected version, and its version."""


class History(NamedTuple):
    records: list[Record]
    version: int
    """Of the last record here if there may be more, and else the key's."""
    more: bool


class _Known(NamedTuple):
    version: int
    end_offset: int
    """The key has no later record before this offset, other than aborted ones."""


class KeyedLog:
    def __init__(
        self,
        context: LogContext,
        reading: Reading,
        appender: Appender,
        write: Callable[[Batch, bytes], asyncio.Future[Appended]],
        confirm: Callable[[], Awaitable[object]],
    ) -> None:
        self.pages = KeyPages(context, reading)
        self._reading = reading
        self._appender = appender
        self._write = write
        self._confirm = confirm
        self._history = KeyHistory(context, reading, appender, self.pages)
        self._known = Shelf[bytes, _Known](context.key_memory.versions)

    async def append(self, condition: Condition, batch: Batch) -> AppendResult:
        """All of the batch's records have the condition's key."""
        key = condition.key
        first_try = partial(self._appender.first_try, batch.header, condition.request_id)
        for _ in range(_ATTEMPTS_MAX):
            if first_try() is not None:
                first = await self._write(batch, condition.request_id)
                return AppendResult(True, first.offset + batch.header.span - 1)
            known = await self._read(partial(self._look_up, key))
            if first_try() is not None:
                continue
            if known.version != condition.version:
                return await self._refuse(condition, batch, known)
            # Nothing is awaited between this check and the write.
            if self.pages.is_absent(hash_key(key), known.end_offset, self.pages.end_offset):
                written = self._write(batch, condition.request_id)
                known = _Known(self.pages.end_offset - 1, self.pages.end_offset)
                self._remember(key, known, condition.ends_in_tombstone)
                await written
                return AppendResult(True, known.version)
            await self._acknowledged(self.pages.end_offset)
        raise Unavailable("the key is written too often to check its version")

    async def append_together(self, parts: Sequence[Part], batch: Batch) -> dict[bytes, int]:
        """Store, as one batch, the appends that memory shows to be right. Gives their new versions.

        It says nothing of the others, which may be right or even stored: `append` settles them.
        """
        # Nothing is awaited between these checks and the write.
        chosen: dict[bytes, tuple[Condition, range]] = {}
        at = 0
        for condition, count in parts:
            is_right = self._version_in_memory(condition.key) == condition.version
            if is_right and self._appender.first_try(batch.header, condition.request_id) is None:
                chosen.setdefault(condition.key, (condition, range(at, at + count)))
            at += count
        if not chosen:
            return {}
        if len(chosen) < len(parts):
            records = decode_batches(batch.data)
            batch = encode_batch(records[row] for _, rows in chosen.values() for row in rows)
        first_offset, at = self.pages.end_offset, 0
        writes, versions = [], {}
        for condition, rows in chosen.values():
            writes.append((condition.request_id, at))
            at += len(rows)
            versions[condition.key] = first_offset + at - 1
        written = self._write(batch, list_request_ids(writes))
        for key, (condition, _) in chosen.items():
            known = _Known(versions[key], first_offset + at)
            self._remember(key, known, condition.ends_in_tombstone)
        await written
        return versions

    async def append_part(
        self, part: AtomicPart, admit: Callable[[], Awaitable[None]] | None
    ) -> AtomicResult:
        """One batch, if all its keys are at their versions. `admit` is for a transaction's part."""
        _, expected, batch, request_id = part
        first_try = partial(self._appender.first_try, batch.header, request_id)
        for _ in range(_ATTEMPTS_MAX):
            if first_try() is not None:
                return AtomicResult(((await self._write(batch, request_id)).offset,))
            found = await in_parallel(self._read(partial(self._look_up, e.key)) for e in expected)
            if first_try() is not None:
                continue
            pairs = list(zip(expected, found, strict=True))
            for (key, version, _, is_tombstone), known in pairs:
                if known.version != version:
                    condition = Condition(key, version, request_id, is_tombstone)
                    stored, version = await self._refuse(condition, batch, known)
                    if stored:
                        return AtomicResult((version - batch.header.span + 1,))
                    return AtomicResult((), (key, version))
            if admit:
                await admit()
            # Nothing is awaited between this check and the write.
            offset = self.pages.end_offset
            if all(self._is_current(hash_key(each.key), known, offset) for each, known in pairs):
                written = self._write(batch, request_id)
                for each in () if admit else expected:
                    known = _Known(offset + each.last_row, self.pages.end_offset)
                    self._remember(each.key, known, each.ends_in_tombstone)
                await written
                return AtomicResult((offset,))
            await self._acknowledged(offset)
        raise Unavailable("the keys are written too often to check their versions")

    async def version(self, key: bytes) -> int:
        await self._confirm()
        known = await self._read(partial(self._look_up, key))
        await self._acknowledged(known.end_offset)
        return known.version

    async def history(self, key: bytes, from_version: int, limit: int, latest: bool) -> History:
        """It ends before the key's first record in a transaction that is still open."""
        await self._confirm()
        return await self._read(partial(self._page, key, from_version, limit, latest))

    async def history_backwards(self, key: bytes, versions: range, limit: int) -> History:
        """The newest first. Its version is that of its last record."""
        await self._confirm()
        found = await self._read(partial(self._page_backwards, key, versions, limit))
        more = len(found) >= limit or bytes_of(found) >= PAGE_BYTES
        version = found[-1].record.offset if found else NO_EVENTS
        return History([each.record for each in found], version, more)

    def forget(self) -> None:
        """Records were given up."""
        self.pages.shelf.clear()
        self._known.clear()

    def close(self) -> None:
        self.pages.shelf.close()
        self._known.close()

    async def _page(self, key: bytes, from_version: int, limit: int, latest: bool) -> History:
        end_offset = await self._history.undecided_offset(key, self._appender.end_offset)
        if not latest:
            found = await self._history.find(KeySearch(key, from_version, end_offset, limit))
            if found:
                more = len(found) >= limit or bytes_of(found) >= PAGE_BYTES
                return History([each.record for each in found], found[-1].record.offset, more)
        if last := await self._last(key, 0, end_offset):
            wanted = [last.record] if last.record.offset >= from_version else []
            return History(wanted, last.record.offset, False)
        return History([], NO_EVENTS, False)

    async def _page_backwards(self, key: bytes, versions: range, limit: int) -> list[Found]:
        end_offset = min(versions.stop, self._appender.end_offset)
        end_offset = await self._history.undecided_offset(key, end_offset)
        return await self._history.find(KeySearch(key, versions.start, end_offset, limit, True))

    async def _look_up(self, key: bytes) -> _Known:
        """As of what is acknowledged, or of a conditional append that is still pending."""
        end_offset = self._appender.end_offset
        if await self._history.undecided_offset(key, end_offset) < end_offset:
            raise KeyUndecided("an open transaction has written the key: its version is undecided")
        hashed, hot_offset = hash_key(key), self._reading.record.hot_offset
        known = self._known.items.get(key)
        # Compaction may have removed both the known record and a later tombstone.
        if known is None or not self._is_current(hashed, known, hot_offset):
            known = _Known(NO_EVENTS, self._reading.offsets.start)
        last = None
        if not self._is_current(hashed, known, end_offset):
            last = await self._last(key, known.end_offset, end_offset)
        version = last.record.offset if last else known.version
        if version < self._reading.offsets.start:
            version = NO_EVENTS
        known = _Known(version, max(known.end_offset, end_offset))
        self._remember(key, known, last is not None and last.record.value is None)
        return known

    def _version_in_memory(self, key: bytes) -> int | None:
        """Counting what is pending. None if it takes a read to tell."""
        start_offset = self._reading.record.start_offset
        version, since = self._known.items.get(key) or (NO_EVENTS, start_offset)
        if not self.pages.is_absent(hash_key(key), since, self.pages.end_offset):
            return None
        return version if version >= start_offset else NO_EVENTS

    async def _last(self, key: bytes, first_offset: int, end_offset: int) -> Found | None:
        found = await self._history.find(KeySearch(key, first_offset, end_offset, 1, True))
        last = found[0] if found else None
        offloadable = (end_offset, self._reading.record.stable_offset)
        if (last and last.entry) or self.pages.is_absent(hash_key(key), *offloadable):
            return last
        # The later record may have made compaction remove the one that was looked for.
        raise Unavailable("the key was written while its version was looked up")

    async def _refuse(self, condition: Condition, batch: Batch, known: _Known) -> AppendResult:
        """Unless this is a retry that is too old for its receipt to be left."""
        await self._acknowledged(known.end_offset)
        after = condition.version + 1
        is_old = after < min(known.version + 1, self._appender.accepted.receipts_offset)
        if is_old and not batch.header.transactional:
            search = KeySearch(condition.key, after, known.version + 1, 1)
            for record, entry in await self._read(partial(self._history.find, search)):
                if entry and (first := entry.receipts().get(condition.request_id)) is not None:
                    return AppendResult(True, first + batch.header.span - 1)
                unsure = not entry and record.offset < self._appender.accepted.receipts_offset
                if unsure and record._replace(offset=0) == _first_record(batch):
                    raise OutcomeUnknown("the same event is stored, too long ago to tell by whom")
        # A deposed owner may have missed the very append that this one builds on.
        await self._confirm()
        return AppendResult(False, known.version)

    def _is_current(self, hashed: int, known: _Known, end_offset: int) -> bool:
        return self.pages.is_absent(hashed, known.end_offset, end_offset)

    def _remember(self, key: bytes, known: _Known, is_tombstone: bool) -> None:
        """Compaction removes no key's last record but a tombstone."""
        if not is_tombstone:
            self._known.keep(key, known, len(key) + _KNOWN_BYTES)

    async def _acknowledged(self, end_offset: int) -> None:
        if end_offset > self._appender.end_offset:
            try:
                await self._appender.outcome(Appended(end_offset - 1, -1))
            except OutcomeUnknown as error:
                raise NotOwner("the partition has left this broker") from error

    async def _read(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await self._reading.despite_eviction(attempt)
        except Fenced as error:
            raise NotOwner(str(error)) from error


def _first_record(batch: Batch) -> Record:
    return records_at(batch.header, memoryview(batch.data), [0])[0]
