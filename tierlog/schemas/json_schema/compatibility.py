"""Whether one JSON Schema accepts all that another allows.

The general question has no practical answer, so this compares the two keyword by keyword. It takes
a writer to send only the properties that its schema names: adding an optional one is compatible.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from tierlog.schemas.json_schema.bundle import Node
from tierlog.schemas.json_schema.shape import declared_types
from tierlog.schemas.limits import Steps

_COUNTS = ("Length", "Items", "Properties", "Contains")
_MUST_MATCH = (
    "pattern", "format", "uniqueItems", "not", "if", "then", "else", "contains", "propertyNames",
    "dependencies", "dependentRequired", "dependentSchemas", "prefixItems", "additionalItems",
    "unevaluatedItems", "unevaluatedProperties",
)  # fmt: skip


class Comparison:
    def __init__(self, reader_targets: list[Node], writer_targets: list[Node]) -> None:
        self._reader, self._writer = reader_targets, writer_targets
        self._steps = Steps()
        self._open: list[tuple[int, int]] = []

    def problems(self, reader: Node, writer: Node, path: str = "#") -> list[str]:
        pair = id(reader), id(writer)
        if pair in self._open or reader is True or writer is False:
            return []
        if reader is False:
            return [f"{path}: the reader forbids it"]
        self._open.append(pair)
        mine, theirs = self._flatten(reader, self._reader), self._flatten(writer, self._writer)
        found = list(self._compare(mine, theirs, path))
        self._open.pop()
        return found

    def _compare(self, reader: dict[str, Any], writer: dict[str, Any], path: str) -> Iterator[str]:
        if choices := _choices(writer):
            for choice in choices:
                yield from self._compare(reader, self._flatten(choice, self._writer), path)
        elif choices := _choices(reader):
            attempts = []
            for choice in choices:
                attempts.append(
                    list(self._compare(self._flatten(choice, self._reader), writer, path))
                )
                if not attempts[-1]:
                    return
            yield f"{path}: none of the reader's choices fits ({min(attempts, key=len)[0]})"
        else:
            yield from (f"{path}: {problem}" for problem in _narrowings(reader, writer))
            yield from self._inner_problems(reader, writer, path)

    def _inner_problems(
        self, reader: dict[str, Any], writer: dict[str, Any], path: str
    ) -> Iterator[str]:
        for keyword in _MUST_MATCH:
            if reader.get(keyword) and not self._same(reader[keyword], writer.get(keyword)):
                yield f"{path}: the reader adds or changes {keyword}"
        others = reader.get("additionalProperties", True)
        for keyword in ("properties", "patternProperties"):
            for name, theirs in writer.get(keyword, {}).items():
                mine = reader.get(keyword, {}).get(name, others)
                yield from self.problems(mine, theirs, f"{path}/{name}")
        for keyword in ("additionalProperties", "items"):
            mine, theirs = reader.get(keyword, True), writer.get(keyword, True)
            if not isinstance(mine, list) and not isinstance(theirs, list):
                yield from self.problems(mine, theirs, f"{path}/{keyword}")
            elif mine is not True and not self._same(mine, theirs):
                yield f"{path}: the reader changes the items of a tuple"

    def _same(self, mine: Any, theirs: Any) -> bool:
        if isinstance(mine, list) and isinstance(theirs, list):
            return len(mine) == len(theirs) and all(map(self._same, mine, theirs))
        if not isinstance(mine, dict) or not isinstance(theirs, dict):
            return bool(mine == theirs)
        if type(mine.get("$ref")) is int and type(theirs.get("$ref")) is int:
            return not self.problems(mine, theirs)
        return mine.keys() == theirs.keys() and all(self._same(mine[k], theirs[k]) for k in mine)

    def _flatten(self, node: Node, targets: list[Node]) -> dict[str, Any]:
        """Fold `$ref` and `allOf` into the node."""
        self._steps.take(0)
        if isinstance(node, bool):
            return {} if node else {"enum": []}
        flat = {
            keyword: value for keyword, value in node.items() if keyword not in ("$ref", "allOf")
        }
        parts = [*node.get("allOf", ()), *([targets[node["$ref"]]] if "$ref" in node else ())]
        for part in parts:
            for keyword, value in self._flatten(part, targets).items():
                if keyword == "required":
                    flat[keyword] = list(dict.fromkeys([*flat.get(keyword, ()), *value]))
                elif keyword == "properties":
                    mine = flat.get(keyword, {})
                    shared = {
                        name: {"allOf": [mine[name], value[name]]} for name in mine if name in value
                    }
                    flat[keyword] = value | mine | shared
                else:
                    flat.setdefault(keyword, value)
        return flat


def _choices(node: dict[str, Any]) -> list[Node]:
    """The node once for each of its alternatives."""
    for keyword in ("oneOf", "anyOf"):
        if keyword in node:
            rest = {other: value for other, value in node.items() if other != keyword}
            return [{"allOf": [choice, rest]} for choice in node[keyword]]
    types = node.get("type")
    return [node | {"type": name} for name in types] if isinstance(types, list) else []


def _narrowings(reader: dict[str, Any], writer: dict[str, Any]) -> Iterator[str]:
    accepted = declared_types(reader)
    if accepted is not None:
        written = declared_types(writer)
        for name in ["any value"] if written is None else written:
            if name not in accepted and not (name == "integer" and "number" in accepted):
                yield f"{' or '.join(accepted)} cannot read {name}"
    allowed, sent = _constants(reader), _constants(writer)
    if allowed is not None and (sent is None or any(value not in allowed for value in sent)):
        yield "the reader allows fewer values"
    for name in reader.get("required", ()):
        if name not in writer.get("required", ()):
            yield f"the reader requires {name!r}, which the writer may leave out"
    bounds = [("minimum", "exclusiveMinimum", 1), ("maximum", "exclusiveMaximum", -1)]
    bounds += [
        (end + what, "", sign) for what in _COUNTS for end, sign in (("min", 1), ("max", -1))
    ]
    for bound in bounds:
        if _tightness(reader, *bound) > _tightness(writer, *bound):
            yield f"the reader has a tighter {bound[0]}"
    if "multipleOf" in reader:
        step = writer.get("multipleOf")
        if step is None or Fraction(str(step)) % Fraction(str(reader["multipleOf"])):
            yield "the reader has a tighter multipleOf"


def _constants(node: dict[str, Any]) -> list[Any] | None:
    return [node["const"]] if "const" in node else node.get("enum")


def _tightness(
    node: dict[str, Any], inclusive: str, exclusive: str, sign: int
) -> tuple[float, bool]:
    bounds = [(sign * node[k], k == exclusive) for k in (inclusive, exclusive) if k in node]
    return max(bounds, default=(float("-inf"), False))
