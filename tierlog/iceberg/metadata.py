"""A table's metadata, in Iceberg's format version 2, and where a file-system table keeps it."""

import re
import uuid
from typing import Any, NamedTuple

import msgspec

from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt
from tierlog.iceberg.schema import Fields

_NO_PARTITION_FIELD_ID = 999


class Schema(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    type: str = "struct"
    schema_id: int
    fields: Fields


class Snapshot(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", omit_defaults=True):
    snapshot_id: int
    parent_snapshot_id: int | None = None
    sequence_number: int
    timestamp_ms: int
    manifest_list: str
    summary: dict[str, str]
    schema_id: int


class Metadata(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    """The parts that vary. The snapshots are one line of descent, and the last is current."""

    location: str
    last_updated_ms: int
    last_column_id: int
    last_sequence_number: int = 0
    schemas: tuple[Schema, ...]
    current_schema_id: int
    snapshots: tuple[Snapshot, ...] = ()
    properties: dict[str, str] = {}

    @property
    def schema(self) -> Schema:
        return next(each for each in self.schemas if each.schema_id == self.current_schema_id)


class Hint(NamedTuple):
    number: int
    """Of the current version, or of one shortly before it. 0 before the first commit."""
    tag: str | None


def encode_metadata(metadata: Metadata, topic_id: str) -> bytes:
    current = metadata.snapshots[-1].snapshot_id if metadata.snapshots else -1
    fields = msgspec.json.decode(msgspec.json.encode(metadata), type=dict[str, msgspec.Raw])
    rest: dict[str, Any] = {
        "format-version": 2,
        "table-uuid": uuid.uuid5(uuid.NAMESPACE_OID, topic_id),
        "current-snapshot-id": current,
        "refs": {"main": {"snapshot-id": current, "type": "branch"}} if current >= 0 else {},
        "snapshot-log": [
            {"snapshot-id": each.snapshot_id, "timestamp-ms": each.timestamp_ms}
            for each in metadata.snapshots
        ],
        "metadata-log": [],
        "partition-specs": [{"spec-id": 0, "fields": []}],
        "default-spec-id": 0,
        "last-partition-id": _NO_PARTITION_FIELD_ID,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "default-sort-order-id": 0,
        # With collection off, Iceberg's own tools refuse to delete the topic's files.
        "properties": metadata.properties | {"gc.enabled": "false"},
    }
    return msgspec.json.encode(fields | rest)


def metadata_folder(table_key: str) -> str:
    return f"{table_key}/metadata/"


def version_key(table_key: str, number: int) -> str:
    return f"{metadata_folder(table_key)}v{number}.metadata.json"


def hint_key(table_key: str) -> str:
    return f"{metadata_folder(table_key)}version-hint.text"


async def fetch_hint(objects: ObjectStore, table_key: str) -> Hint:
    found = await objects.get(hint_key(table_key))
    if found is None:
        return Hint(0, None)
    if not re.fullmatch(rb"[0-9]{1,18}", found.data):
        raise Corrupt(f"{objects.url_of(hint_key(table_key))} is damaged")
    return Hint(int(found.data), found.version)
