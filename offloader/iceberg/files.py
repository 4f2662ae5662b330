"""The files of an Iceberg table, made in memory with PyIceberg. No I/O."""

import io
import uuid
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec.structs import replace
from pyiceberg import manifest as iceberg
from pyiceberg.conversions import to_bytes
from pyiceberg.io import InputFile, OutputFile
from pyiceberg.io.pyarrow import pyarrow_to_schema
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadataV2
from pyiceberg.table.snapshots import Operation, Summary
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.typedef import Record

from offloader.iceberg.versions import BASIS_PROPERTY, STATE_PROPERTY, Basis, Listing, TableState
from tierlog import formats
from tierlog.cold.manifest import ColdFile
from tierlog.records.row import SCHEMA
from tierlog.schemas.shapes import Field, arrow_field
from tierlog.schemas.topic import TopicSchema


class _Buffer(io.BytesIO):
    def close(self) -> None:
        """PyIceberg closes the stream before its bytes can be taken."""


class _Output(OutputFile):
    def __init__(self) -> None:
        super().__init__("")
        self.buffer = _Buffer()

    def __len__(self) -> int:
        return self.buffer.tell()

    def exists(self) -> bool:
        return False

    def to_input_file(self) -> InputFile:
        raise io.UnsupportedOperation("this file is only written")

    def create(self, overwrite: bool = False) -> Any:
        return self.buffer


class Table(NamedTuple):
    """What is the same in all the files of one version of the table."""

    location: str
    topic_id: str
    number: int
    """The version's number is also its snapshot's id and sequence number."""
    typed: TopicSchema | None
    basis: Basis


def render_listing(table: Table, partition: int, folder: str, files: Sequence[ColdFile]) -> bytes:
    """An Iceberg manifest of one partition's files, which lie under the URL `folder`."""
    output, schema = _Output(), _schema(table)
    spec = UNPARTITIONED_PARTITION_SPEC
    with iceberg.write_manifest(2, spec, schema, output, table.number, "null") as writer:
        for file in files:
            data_file = _data_file(schema, partition, folder, file)
            writer.add(iceberg.ManifestEntry.from_args(data_file=data_file))
    return output.buffer.getvalue()


def render_snapshot(table: Table, state: TableState) -> bytes:
    """The manifest list."""
    output = _Output()
    listed = [_manifest_file(table, each) for each in state.listings.values() if each.files]
    with iceberg.write_manifest_list(2, output, table.number, None, table.number, "null") as writer:
        if listed:
            writer.add_manifests(listed)
    return output.buffer.getvalue()


def render_metadata(table: Table, state: TableState, snapshot_name: str, now_ms: int) -> bytes:
    """It has one snapshot: an older one would name files that the sweep is free to delete."""
    schema = _schema(table)
    totals: dict[str, Any] = {
        "total-data-files": str(sum(each.files for each in state.listings.values())),
        "total-records": str(sum(each.rows for each in state.listings.values())),
    }
    moment = {"snapshot-id": table.number, "timestamp-ms": now_ms}
    snapshot = moment | {
        "sequence-number": table.number,
        "manifest-list": f"{table.location}/metadata/{snapshot_name}",
        "summary": Summary(Operation.OVERWRITE, **totals),
        "schema-id": schema.schema_id,
    }
    fields = {
        "location": table.location,
        "table-uuid": uuid.uuid5(uuid.NAMESPACE_OID, table.topic_id),
        "last-updated-ms": now_ms,
        "last-column-id": (
            table.typed.columns.next_field_id - 1 if table.typed else schema.highest_field_id
        ),
        "last-sequence-number": table.number,
        "last-partition-id": 999,
        "schemas": [schema],
        "current-schema-id": schema.schema_id,
        "partition-specs": [UNPARTITIONED_PARTITION_SPEC],
        # PyIceberg does without one, and Java does not.
        "sort-orders": [UNSORTED_SORT_ORDER],
        "snapshots": [snapshot],
        "snapshot-log": [moment],
        "current-snapshot-id": table.number,
        "properties": {
            # With collection off, Iceberg's own tools refuse to delete the topic's files.
            "gc.enabled": "false",
            STATE_PROPERTY: formats.encode(state).decode(),
            BASIS_PROPERTY: formats.encode(table.basis).decode(),
        },
    }
    return TableMetadataV2.model_validate(fields).model_dump_json().encode()


def _schema(table: Table) -> Schema:
    typed = _shown(table.typed.columns.top_fields, table.basis.hidden_ids) if table.typed else []
    fields = pyarrow_to_schema(pa.schema([*SCHEMA, *map(arrow_field, typed)])).fields
    # One version of the columns can give several schemas, so they go by the table's version.
    return Schema(*fields, schema_id=table.number if table.typed else 0)


def _shown(fields: Sequence[Field], hidden_ids: Collection[int]) -> list[Field]:
    """A struct goes with its last member, and a list or a map with any of its parts."""
    shown = []
    for field in fields:
        shape = field.shape
        parts = _shown(shape.fields, hidden_ids)
        is_whole = bool(parts) if shape.has_members else len(parts) == len(shape.fields)
        if is_whole and field.id not in hidden_ids:
            shown.append(replace(field, shape=replace(shape, fields=tuple(parts))))
    return shown


def _data_file(schema: Schema, partition: int, folder: str, file: ColdFile) -> iceberg.DataFile:
    ranges = {
        "partition": (partition, partition),
        "offset": (file.first_offset, file.end_offset - 1),
        "arrival": (file.min_arrival_ms * 1000, file.max_arrival_ms * 1000),
    }
    if file.min_timestamp_ms is not None and file.max_timestamp_ms is not None:
        ranges["timestamp"] = file.min_timestamp_ms * 1000, file.max_timestamp_ms * 1000
    columns: list[tuple[Any, tuple[int, int]]] = [
        (schema.find_field(name), bounds) for name, bounds in ranges.items()
    ]
    return iceberg.DataFile.from_args(
        content=iceberg.DataFileContent.DATA,
        file_path=folder + file.name,
        file_format=iceberg.FileFormat.PARQUET,
        partition=Record(),
        record_count=file.rows,
        file_size_in_bytes=file.size_bytes,
        lower_bounds={c.field_id: to_bytes(c.field_type, low) for c, (low, _) in columns},
        upper_bounds={c.field_id: to_bytes(c.field_type, high) for c, (_, high) in columns},
    )


def _manifest_file(table: Table, listing: Listing) -> iceberg.ManifestFile:
    return iceberg.ManifestFile.from_args(
        manifest_path=f"{table.location}/metadata/{listing.name}",
        manifest_length=listing.size_bytes,
        partition_spec_id=UNPARTITIONED_PARTITION_SPEC.spec_id,
        content=iceberg.ManifestContent.DATA,
        sequence_number=listing.number,
        min_sequence_number=listing.number,
        added_snapshot_id=listing.number,
        added_files_count=listing.files,
        existing_files_count=0,
        deleted_files_count=0,
        added_rows_count=listing.rows,
        existing_rows_count=0,
        deleted_rows_count=0,
        partitions=[],
    )
