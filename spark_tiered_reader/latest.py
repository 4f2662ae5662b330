"""A topic as a table: the latest record of each key."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as sql

from spark_tiered_reader.times import Time, literal, to_us
from tierlog.errors import Invalid

_RANK = "_tierlog_rank"


def latest_by_key(records: DataFrame, *, as_of: Time | None = None) -> DataFrame:
    """The latest of `records` for each key, among those dated `as_of` or earlier.

    Within a partition the highest offset wins, as in compaction. If a key lies in several
    partitions, the latest timestamp among their winners does. A key whose latest value is null is
    deleted and has no row, and records without a key are left out.
    """
    if records.isStreaming:
        raise Invalid("latest_by_key takes a batch DataFrame, not a stream")
    records = records.where(sql.col("key").isNotNull())
    if as_of is not None:
        records = records.where(sql.col("timestamp") <= literal(to_us(as_of, "as_of")))
    # One shuffle then serves both rankings.
    records = records.repartition("key")
    records = _first(records, ["key", "partition"], [sql.desc("offset")])
    records = _first(records, ["key"], [sql.desc_nulls_last("timestamp"), sql.desc("partition")])
    return records.where(sql.col("value").isNotNull())


def _first(records: DataFrame, group: list[str], order: list[Column]) -> DataFrame:
    rank = sql.row_number().over(Window.partitionBy(*group).orderBy(*order))
    return records.withColumn(_RANK, rank).where(sql.col(_RANK) == 1).drop(_RANK)
