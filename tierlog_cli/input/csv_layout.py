"""Finds a CSV file's delimiter and header from its first lines, or says why it cannot."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tierlog_cli.input.text import BadLine

DELIMITERS = ",;\t|"
_NUMBER = re.compile(
    r"[-+(\u2212]?[$€£¥]?[-+]?\.?[0-9][0-9.,:/ '\xa0\u202fT+-]*([eE][-+]?[0-9]+|Z|[%)$€£¥])?"
)
_NO_NAME = re.compile(
    r"true|false|[^@\s]+@[^@\s.]+\.\S+|https?://\S+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    re.IGNORECASE,
)


class Layout(NamedTuple):
    delimiter: str
    header_line: int


class _Row(NamedTuple):
    line: int
    cells: list[str]
    after_blank: bool

    @property
    def used(self) -> int:
        """Its width without the empty cells that a spreadsheet pads it with."""
        return max(index for index, cell in enumerate(self.cells, 1) if cell.strip())


class _Table(NamedTuple):
    """The first lines as one delimiter reads them."""

    delimiter: str
    titles: list[_Row]
    rows: list[_Row]
    """From the header on."""
    regular_rows: int


def find_layout(
    sample: Sequence[str], delimiter: str | None, header_line: int | None
) -> Layout | None:
    """None if the sample is blank."""
    if hint := re.fullmatch(r'"?sep=(.)"?', sample[0] if sample else "", re.IGNORECASE):
        delimiter, sample = delimiter or hint[1], ["", *sample[1:]]
    if header_line:
        sample = [line if number >= header_line else "" for number, line in enumerate(sample, 1)]
    readings = {each: _rows(sample, each) for each in delimiter or DELIMITERS}
    if not all(readings.values()):
        return None
    tables = [table for each, rows in readings.items() if (table := _table(each, rows))]
    if tables:
        table = _best(tables)
    else:
        single = delimiter or ","
        table = _Table(single, [], readings[single], 0)
        _check_one_column(readings)
    if not header_line:
        _check_header(table)
    return Layout(table.delimiter, header_line or table.rows[0].line)


def _rows(sample: Sequence[str], delimiter: str) -> list[_Row]:
    reader = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
    rows, line, after_blank = [], 1, False
    try:
        for cells in reader:
            blank = not "".join(cells).strip()
            if not blank:
                rows.append(_Row(line, cells, after_blank))
            line, after_blank = reader.line_num + 1, blank
    except csv.Error as error:
        if not rows:
            raise BadLine(line, f"this is not CSV: {error}") from None
    return rows


def _table(delimiter: str, rows: list[_Row]) -> _Table | None:
    """None unless the delimiter gives most rows the same number of columns."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    if not widths:
        return None
    width, count = widths.most_common(1)[0]
    used = max(row.used for row in rows if len(row.cells) == width)
    start = next(index for index, row in enumerate(rows) if row.used >= used)
    if start and (count == 1 or 2 * count <= len(rows) - start):
        return None
    return _Table(delimiter, rows[:start], rows[start:], count)


def _best(tables: list[_Table]) -> _Table:
    best, *others = sorted(tables, key=lambda table: -table.regular_rows)
    for other in others:
        mostly_regular = other.regular_rows > max(1, len(other.rows) // 2)
        plausible = mostly_regular and other.rows[0].line < best.rows[0].line
        if plausible or other.regular_rows == best.regular_rows:
            raise BadLine(
                best.rows[0].line,
                f"both {best.delimiter!r} and {other.delimiter!r} could separate the columns: "
                "name one with --delimiter",
            )
    return best


def _check_header(table: _Table) -> None:
    """A wrong header would silently lose a record and misname every field."""
    header, *body = table.rows
    for at, cell in enumerate(header.cells):
        below = [row.cells[at] for row in body if at < len(row.cells) and row.cells != header.cells]
        if _is_data(cell.strip(), below):
            raise BadLine(
                header.line,
                f"{cell.strip()[:40]!r} looks like data, not a column's name: name the header's "
                "line with --header-line, or if there is none the --columns",
            )
    wide = [title for title in table.titles if title.used > 1 and title.cells[0][:1] != "#"]
    if wide and not any(row.after_blank for row in (*table.titles, header) if row > wide[-1]):
        raise _two_headers(wide[-1], header)
    if len(body) > 1 and body[0].after_blank and not body[1].after_blank and _heads(body):
        raise _two_headers(header, body[0])


def _check_one_column(readings: dict[str, list[_Row]]) -> None:
    """Rows of uneven length must not pass for a single column."""
    for delimiter, rows in readings.items():
        if delimiter != "," and len(readings) > 1 and len(rows[0].cells) > 1:
            raise BadLine(rows[0].line, "the columns are uneven: name the --delimiter")


def _is_data(cell: str, below: list[str]) -> bool:
    """It is no kind of name, or the column goes on with values like it."""
    if is_value(cell):
        return True
    forms = {re.sub("[0-9]+", "0", each.strip()) for each in below}
    return bool(cell) and re.sub("[0-9]+", "0", cell) in forms


def _heads(rows: list[_Row]) -> bool:
    """Whether the first row could be the header of the others."""
    first, *others = rows
    if any(map(is_number, first.cells)):
        return False
    return len(first.cells) == 1 or any(is_number(cell) for row in others for cell in row.cells)


def _two_headers(first: _Row, second: _Row) -> BadLine:
    return BadLine(
        first.line, f"this or line {second.line} could be the header: name it with --header-line"
    )


def is_value(cell: str) -> bool:
    """Whether it has a form that no column's name has."""
    return is_number(cell) or bool(_NO_NAME.fullmatch(cell))


def is_number(cell: str) -> bool:
    """Also an amount, a date or a time."""
    return bool(_NUMBER.fullmatch(cell.strip()))
