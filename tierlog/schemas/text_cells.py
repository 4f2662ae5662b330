"""Strings that a JSON Schema says hold another type, as the cells of a CSV file do."""

import math
import re
from collections.abc import Callable

from tierlog.schemas.errors import BadField
from tierlog.schemas.parsed import INT64
from tierlog.schemas.shapes import Kind, Shape
from tierlog.schemas.spelling import INTEGER, MISSING, NUMBER, TRUTH
from tierlog.schemas.times import Time, parse_date, parse_timestamp

TITLES: dict[Kind, str] = {
    "boolean": "tierlog.text.Boolean",
    "long": "tierlog.text.Integer",
    "double": "tierlog.text.Number",
    "date": "tierlog.text.Date",
    "timestamp": "tierlog.text.Timestamp",
    "local_timestamp": "tierlog.text.LocalTimestamp",
}
_KINDS = {title: kind for kind, title in TITLES.items()}
_TRUTH, _INTEGER, _NUMBER = map(re.compile, (TRUTH, INTEGER, NUMBER))
_INTEGER_CHARS_MAX = 20


class TextCell(Time, frozen=True):
    """It gets its column as a time that is written as text does. It may also be missing."""

    def fills(self, column: Shape) -> bool:
        """Another version of the schema may have widened the column."""
        return column.kind == self.real or (self.real, column.kind) == ("long", "double")


def named_cell(title: object) -> Shape | None:
    kind = _KINDS.get(title) if isinstance(title, str) else None
    return TextCell("string", real=kind) if kind else None


def cell_parser(kind: Kind) -> Callable[[str], object]:
    """The function gives None for a missing value, and raises BadField."""
    parse = _PARSERS[kind]
    return lambda text: None if text.isascii() and text.lower() in MISSING else parse(text)


def _truth(text: str) -> bool:
    if not (text.isascii() and _TRUTH.fullmatch(text)):
        raise BadField("expected true or false")
    return text.lower() == "true"


def _integer(text: str) -> int:
    if len(text) > _INTEGER_CHARS_MAX or not _INTEGER.fullmatch(text) or int(text) not in INT64:
        raise BadField("expected an integer of 64 bits, without a zero or a plus in front")
    return int(text)


def _number(text: str) -> float:
    if not _NUMBER.fullmatch(text) or math.isinf(number := float(text)):
        raise BadField("expected a number, such as -1.5")
    return number


_PARSERS: dict[Kind, Callable[[str], object]] = {
    "boolean": _truth,
    "long": _integer,
    "double": _number,
    "date": parse_date,
    "timestamp": parse_timestamp,
    "local_timestamp": parse_timestamp,
}
