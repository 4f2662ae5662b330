"""Move a decoded value from the shape of its own schema into the topic's columns, by its plan."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

from tierlog.schemas import times
from tierlog.schemas.errors import BadField, OutOfRange
from tierlog.schemas.limits import CELL_BYTES, Cells
from tierlog.schemas.parsed import INT32, INT64, lenient, member_path
from tierlog.schemas.plans import ITSELF, Cast, Move, Plan
from tierlog.schemas.shapes import FLOATING, Shape, count_fields
from tierlog.schemas.text_cells import TextCell, cell_parser

Fit = Callable[[Any, Cells], Any]
"""Takes a value that is not null."""


def fitter(plan: Plan, column: Shape, path: str = "") -> Fit | None:
    """None if values need no change."""
    if column.repeats:
        return _items(plan, column, path)
    if isinstance(plan, list):
        return _members(plan, column, path)
    return None if plan is None else lenient(caster(plan), path)


def caster(cast: Cast) -> Fit:
    own, kind = cast.own, cast.kind
    if kind in ("string", "binary"):
        return _as_text if kind == "string" else lambda text, _: text.encode()
    if isinstance(own, TextCell):
        return _parsing(cell_parser(kind))
    if isinstance(own, times.Time) and not own.unit:
        return _parsing(times.parse_date if kind == "date" else times.parse_timestamp)
    multiplier, divisor = scaling(cast)
    finish: Callable[[int], int | float] = times.checked_micros
    if kind in FLOATING:
        finish = float
    elif kind in ("int", "long"):
        finish = _within(INT32 if kind == "int" else INT64)
    elif kind == "date":
        finish = times.checked_days
    return lambda value, _: finish(value * multiplier // divisor)


def scaling(cast: Cast) -> tuple[int, int]:
    """What a number is multiplied and then divided by."""
    if not isinstance(cast.own, times.Time):
        return 1, 1
    unit = cast.unit or ("days" if cast.kind == "date" else "micros")
    return Fraction(times.UNIT_NANOS[cast.own.unit], times.UNIT_NANOS[unit]).as_integer_ratio()


def _as_text(data: bytes, _: Cells) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise OutOfRange("the bytes are not UTF-8") from None


def _parsing(parse: Callable[[str], object]) -> Fit:
    def parse_text(text: str, _: Cells) -> object:
        try:
            return parse(text)
        except BadField as error:
            # To its schema it is a string, so "infinity" is a valid value.
            raise OutOfRange(str(error)) from None

    return parse_text


def _within(allowed: range) -> Callable[[int], int]:
    def check(number: int) -> int:
        if number not in allowed:
            raise OutOfRange("the number is too large for its column")
        return number

    return check


def _no_column(_: Any, __: Cells) -> None:
    raise OutOfRange("the topic has no column for it")


def _members(moves: list[Move], column: Shape, path: str) -> Fit | None:
    shapes = {field.name: field.shape for field in column.fields}
    steps: list[tuple[str | None, Any, str, Fit | None]] = []
    for source, name, plan, default in (move for move in moves if move.column != ""):
        inner = member_path(path, source or name or "")
        fit = fitter(plan, shapes[name], inner) if name else lenient(_no_column, inner)
        steps.append((source, default, name or "", fit))
    if steps and steps[0][0] == ITSELF:
        _, _, branch, fit = steps[0]
        return lambda value, cells: {branch: value if fit is None else fit(value, cells)}
    if moves and sum(source == name and not fit for source, _, name, fit in steps) == len(moves):
        return None
    default_cells = sum(len(str(move.default)) // CELL_BYTES for move in moves)

    def fit_members(value: dict[str, Any], cells: Cells) -> dict[str, Any]:
        cells.take(default_cells)
        row = {}
        for source, default, name, fit in steps:
            if (item := default if source is None else value.get(source)) is not None:
                row[name] = item if fit is None else fit(item, cells)
        return row

    return fit_members


def _items(plan: Plan, column: Shape, path: str) -> Fit:
    fit, width = fitter(plan, column.fields[-1].shape, path), count_fields(column)

    def fit_list(items: Any, cells: Cells) -> list[Any]:
        cells.take(len(items) * width)
        return [item if fit is None or item is None else fit(item, cells) for item in items]

    def fit_map(items: dict[Any, Any], cells: Cells) -> list[tuple[Any, Any]]:
        return list(zip(items, fit_list(items.values(), cells), strict=True))

    return fit_list if column.kind == "list" else fit_map
