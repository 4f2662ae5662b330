"""A topic as a DataFrame."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from spark_tiered_reader import plan
from spark_tiered_reader.broker import BrokerTopic
from spark_tiered_reader.bucket import Bucket
from spark_tiered_reader.columns import spark_schema, visible_schema
from spark_tiered_reader.fetcher import Fetcher
from spark_tiered_reader.native import scan_files
from spark_tiered_reader.spark_bucket import SparkBucket
from spark_tiered_reader.times import Time, from_us, literal, to_us
from spark_tiered_reader.view import TopicView, load_view
from tierlog.errors import Invalid, Unavailable
from tierlog.names import DEFAULT_NAMESPACE, check_name, check_namespace


class Incomplete(Unavailable):
    """Offload has not yet reached the time that was demanded."""

    code = "incomplete"


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """The offsets that a read covers, by partition. The ends are exclusive."""

    start_offsets: dict[int, int]
    end_offsets: dict[int, int]
    complete_until: datetime | None
    """The bucket held every record of these partitions that was acknowledged before this time."""


_coverages: WeakKeyDictionary[DataFrame, Coverage] = WeakKeyDictionary()


def read(
    spark: SparkSession,
    topic: str,
    *,
    store: str | os.PathLike[str],
    tail: str | None = None,
    partitions: Iterable[int] | None = None,
    start_offsets: int | Mapping[int, int] | None = None,
    end_offsets: int | Mapping[int, int] | None = None,
    start_time: Time | None = None,
    end_time: Time | None = None,
    complete_until: Time | None = None,
    namespace: str = DEFAULT_NAMESPACE,
    token: str | None = None,
    ca_file: str | None = None,
) -> DataFrame:
    """The records of `topic` that are in `store`, and with a broker's URL as `tail`, the rest.

    The offsets are fixed now, so every action on the result sees the same records. Ends are
    exclusive, and times bound the records' timestamps. Raises `Incomplete` unless the store holds
    all that was acknowledged before `complete_until`.
    """
    check_namespace(namespace)
    check_name(topic)
    numbers = None if partitions is None else set(partitions)
    plan.check_numbers(numbers or (), "partitions")
    plan.check_offsets(start_offsets, "start_offsets")
    plan.check_offsets(end_offsets, "end_offsets")
    period = plan.Period(
        None if start_time is None else to_us(start_time, "start_time"),
        None if end_time is None else to_us(end_time, "end_time"),
    )
    demanded_us = None if complete_until is None else to_us(complete_until, "complete_until")

    bucket = Bucket.of(spark, store)
    objects = SparkBucket(spark, bucket)
    broker = None if tail is None else BrokerTopic.of(tail, namespace, topic, token, ca_file)
    view = load_view(objects, broker, namespace, topic, numbers)
    named = [n for o in (start_offsets, end_offsets) if isinstance(o, Mapping) for n in o]
    plan.check_partitions(view, topic, named if numbers is None else numbers)
    complete = _complete_until(view, topic, demanded_us)
    ranges = plan.choose_ranges(view, topic, start_offsets, end_offsets)
    pieces = plan.cut_pieces(view, ranges, period)

    fetcher = Fetcher(bucket, broker, namespace, topic, view.topic_id, view.schema, view.schema)
    frames = scan_files(spark, objects, fetcher, pieces) if objects.native else []
    if rest := [piece for piece in pieces if not (piece.file and objects.native)]:
        frames.append(_fetch(spark, fetcher, rest))
    frame = frames[0] if frames else _empty(spark, fetcher)
    for other in frames[1:]:
        frame = frame.union(other)
    if period.start_us is not None:
        frame = frame.where(sql.col("timestamp") >= literal(period.start_us))
    if period.end_us is not None:
        frame = frame.where(sql.col("timestamp") < literal(period.end_us))
    _coverages[frame] = Coverage(
        start_offsets={number: offsets.start for number, offsets in ranges.items()},
        end_offsets={number: offsets.stop for number, offsets in ranges.items()},
        complete_until=complete,
    )
    return frame


def coverage(records: DataFrame) -> Coverage:
    """What `records`, as returned by `read`, cover."""
    if records not in _coverages:
        raise Invalid("coverage takes the DataFrame that read returned, not one made from it")
    return _coverages[records]


def _complete_until(view: TopicView, topic: str, demanded_us: int | None) -> datetime | None:
    time_us = min((part.complete_ms for part in view.partitions.values()), default=0) * 1000
    if demanded_us is not None and time_us < demanded_us:
        reached = f"only up to {from_us(time_us).isoformat()}" if time_us else "up to no known time"
        raise Incomplete(
            f"offload is behind: the store has topic {topic!r} complete {reached}, "
            f"and {from_us(demanded_us).isoformat()} was demanded"
        )
    return from_us(time_us) if time_us else None


def _fetch(spark: SparkSession, fetcher: Fetcher, pieces: Sequence[plan.Piece]) -> DataFrame:
    tasks = plan.pack_tasks(pieces)

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for index in batch["id"].to_pylist():
                yield from fetcher.read(tasks[index])

    schema = spark_schema(visible_schema(fetcher.typed_fields()))
    return spark.range(0, len(tasks), 1, len(tasks)).mapInArrow(run, schema)


def _empty(spark: SparkSession, fetcher: Fetcher) -> DataFrame:
    """Built in the JVM: `createDataFrame` would start Python on the executors."""
    schema = spark_schema(visible_schema(fetcher.typed_fields()))
    return spark.range(0).select(*(sql.lit(None).cast(f.dataType).alias(f.name) for f in schema))
