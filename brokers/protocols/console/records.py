"""Records for the console: a page of previews, one key's history, and one record in full."""

import base64
import binascii
import codecs
from functools import partial

from msgspec import Struct

from brokers.core.publication import partition_of
from brokers.core.reader import Read, committed_batches
from brokers.memory.decoding import decode
from brokers.protocols.console.decoding import Decoded, Decoders
from brokers.protocols.console.paging import Page, Pager
from brokers.protocols.http.consume import PAGE_BYTES, stored_record
from brokers.protocols.http.route import Call
from metadata.topics.topic import Topic
from tierlog.api.errors import Throttled
from tierlog.api.events import check_key
from tierlog.api.messages import Binary, Data, Int32, Int64, Position, Request, StoredRecord
from tierlog.errors import Invalid, NotFound
from tierlog.records.batch import NO_TIMESTAMP
from tierlog.records.plain import Record, iterate_records, record_bytes

PAGE_RECORDS = 25
SEARCH_SECONDS = 4
"""After this long a request answers with what it has found, and says how far it has come."""
_PREVIEW_BYTES = 200


class PageQuery(Request, frozen=True, kw_only=True):
    """With none of them, the newest."""

    offset: Int64 | None = None
    before: Int64 | None = None
    time_ms: Int64 | None = None


class RecordQuery(Request, frozen=True, kw_only=True):
    offset: Int64


class HistoryQuery(Request, frozen=True, kw_only=True):
    key: str = ""
    base64: bool = False
    partition: Int32 | None = None
    offset: Int64 = 0


class Preview(Struct, frozen=True):
    data: Data
    decoded: Decoded | None


class Row(Struct, frozen=True, kw_only=True):
    partition: int
    offset: int
    timestamp_ms: int | None
    key: Preview
    value: Preview
    size_bytes: int


class Rows(Struct, frozen=True, kw_only=True):
    """It has every committed record from `first_offset` up to `next_offset`."""

    rows: list[Row]
    first_offset: int
    next_offset: int
    start: int
    stable: int
    end: int


class KeyRows(Struct, frozen=True, kw_only=True):
    rows: list[Row]
    next: Position | None


class WholeRecord(Struct, frozen=True):
    record: StoredRecord
    key: Decoded | None
    value: Decoded | None


async def show_page(call: Call) -> Rows:
    query, (topic, number) = call.query(PageQuery), await call.partition()
    reader, offset = call.core.reader, query.offset
    if sum(each is not None for each in (offset, query.before, query.time_ms)) > 1:
        raise Invalid("give at most one of `offset`, `before` and `time_ms`")
    if query.time_ms is not None:
        offset = await reader.offset_at(call.caller, topic, number, query.time_ms)
    start, stable, end = await reader.offsets(call.caller, topic, number)
    pager = _Search(call, topic).pager(number)
    if offset is not None:
        page = await pager.after(min(max(offset, start), stable), stable, PAGE_RECORDS)
    else:
        before = stable if query.before is None else min(max(query.before, start), stable)
        page = await pager.before(start, before, PAGE_RECORDS)
    return Rows(
        rows=page.rows,
        first_offset=page.first_offset,
        next_offset=page.end_offset,
        start=start,
        stable=stable,
        end=end,
    )


async def show_record(call: Call) -> WholeRecord:
    offset, (topic, number) = call.query(RecordQuery).offset, await call.partition()
    records, _ = await _read(call, topic, number, None, offset, offset + 1, 1)
    if not records:
        raise NotFound(f"partition {number} has no committed record at offset {offset}")
    (record,), decoders = records, Decoders(call, topic)
    stored = await call.core.runtime.blocking(stored_record, record, number)
    return WholeRecord(stored, await decoders.key(record), await decoders.value(record))


