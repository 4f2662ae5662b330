"""A DataFrame into a topic."""

import os
from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.streaming.query import StreamingQuery

from spark_tiered_reader.broker import BrokerTopic
from spark_tiered_reader.record_columns import is_whole, record_columns
from spark_tiered_reader.writing.checkpoint import MicroBatch
from spark_tiered_reader.writing.driver import Driver
from tierlog.errors import Invalid
from tierlog.names import DEFAULT_NAMESPACE


def write(
    records: DataFrame,
    topic: str,
    *,
    url: str,
    checkpoint: str | os.PathLike[str] | None = None,
    output_mode: str = "append",
    trigger: Mapping[str, Any] | None = None,
    exactly_once: bool = True,
    namespace: str = DEFAULT_NAMESPACE,
    token: str | None = None,
    ca_file: str | None = None,
) -> StreamingQuery | None:
    """Write `records` to `topic`, each exactly once for readers of committed records.

    They need the column `value`, and may have `key`, `headers`, `partition` and `timestamp`. A
    struct `value` is encoded by the topic's schema. Rows that have an `offset` are written in its
    order. A batch is durable on return. A stream needs a `checkpoint`, and is returned as a
    started query; `trigger` holds the arguments of `DataStreamWriter.trigger`. Without
    `exactly_once` there are no transactions, and a task that Spark runs again writes again.
    """
    if records.isStreaming and checkpoint is None:
        raise Invalid("a stream needs checkpoint=, or a restart would write it all again")
    if not records.isStreaming and (checkpoint, trigger, output_mode) != (None, None, "append"):
        raise Invalid("checkpoint, output_mode and trigger apply only to a streaming DataFrame")
    broker = BrokerTopic.of(url, namespace, topic, token, ca_file)
    broker.target()  # A wrong name or address fails here, and not in every task.
    has_offsets = any(f.name.lower() == "offset" and is_whole(f.dataType) for f in records.schema)
    rows = record_columns(records, broker, [sql.col("offset").alias("offset")] * has_offsets)
    driver = Driver(broker, exactly_once)

    def write_batch(batch: DataFrame, stream: MicroBatch | None) -> None:
        # Asked once, so that all tasks place a key alike even if partitions are added meanwhile.
        target = broker.target()
        driver.write(
            _in_log_order(batch, target.partitions) if has_offsets else batch, target, stream
        )

    if checkpoint is None:
        write_batch(rows, None)
        return None
    folder = os.fspath(checkpoint)

    def write_micro_batch(batch: DataFrame, number: int) -> None:
        write_batch(batch, MicroBatch(batch.sparkSession, folder, number) if exactly_once else None)

    writer = (
        rows.writeStream.foreachBatch(write_micro_batch)
        .outputMode(output_mode)
        .option("checkpointLocation", folder)
    )
    return (writer.trigger(**trigger) if trigger else writer).start()


def _in_log_order(rows: DataFrame, partitions: int) -> DataFrame:
    """Tasks run in any order, so one task gets all the rows of a partition, or else of a key."""
    partition = sql.col("partition")
    together = [partition, sql.when(partition.isNull(), sql.col("key"))]
    # Rows that were made from one record share its offset, and keep the order that they have.
    rows = rows.withColumn("place", sql.monotonically_increasing_id())
    rows = rows.repartition(*together) if partitions > 1 else rows.repartition(1)
    return rows.sortWithinPartitions("partition", "offset", "place").drop("offset", "place")
