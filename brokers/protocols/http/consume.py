"""Routes that read records and offsets."""

from typing import Annotated

from msgspec import Meta

from brokers.access.needs import Needs
from brokers.core.reader import Read, committed_batches
from brokers.memory.decoding import decode
from brokers.protocols.http.record_json import data_field, headers_field
from brokers.protocols.http.route import PARTITION, Call, Routes
from metadata.topics.topic import Topic
from tierlog.api.messages import (
    RECORDS_PER_REQUEST_MAX,
    Int64,
    PartitionOffsets,
    RecordPage,
    Request,
    StoredRecord,
)
from tierlog.errors import Invalid
from tierlog.records.batch import NO_TIMESTAMP
from tierlog.records.plain import Record, iterate_records, record_bytes

WAIT_MS_MAX = 30_000
PAGE_BYTES = 1 << 20
"""A page ends once its records have this much. It always has room for one."""
ROUTES = Routes()


class RecordQuery(Request, frozen=True, kw_only=True):
    offset: Int64 | None = None
    time_ms: Int64 | None = None
    limit: Annotated[int, Meta(ge=1, le=RECORDS_PER_REQUEST_MAX)] = 1000
    wait_ms: Annotated[int, Meta(ge=0, le=WAIT_MS_MAX)] = 0


class OffsetQuery(Request, frozen=True, kw_only=True):
    time_ms: Int64 | None = None


@ROUTES.add(
    "GET",
    PARTITION + "/records",
    Needs.CONSUME,
    "Read committed records, from either tier",
    query=RecordQuery,
)
async def read_records(call: Call) -> RecordPage:
    query = call.query(RecordQuery)
    topic, number = await call.partition()
    offset = query.offset
    if query.time_ms is not None:
        if offset is not None:
            raise Invalid("give `offset` or `time_ms`, not both")
        offset = await call.core.reader.offset_at(call.caller, topic, number, query.time_ms)
    elif offset is None:
        offset = (await call.core.reader.offsets(call.caller, topic, number)).start
    return await committed_page(call, topic, number, offset, query.limit, query.wait_ms / 1000)


async def committed_page(
    call: Call, topic: Topic, number: int, offset: int, limit: int, wait_seconds: float = 0
) -> RecordPage:
    wanted = (topic, number, offset, PAGE_BYTES, wait_seconds)
    read = await call.core.reader.read(call.caller, call.reading, *wanted)
    if not read.batches:
        return _page(read, number, offset, limit)
    return await decode(
        call.core.runtime.blocking, call.reading, _page, read, number, offset, limit
    )


@ROUTES.add(
    "GET",
    PARTITION + "/offsets",
    Needs.DESCRIBE,
    "Show a partition's offsets, or find one by time",
    query=OffsetQuery,
)
async def read_offsets(call: Call) -> PartitionOffsets:
    reader, caller, time_ms = call.core.reader, call.caller, call.query(OffsetQuery).time_ms
    topic, number = await call.partition()
    # Without a match a reader starts at the end, which must be one that the search has covered.
    start, stable, end = await reader.offsets(caller, topic, number)
    found = None if time_ms is None else await reader.find_time(caller, topic, number, time_ms)
    if found:
        start, stable, end = await reader.offsets(caller, topic, number)
    return PartitionOffsets(start=start, stable=stable, end=end, at_time=found and found[0])


def _page(read: Read, partition: int, offset: int, limit: int) -> RecordPage:
    records: list[StoredRecord] = []
    size_bytes = 0
    for header, batch in committed_batches(read):
        for record in iterate_records(batch, offset):
            records.append(stored_record(record, partition))
            size_bytes += record_bytes(record)
            offset = record.offset + 1
            if len(records) >= limit or size_bytes >= PAGE_BYTES:
                return RecordPage(
                    records=records, next_offset=offset, end_offset=read.offsets.stable
                )
        offset = max(offset, header.base_offset + header.span)
    return RecordPage(records=records, next_offset=offset, end_offset=read.offsets.stable)


def stored_record(record: Record, partition: int) -> StoredRecord:
    return StoredRecord(
        partition=partition,
        offset=record.offset,
        timestamp_ms=None if record.timestamp == NO_TIMESTAMP else record.timestamp,
        key=data_field(record.key),
        value=data_field(record.value),
        headers=headers_field(record.headers),
    )
