"""Recognises the rows below a CSV file's header that are no data."""

import math
import re
from collections.abc import Sequence

from tierlog_cli.input.cells import is_missing
from tierlog_cli.input.csv_layout import is_number

_TOTAL = re.compile(
    r"\W*((grand|[\w.-]+) )?((sub[- ]?)?total(s|e|es|t)?|sum(me)?|gesamt(summe)?|totaal)\W*",
    re.IGNORECASE,
)
_SUMMED_COLUMNS_MAX = 4


class OddRows:
    def __init__(self, header: list[str], sample: Sequence[list[str]]) -> None:
        """`sample` is the first rows below the header."""
        self._header = [cell.strip() for cell in header]
        self._first = True
        others = [cells for cells in sample[1:] if not self.is_header(cells)]
        self._numeric = [at for at in range(len(header)) if _holds_numbers(others, at)]
        self._sums = dict.fromkeys(self._numeric[-_SUMMED_COLUMNS_MAX:], 0.0)
        self._summed_rows = 0
        self._has_unnamed_rows = False
        self._units_show = len(others) > 1
        below = [cells for cells in sample if not self.is_header(cells)]
        self.header_is_sure = any(
            not (is_number(name) or is_missing(name))
            and (at in self._numeric or _holds_numbers(below, at))
            for at, name in enumerate(header)
        )
        """Whether it has a word above a column of numbers."""

    def is_header(self, cells: list[str]) -> bool:
        return len(cells) == len(self._header) and all(
            cell.strip() == name for cell, name in zip(cells, self._header, strict=True)
        )

    def describe(self, cells: list[str]) -> str | None:
        """What the row looks like, unless that is data. It must be given each row in turn."""
        if self.is_header(cells):
            return "the header again"
        first, self._first = self._first, False
        if first and self._units_show and self._is_units(cells):
            return "a row of units, or a second header"
        amounts = {at: _amount(cells[at]) for at in self._sums if at < len(cells)}
        if self._is_totals(cells, amounts):
            return "a row of totals"
        self._summed_rows += 1
        self._has_unnamed_rows |= not cells[0].strip()
        for at, amount in amounts.items():
            self._sums[at] += amount
        return None

    def _is_units(self, cells: list[str]) -> bool:
        """It has no number, and words above the numbers, or else nothing but dashes and gaps."""
        words = {at for at, cell in enumerate(cells) if not is_missing(cell)}
        if not self._numeric or any(map(is_number, cells)):
            return False
        return not words.isdisjoint(self._numeric) or (not words and "-" in cells)

    def _is_totals(self, cells: list[str], amounts: dict[int, float]) -> bool:
        """It says so and has only numbers besides, or it has no name and holds the sums so far."""
        label = next(filter(str.strip, cells))
        if _TOTAL.fullmatch(label):
            words = [cell for cell in cells if not is_missing(cell) and not is_number(cell)]
            if len(words) == 1 and any(map(is_number, cells)):
                return True
        hinted = "total" in label.casefold()
        if not hinted and (cells[0].strip() or self._has_unnamed_rows):
            return False
        sums = [math.isclose(amount, self._sums[at]) for at, amount in amounts.items() if amount]
        # That 1 and 2 are followed by 3 proves nothing alone.
        signs = min(self._summed_rows - 1, 2) + len(sums) + hinted
        return self._summed_rows > 1 and bool(sums) and all(sums) and signs > 2


def _holds_numbers(rows: Sequence[list[str]], at: int) -> bool:
    given = [cells[at] for cells in rows if at < len(cells) and not is_missing(cells[at])]
    words = [cell for cell in given if not is_number(cell) and not _TOTAL.fullmatch(cell)]
    return any(map(is_number, given)) and not words


def _amount(cell: str) -> float:
    try:
        return amount if math.isfinite(amount := float(cell.replace(",", "."))) else 0
    except ValueError:
        return 0
