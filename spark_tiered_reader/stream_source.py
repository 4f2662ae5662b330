"""The data source that Spark drives for a stream. It needs Spark 4.2."""

import base64
import pickle
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import (
    ReadAllAvailable,
    ReadLimit,
    ReadMaxRows,
    SupportsTriggerAvailableNow,
)
from pyspark.sql.types import StructType

from spark_tiered_reader.fetcher import Fetcher
from spark_tiered_reader.follower import Follower, Start
from spark_tiered_reader.plan import pack_tasks
from spark_tiered_reader.positions import StreamOffsets

_OPTION = "settings_with_secrets"
"""Spark keeps an option with such a name out of its plans and logs."""
_TAIL_PAUSE_SECONDS = 0.1
_BUCKET_PAUSE_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class StreamSettings:
    fetcher: Fetcher
    start: Start
    offsets_max: int | None

    def to_options(self) -> dict[str, str]:
        # Options are text. Spark carries the source itself between its processes as a pickle too.
        return {_OPTION: base64.b64encode(pickle.dumps(self)).decode()}


class TopicSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "spark_tiered_reader_stream"

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        return _Reader(pickle.loads(base64.b64decode(self.options[_OPTION])))


class _Reader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, settings: StreamSettings) -> None:
        self._settings = settings
        self._follower = Follower(settings.fetcher, settings.start)
        self._next_look = 0.0

    def initialOffset(self) -> dict[str, Any]:
        return self._follower.initial().to_spark()

    def prepareForTriggerAvailableNow(self) -> None:
        self._follower.stop_at_present()

    def getDefaultReadLimit(self) -> ReadLimit:
        limit = self._settings.offsets_max
        return ReadAllAvailable() if limit is None else ReadMaxRows(limit)

    def latestOffset(self, start: dict[str, Any], limit: ReadLimit) -> dict[str, Any]:
        time.sleep(max(0.0, self._next_look - time.monotonic()))
        position = StreamOffsets.from_spark(start)
        offsets_max = limit.max_rows if isinstance(limit, ReadMaxRows) else None
        end = self._follower.advance(position, offsets_max)
        if end != position:
            return end.to_spark()
        # An idle query would ask a hundred times a second.
        pause = _TAIL_PAUSE_SECONDS if self._settings.fetcher.broker else _BUCKET_PAUSE_SECONDS
        self._next_look = time.monotonic() + pause
        return start

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> Sequence[InputPartition]:
        pieces = self._follower.pieces(
            StreamOffsets.from_spark(start), StreamOffsets.from_spark(end)
        )
        fetcher = replace(self._settings.fetcher, newest_schema=self._follower.newest_schema())
        return [InputPartition((fetcher, task)) for task in pack_tasks(pieces)]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        fetcher, pieces = partition.value
        yield from fetcher.read(pieces)
