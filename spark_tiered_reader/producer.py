"""What an executor runs to write: rows become Kafka batches, and go out one at a time."""

import itertools
import random
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from spark_tiered_reader.broker import BrokerTopic, Target
from tierlog.api.partitioner import partition_for
from tierlog.errors import Invalid, TierlogError
from tierlog.records.arrow import arrow_to_batches
from tierlog.records.batch import read_header, write_header
from tierlog.records.row import TIME
from tierlog.runtime.network import Buffer

_SEQUENCES = 2**31
_IDLE_PRODUCERS_MAX = 64


@dataclass(slots=True)
class _Producer:
    """Its sequence numbers let the broker drop a batch that is sent again after a lost reply."""

    id: int
    sequences: dict[int, int] = field(default_factory=dict)


_idle: dict[str, _Producer] = {}
"""By topic id. A partition remembers only so many producers, and a stream would otherwise push
the others out with a new one for every task."""


def produce(broker: BrokerTopic, target: Target, rows: Iterable[pa.RecordBatch]) -> None:
    # A task that fails does not put its producer back, since the broker may be a batch ahead.
    producer = _idle.pop(target.topic_id, None)
    turns = itertools.count(random.randrange(target.partitions))
    for chunk in rows:
        for number, part in _by_partition(chunk, target.partitions, next(turns)):
            records = _as_records(part)
            for batch in arrow_to_batches(records, 0, records.num_rows, target.batch_bytes):
                producer = _send(broker, target, producer, number, batch)
    if producer and len(_idle) < _IDLE_PRODUCERS_MAX:
        _idle[target.topic_id] = producer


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
    broker: BrokerTopic, target: Target, producer: _Producer | None, number: int, batch: Buffer
) -> _Producer:
    if producer is not None:
        try:
            return _append(broker, target, producer, number, batch)
        except TierlogError as error:
            # The partition has forgotten a producer that was idle for long.
            if error.code != "unknown_producer":
                raise
    return _append(broker, target, _Producer(broker.new_producer_id()), number, batch)


def _append(
    broker: BrokerTopic, target: Target, producer: _Producer, number: int, batch: Buffer
) -> _Producer:
    sequence, data = producer.sequences.get(number, 0), bytearray(batch)
    header = replace(
        read_header(data),
        base_offset=0,
        producer_id=producer.id,
        producer_epoch=0,
        base_sequence=sequence,
    )
    write_header(data, header)
    broker.append(target.topic_id, number, bytes(data))
    producer.sequences[number] = (sequence + header.record_count) % _SEQUENCES
    return producer
