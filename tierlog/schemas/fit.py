"""Move a decoded value from the shape of its own schema into the topic's columns."""

from collections.abc import Callable
from typing import Any

from tierlog.errors import Corrupt
from tierlog.schemas.limits import Cells
from tierlog.schemas.merge import find_column
from tierlog.schemas.shapes import Shape, count_fields

Fit = Callable[[Any, Cells], Any]
"""Takes a value that is not null."""


def fitter(own: Shape, column: Shape) -> Fit | None:
    """None if values need no change. `own` must have been merged into `column`."""
    if own.has_members:
        return _members(own, column)
    if own.repeats:
        return _items(own, column)
    if own.kind in ("int", "long") and column.kind == "double":
        return lambda value, _: float(value)
    return None


def _members(own: Shape, column: Shape) -> Fit | None:
    moves: dict[str, tuple[str, Fit | None]] = {}
    for member in own.fields:
        index = find_column(column.fields, member)
        if index is None:
            raise Corrupt(f"the topic's columns have no place for the field {member.source!r}")
        target = column.fields[index]
        moves[member.source] = target.name, fitter(member.shape, target.shape)
    if all(move == (source, None) for source, move in moves.items()):
        return None

    def fit_members(value: dict[str, Any], cells: Cells) -> dict[str, Any]:
        row = {}
        for source, item in value.items():
            name, fit = moves[source]
            row[name] = item if fit is None or item is None else fit(item, cells)
        return row

    return fit_members


def _items(own: Shape, column: Shape) -> Fit:
    fit, width = fitter(own.fields[-1].shape, column.fields[-1].shape), count_fields(column)

    def fit_list(items: Any, cells: Cells) -> list[Any]:
        cells.take(len(items) * width)
        return [item if fit is None or item is None else fit(item, cells) for item in items]

    def fit_map(items: dict[Any, Any], cells: Cells) -> list[tuple[Any, Any]]:
        return list(zip(items, fit_list(items.values(), cells), strict=True))

    return fit_list if own.kind == "list" else fit_map
