"""Messages in the formats before Kafka 0.11, which a broker serves as they were written.

They have no batches to pass on, so this is the one part of a mirror that handles single records.
"""

from collections.abc import Iterable

import pyarrow as pa
from kafka.errors import KafkaError
from kafka.record.legacy_records import LegacyRecordBatch

from tierlog.records.errors import DamagedBatch, InvalidBatch, InvalidTimestamp
from tierlog.records.kernel.decode import TIMESTAMP_MS_MAX
from tierlog.records.row import SCHEMA

_ROWS_AT_ONCE = 4096


def old_rows(messages: Iterable[tuple[int, memoryview]]) -> tuple[pa.Table, int]:
    """The rows of the first few (format, message), and where they end."""
    rows: list[dict[str, object]] = []
    for version, message in messages:
        try:
            rows += _rows_of(version, message)
        except InvalidBatch:
            if not rows:
                raise
            break
        if len(rows) >= _ROWS_AT_ONCE:
            break
    table = pa.Table.from_pylist(rows, SCHEMA)
    return table, table["offset"][-1].as_py() + 1 if rows else 0


def _rows_of(version: int, message: memoryview) -> list[dict[str, object]]:
    """A compressed message wraps many."""
    try:
        wrapper = LegacyRecordBatch(bytes(message), version)
        if not wrapper.validate_crc():
            raise DamagedBatch("a message fails its checksum")
        records = list(wrapper)
    except (KafkaError, AssertionError, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InvalidBatch(f"a message of format {version} cannot be read: {error}") from None
    if any(not -1 <= (each.timestamp or 0) <= TIMESTAMP_MS_MAX for each in records):
        raise InvalidTimestamp("a timestamp is not in the years 1970 to 9999")
    return [
        {
            "partition": 0,
            "offset": each.offset,
            "timestamp": None if each.timestamp in (None, -1) else each.timestamp * 1000,
            "timestamp_type": each.timestamp_type or 0,
            "arrival": 0,
            "key": each.key,
            "value": each.value,
            "headers": [],
        }
        for each in records
    ]
