"""Refusing the rows that a broker would refuse, since none sees them."""

import pyarrow as pa
import pyarrow.compute as pc

from tierlog.api.backfills import RecordRules
from tierlog.errors import Invalid
from tierlog.records.kernel.decode import HEADERS_MAX, TIMESTAMP_MS_MAX
from tierlog.schemas.bulk import BulkDecoder
from tierlog.schemas.errors import Misfit, RecordDoesNotFit
from tierlog.schemas.records import RecordConverter
from tierlog.schemas.topic import TopicSchema

_FRAMING_BYTES = 72
"""About what a batch of one record takes besides its key, value and headers."""


class Rules:
    def __init__(self, rules: RecordRules, schema: TopicSchema | None) -> None:
        self._rules = rules
        self._strict: tuple[RecordConverter, BulkDecoder] | None = None
        if rules.validates_values:
            if schema is None:
                raise RecordDoesNotFit("value.schema.validation is on, and the topic has no schema")
            converter = RecordConverter(schema, True)
            self._strict = converter, BulkDecoder(schema, converter)

    def check(self, rows: pa.RecordBatch) -> None:
        self._check_size(rows)
        if not self._rules.log_append_time:
            self._check_times(rows["timestamp"])
        if self._strict:
            converter, bulk = self._strict
            bulk.strike(values := rows["value"].to_pylist())
            try:
                for value in (each for each in values if each is not None):
                    converter.convert(value)
            except Misfit as misfit:
                raise RecordDoesNotFit(f"the topic's schema refuses a row: {misfit}") from None

    def _check_size(self, rows: pa.RecordBatch) -> None:
        sizes = pc.add(_lengths(rows["key"]), _lengths(rows["value"]))
        if "headers" in rows.schema.names and len(pairs := rows["headers"].flatten()):
            sizes = pc.add(sizes, _header_bytes(rows["headers"], pairs))
        if (size_bytes := pc.max(sizes).as_py() + _FRAMING_BYTES) > self._rules.record_bytes_max:
            raise Invalid(
                f"a row takes {size_bytes} bytes, and the topic's max.message.bytes is "
                f"{self._rules.record_bytes_max}"
            )

    def _check_times(self, times: pa.Array) -> None:
        for time_us in pc.min_max(times.cast(pa.int64())).as_py().values():
            if time_us is None:
                return
            if not 0 <= time_us // 1000 <= TIMESTAMP_MS_MAX:
                raise Invalid("a record's timestamp cannot lie before 1970, or after 9999")
            if not self._rules.earliest_ms <= time_us // 1000 <= self._rules.latest_ms:
                raise Invalid(
                    f"the topic's message.timestamp settings do not allow {time_us // 1000} ms"
                )


def _header_bytes(headers: pa.ListArray, pairs: pa.StructArray) -> pa.Array:
    """For each row."""
    if pairs.null_count or pairs.field("key").null_count:
        raise Invalid("a header has no key")
    counts = pc.list_value_length(headers).fill_null(0).cast(pa.int64())
    if (most := pc.max(counts).as_py()) > HEADERS_MAX:
        raise Invalid(f"a record may have {HEADERS_MAX} headers, and one has {most}")
    sizes = pc.add(_lengths(pairs.field("key")), _lengths(pairs.field("value")))
    sums = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(sizes)])
    ends = pc.cumulative_sum(counts)
    return pc.subtract(sums.take(ends), sums.take(pc.subtract(ends, counts)))


def _lengths(column: pa.Array) -> pa.Array:
    return pc.binary_length(column).fill_null(0).cast(pa.int64())
