"""Add schemas to a topic's columns, and tell whether that changes the rows of earlier records."""

import contextlib
import copy
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec import UnsetType
from msgspec.structs import replace

from tierlog import formats
from tierlog.schemas import limits
from tierlog.schemas.errors import InvalidSchema
from tierlog.schemas.history import changed_fields
from tierlog.schemas.merge import Merger
from tierlog.schemas.parsing import Schema, parse
from tierlog.schemas.shapes import count_fields
from tierlog.schemas.source import Source, find_imports
from tierlog.schemas.topic import TOP_FIELD_IDS, Columns, Provenance, TopicSchema

_COLUMNS_BYTES_MAX = 768 << 10


class Evolved(NamedTuple):
    columns: Columns
    wrong_ids: Collection[int]
    """Of the fields that files of the versions before now have wrong."""


def evolve(
    old: Columns,
    ids: Iterable[int],
    plain_id: int,
    sources: Mapping[int, Source],
    keeps_plain: bool = False,
    named_ids: Collection[int] = (),
) -> Evolved:
    """The next version, or `old` if it lacks nothing. A schema past a limit is left out.

    `ids` are the schemas to add, oldest first. `named_ids` are those that stored records name
    though the topic lacked them. For `keeps_plain`, see `Merger`.
    """
    schemas = _parse_all(old.schema_ids, sources)
    draft = _Draft(old, keeps_plain)
    # Again, because a server of the first release makes fewer columns for the same schemas.
    for schema in schemas.values():
        with contextlib.suppress(InvalidSchema):
            draft = draft.merged(schema)
    for schema_id in ids:
        try:
            schema = parse(sources[schema_id], sources)
            draft = draft.merged(schema).with_id(schema_id, sources)
            schemas[schema_id] = schema
        except InvalidSchema as error:
            left_out = draft.columns.left_out | {schema_id: str(error)}
            draft.columns = replace(draft.columns, left_out=left_out)
    new = replace(draft.finished(), plain_id=plain_id or old.plain_id)
    if new == old:
        return Evolved(old, ())
    new = replace(new, version=old.version + 1)
    arrived = set(new.schema_ids).difference(old.schema_ids)
    wrong_ids: Collection[int] = ()
    if arrived.intersection([*named_ids, *old.left_out]):
        wrong_ids = TOP_FIELD_IDS
    elif old.version:
        wrong_ids = changed_fields(old, new, schemas)
    return Evolved(replace(new, history_version=new.version) if wrong_ids else new, wrong_ids)


def with_names(
    old: Columns,
    evolved: Evolved,
    provenance: Provenance | UnsetType,
    guids: dict[str, int],
    named_ids: Collection[int],
) -> Evolved:
    """After `evolve`, the same for a change in how records may name the schemas."""
    new = replace(evolved.columns, provenance=provenance, guids=guids)
    if new == evolved.columns:
        return evolved
    new = replace(new, version=old.version + 1)
    arrived = new.known_ids - old.known_ids
    may_be_named = len(named_ids) >= limits.UNKNOWN_IDS_MAX or not arrived.isdisjoint(named_ids)
    # Nobody notes what the mirrored records of a promoted topic name.
    is_late = bool(old.provenance and old.provenance.promoted_ms) and provenance != old.provenance
    if (arrived and may_be_named) or is_late:
        return Evolved(replace(new, history_version=new.version), TOP_FIELD_IDS)
    return Evolved(new, evolved.wrong_ids)


def missing_ids(columns: Columns, ids: Iterable[int]) -> list[int]:
    room = limits.TOPIC_SCHEMAS_MAX - len(columns.schema_ids) - len(columns.left_out)
    known = {*columns.schema_ids, *columns.left_out}
    return [schema_id for schema_id in dict.fromkeys(ids) if schema_id not in known][:room]


def topic_schema(columns: Columns, sources: Mapping[int, Source]) -> TopicSchema:
    used = set(columns.schema_ids)
    for schema_id in columns.schema_ids:
        used.update(source.id for _, source in find_imports(sources[schema_id], sources))
    return TopicSchema(columns=columns, sources=tuple(sources[i] for i in sorted(used)))


def _parse_all(ids: Iterable[int], sources: Mapping[int, Source]) -> dict[int, Schema]:
    schemas = {}
    for schema_id in ids:
        with contextlib.suppress(InvalidSchema):
            schemas[schema_id] = parse(sources[schema_id], sources)
    return schemas


class _Draft:
    """The next version so far. A step makes a new draft, so one that fails leaves no trace."""

    def __init__(self, old: Columns, keeps_plain: bool) -> None:
        self.columns = old
        self.merger = Merger(old.version + 1, old.next_field_id, keeps_plain)

    def merged(self, schema: Schema) -> "_Draft":
        draft = self
        for event in schema.events:
            # A message that is only a part must leave room for the later versions of the others.
            fields_max = limits.COLUMNS_MAX // 2 if event.is_part else limits.COLUMNS_MAX
            step = draft._copy()
            # Counted first, because merging takes time.
            if count_fields(event.shape) <= fields_max:
                data = step.merger.merge(draft.columns.data, event.shape, not event.is_part)
                if count_fields(data) <= fields_max or data == draft.columns.data:
                    step.columns, draft = replace(draft.columns, data=data), step
                    continue
            if not event.is_part:
                raise InvalidSchema(f"the topic would have more than {fields_max} fields")
        if len(formats.encode(draft.columns)) > _COLUMNS_BYTES_MAX:
            raise InvalidSchema("the names of the topic's fields would take too much room")
        return draft

    def with_id(self, schema_id: int, sources: Mapping[int, Source]) -> "_Draft":
        draft, old = self._copy(), self.columns
        left_out = {other: why for other, why in old.left_out.items() if other != schema_id}
        draft.columns = replace(old, schema_ids=(*old.schema_ids, schema_id), left_out=left_out)
        bytes_max = limits.TOPIC_SCHEMA_BYTES_MAX
        if sum(len(s.text) for s in topic_schema(draft.columns, sources).sources) > bytes_max:
            raise InvalidSchema(f"a topic's schemas may have {bytes_max} bytes")
        return draft

    def finished(self) -> Columns:
        data = self.columns.data
        if not data.fields:
            data = self.merger.merge(data, data)
        # Without the plain columns, a reader of the first release would find errors in good values.
        least_format = max(self.columns.format, 2 if self.merger.omitted_plain else 1)
        next_id = self.merger.next_field_id
        return replace(self.columns, data=data, next_field_id=next_id, format=least_format)

    def _copy(self) -> "_Draft":
        draft = copy.copy(self)
        draft.merger = copy.copy(self.merger)
        draft.merger.units = dict(self.merger.units)
        return draft
