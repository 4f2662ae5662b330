"""Which of a topic's schemas a struct is written with, in Confluent's wire format."""

from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from spark_tiered_reader.encoding import avro, json, pieces, protobuf
from spark_tiered_reader.encoding.pieces import Encode
from tierlog.schemas.avro.schema import AvroSchema
from tierlog.schemas.errors import Misfit, RecordDoesNotFit
from tierlog.schemas.json_schema.schema import JsonSchema
from tierlog.schemas.parsed import Event
from tierlog.schemas.parsing import Schema, parse
from tierlog.schemas.topic import DATA_TYPE, TopicSchema

_REASONS_SHOWN_MAX = 4


class _EventType(NamedTuple):
    schema_id: int
    event: Event
    encode: Encode


class ValueEncoder:
    def __init__(self, schema: TopicSchema, latest_id: int | None) -> None:
        """`latest_id` is that of the subject TOPIC-value, if there is one."""
        self._schema, self._latest_id = schema, latest_id

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueEncoder, (self._schema, self._latest_id)

    def check(self, kind: pa.DataType, is_named: bool) -> None:
        """Refuses a type of struct of which no row could be written."""
        self.encode(pa.array([], kind), pa.array([], pa.string()) if is_named else None)

    def encode(self, rows: pa.Array, names: pa.Array | None) -> pa.Array:
        """`names` has each row's event type, which matters only if the topic has several."""
        try:
            if names is None or len(self._by_name) == 1:
                return self._values(self._fitting(rows), rows)
            return self._by_their_names(rows, names)
        except Misfit as misfit:
            raise RecordDoesNotFit(f"'value' does not fit the topic's schema: {misfit}") from None

    def _fitting(self, rows: pa.Array) -> _EventType:
        whole = [each for each in self._by_name.values() if not each.event.is_part]
        choices = [each for each in whole if each.schema_id == self._latest_id] or whole
        if len(choices) == 1:
            return choices[0]
        fitting, reasons = [], []
        for each in choices:
            try:
                each.encode(rows[:0])
                fitting.append(each)
            except Misfit as misfit:
                reasons.append(f"as {each.event.name}, {misfit}")
        if len(fitting) > 1:
            names = " and ".join(str(each.event.name) for each in fitting[:2])
            raise Misfit(f"it may be {names}, so name the type in a column {DATA_TYPE!r}")
        if not fitting:
            raise Misfit("; ".join(reasons[:_REASONS_SHOWN_MAX]))
        return fitting[0]

    def _by_their_names(self, rows: pa.Array, names: pa.Array) -> pa.Array:
        values = pa.nulls(len(rows), pa.binary())
        for name in names.filter(rows.is_valid()).unique().to_pylist():
            if name not in self._by_name:
                raise Misfit(f"the topic has no event type {name!r}, which {DATA_TYPE!r} names")
            named = names.is_null() if name is None else pc.equal(names, name).fill_null(False)
            chosen = pc.and_(named, rows.is_valid())
            encoded = self._values(self._by_name[name], rows.filter(chosen))
            values = pc.replace_with_mask(values, chosen, encoded)
        return values

    def _values(self, kind: _EventType, rows: pa.Array) -> pa.Array:
        """The topic's `data` also has the fields of other types and versions, which are null."""
        own = {field.source.lower() for field in kind.event.shape.fields}
        typed = self._schema.columns.data.fields
        others = {each.name for each in typed if each.source.lower() not in own}
        kept = [
            (field, column)
            for field, column in zip(rows.type, rows.flatten(), strict=True)
            if field.name not in others or column.null_count < len(column)
        ]
        fields, columns = [field for field, _ in kept], [column for _, column in kept]
        rows = pa.StructArray.from_arrays(columns, fields=fields, mask=rows.is_null())
        return pieces.prefixed(b"\0" + kind.schema_id.to_bytes(4), kind.encode(rows))

    @cached_property
    def _by_name(self) -> dict[str | None, _EventType]:
        """The newest version of each event type."""
        sources = {source.id: source for source in self._schema.sources}
        ids = sorted(self._schema.columns.schema_ids, key=lambda each: each == self._latest_id)
        found = {}
        for schema_id in ids:
            schema = parse(sources[schema_id], sources)
            for event, encode in zip(schema.events, _encoders(schema), strict=True):
                found[event.name] = _EventType(schema_id, event, encode)
        return found


def _encoders(schema: Schema) -> list[Encode]:
    if isinstance(schema, AvroSchema):
        return avro.encoders(schema)
    return json.encoders(schema) if isinstance(schema, JsonSchema) else protobuf.encoders(schema)
