"""Which schema each record names, and whether it may.

A record names its schema in the first bytes of its value, or in a header. The converters know only
the first way, so the second is turned into it.
"""

from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tierlog.records.pulsar_headers import SCHEMA_ID
from tierlog.schemas.errors import Misfit
from tierlog.schemas.limits import UNKNOWN_IDS_MAX
from tierlog.schemas.records import HEADER_BYTES, RecordConverter
from tierlog.schemas.source import id_in_guid
from tierlog.schemas.topic import TopicSchema

_NAME_BYTES = {b"\0": HEADER_BYTES, b"\1": 17}
"""By the header's first byte: an id or a GUID. Protobuf's message indexes follow either."""
FIRST_MESSAGE = b"\0"
_NOTHING = pa.nulls(1, pa.binary())[0]
_FOREIGN = "the record was mirrored, and its schema has not come from the mirror's source"


class Named(NamedTuple):
    values: pa.Array
    """Each begins with its schema's id, unless it is plain JSON. It is null if it has an error."""
    errors: pa.Array | None


class Naming:
    def __init__(self, schema: TopicSchema, records: RecordConverter) -> None:
        self._columns = schema.columns
        self._records = records
        self._sources = schema.sources
        self._protobuf = {source.id for source in schema.sources if source.type == "PROTOBUF"}

    @cached_property
    def _ids(self) -> dict[str, int]:
        """By GUID."""
        return {source.guid: source.id for source in self._sources} | self._columns.guids

    def named(self, rows: pa.RecordBatch) -> Named:
        named = Named(rows.column("value"), None)
        if "headers" in rows.schema.names:
            named = self.by_header(rows.column("value"), rows.column("headers"))
        return self._without_foreign(named, rows)

    def by_header(self, values: pa.Array, headers: pa.Array) -> Named:
        names = _last_values(headers, SCHEMA_ID)
        if names is None:
            return Named(values, None)
        names = pc.if_else(values.is_valid(), names, _NOTHING).dictionary_encode()
        distinct = [self._prefix(name) for name in names.dictionary.to_pylist()]
        prefixes = pa.array([prefix for prefix, _ in distinct], pa.binary()).take(names.indices)
        errors = pa.array([error for _, error in distinct], pa.string()).take(names.indices)
        if self._columns.plain_id:
            # JSON describes itself, so it can do without a schema of some other registry.
            errors = pc.if_else(pc.starts_with(values, "{"), None, errors)
        values = pc.binary_join_element_wise(prefixes.fill_null(b""), values, pa.scalar(b""))
        return Named(pc.if_else(errors.is_valid(), _NOTHING, values), errors)

    def _prefix(self, name: bytes) -> tuple[bytes | None, str | None]:
        try:
            schema_id, indexes = self._identify(name)
        except Misfit as misfit:
            return None, str(misfit)
        is_protobuf = schema_id in self._protobuf
        return _framed(schema_id) + ((indexes or FIRST_MESSAGE) if is_protobuf else b""), None

    def _identify(self, name: bytes) -> tuple[int, bytes]:
        schema, indexes = split_name(name, SCHEMA_ID)
        if isinstance(schema, int):
            return schema, indexes
        if schema not in self._ids:
            self._records.note_unknown(id_in_guid(schema))
            raise Misfit(f"schema {schema} is in none of the topic's subjects")
        return self._ids[schema], indexes

    def _without_foreign(self, named: Named, rows: pa.RecordBatch) -> Named:
        """The id in a mirrored record is the source's. Here it may be that of another schema."""
        provenance, values = self._columns.provenance, named.values
        if not provenance:
            return named
        heads = pc.binary_replace_slice(values, HEADER_BYTES, 2**31 - 1, b"")
        vouched = pa.array(map(_framed, provenance.schema_ids), pa.binary())
        has_id = pc.and_(
            pc.starts_with(heads, "\0"), pc.equal(pc.binary_length(heads), HEADER_BYTES)
        )
        foreign = pc.and_not(has_id, pc.is_in(heads, vouched)).fill_null(False)
        if provenance.promoted_ms:
            arrival_us = rows.column("arrival").cast(pa.int64())
            foreign = pc.and_(foreign, pc.less(arrival_us, provenance.promoted_ms * 1000))
        if not foreign.true_count:
            return named
        if not provenance.promoted_ms:
            for head in heads.filter(foreign).unique().sort()[:UNKNOWN_IDS_MAX].to_pylist():
                self._records.note_unknown(int.from_bytes(head))
        errors = pa.scalar(None, pa.string()) if named.errors is None else named.errors
        return Named(pc.if_else(foreign, _NOTHING, values), pc.if_else(foreign, _FOREIGN, errors))


def split_name(name: bytes, header: str) -> tuple[int | str, bytes]:
    """From that header's value: the schema's id or its GUID in hex, and what follows."""
    end = _NAME_BYTES.get(name[:1])
    if end is None or len(name) < end:
        raise Misfit(f"header {header} holds neither a schema's id nor its GUID")
    return int.from_bytes(name[1:end]) if end == HEADER_BYTES else name[1:end].hex(), name[end:]


def _framed(schema_id: int) -> bytes:
    return schema_id.to_bytes(HEADER_BYTES)


def _last_values(headers: pa.Array, key: str) -> pa.Array | None:
    """For each row, the value of its last header with this key. None if no row has one."""
    pairs = headers.flatten()
    matches = pc.equal(pairs.field("key"), key)
    if not matches.true_count:
        return None
    rows = pc.list_parent_indices(headers).filter(matches)[::-1]
    every_row = pc.indices_nonzero(pa.repeat(True, len(headers))).cast(rows.type)
    return pairs.field("value").filter(matches)[::-1].take(pc.index_in(every_row, rows))
