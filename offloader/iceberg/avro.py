"""Iceberg's manifests and manifest lists, which are Avro files. No I/O.

An Iceberg manifest is called a listing here, to tell it from a partition's own. Its header has an
index of its entries, so that they move to another listing without being decoded.
"""

import io
import itertools
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

import fastavro
import msgspec

from offloader.iceberg.state import Listing
from tierlog.cold.bounds import ColumnBounds
from tierlog.cold.manifest import ColdFile
from tierlog.errors import Corrupt
from tierlog.iceberg.metadata import Schema, Snapshot
from tierlog.records.entry import checksum

_INDEX_KEY, _CHECKSUM_KEY = "tierlog.entries", "tierlog.crc32c"
_BLOCK_ENTRIES = 1000
_SYNC_MARKER = b"tierlog.iceberg."
_PARTITION, _OFFSET, _TIMESTAMP, _ARRIVAL = 1, 2, 3, 5
"""Field ids of the cold row."""


class Status(IntEnum):
    EXISTING = 0
    ADDED = 1
    DELETED = 2


class DataFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    partition: int
    first_offset: int
    arrival_ms: int
    """Of its last row."""
    rows: int
    size_bytes: int
    sequence_number: int
    """Of the snapshot that added it."""
    entry_bytes: int


Entry = tuple[DataFile, bytes]
"""With its Avro, but for the status that comes first."""


def _field(name: str, field_id: int, kind: Any, optional: bool = False) -> dict[str, Any]:
    field = {"name": name, "type": ["null", kind] if optional else kind, "field-id": field_id}
    return field | {"default": None} if optional else field


def _record(name: str, *fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "record", "name": name, "fields": list(fields)}


def _by_column(name: str, field_id: int, key_id: int, kind: str) -> dict[str, Any]:
    parts = _field("key", key_id, "int"), _field("value", key_id + 1, kind)
    pair = _record(f"k{key_id}_v{key_id + 1}", *parts)
    return _field(name, field_id, {"type": "array", "items": pair, "logicalType": "map"}, True)


_DATA_FILE = _record(
    "r2",
    _field("content", 134, "int"),
    _field("file_path", 100, "string"),
    _field("file_format", 101, "string"),
    _field("partition", 102, _record("r102")),
    _field("record_count", 103, "long"),
    _field("file_size_in_bytes", 104, "long"),
    _by_column("value_counts", 109, 119, "long"),
    _by_column("null_value_counts", 110, 121, "long"),
    _by_column("nan_value_counts", 137, 138, "long"),
    _by_column("lower_bounds", 125, 126, "bytes"),
    _by_column("upper_bounds", 128, 129, "bytes"),
)
_ENTRY_FIELDS = (
    _field("snapshot_id", 1, "long", optional=True),
    _field("sequence_number", 3, "long", optional=True),
    _field("file_sequence_number", 4, "long", optional=True),
    _field("data_file", 2, _DATA_FILE),
)
_ENTRY = _record("manifest_entry", _field("status", 0, "int"), *_ENTRY_FIELDS)
_ENTRY_AFTER_STATUS = fastavro.parse_schema(_record("manifest_entry", *_ENTRY_FIELDS))
_BLOCK = fastavro.parse_schema(
    _record("block", _field("count", 0, "long"), _field("data", 0, "bytes"))
)
_SUMMARY = _record(
    "r508",
    _field("contains_null", 509, "boolean"),
    _field("contains_nan", 518, "boolean", optional=True),
    _field("lower_bound", 510, "bytes", optional=True),
    _field("upper_bound", 511, "bytes", optional=True),
)
_MANIFEST_FILE = _record(
    "manifest_file",
    _field("manifest_path", 500, "string"),
    _field("manifest_length", 501, "long"),
    _field("partition_spec_id", 502, "int"),
    _field("content", 517, "int"),
    _field("sequence_number", 515, "long"),
    _field("min_sequence_number", 516, "long"),
    _field("added_snapshot_id", 503, "long"),
    _field("added_files_count", 504, "int"),
    _field("existing_files_count", 505, "int"),
    _field("deleted_files_count", 506, "int"),
    _field("added_rows_count", 512, "long"),
    _field("existing_rows_count", 513, "long"),
    _field("deleted_rows_count", 514, "long"),
    _field("partitions", 507, {"type": "array", "items": _SUMMARY, "element-id": 508}, True),
)
_decode_index = msgspec.json.Decoder(list[DataFile | int]).decode


def new_entry(
    snapshot_id: int,
    sequence_number: int,
    partition: int,
    url: str,
    file: ColdFile,
    typed: Sequence[ColumnBounds],
) -> Entry:
    def raw(field_id: int, least: int, greatest: int, size: int = 8) -> tuple[int, bytes, bytes]:
        lower, upper = (n.to_bytes(size, "little", signed=True) for n in (least, greatest))
        return field_id, lower, upper

    def by_column(pairs: Iterable[tuple[int, object]]) -> list[dict[str, object]] | None:
        return [{"key": key, "value": value} for key, value in pairs if value is not None] or None

    bounds: list[tuple[int, bytes | None, bytes | None]] = [
        raw(_PARTITION, partition, partition, size=4),
        raw(_OFFSET, file.first_offset, file.end_offset - 1),
        raw(_ARRIVAL, file.min_arrival_ms * 1000, file.max_arrival_ms * 1000),
        *((each.field_id, each.lower, each.upper) for each in typed),
    ]
    if file.min_timestamp_ms is not None and file.max_timestamp_ms is not None:
        bounds.append(raw(_TIMESTAMP, file.min_timestamp_ms * 1000, file.max_timestamp_ms * 1000))
    data_file = {
        "content": 0,
        "file_path": url,
        "file_format": "PARQUET",
        "partition": {},
        "record_count": file.rows,
        "file_size_in_bytes": file.size_bytes,
        "value_counts": by_column((each.field_id, file.rows) for each in typed),
        "null_value_counts": by_column((each.field_id, each.nulls) for each in typed),
        "nan_value_counts": by_column((each.field_id, each.nans) for each in typed),
        "lower_bounds": by_column((field_id, lower) for field_id, lower, _ in bounds),
        "upper_bounds": by_column((field_id, upper) for field_id, _, upper in bounds),
    }
    data = _encode_entry(snapshot_id, sequence_number, data_file)
    facts = file.first_offset, file.max_arrival_ms, file.rows, file.size_bytes, sequence_number
    return DataFile(partition, *facts, len(data)), data


