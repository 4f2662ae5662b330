"""What an executor runs to write: rows become Kafka batches, and go out one at a time."""

import itertools
import random
import time
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from spark_tiered_reader.broker import RETRY_SECONDS, BrokerTopic, Target
from tierlog.api.messages import Producer
from tierlog.api.partitioner import partition_for
from tierlog.client.connection import REPLY_SECONDS
from tierlog.client.sequencing import Sequencer
from tierlog.client.session import Session
from tierlog.errors import Invalid
from tierlog.records.arrow import arrow_to_batches
from tierlog.records.batch import read_header, write_header
from tierlog.records.row import TIME
from tierlog.runtime.network import Buffer

_BINARY = {"Content-Type": "application/octet-stream"}
_IDLE_PRODUCERS_MAX = 64
_idle: dict[str, Sequencer] = {}
"""By topic id. A partition remembers only so many producers, and a stream would otherwise push
the others out with a new one for every task."""


def produce(broker: BrokerTopic, target: Target, rows: Iterable[pa.RecordBatch]) -> None:
    sequencer = _idle.pop(target.topic_id, None) or Sequencer()
    turns = itertools.count(random.randrange(target.partitions))
    for chunk in rows:
        for number, part in _by_partition(chunk, target.partitions, next(turns)):
            records = _as_records(part)
            for batch in arrow_to_batches(records, 0, records.num_rows, target.batch_bytes):
                _send(broker, target, sequencer, number, batch)
    if len(_idle) < _IDLE_PRODUCERS_MAX:
        _idle[target.topic_id] = sequencer


def _by_partition(
    rows: pa.RecordBatch, partitions: int, turn: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The given partition, else the key's as Java clients choose it, else the next in turn."""
    chosen = rows["partition"]
    if chosen.null_count:
        keys = rows["key"].dictionary_encode()
        homes = [partition_for(key, partitions) for key in keys.dictionary.to_pylist()]
        by_key = pa.array(homes, pa.int64()).take(keys.indices)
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


def _send(
    broker: BrokerTopic, target: Target, sequencer: Sequencer, number: int, batch: Buffer
) -> None:
    path, query = f"{broker.path}/partitions/{number}/batches", {"topic_id": target.topic_id}
    data = bytearray(batch)
    header = replace(read_header(data), base_offset=0, producer_epoch=0)

    async def send(session: Session) -> None:
        async def post(by: Producer) -> None:
            write_header(data, replace(header, producer_id=by.id, base_sequence=by.sequence))
            await session.request(
                "POST", path, query, bytes(data), headers=_BINARY, seconds=REPLY_SECONDS
            )

        await sequencer.send(session, number, header.record_count, post)

    broker.connection.run(send, RETRY_SECONDS)
