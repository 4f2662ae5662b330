"""Proposes a JSON Schema that accepts some values, and gives them good columns.

They are only a sample, so it requires no property and forbids none.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tierlog.schemas.errors import BadField
from tierlog.schemas.json_schema.shape import type_name
from tierlog.schemas.limits import COLUMNS_MAX
from tierlog.schemas.parsed import INT64
from tierlog.schemas.shapes import Kind
from tierlog.schemas.spelling import INTEGER
from tierlog.schemas.text_cells import TITLES, cell_parser

Node = dict[str, Any]

_DEPTH_MAX = 12
"""Deeper values stay JSON. Each level may take two of a column's, for a choice of types."""
_FIELDS_MAX = COLUMNS_MAX * 3 // 4
"""This leaves room for later versions."""
_RARE_NAMES_MAX = 100
_EXACT_IN_A_DOUBLE = range(-(2**53), 2**53 + 1)
_DATA_AS_NAME = re.compile(r"[-+]?[0-9][0-9.:/TZ -]*|[0-9a-fA-F-]{24,}|.+@.+\..+|\w+://.*")
_INTEGER = re.compile(INTEGER)
_DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = r"[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}([.,][0-9]+)?)?"
_FORMATS: dict[str, tuple[Kind, re.Pattern[str]]] = {
    "date": ("date", re.compile(_DAY)),
    "date-time": (
        "timestamp",
        re.compile(_DAY + r"T([01].|2[0-3]):..:[0-5].(\.[0-9]+)?(Z|[+-][0-9]{2}:[0-9]{2})"),
    ),
}
_TIME_CELLS: dict[Kind, re.Pattern[str]] = {
    "date": re.compile(_DAY),
    "timestamp": re.compile(rf"{_DAY}{_CLOCK} ?[-+A-Z].*"),
    "local_timestamp": re.compile(f"{_DAY}({_CLOCK})?"),
}


def infer_schema(values: Sequence[Any], note: Callable[[str], None]) -> Node:
    """`note` is told of each field that gets a poorer column than a user may expect."""
    is_table = all(
        isinstance(row, dict) and all(isinstance(cell, str) for cell in row.values())
        for row in values
    )
    node = _Inference(is_table, note).describe(values, ())
    return {"$schema": "http://json-schema.org/draft-07/schema#", **node}


class _Inference:
    def __init__(self, is_table: bool, note: Callable[[str], None]) -> None:
        """In a table all is text. Elsewhere, digits in quotes are meant as text."""
        self._is_table = is_table
        self._note = note
        self._fields_left = _FIELDS_MAX

    def describe(self, values: Sequence[Any], path: tuple[str, ...]) -> Node:
        by_type: dict[str, list[Any]] = defaultdict(list)
        for value in values:
            by_type[type_name(value)].append(value)
        integers = by_type.get("integer", [])
        fitting = _EXACT_IN_A_DOUBLE if "number" in by_type else INT64
        if any(number not in fitting for number in integers):
            self._remark(path, "has numbers that no column holds exactly, so it stays JSON text")
            return {}
        if "number" in by_type and integers:
            del by_type["integer"]
        types = sorted(by_type.keys() - {"null"})
        if not types or len(path) >= _DEPTH_MAX:
            return {}
        if len(types) > 1:
            self._remark(path, f"has the types {' and '.join(types)}, and gets a column for each")
        self._fields_left -= len(types)
        types += ["null"] * ("null" in by_type)
        node: Node = {"type": types if len(types) > 1 else types[0]}
        if "string" in types:
            node |= self._text(set(by_type["string"]), is_alone=set(types) <= {"string", "null"})
        if "array" in types:
            items = [item for array in by_type["array"] for item in array]
            node["items"] = self.describe(items, (*path, "[]"))
        if "object" in types:
            node |= self._object(by_type["object"], path)
        return node

    def _object(self, objects: list[Node], path: tuple[str, ...]) -> Node:
        members: dict[str, list[Any]] = defaultdict(list)
        for each in objects:
            for name, value in each.items():
                members[name].append(value)
        if path and _is_map(members, len(objects)):
            values = [value for each in members.values() for value in each]
            return {"additionalProperties": self.describe(values, (*path, "*"))}
        properties, blank, crowded = {}, [], 0
        for name in sorted(members, key=lambda name: -len(members[name])):
            if all(value is None for value in members[name]):
                blank.append(name)
            elif self._fields_left <= 0:
                crowded += 1
            else:
                self._fields_left -= 1
                properties[name] = self.describe(members[name], (*path, name))
                self._fields_left += bool(properties[name])
        for name in blank:
            self._remark((*path, name), "is always null, so it is left out until it has a type")
        if crowded:
            self._remark(path, f"has {crowded:,} more fields than there is room for")
        # Without properties, an object stays JSON text.
        ordered = {name: properties[name] for name in members if name in properties}
        return {"properties": ordered} if ordered else {}

    def _text(self, texts: set[str], is_alone: bool) -> Node:
        for name, (kind, pattern) in _FORMATS.items():
            if all(map(pattern.fullmatch, texts)) and _present(texts, kind):
                return {"format": name}
        for kind in TITLES if is_alone else ():
            if (present := _present(texts, kind)) and self._is_meant_as(present, kind):
                return {"title": TITLES[kind]}
        return {}

    def _is_meant_as(self, texts: list[str], kind: Kind) -> bool:
        if kind in _TIME_CELLS:
            return all(map(_TIME_CELLS[kind].fullmatch, texts))
        integers = filter(_INTEGER.fullmatch, texts if kind == "double" else ())
        return self._is_table and all(int(text) in _EXACT_IN_A_DOUBLE for text in integers)

    def _remark(self, path: tuple[str, ...], text: str) -> None:
        self._note(f"{repr('.'.join(path)) if path else 'The value'} {text}.")


def _present(texts: set[str], kind: Kind) -> list[str]:
    """Those that are not missing values, if all of them are of this kind."""
    parse = cell_parser(kind)
    try:
        return [text for text in texts if parse(text) is not None]
    except BadField:
        return []


def _is_map(members: dict[str, list[Any]], object_count: int) -> bool:
    """Its names are data, such as ids: they look so, or many are rare and their values alike."""
    if members and all(map(_DATA_AS_NAME.fullmatch, members)):
        return True
    if len(members) > _FIELDS_MAX:
        return True
    rare = [values for values in members.values() if 20 * len(values) <= object_count]
    types = {type_name(each) for values in members.values() for each in values} - {"null"}
    return len(rare) > max(_RARE_NAMES_MAX, len(members) // 2) and (
        len(types) == 1 or types == {"integer", "number"}
    )
