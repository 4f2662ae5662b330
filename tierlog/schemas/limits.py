"""Bounds on schemas and values, which are users' input."""

import re
from typing import Any

import msgspec

from tierlog.schemas.errors import BadField, InvalidSchema, Misfit

SCHEMA_BYTES_MAX = 256 << 10
REFERENCES_MAX = 100
"""The schemas that one schema uses, directly or not."""
SCHEMA_DEPTH_MAX = 32
"""Types within types."""
SCHEMA_STEPS_MAX = 20_000
"""Types in a schema, counted once for each place that uses them."""
NAME_BYTES_MAX = 1024
"""Of an event type or an enum's symbol. Each row that uses one holds a copy of it."""
COLUMNS_MAX = 2000
"""Fields in a topic's `data`, nested ones included."""
TOPIC_SCHEMAS_MAX = 1000
TOPIC_SCHEMA_BYTES_MAX = 16 << 20
DEFAULT_BYTES_MAX = 2 << 20
"""The defaults of an Avro schema, each counted again in those that enclose it."""
UNKNOWN_IDS_MAX = 256
"""Remembered for a topic: schemas that its records name, and that it lacks."""
JSON_DEPTH_MAX = 100
CELLS_MAX = 4_000_000
"""In one record. An element of a list takes a cell in each of its columns, even if it is empty."""
CELL_BYTES = 16


class Cells:
    """What one record may still take, and why each of the fields that it left null is so."""

    __slots__ = ("_left", "_limit", "problems")

    def __init__(self, limit: int = CELLS_MAX) -> None:
        self._left = self._limit = limit
        self.problems: dict[str, BadField] = {}

    def refilled(self) -> "Cells":
        """For another pass over the same record."""
        self._left = self._limit
        return self

    def take(self, count: int) -> None:
        self._left -= count
        if self._left < 0:
            raise Misfit(f"the record has more than {self._limit} values")


class Steps:
    """Stops a walk over a schema whose named types multiply as they are written out."""

    def __init__(self) -> None:
        self._taken = 0

    def take(self, depth: int) -> None:
        self._taken += 1
        if depth > SCHEMA_DEPTH_MAX:
            raise InvalidSchema(f"the schema nests types more than {SCHEMA_DEPTH_MAX} deep")
        if self._taken > SCHEMA_STEPS_MAX:
            raise InvalidSchema(f"written out, the schema has more than {SCHEMA_STEPS_MAX} types")


def checked_name(name: str) -> str:
    if len(name.encode()) > NAME_BYTES_MAX:
        raise InvalidSchema(f"a title, a type's name or a symbol has over {NAME_BYTES_MAX} bytes")
    return name


def symbol_cells(symbol: str) -> int:
    """What an enum's symbol takes besides its own cell: one byte of a value can name a long one."""
    return len(symbol.encode()) // CELL_BYTES


def nests_too_deep(document: object) -> bool:
    level = [document]
    for _ in range(JSON_DEPTH_MAX + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return False
    return True


def load_schema_json(text: str) -> Any:
    try:
        document = msgspec.json.decode(text)
        if not nests_too_deep(document):
            return document
    except msgspec.DecodeError as error:
        raise InvalidSchema(f"the schema is not JSON: {_with_line(error, text)}") from None
    except RecursionError:
        pass
    raise InvalidSchema(f"the schema's JSON nests more than {JSON_DEPTH_MAX} deep")


def _with_line(error: msgspec.DecodeError, text: str) -> str:
    def line(found: re.Match[str]) -> str:
        before = text.encode()[: int(found[1]) + 1]
        return f"(line {len(before.splitlines())})"

    return re.sub(r"\(byte ([0-9]+)\)", line, str(error))
