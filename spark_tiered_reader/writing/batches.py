"""A task's rows as Kafka batches for the topic's partitions."""

import itertools
import random
import time
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from spark_tiered_reader.broker import BrokerTopic, Target
from tierlog.client.connection import REPLY_SECONDS
from tierlog.client.session import Session
from tierlog.errors import Invalid
from tierlog.records.arrow import arrow_to_batches
from tierlog.records.batch import read_header, write_header
from tierlog.records.key_partitions import partition_column
from tierlog.records.row import TIME
from tierlog.runtime.network import Buffer

_BINARY = {"Content-Type": "application/octet-stream"}


class Batches:
    def __init__(self, broker: BrokerTopic, target: Target) -> None:
        self._path = broker.path
        self._target = target
        self._turns = itertools.count(random.randrange(target.partitions))

    def of(self, chunk: pa.RecordBatch) -> dict[int, list[Buffer]]:
        """By partition."""
        parts = _by_partition(chunk, self._target.partitions, next(self._turns))
        return {
            number: list(
                arrow_to_batches(_as_records(part), 0, len(part), self._target.batch_bytes)
            )
            for number, part in parts
        }

    async def post(self, session: Session, number: int, batch: Buffer, **header: int) -> None:
        """One try, with these fields in the batch's header."""
        path, data = f"{self._path}/partitions/{number}/batches", bytearray(batch)
        write_header(data, replace(read_header(data), base_offset=0, **header))
        query = {"topic_id": self._target.topic_id}
        await session.request(
            "POST", path, query, bytes(data), headers=_BINARY, seconds=REPLY_SECONDS
        )


def _by_partition(
    rows: pa.RecordBatch, partitions: int, turn: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The given partition, else the key's as Java clients choose it, else the next in turn."""
    chosen = rows["partition"]
    if chosen.null_count:
        keys = rows["key"].cast(pa.binary())
        homes = partition_column(keys, partitions).cast(pa.int64())
        by_key = pc.if_else(keys.is_valid(), homes, pa.scalar(None, pa.int64()))
        chosen = pc.coalesce(chosen, by_key, pa.scalar(turn % partitions, pa.int64()))
    # The sort is stable, so each partition gets its rows in the task's order.
    order = pc.sort_indices(chosen)
    rows, counts = rows.take(order), chosen.take(order).value_counts()
    numbers = counts.field("values").to_pylist()
    for number in numbers:
        if not 0 <= number < partitions:
            raise Invalid(f"a row is for partition {number}, and the topic has {partitions}")
    first = 0
    for number, count in zip(numbers, counts.field("counts").to_pylist(), strict=True):
        yield number, rows.slice(first, count)
        first += count


def _as_records(rows: pa.RecordBatch) -> pa.RecordBatch:
    headers = rows["headers"]
    pairs = headers.flatten()
    if pairs.null_count or pairs.field("key").null_count:
        raise Invalid("a header has no key")
    now = pa.scalar(time.time_ns() // 1000, TIME)
    times = rows["timestamp"].cast(TIME).fill_null(now)
    if pc.min(times.cast(pa.int64())).as_py() < 0:
        raise Invalid("a record's timestamp cannot lie before 1970")
    return pa.record_batch(
        {
            "offset": pa.array(range(rows.num_rows), pa.int64()),
            "timestamp": times,
            "timestamp_type": pa.repeat(pa.scalar(0, pa.int32()), rows.num_rows),
            "key": rows["key"],
            "value": rows["value"],
            "headers": headers,
        }
    )
