"""The data source that Spark drives for a stream."""

import base64
import importlib.util
import pickle
from collections.abc import Sequence
from typing import Any

from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.types import StructType

from spark_tiered_reader.positions import StreamOffsets
from spark_tiered_reader.topic_reader import StreamSettings, TopicReader

_OPTION = "settings_with_secrets"
"""Spark keeps an option with such a name out of its plans and logs."""


class TopicSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "spark_tiered_reader_stream"

    @staticmethod
    def options_for(settings: StreamSettings) -> dict[str, str]:
        # Options are text. Spark carries the source itself between its processes as a pickle too.
        return {_OPTION: base64.b64encode(pickle.dumps(settings)).decode()}

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        settings = pickle.loads(base64.b64decode(self.options[_OPTION]))
        if importlib.util.find_spec("pyspark.sql.streaming.datasource") is None:
            return _Spark40Reader(settings)
        from spark_tiered_reader.limited_source import LimitedReader

        return LimitedReader(settings)


class _Spark40Reader(TopicReader):
    """Before 4.2, Spark does not say where the stream stands when it asks for a batch's end.

    After a restart it first plans a batch up to the checkpoint's end, if only an empty one.
    So a reader that is asked for an end before any plan belongs to a new query.
    """

    _initial: StreamOffsets | None = None
    _position: StreamOffsets | None = None

    def initialOffset(self) -> dict[str, Any]:
        self._initial = self._initial or self.follower.initial()
        return self._initial.to_spark()

    def latestOffset(self) -> dict[str, Any]:  # type: ignore[override]
        position = self._position or StreamOffsets.from_spark(self.initialOffset())
        self._position = self.next_end(position, self.offsets_max)
        return self._position.to_spark()

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> Sequence[InputPartition]:
        self._position = self._position or StreamOffsets.from_spark(end)
        return super().partitions(start, end)
