"""A topic's typed columns, and the one object in the bucket that describes them."""

from typing import Annotated

import msgspec
import pyarrow as pa

from tierlog import formats
from tierlog.cold.documents import decode_document, encode_document
from tierlog.cold.layout import topic_prefix
from tierlog.cold.manifest import Listed
from tierlog.schemas.shapes import STRING, Field, Shape, arrow_field
from tierlog.schemas.source import Source, id_in_guid

DATA, DATA_TYPE, DATA_ERROR = "data", "data_type", "data_error"
_FIRST_FIELD_ID = 100
_FIRST_MEMBER_ID = 1000
TOP_FIELD_IDS = frozenset(range(_FIRST_FIELD_ID, _FIRST_FIELD_ID + 3))


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    """Of a topic that is or was mirrored, whose records have the schema ids of another registry."""

    schema_ids: tuple[int, ...] = ()
    """Those that are known to be the same schema here. A mirrored record may name no other."""
    promoted_ms: int = 0
    """Records that arrived from then on have the ids of this registry. 0 before the promotion."""


class Columns(formats.Stored, frozen=True, kw_only=True):
    """What a topic's schemas have been merged into. Version 0 is a topic without a schema."""

    version: int = 0
    history_version: int = 0
    """The last version that changed what earlier records convert to."""
    next_field_id: int = _FIRST_MEMBER_ID
    data: Shape = Shape("struct")
    schema_ids: tuple[int, ...] = ()
    plain_id: int = 0
    """The JSON Schema of the values that name no schema, or 0."""
    left_out: dict[int, str] = msgspec.field(default_factory=dict)
    """Why each of these schemas could not be merged."""
    provenance: Annotated[Provenance | msgspec.UnsetType, formats.Since(2)] = msgspec.UNSET
    guids: Annotated[dict[str, int], formats.Since(2)] = msgspec.field(default_factory=dict)
    """The id for each GUID that another registry gave one of the schemas."""

    @property
    def known_ids(self) -> set[int]:
        """The ids that a new record may name, and the short names of such schemas' GUIDs."""
        ids = set(self.schema_ids)
        if self.provenance and not self.provenance.promoted_ms:
            ids.intersection_update(self.provenance.schema_ids)
        return ids | {id_in_guid(guid) for guid, named in self.guids.items() if named in ids}

    @property
    def top_fields(self) -> list[Field]:
        shapes = {DATA: self.data, DATA_TYPE: STRING, DATA_ERROR: STRING}
        return [
            Field(name, shape, field_id)
            for field_id, (name, shape) in enumerate(shapes.items(), _FIRST_FIELD_ID)
        ]


class TopicSchema(formats.Stored, frozen=True, kw_only=True):
    """All that a reader needs to read a topic's files and to convert its values."""

    columns: Columns
    sources: tuple[Source, ...]
    """The merged schemas, and those that they refer to."""

    @classmethod
    def decode(cls, data: bytes | memoryview, what: str) -> "TopicSchema":
        return decode_document(bytes(data), cls, what)

    def least_format(self) -> int:
        return max(self.columns.format, self.columns.least_format())

    def encode(self) -> bytes:
        return encode_document(self)

    @property
    def version(self) -> int:
        return self.columns.version

    def is_current(self, file: Listed) -> bool:
        """Whether the file's typed columns hold what its values convert to now.

        Such a file may still lack columns, which are then rightly null, and have narrower numbers.
        Any other is stale: it was written without a schema, under one whose rows would now differ,
        or by the first release, whose conversion and statistics had faults.
        """
        return file.trusted_version >= max(self.columns.history_version, 1)

    def fields(self, version: int | None = None) -> list[pa.Field]:
        """The typed columns. With a file's `version`, numbers are as wide as that file has them."""
        return [arrow_field(field, version or None) for field in self.columns.top_fields]


def schema_key(namespace: str, topic_id: str) -> str:
    return topic_prefix(namespace, topic_id) + "schema"


def table_key(namespace: str, topic_id: str) -> str:
    """The folder of the topic's Iceberg table."""
    return topic_prefix(namespace, topic_id) + "iceberg"
