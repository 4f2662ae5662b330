"""A topic as a DataFrame."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial
from weakref import WeakKeyDictionary

from pyspark.sql import DataFrame, SparkSession

from spark_tiered_reader import cuts, plan
from spark_tiered_reader.broker import BrokerTopic
from spark_tiered_reader.bucket import Bucket
from spark_tiered_reader.completeness import check_losses, complete_time, find_losses
from spark_tiered_reader.fetcher import Fetcher
from spark_tiered_reader.frames import Frames
from spark_tiered_reader.offsets import GivenOffsets, TopicOffsets, check_same_topic, parse_offsets
from spark_tiered_reader.plan import Incomplete
from spark_tiered_reader.spark_bucket import SparkBucket
from spark_tiered_reader.times import Time, to_us
from spark_tiered_reader.view import load_view
from tierlog.cold.manifest import Listed
from tierlog.errors import Invalid
from tierlog.names import DEFAULT_NAMESPACE, check_name, check_namespace

_ATTEMPTS_MAX = 4


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """The offsets that a read covers, by partition."""

    topic: str
    topic_id: str
    start_offsets: dict[int, int]
    complete_until: datetime | None
    """The bucket held every record of these partitions that was acknowledged before this time."""
    _find_ends: Callable[[], dict[int, int]] = field(repr=False, compare=False)

    @cached_property
    def end_offsets(self) -> dict[int, int]:
        """Where the next read goes on. After bounds on the timestamp it takes a Spark job, and
        raises if no offsets part the records that were read from those that were left out."""
        return TopicOffsets(self._find_ends(), self.topic, self.topic_id)


_coverages: WeakKeyDictionary[DataFrame, Coverage] = WeakKeyDictionary()


def read(
    spark: SparkSession,
    topic: str,
    *,
    store: str | os.PathLike[str],
    tail: str | None = None,
    partitions: Iterable[int] | None = None,
    start_offsets: GivenOffsets | None = None,
    end_offsets: GivenOffsets | None = None,
    topic_id: str | None = None,
    start_time: Time | None = None,
    end_time: Time | None = None,
    arrived_before: Time | None = None,
    complete_until: Time | None = None,
    namespace: str = DEFAULT_NAMESPACE,
    token: str | None = None,
    ca_file: str | None = None,
) -> DataFrame:
    """The records of `topic` that are in `store`, and with a broker's URL as `tail`, the rest.

    The offsets are fixed now, so every action on the result sees the same records, in no certain
    order. Ends are exclusive. `start_time` and `end_time` bound the records' timestamps, and
    `arrived_before` ends each partition by the brokers' clocks. Raises `Incomplete` unless the
    store holds all that was acknowledged before `complete_until`.
    """
    check_namespace(namespace)
    check_name(topic)
    numbers = None if partitions is None else set(partitions)
    plan.check_numbers(numbers or (), "partitions")
    starts = None if start_offsets is None else parse_offsets(start_offsets, "start_offsets")
    ends = None if end_offsets is None else parse_offsets(end_offsets, "end_offsets")
    period = plan.Period(
        None if start_time is None else to_us(start_time, "start_time"),
        None if end_time is None else to_us(end_time, "end_time"),
    )
    demanded_us = None if complete_until is None else to_us(complete_until, "complete_until")
    arrival_us = None if arrived_before is None else to_us(arrived_before, "arrived_before")
    if arrival_us is not None and tail and arrival_us > to_us(datetime.now(UTC), "now"):
        raise Incomplete(f"arrived_before is {arrived_before}, which has not yet come")

    bucket = Bucket.of(spark, store)
    objects = SparkBucket(spark, bucket)
    broker = None if tail is None else BrokerTopic.of(tail, namespace, topic, token, ca_file)
    named = [n for o in (starts, ends) if isinstance(o, Mapping) for n in o]
    for attempt in range(1, _ATTEMPTS_MAX + 1):
        view = load_view(objects, broker, namespace, topic, numbers)
        check_same_topic(objects, view, namespace, topic, topic_id, [start_offsets, end_offsets])
        plan.check_partitions(view, topic, named if numbers is None else numbers)
        ranges = plan.choose_ranges(view, topic, starts, ends)
        losses = find_losses(view, ranges, period)
        complete = complete_time(view, losses, topic, demanded_us)
        fetcher = Fetcher(bucket, broker, namespace, topic, view.topic_id, view.schema, view.schema)
        frames = Frames(spark, objects, fetcher)
        try:
            if arrival_us is not None:
                check_losses(losses, topic, arrival_us)
                if broker is None:
                    complete_time(view, losses, topic, arrival_us)
                ranges = cuts.cut_at_arrival(frames, view, ranges, arrival_us)
            break
        except cuts.Evicted:
            if attempt == _ATTEMPTS_MAX:
                raise

    frame = frames.of(plan.cut_pieces(view, ranges, lambda _, listed: period.may_overlap(listed)))
    if period.is_bounded:
        frame = frame.where(cuts.is_within(period))
    firsts = {number: offsets.start for number, offsets in ranges.items()}
    _coverages[frame] = Coverage(
        topic=topic,
        topic_id=view.topic_id,
        start_offsets=TopicOffsets(firsts, topic, view.topic_id),
        complete_until=complete,
        _find_ends=partial(
            cuts.ends_of_period, frames, view, ranges, period, isinstance(starts, Mapping)
        ),
    )
    return frame


def read_some(
    wanted: Callable[[int, Listed], bool],
    spark: SparkSession,
    topic: str,
    *,
    store: str | os.PathLike[str],
    tail: str | None = None,
    namespace: str = DEFAULT_NAMESPACE,
    token: str | None = None,
    ca_file: str | None = None,
) -> DataFrame:
    """All of the tail, and the files that are `wanted`, which gets each with its partition."""
    bucket = Bucket.of(spark, store)
    objects = SparkBucket(spark, bucket)
    broker = None if tail is None else BrokerTopic.of(tail, namespace, topic, token, ca_file)
    view = load_view(objects, broker, namespace, topic, None)
    fetcher = Fetcher(bucket, broker, namespace, topic, view.topic_id, view.schema, view.schema)
    pieces = plan.cut_pieces(view, plan.choose_ranges(view, topic, None, None), wanted)
    return Frames(spark, objects, fetcher).of(pieces)


def coverage(records: DataFrame) -> Coverage:
    """What `records`, as returned by `read`, cover."""
    if records not in _coverages:
        raise Invalid("coverage takes the DataFrame that read returned, not one made from it")
    return _coverages[records]
