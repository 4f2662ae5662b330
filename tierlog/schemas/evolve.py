"""Add schemas to a topic's columns."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from tierlog import formats
from tierlog.schemas import limits
from tierlog.schemas.errors import InvalidSchema
from tierlog.schemas.merge import Merger
from tierlog.schemas.parsing import parse
from tierlog.schemas.shapes import count_fields
from tierlog.schemas.source import Source, find_imports
from tierlog.schemas.topic import Columns, TopicSchema

_COLUMNS_BYTES_MAX = 768 << 10


def evolve(
    old: Columns, ids: Iterable[int], plain_id: int, sources: Mapping[int, Source]
) -> Columns:
    """The next version. A schema that would pass a limit is left out, with the reason."""
    columns = replace(old, version=old.version + 1)
    for schema_id in missing_ids(old, ids):
        try:
            columns = _with_schema(columns, sources[schema_id], sources)
        except InvalidSchema as error:
            columns = replace(columns, left_out=columns.left_out | {schema_id: str(error)})
    if not columns.data.fields:
        merger = Merger(columns.version, columns.next_field_id)
        data = merger.merge(columns.data, columns.data)
        columns = replace(columns, data=data, next_field_id=merger.next_field_id)
    return replace(columns, plain_id=plain_id or old.plain_id)


def missing_ids(columns: Columns, ids: Iterable[int]) -> list[int]:
    room = limits.TOPIC_SCHEMAS_MAX - len(columns.schema_ids) - len(columns.left_out)
    return sorted(set(ids).difference(columns.schema_ids, columns.left_out))[:room]


def topic_schema(columns: Columns, sources: Mapping[int, Source]) -> TopicSchema:
    used = set(columns.schema_ids)
    for schema_id in columns.schema_ids:
        used.update(source.id for _, source in find_imports(sources[schema_id], sources))
    return TopicSchema(columns=columns, sources=tuple(sources[i] for i in sorted(used)))


def _with_schema(old: Columns, source: Source, sources: Mapping[int, Source]) -> Columns:
    merger, data = Merger(old.version, old.next_field_id), old.data
    for event in parse(source, sources).events:
        # Counted first, because merging takes the product of the two sizes.
        _check_count(count_fields(event.shape))
        data = merger.merge(data, event.shape)
        _check_count(count_fields(data))
    new = replace(
        old,
        data=data,
        next_field_id=merger.next_field_id,
        schema_ids=(*old.schema_ids, source.id),
        history_version=old.version if merger.renumbered else old.history_version,
    )
    if len(formats.encode(new)) > _COLUMNS_BYTES_MAX:
        raise InvalidSchema("the names of the topic's fields would take too much room")
    if sum(len(s.text) for s in topic_schema(new, sources).sources) > limits.TOPIC_SCHEMA_BYTES_MAX:
        raise InvalidSchema(f"a topic's schemas may have {limits.TOPIC_SCHEMA_BYTES_MAX} bytes")
    return new


def _check_count(fields: int) -> None:
    if fields > limits.COLUMNS_MAX:
        raise InvalidSchema(f"the topic would have more than {limits.COLUMNS_MAX} fields")
