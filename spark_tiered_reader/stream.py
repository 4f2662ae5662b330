"""A topic as a streaming DataFrame."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Literal
from weakref import WeakSet

from pyspark.sql import DataFrame, SparkSession

from spark_tiered_reader import plan
from spark_tiered_reader.broker import BrokerTopic
from spark_tiered_reader.bucket import Bucket
from spark_tiered_reader.columns import spark_schema, visible_schema
from spark_tiered_reader.fetcher import Fetcher
from spark_tiered_reader.follower import Start
from spark_tiered_reader.identity import lend_identity
from spark_tiered_reader.offsets import GivenOffsets, check_same_topic, parse_offsets
from spark_tiered_reader.view import load_view
from tierlog.errors import Invalid
from tierlog.names import DEFAULT_NAMESPACE, check_name, check_namespace

_SPARK_VERSION_MIN = (4, 0)
_registered: WeakSet[SparkSession] = WeakSet()


def read_stream(
    spark: SparkSession,
    topic: str,
    *,
    store: str | os.PathLike[str],
    tail: str | None = None,
    start_offsets: Literal["earliest", "latest"] | GivenOffsets = "earliest",
    topic_id: str | None = None,
    max_offsets_per_trigger: int | None = None,
    fail_on_data_loss: bool = True,
    namespace: str = DEFAULT_NAMESPACE,
    token: str | None = None,
    ca_file: str | None = None,
) -> DataFrame:
    """Stream `topic`: its history from `store`, then new records from the broker at `tail`.

    Without `tail`, records arrive as they are offloaded. `start_offsets` applies only to a query
    without a checkpoint. Offsets that expire unread stop the query, unless `fail_on_data_loss` is
    false.
    """
    check_namespace(namespace)
    check_name(topic)
    start = _checked_start(start_offsets)
    limit = max_offsets_per_trigger
    if limit is not None and (not isinstance(limit, int) or limit < 1):
        raise Invalid(f"max_offsets_per_trigger takes a whole number from 1 up, not {limit!r}")
    if tuple(map(int, spark.version.split(".")[:2])) < _SPARK_VERSION_MIN:
        raise Invalid(
            f"read_stream needs Spark 4.0 or later, and this is {spark.version}: "
            "stream through the Iceberg catalog, or with Spark's Kafka source"
        )
    from spark_tiered_reader.stream_source import TopicSource
    from spark_tiered_reader.topic_reader import StreamSettings

    bucket = lend_identity(spark, Bucket.of(spark, store))
    broker = None if tail is None else BrokerTopic.of(tail, namespace, topic, token, ca_file)
    named = list(start) if isinstance(start, dict) else []
    view = load_view(bucket, broker, namespace, topic, named)
    check_same_topic(bucket, view, namespace, topic, topic_id, [start_offsets])
    plan.check_partitions(view, topic, named)
    fetcher = Fetcher(
        bucket,
        broker,
        namespace,
        topic,
        view.topic_id,
        schema=view.schema,
        newest_schema=view.schema,
        skip_expired=not fail_on_data_loss,
    )
    if spark not in _registered:
        with _active(spark):
            spark.dataSource.register(TopicSource)
        _registered.add(spark)
    return (
        spark.readStream.format(TopicSource.name())
        .schema(spark_schema(visible_schema(fetcher.typed_fields())))
        .options(**TopicSource.options_for(StreamSettings(fetcher, start, limit)))
        .load()
    )


@contextlib.contextmanager
def _active(spark: SparkSession) -> Iterator[None]:
    """Spark refuses a source that the thread's active session has, even if that is another."""
    if not hasattr(spark, "_jsc"):  # Spark Connect
        yield
        return
    jvm: Any = spark._jvm
    sessions = jvm.org.apache.spark.sql.SparkSession
    earlier = sessions.getActiveSession()
    sessions.setActiveSession(spark._jsparkSession)
    try:
        yield
    finally:
        if earlier.isDefined():
            sessions.setActiveSession(earlier.get())
        else:
            sessions.clearActiveSession()


def _checked_start(start: Literal["earliest", "latest"] | GivenOffsets) -> Start:
    if not isinstance(start, str):
        return parse_offsets(start, "start_offsets")
    if start not in ("earliest", "latest"):
        raise Invalid(f"start_offsets takes 'earliest', 'latest' or offsets, not {start!r}")
    return start
