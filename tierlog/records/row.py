"""The cold row: one record in Arrow and in Parquet. Nothing here loads the kernel."""

import pyarrow as pa

FIELD_ID = b"PARQUET:field_id"


def _field(name: str, kind: pa.DataType, field_id: int, *, nullable: bool = False) -> pa.Field:
    return pa.field(name, kind, nullable, {FIELD_ID: str(field_id)})


TIME = pa.timestamp("us", "UTC")
HEADER = pa.struct(
    [_field("key", pa.string(), 10), _field("value", pa.binary(), 11, nullable=True)]
)
HEADERS = pa.list_(_field("element", HEADER, 9))

# The ids are those that Iceberg would give: the columns first, then what is nested in them.
SCHEMA = pa.schema(
    [
        _field("partition", pa.int32(), 1),
        _field("offset", pa.int64(), 2),
        _field("timestamp", TIME, 3, nullable=True),
        _field("timestamp_type", pa.int32(), 4),
        _field("arrival", TIME, 5),
        _field("key", pa.binary(), 6, nullable=True),
        _field("value", pa.binary(), 7, nullable=True),
        _field("headers", HEADERS, 8),
    ]
)
