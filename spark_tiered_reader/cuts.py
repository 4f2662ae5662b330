"""From a time to the offsets at which a read ends, and the next one goes on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pyspark.sql import Column
from pyspark.sql import functions as sql

from spark_tiered_reader import plan
from spark_tiered_reader.columns import spark_schema
from spark_tiered_reader.frames import Frames
from spark_tiered_reader.native import scan_pieces
from spark_tiered_reader.times import literal
from spark_tiered_reader.view import TopicView
from tierlog.cold.manifest import ColdFile, Listed
from tierlog.errors import Invalid, Unavailable
from tierlog.records.row import SCHEMA


class Evicted(Unavailable):
    """Only the files know by now when these records arrived, so a later view has the answer."""


def cut_at_arrival(
    frames: Frames, view: TopicView, ranges: Mapping[int, range], time_us: int
) -> dict[int, range]:
    """Each range up to its first record that arrived at the time or later."""
    firsts = plan.first_pieces(view, ranges, lambda file: file.max_arrival_ms * 1000 >= time_us)
    ends = _first_arrivals(frames, list(firsts.values()), time_us)
    source = frames.fetcher
    for number, wanted in ranges.items():
        partition = view.partitions[number]
        start = max(wanted.start, partition.cold_end)
        is_cut = number in firsts or partition.complete_ms * 1000 >= time_us
        ends_before_tail = wanted.stop <= start and wanted.stop < partition.end
        if source.broker is None or is_cut or ends_before_tail:
            ends.setdefault(number, min(start, wanted.stop))
            continue
        end = source.broker.first_arrival(view.topic_id, number, start, time_us)
        where = f"topic {source.topic!r}, partition {number},"
        if end is None:
            raise Evicted(f"{where} has offset {start} neither hot nor in {source.bucket.root}")
        if partition.end <= wanted.stop < end:
            raise plan.Incomplete(f"{where} has earlier records that are not yet committed")
        ends[number] = min(end, wanted.stop)
    return {number: range(wanted.start, ends[number]) for number, wanted in ranges.items()}


def _first_arrivals(frames: Frames, pieces: Sequence[plan.Piece], time_us: int) -> dict[int, int]:
    if not pieces or not frames.bucket.native:
        return {piece.partition: frames.fetcher.first_offset(piece, time_us) for piece in pieces}
    schema = spark_schema(map(SCHEMA.field, ("partition", "offset", "arrival")))
    rows = scan_pieces(frames.spark, frames.bucket, frames.fetcher, pieces, schema)
    found = rows.where(sql.col("arrival") >= literal(time_us)).groupBy("partition").min("offset")
    return {piece.partition: piece.end for piece in pieces} | dict(map(tuple, found.collect()))


def is_within(period: plan.Period) -> Column:
    """Null for a record without a timestamp, if there is a bound."""
    within = sql.lit(True)
    if period.start_us is not None:
        within &= sql.col("timestamp") >= literal(period.start_us)
    if period.end_us is not None:
        within &= sql.col("timestamp") < literal(period.end_us)
    return within


def ends_of_period(
    frames: Frames,
    view: TopicView,
    ranges: Mapping[int, range],
    period: plan.Period,
    resumed: bool,
) -> dict[int, int]:
    """Where to go on, so that no record that `period` left out is lost, and none comes twice.

    What lies before `start_time` is the caller's to leave out, unless it `resumed` from offsets.
    """
    ends = {number: wanted.stop for number, wanted in ranges.items()}
    if period.end_us is None and not (resumed and period.is_bounded):
        return ends
    until_end = plan.Period(end_us=period.end_us)

    def may_be_late(listed: Listed) -> bool:
        if isinstance(listed, ColdFile):
            return not until_end.may_overlap(listed)
        latest_us = (listed.max_timestamp_ms or 0) * 1000
        return period.end_us is not None and (listed.has_undated or latest_us >= period.end_us)

    for number, piece in plan.first_pieces(view, ranges, may_be_late).items():
        ends[number] = min(ends[number], piece.start)
    read = until_end if resumed else period
    needed = plan.cut_pieces(view, ranges, lambda _, listed: read.may_overlap(listed))

    def holds(bounds: plan.Period) -> Column:
        return is_within(bounds).eqNullSafe(True)

    offset = sql.col("offset")
    untyped = replace(frames, fetcher=replace(frames.fetcher, schema=None))
    edges = untyped.of(needed).groupBy("partition")
    for number, first_late, last_read, first_unread in edges.agg(
        sql.min(sql.when(~holds(plan.Period(end_us=period.end_us)), offset)),
        sql.max(sql.when(holds(period), offset)),
        sql.min(sql.when(~holds(period), offset)),
    ).collect():
        end = ends[number] = ends[number] if first_late is None else min(ends[number], first_late)
        if last_read is not None and last_read >= end:
            raise _no_clean_cut(number, f"end_time leaves out offset {end} and takes {last_read}")
        if resumed and first_unread is not None and first_unread < end:
            raise _no_clean_cut(number, f"start_time leaves out offset {first_unread}")
    return ends


def _no_clean_cut(number: int, cause: str) -> Invalid:
    return Invalid(
        f"a run that went on from this read would skip or repeat records: in partition {number}, "
        f"{cause}. Timestamps need not follow offsets, so cut with arrived_before instead."
    )
