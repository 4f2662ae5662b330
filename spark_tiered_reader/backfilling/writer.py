"""What an executor does after the shuffle: a slice's rows become the offloader's kind of files."""

import itertools
import uuid
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from spark_tiered_reader.backfilling.job import HASH, PRECEDING, TASK, Job, Written
from tierlog.api.backfills import BackfillAborted
from tierlog.cold.encoder import FileEncoder
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import ColdFile
from tierlog.records.row import HEADERS, SCHEMA, TIME
from tierlog.schemas.convert import Converter

FILE_BYTES = 64 << 20
"""A file is held in memory, and goes out in one request, so that no sweep can abort its upload."""


def write_slices(job: Job, batches: Iterable[pa.RecordBatch]) -> Iterator[Written]:
    typed = Converter(job.schema) if job.schema else None
    runs = (run for rows in batches for run in _runs(rows))
    for task, own in itertools.groupby(runs, lambda rows: rows[TASK][0].as_py()):
        writer = _SliceWriter(job, task // job.slices, typed)
        for rows in own:
            writer.add(rows)
        if files := writer.finish():
            unknown_ids = tuple(typed.unknown_ids) if typed else ()
            yield Written(task // job.slices, files, writer.hash_sum, unknown_ids)


def _runs(rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    ends = pc.run_end_encode(rows[TASK]).run_ends.to_pylist()
    return (rows.slice(first, end - first) for first, end in itertools.pairwise([0, *ends]))


class _SliceWriter:
    def __init__(self, job: Job, number: int, typed: Converter | None) -> None:
        self.hash_sum = 0
        self._job = job
        self._partition = ColdPartition(job.staging.namespace, job.staging.topic_id, number)
        self._typed = typed
        self._next_offset = job.plan.first_offsets[number]
        self._files: list[ColdFile] = []
        self._encoder = self._new_encoder()

    def add(self, rows: pa.RecordBatch) -> None:
        if self._job.slices > 1:
            self._next_offset += pc.sum(rows[PRECEDING], min_count=0).as_py()
            rows = rows.slice(rows.num_rows - rows[PRECEDING].null_count)
        if rows.num_rows:
            self.hash_sum = (self.hash_sum + pc.sum(rows[HASH]).as_py()) % 2**64
            self._encoder.add(self._cold_rows(rows))
            self._next_offset += rows.num_rows
            if self._encoder.size_bytes >= FILE_BYTES:
                self._send()

    def finish(self) -> tuple[ColdFile, ...]:
        self._send()
        return tuple(self._files)

    def _cold_rows(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        count, plan = rows.num_rows, self._job.plan
        arrival = pa.scalar(plan.arrival_ms * 1000, TIME)
        times = arrivals = pa.repeat(arrival, count)
        if not plan.rules.log_append_time:
            # Consumers get milliseconds, and every reader must see the same.
            times_ms = pc.divide(rows["timestamp"].cast(pa.int64()), 1000)
            times = pc.multiply(times_ms, 1000).cast(TIME).fill_null(arrival)
        columns = [
            pa.repeat(pa.scalar(self._partition.number, pa.int32()), count),
            pc.cumulative_sum(pa.repeat(1, count), start=self._next_offset - 1),
            times,
            pa.repeat(pa.scalar(int(plan.rules.log_append_time), pa.int32()), count),
            arrivals,
            rows["key"].cast(pa.binary()),
            rows["value"].cast(pa.binary()),
            _headers(rows),
        ]
        return pa.record_batch(columns, schema=SCHEMA)

    def _send(self) -> None:
        encoder, (bucket, staging, *_) = self._encoder, self._job
        if encoder.first_offset is None:
            return
        if not bucket.get([staging.open_key]):
            raise BackfillAborted(
                f"{bucket.url(staging.open_key)} is missing: the backfill was aborted, or this "
                "executor does not see the driver's store"
            )
        name = staging.file_name(encoder.first_offset, uuid.uuid4().hex, encoder.schema_version)
        self._files.append(encoder.finish(name))
        bucket.put(self._partition.file_key(name), b"".join(encoder.take()))
        self._encoder = self._new_encoder()

    def _new_encoder(self) -> FileEncoder:
        rules = self._job.plan.rules
        return FileEncoder(
            typed=self._typed, indexes_keys=rules.indexes_keys, bounded_text=rules.bounded_text
        )


def _headers(rows: pa.RecordBatch) -> pa.ListArray:
    """A record without headers has an empty list."""
    given = rows["headers"] if "headers" in rows.schema.names else pa.nulls(len(rows), HEADERS)
    counts = pc.list_value_length(given).fill_null(0).cast(pa.int32())
    ends = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(counts)])
    return pa.ListArray.from_arrays(ends, given.flatten().cast(HEADERS.value_type), HEADERS)
