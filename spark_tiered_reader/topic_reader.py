"""What a stream's reader does in every version of Spark."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import DataSourceStreamReader, InputPartition

from spark_tiered_reader.fetcher import Fetcher
from spark_tiered_reader.follower import Follower, Start
from spark_tiered_reader.plan import pack_tasks
from spark_tiered_reader.positions import StreamOffsets

_TAIL_PAUSE_SECONDS = 0.1
_BUCKET_PAUSE_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class StreamSettings:
    fetcher: Fetcher
    start: Start
    offsets_max: int | None


class TopicReader(DataSourceStreamReader):
    def __init__(self, settings: StreamSettings) -> None:
        self.follower = Follower(settings.fetcher, settings.start)
        self.offsets_max = settings.offsets_max
        self._pause = _TAIL_PAUSE_SECONDS if settings.fetcher.broker else _BUCKET_PAUSE_SECONDS
        self._next_look = 0.0

    def initialOffset(self) -> dict[str, Any]:
        return self.follower.initial().to_spark()

    def next_end(self, position: StreamOffsets, offsets_max: int | None) -> StreamOffsets:
        time.sleep(max(0.0, self._next_look - time.monotonic()))
        end = self.follower.advance(position, offsets_max)
        if end == position:
            # An idle query would ask a hundred times a second.
            self._next_look = time.monotonic() + self._pause
        return end

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> Sequence[InputPartition]:
        pieces = self.follower.pieces(
            StreamOffsets.from_spark(start), StreamOffsets.from_spark(end)
        )
        fetcher = self.follower.task_fetcher()
        return [InputPartition((fetcher, task)) for task in pack_tasks(pieces)]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        fetcher, pieces = partition.value
        yield from fetcher.read(pieces)