def deleted_entry(snapshot_id: int, entry: Entry) -> Entry:
    """Without its bounds, which may be those of erased rows."""
    file, data = entry
    old: Any = fastavro.schemaless_reader(io.BytesIO(data), _ENTRY_AFTER_STATUS)
    bare = {name: value for name, value in old["data_file"].items() if not isinstance(value, list)}
    data = _encode_entry(snapshot_id, file.sequence_number, bare)
    return msgspec.structs.replace(file, entry_bytes=len(data)), data


def _encode_entry(snapshot_id: int, sequence_number: int, data_file: dict[str, Any]) -> bytes:
    numbers = dict.fromkeys(("sequence_number", "file_sequence_number"), sequence_number)
    entry = {"snapshot_id": snapshot_id, **numbers, "data_file": data_file}
    fastavro.schemaless_writer(out := io.BytesIO(), _ENTRY_AFTER_STATUS, entry)
    return out.getvalue()


def render_listing(
    schema: Schema, status: Status, live: Sequence[Entry], deleted: Sequence[Entry]
) -> bytes:
    """In the index, a deleted entry has only its size."""
    entries = [
        *(bytes([2 * status]) + data for _, data in live),
        *(bytes([2 * Status.DELETED]) + data for _, data in deleted),
    ]
    index = msgspec.json.encode([*(file for file, _ in live), *(len(data) for _, data in deleted)])
    blocks = [entries[at : at + _BLOCK_ENTRIES] for at in range(0, len(entries), _BLOCK_ENTRIES)]
    header = {
        "schema": msgspec.json.encode(schema).decode(),
        "schema-id": str(schema.schema_id),
        "partition-spec": "[]",
        "partition-spec-id": "0",
        "format-version": "2",
        "content": "data",
        _INDEX_KEY: index.decode(),
        _CHECKSUM_KEY: str(checksum(b"".join(entries), checksum(index))),
    }
    fastavro.writer(out := io.BytesIO(), _ENTRY, [], metadata=header, sync_marker=_SYNC_MARKER)
    for block in blocks:
        fastavro.schemaless_writer(out, _BLOCK, {"count": len(block), "data": b"".join(block)})
        out.write(_SYNC_MARKER)
    return out.getvalue()


def parse_listing(data: bytes, url: str) -> list[Entry]:
    """Those that are not deleted."""
    try:
        blocks: Any = fastavro.block_reader(io.BytesIO(data))
        index, expected = blocks.metadata[_INDEX_KEY].encode(), blocks.metadata[_CHECKSUM_KEY]
        entries = b"".join(block.bytes_.getvalue() for block in blocks)
    except Exception as error:  # The library has no error of its own for damage.
        raise Corrupt(f"{url} is damaged: {error!r}") from error
    if str(checksum(entries, checksum(index))) != expected:
        raise Corrupt(f"{url} is damaged: it fails its checksum")
    live = [each for each in _decode_index(index) if isinstance(each, DataFile)]
    starts = itertools.accumulate((1 + file.entry_bytes for file in live), initial=1)
    return [(f, entries[at : at + f.entry_bytes]) for f, at in zip(live, starts, strict=False)]


def render_list(folder_url: str, snapshot: Snapshot, listings: Iterable[Listing]) -> bytes:
    def described(listing: Listing) -> dict[str, object]:
        added = (listing.files, listing.rows) if listing.is_added else (0, 0)
        return {
            "manifest_path": folder_url + listing.name,
            "manifest_length": listing.size_bytes,
            "partition_spec_id": 0,
            "content": 0,
            "sequence_number": listing.sequence_number,
            "min_sequence_number": listing.min_sequence_number,
            "added_snapshot_id": listing.snapshot_id,
            "added_files_count": added[0],
            "existing_files_count": listing.files - added[0],
            "deleted_files_count": listing.deleted_files,
            "added_rows_count": added[1],
            "existing_rows_count": listing.rows - added[1],
            "deleted_rows_count": listing.deleted_rows,
            "partitions": [],
        }

    header = {
        "snapshot-id": str(snapshot.snapshot_id),
        "parent-snapshot-id": str(snapshot.parent_snapshot_id or "null"),
        "sequence-number": str(snapshot.sequence_number),
        "format-version": "2",
    }
    out, records = io.BytesIO(), map(described, listings)
    fastavro.writer(
        out, _MANIFEST_FILE, records, "deflate", metadata=header, sync_marker=_SYNC_MARKER
    )
    return out.getvalue()


def names_in_list(data: bytes, url: str) -> list[str]:
    try:
        records: list[Any] = list(fastavro.reader(io.BytesIO(data)))
    except Exception as error:
        raise Corrupt(f"{url} is damaged: {error!r}") from error
    return [record["manifest_path"].rpartition("/")[2] for record in records]