async def show_history(call: Call) -> KeyRows:
    """Without an index it reads every partition, since producers partition differently."""
    query, topic = call.query(HistoryQuery), await call.topic()
    check_key(key := _key(query))
    # A search that began before the index was ready goes on as it began.
    if topic.key_index == "on" and query.partition in (None, partition_of(topic, key)):
        return await _indexed_history(call, topic, key, query.offset)
    search, offset = _Search(call, topic), query.offset
    rows: list[Row] = []
    for number in range(query.partition or 0, topic.partitions):
        if len(rows) == PAGE_RECORDS or search.time_is_up():
            return KeyRows(rows=rows, next=Position(number, offset))
        start, stable, _ = await call.core.reader.offsets(call.caller, topic, number)
        wanted = max(offset, start), stable, PAGE_RECORDS - len(rows)
        page = await search.pager(number, key).after(*wanted)
        rows, offset = rows + page.rows, 0
        if page.end_offset < stable:
            return KeyRows(rows=rows, next=Position(number, page.end_offset))
    return KeyRows(rows=rows, next=None)


async def _indexed_history(call: Call, topic: Topic, key: bytes, offset: int) -> KeyRows:
    number, wanted = partition_of(topic, key), (key, offset, PAGE_RECORDS, False)
    found = await call.core.reader.history(call.caller, call.reading, topic, *wanted)
    rows = await _rows(Decoders(call, topic, _PREVIEW_BYTES), number, found.records)
    return KeyRows(rows=rows, next=Position(number, found.version + 1) if found.more else None)


class _Search:
    """The reads of one request. It keeps only previews, so it holds one read at a time."""

    def __init__(self, call: Call, topic: Topic) -> None:
        self._call = call
        self._topic = topic
        self._decoders = Decoders(call, topic, _PREVIEW_BYTES)
        self._now = call.core.runtime.clock.monotonic
        self._deadline = self._now() + SEARCH_SECONDS
        self._has_read = False

    def pager(self, number: int, key: bytes | None = None) -> Pager[Row]:
        return Pager(partial(self._read, number, key), self.time_is_up)

    def time_is_up(self) -> bool:
        return self._now() >= self._deadline

    async def _read(
        self, number: int, key: bytes | None, first: int, end: int, count: int
    ) -> Page[Row]:
        call, topic = self._call, self._topic
        with call.reading:
            try:
                records, reached = await _read(call, topic, number, key, first, end, count)
            except Throttled:
                if not self._has_read:
                    raise
                # Its own reads have used the quota up, as they would on every retry.
                self._deadline = self._now()
                return Page([], first, first)
            if not self._has_read:  # It may have waited for a takeover.
                self._deadline, self._has_read = self._now() + SEARCH_SECONDS, True
            return Page(await _rows(self._decoders, number, records), first, reached)


async def _read(
    call: Call, topic: Topic, number: int, key: bytes | None, first: int, end: int, count: int
) -> tuple[list[Record], int]:
    memory = call.reading
    read = await call.core.reader.read(call.caller, memory, topic, number, first, PAGE_BYTES)
    return await decode(call.core.runtime.blocking, memory, _pick, read, key, first, end, count)


def _pick(
    read: Read, key: bytes | None, first: int, end: int, count: int
) -> tuple[list[Record], int]:
    """Also returns the offset before which it has looked at all."""
    picked: list[Record] = []
    for header, batch in committed_batches(read):
        for record in iterate_records(batch, first):
            if record.offset >= end or len(picked) == count:
                return picked, min(record.offset, end)
            if key is None or record.key == key:
                picked.append(record)
        first = max(first, header.base_offset + header.span)
    return picked, min(first, end)


async def _rows(decoders: Decoders, number: int, records: list[Record]) -> list[Row]:
    return [
        Row(
            partition=number,
            offset=record.offset,
            timestamp_ms=None if record.timestamp == NO_TIMESTAMP else record.timestamp,
            key=Preview(_beginning(record.key), await decoders.key(record)),
            value=Preview(_beginning(record.value), await decoders.value(record)),
            size_bytes=record_bytes(record),
        )
        for record in records
    ]


def _beginning(raw: bytes | None) -> Data:
    if raw is None:
        return None
    cut = raw[:_PREVIEW_BYTES]
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(cut, final=len(cut) == len(raw))
    except UnicodeDecodeError:
        return Binary(cut)


def _key(query: HistoryQuery) -> bytes:
    try:
        key = query.key.encode(errors="surrogateescape")
        return base64.b64decode(key, validate=True) if query.base64 else key
    except binascii.Error:
        raise Invalid("the key is not Base64") from None
