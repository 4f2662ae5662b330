"""Columns as JSON that keeps a JSON Schema."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from spark_tiered_reader.encoding import fitting, pieces
from spark_tiered_reader.encoding.pieces import Encode
from tierlog.schemas.errors import Misfit
from tierlog.schemas.json_schema.bundle import Node
from tierlog.schemas.json_schema.schema import JsonSchema
from tierlog.schemas.json_schema.shape import declared_types
from tierlog.schemas.shapes import WRAPPED, Shape
from tierlog.schemas.text_cells import TextCell
from tierlog.schemas.times import Time

_UNDECLARED = Shape("struct")
"""For a property that the schema does not name. Its column's type decides."""
_ESCAPES = {"\\": "\\\\", '"': '\\"'} | {chr(code): f"\\u{code:04x}" for code in range(0x20)}
_ANY_ESCAPED = r'[\\"\x00-\x1f]'
_Rules = list[dict[str, Any]]
"""All parts of the schema that may apply to one value."""


def encoders(schema: JsonSchema) -> list[Encode]:
    return [partial(_checked, schema)]


def _checked(schema: JsonSchema, rows: pa.Array) -> pa.Array:
    writer, shape = _Writer(schema.targets), schema.events[0].shape
    rules = writer.rules(schema.targets[:1])
    if not schema.wraps:
        texts = writer.write(rows, shape, rules)
    elif list(given := fitting.members(rows, [WRAPPED])) == [WRAPPED]:
        inner = writer.write(given[WRAPPED], shape.fields[0].shape, rules)
        texts = pieces.where_valid(rows, inner.fill_null(b"null"))
    else:
        texts = writer.write(rows, _UNDECLARED, rules)
    documents = texts.drop_null()
    values = _parsed(documents)
    if not schema.validator.allows_all(values, documents.nbytes):
        for value, size_bytes in zip(values, pc.binary_length(documents).to_pylist(), strict=True):
            schema.validator.check(value, size_bytes)
    return texts


class _Writer:
    def __init__(self, targets: list[Node]) -> None:
        self._targets = targets

    def rules(self, nodes: Iterable[Node]) -> _Rules:
        found = [node for node in nodes if isinstance(node, dict)]
        followed = set()
        for node in found:
            parts = [*node.get("allOf", ()), *node.get("anyOf", ()), *node.get("oneOf", ())]
            if "$ref" in node and node["$ref"] not in followed:
                followed.add(node["$ref"])
                parts.append(self._targets[node["$ref"]])
            found += [part for part in parts if isinstance(part, dict)]
        return found

    def write(self, column: pa.Array, shape: Shape, rules: _Rules) -> pa.Array:
        kind = column.type
        if pa.types.is_struct(kind):
            return self._struct(column, shape, rules)
        if not (fitting.is_list(kind) or pa.types.is_map(kind)):
            return _scalar(column, shape)
        counts, items = pieces.items_of(column)
        inner = shape.fields[-1].shape if shape.repeats else _UNDECLARED
        if fitting.is_list(kind):
            texts = self.write(items, inner, self.rules(rule.get("items") for rule in rules))
            return _enclosed(b"[", pieces.regrouped(counts, texts.fill_null(b"null"), b","), b"]")
        keys, values = items.flatten()
        fitting.expect(keys, _is_name, "names of properties")
        rules = self.rules(rule.get("additionalProperties") for rule in rules)
        texts = self.write(values, inner, rules).fill_null(b"null")
        entries = pieces.joined(items, [_quoted(keys), b":", texts])
        return _enclosed(b"{", pieces.regrouped(counts, entries, b","), b"}")

    def _struct(self, rows: pa.Array, shape: Shape, rules: _Rules) -> pa.Array:
        shapes = {field.source: field.shape for field in shape.fields if shape.has_members}
        given = fitting.members(rows, list(shapes))
        if shape.kind == "union":
            if given and set(given) <= set(shapes):
                texts = [self.write(each, shapes[name], rules) for name, each in given.items()]
                return fitting.one_of(texts, "a union")
            return self._struct(rows, shapes.get("object", _UNDECLARED), rules)
        parts = []
        for name, column in given.items():
            own = self.rules(rule.get("properties", {}).get(name) for rule in rules)
            with fitting.inside(name):
                text = self.write(column, shapes.get(name, _UNDECLARED), own)
            # Any other null is left out, since the schema may not allow one.
            if any(name in rule.get("required", ()) for rule in rules) and _allows_null(own):
                text = text.fill_null(b"null")
            parts.append(pieces.prefixed(b",%s:" % msgspec.json.encode(name), text))
        return _enclosed(b"{", pc.binary_replace_slice(pieces.joined(rows, parts), 0, 1, b""), b"}")


def _allows_null(rules: _Rules) -> bool:
    declared = [types for rule in rules if (types := declared_types(rule)) is not None]
    return not declared or any("null" in types for types in declared)


def _is_name(kind: pa.DataType) -> bool:
    return fitting.is_text(kind) or pa.types.is_integer(kind)


def _scalar(column: pa.Array, shape: Shape) -> pa.Array:
    kind = column.type
    if fitting.is_text(kind):
        return _verbatim(column) if shape.kind == "json" else _quoted(column)
    if fitting.is_time(kind):
        if not (isinstance(shape, Time) and shape.unit):
            return _quoted(fitting.iso_time(column))
        column = fitting.whole(column, pa.int64(), shape)
    elif pa.types.is_floating(kind):
        if pc.is_finite(column).false_count:
            raise Misfit("JSON has neither NaN nor infinity")
    elif not (fitting.is_number(kind) or kind in (pa.bool_(), pa.null())):
        raise Misfit(f"JSON has no type for {kind}: make it a string first")
    return (
        _quoted(column)
        if isinstance(shape, TextCell)
        else column.cast(pa.string()).cast(pa.binary())
    )


def _verbatim(column: pa.Array) -> pa.Array:
    """Where the schema allows any value, a typed column holds its JSON."""
    texts = column.cast(pa.binary())
    try:
        # Each by itself: pieces of JSON could add up to a whole, with properties of their own.
        list(map(msgspec.json.Decoder(msgspec.Raw).decode, texts.drop_null().to_pylist()))
    except (msgspec.DecodeError, RecursionError) as error:
        raise Misfit(f"the schema allows any value, so the text must be JSON: {error}") from None
    return texts


def _quoted(column: pa.Array) -> pa.Array:
    texts = column.cast(pa.string()).cast(pa.binary())
    if pc.match_substring_regex(texts, _ANY_ESCAPED).true_count:
        for character, escape in _ESCAPES.items():
            texts = pc.replace_substring(texts, character, escape)
    return _enclosed(b'"', texts, b'"')


def _enclosed(opening: bytes, texts: pa.Array, closing: bytes) -> pa.Array:
    return pieces.joined(texts, [opening, texts, closing])


def _parsed(documents: pa.Array) -> list[Any]:
    array = _enclosed(b"[", pieces.regrouped(pa.array([len(documents)]), documents, b","), b"]")
    try:
        return msgspec.json.decode(array[0].as_py(), type=list)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Misfit(f"the value is not JSON: {error}") from None
