"""The shape of the values that a JSON Schema allows."""

import functools
from collections.abc import Callable
from typing import Any

import msgspec

from tierlog.schemas import shapes
from tierlog.schemas.json_schema.bundle import Node
from tierlog.schemas.limits import Steps
from tierlog.schemas.shapes import JSON, Shape
from tierlog.schemas.text_cells import named_cell
from tierlog.schemas.times import named_time

_FORMATS = {"date-time": shapes.TIMESTAMP, "date": shapes.DATE}
_SCALARS = {"boolean": shapes.BOOLEAN, "number": shapes.DOUBLE}
_BRANCHES = {
    "boolean": "boolean", "long": "number", "double": "number", "string": "string",
    "timestamp": "string", "date": "string", "list": "array", "map": "object", "struct": "object",
}  # fmt: skip
_TYPE_NAMES = {
    type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string",
    list: "array", dict: "object", msgspec.Raw: "number",
}  # fmt: skip


class OpenMap(Shape, frozen=True):
    """An object whose properties are free unless their names match one of the patterns."""

    patterns: tuple[str, ...] = ()


def type_name(value: object) -> str:
    return _TYPE_NAMES[type(value)]


def declared_types(node: dict[str, Any]) -> list[str] | None:
    if "type" in node:
        return [node["type"]] if isinstance(node["type"], str) else list(node["type"])
    if "const" in node or "enum" in node:
        return list(dict.fromkeys(map(type_name, node.get("enum", [node.get("const")]))))
    return None


class Shapes:
    """Here JSON stands for any value, and None for a schema that allows only null."""

    def __init__(self, targets: list[Node]) -> None:
        self._targets = targets
        self._steps = Steps()
        self._enclosing: list[int] = []

    def of_target(self, index: int, depth: int = 0) -> Shape | None:
        if index in self._enclosing:
            return JSON
        self._enclosing.append(index)
        shape = self._of(self._targets[index], depth)
        self._enclosing.pop()
        return shape

    def _of(self, node: Node, depth: int) -> Shape | None:
        self._steps.take(depth)
        if isinstance(node, bool):
            return JSON if node else None
        parts = [self._declared(node, depth)]
        if "$ref" in node:
            parts.append(self.of_target(node["$ref"], depth))
        parts += [self._of(part, depth) for part in node.get("allOf", ())]
        for keyword in ("anyOf", "oneOf"):
            if keyword in node:
                parts.append(functools.reduce(_either, [self._of(n, depth) for n in node[keyword]]))
        return functools.reduce(_both, parts)

    def _declared(self, node: dict[str, Any], depth: int) -> Shape | None:
        types = declared_types(node)
        if types is None:
            return self._object(node, depth + 1) if "properties" in node else JSON
        return functools.reduce(_either, [self._typed(name, node, depth) for name in types], None)

    def _typed(self, name: str, node: dict[str, Any], depth: int) -> Shape | None:
        if name == "string":
            plain = _FORMATS.get(node.get("format", ""), shapes.STRING)
            return named_cell(node.get("title")) or named_time(node.get("title"), plain)
        if name == "integer":
            # Connect's converter puts the name of a type into its title.
            return named_time(node.get("title"), shapes.LONG)
        if name == "object":
            return self._object(node, depth + 1)
        if name == "array":
            items = node.get("items", True)
            is_tuple = isinstance(items, list) or "prefixItems" in node
            return shapes.list_of(JSON if is_tuple else self._of(items, depth + 1) or JSON)
        return _SCALARS.get(name)

    def _object(self, node: dict[str, Any], depth: int) -> Shape:
        if properties := node.get("properties"):
            members = ((name, self._of(child, depth)) for name, child in properties.items())
            return shapes.struct_of((name, shape) for name, shape in members if shape)
        values = [*node.get("patternProperties", {}).values()]
        if isinstance(node.get("additionalProperties"), dict):
            values.append(node["additionalProperties"])
        shape = functools.reduce(_either, [self._of(value, depth) for value in values], None)
        if shape is None:
            return JSON
        closed = shapes.map_of(shapes.STRING, shape)
        if node.get("additionalProperties", True) is not True:
            return closed
        return OpenMap("map", closed.fields, patterns=tuple(node["patternProperties"]))


def _either(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None or a == b:
        return a or b
    if JSON in (a, b):
        return JSON
    if "union" in (a.kind, b.kind) or _BRANCHES[a.kind] != _BRANCHES[b.kind]:
        return shapes.union_of(_combine(_as_union(a), _as_union(b), _either))
    if a.kind == b.kind:
        return _combined(a, b, _either)
    return {"number": shapes.DOUBLE, "string": shapes.STRING}.get(_BRANCHES[a.kind], JSON)


def _both(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None:
        return None
    if a.kind == b.kind and a.fields:
        return _combined(a, b, _both)
    looser = (JSON.kind, "union", "map", "double", "string")
    return max(a, b, key=lambda s: looser.index(s.kind) if s.kind in looser else len(looser))


def _as_union(shape: Shape) -> Shape:
    return shape if shape.kind == "union" else shapes.union_of([(_BRANCHES[shape.kind], shape)])


def _combined(a: Shape, b: Shape, how: Callable[[Shape, Shape], Shape | None]) -> Shape:
    fields = shapes.struct_of(_combine(a, b, how)).fields
    patterns = [p for each in (a, b) if isinstance(each, OpenMap) for p in each.patterns]
    return OpenMap("map", fields, patterns=tuple(patterns)) if patterns else Shape(a.kind, fields)


def _combine(
    a: Shape, b: Shape, how: Callable[[Shape, Shape], Shape | None]
) -> list[tuple[str, Shape]]:
    members = {field.source: field.shape for field in a.fields}
    for field in b.fields:
        mine = members.get(field.source)
        members[field.source] = field.shape if mine is None else how(mine, field.shape) or JSON
    return list(members.items())
