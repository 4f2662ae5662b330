"""Bulk routes for Spark's executors: rows out as Arrow, and Kafka batches in."""

import io
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from brokers.access.needs import Needs
from brokers.memory.decoding import decode
from brokers.protocols.http import idempotency
from brokers.protocols.http.errors import UnsupportedMediaType
from brokers.protocols.http.replies import Reply
from brokers.protocols.http.route import PARTITION, TOPIC, Call, Routes
from tierlog.api.messages import Int64, Position, Request
from tierlog.api.offsets import StableRange, TopicOffsets
from tierlog.errors import Invalid
from tierlog.records.arrow import entries_to_arrow
from tierlog.records.batch import split
from tierlog.records.entry import Aborted, Entry, Kind
from tierlog.records.row import SCHEMA
from tierlog.runtime.network import Buffer

ARROW = "application/vnd.apache.arrow.stream"
BATCH = "application/octet-stream"
READ_BYTES_MAX = 4 << 20
PAGE_BYTES = 8 << 20
"""A page ends with the chunk of rows that takes it past this."""
WAIT_SECONDS = 5
_ARRIVAL = SCHEMA.get_field_index("arrival")
ROUTES = Routes()


class SameTopic(Request, frozen=True, kw_only=True):
    """With `topic_id`, the request fails if the name has come to stand for another topic."""

    topic_id: str | None = None


class PageQuery(SameTopic, frozen=True, kw_only=True):
    start: Int64
    end: Int64


@ROUTES.add("GET", TOPIC + "/offsets", Needs.DESCRIBE, "Show all committed ranges")
async def topic_offsets(call: Call) -> TopicOffsets:
    topic, found = await call.core.reader.topic_offsets(
        call.caller, call.namespace, call.topic_name
    )
    return TopicOffsets(topic.id, [StableRange(*each) for each in found], topic.origins)


@ROUTES.add(
    "GET", PARTITION + "/arrow", Needs.CONSUME, "Read rows as Arrow", reply=ARROW, query=PageQuery
)
async def read_page(call: Call) -> Reply:
    wanted = call.query(PageQuery)
    topic, number = await call.partition()
    if wanted.start >= wanted.end:
        raise Invalid(f"start {wanted.start} does not lie before end {wanted.end}")
    asked = (topic, number, wanted.start, READ_BYTES_MAX, WAIT_SECONDS)
    read = await call.core.reader.read(call.caller, call.reading, *asked)
    arrivals = await call.core.reader.arrivals(call.caller, topic, number, read)
    offsets = range(wanted.start, wanted.end)
    work = partial(to_page, read.batches, read.aborted, number, offsets, arrivals)
    await call.reading.grow(2 * PAGE_BYTES if read.batches else 0, finishing=True)
    return Reply([*await decode(call.core.runtime.blocking, call.reading, work)], ARROW)


class _Parts(io.RawIOBase):
    """A file that keeps what it is given, without a copy."""

    def __init__(self) -> None:
        self.parts: list[Buffer] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.parts.append(part := memoryview(data).cast("B"))
        return len(part)


def to_page(
    batches: Sequence[Buffer],
    aborted: Sequence[Aborted],
    number: int,
    offsets: range,
    arrivals: Sequence[int] | pa.Table,
) -> list[Buffer]:
    """An Arrow stream of the first rows among `offsets`. Its metadata says where to go on."""
    next_offset, entries, is_cold = offsets.start, [], isinstance(arrivals, pa.Table)
    for data, time_ms in zip(batches, [0] * len(batches) if is_cold else arrivals, strict=True):
        for header, batch in split(data):
            if (first := header.base_offset) < offsets.stop:
                next_offset = first + header.span
                entries.append(Entry(Kind.DATA, first, next_offset, time_ms, 0, 0, 0, batch))
    chunks, size_bytes = [], 0
    for chunk in entries_to_arrow(entries, number, aborted):
        if rows := _cut(_dated(chunk, arrivals) if is_cold else chunk, offsets):
            chunks.append(rows)
            size_bytes += rows.nbytes
            if size_bytes >= PAGE_BYTES:
                next_offset = rows["offset"][-1].as_py() + 1
                break
    schema = SCHEMA.with_metadata({"next_offset": str(min(next_offset, offsets.stop))})
    sink = _Parts()
    with pa.ipc.new_stream(sink, schema) as writer:
        for rows in chunks:
            writer.write_batch(rows)
    return sink.parts


def _dated(rows: pa.RecordBatch, arrivals: pa.Table) -> pa.RecordBatch:
    """A row that the files no longer have was removed during the read."""
    places = pc.index_in(rows["offset"], value_set=arrivals["offset"].combine_chunks())
    times = arrivals["arrival"].combine_chunks().take(places.drop_null())
    return rows.filter(places.is_valid()).set_column(_ARRIVAL, SCHEMA.field(_ARRIVAL), times)


def _cut(rows: pa.RecordBatch, offsets: range) -> pa.RecordBatch:
    first, end = (
        pc.less(rows["offset"], bound).true_count for bound in (offsets.start, offsets.stop)
    )
    return rows.slice(first, end - first)


@ROUTES.add(
    "POST",
    PARTITION + "/batches",
    Needs.PRODUCE,
    "Write one Kafka record batch",
    BATCH,
    query=SameTopic,
)
async def append_batch(call: Call) -> Position:
    call.query(SameTopic)
    topic, number = await call.partition()
    if call.request.content_type != BATCH:
        raise UnsupportedMediaType(f"send the batch with the header Content-Type: {BATCH}")
    data = await call.raw_body()
    return Position(number, await idempotency.publication(call, topic).append_encoded(number, data))
