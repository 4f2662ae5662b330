"""A stream's reader for Spark 4.2 and later, which sets limits and knows `availableNow`."""

from typing import Any

from pyspark.sql.streaming.datasource import (
    ReadAllAvailable,
    ReadLimit,
    ReadMaxRows,
    SupportsTriggerAvailableNow,
)

from spark_tiered_reader.positions import StreamOffsets
from spark_tiered_reader.topic_reader import TopicReader


class LimitedReader(TopicReader, SupportsTriggerAvailableNow):
    def prepareForTriggerAvailableNow(self) -> None:
        self.follower.stop_at_present()

    def getDefaultReadLimit(self) -> ReadLimit:
        return ReadAllAvailable() if self.offsets_max is None else ReadMaxRows(self.offsets_max)

    def latestOffset(self, start: dict[str, Any], limit: ReadLimit) -> dict[str, Any]:
        position = StreamOffsets.from_spark(start)
        end = self.next_end(position, limit.max_rows if isinstance(limit, ReadMaxRows) else None)
        return start if end == position else end.to_spark()
