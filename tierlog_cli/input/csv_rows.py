"""A CSV file's rows, with each cell as its text."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from tierlog_cli.input.cells import Spelling
from tierlog_cli.input.csv_escapes import csv_lines
from tierlog_cli.input.csv_header import is_named, stands_out
from tierlog_cli.input.csv_layout import find_layout
from tierlog_cli.input.fields import Fields, Note, listed
from tierlog_cli.input.odd_rows import OddRows
from tierlog_cli.input.records import Row
from tierlog_cli.input.text import LINE_CHARS_MAX, BadLine, Lines, Text, bare
from tierlog_cli.output import counted

SAMPLE_LINES_MAX = 100
UNNAMED = re.compile(r"column_[0-9]+")
"""What a column without a name is called."""
_SAMPLE_CHARS_MAX = 1 << 20
_SAMPLE_PAUSE_SECONDS = 1.0
_NOTES_MAX = 10

_Cells = tuple[int, list[str]]
"""A row, after the line that it starts on."""


@dataclass(frozen=True, slots=True)
class CsvOptions:
    delimiter: str | None = None
    header_line: int | None = None
    columns: list[str] | None = None
    """The names, for a file that has no header."""
    odd_rows: str | None = None
    """What to do with a row that looks like no data: `keep` it or `skip` it. By default, stop."""
    escape: str | None = None
    """What comes before a quote in a quoted cell: a `backslash`, or as a rule another `quote`."""


def read_csv(
    text: Text, options: CsvOptions, known_names: Collection[str], spelling: Spelling, note: Note
) -> Iterator[Row]:
    csv.field_size_limit(LINE_CHARS_MAX)
    lines = csv_lines(text, options.escape)
    header_line = 1 if options.columns else options.header_line
    sample, failure = _sample(lines, header_line or 1)
    layout = find_layout(list(map(bare, sample)), options.delimiter, header_line)
    if layout is None:
        if failure:
            raise failure
        return
    delimiter, line = layout
    spelling.comma_is_likely = delimiter == ";"
    if any(bare(title).strip(delimiter + " ") for title in sample[: line - 1]):
        note(f"The header is on line {line}; the lines above it are left out.")
    sample = sample[line - 1 :]
    first = _rows(sample, line, delimiter, sample[0], lambda _: None)
    rows = _rows(itertools.chain(sample, _rest(lines, failure)), line, delimiter, sample[0], note)
    if (header := options.columns) is None:
        next(first, None)
        line, header = next(rows, (line, []))
    names, below = _column_names(header, line), _readable(first)
    odd = OddRows(header, below)
    if not (header_line or odd.header_is_sure or is_named(names, known_names)):
        shown = listed(filter(None, names))
        if not stands_out(names, [cells for cells in below if not odd.is_header(cells)]):
            raise BadLine(
                line,
                f"{shown} could be the header or the first record: give --header-line {line} "
                "if it is the header, and else name the --columns",
            )
        note(f"Line {line} is taken for the header: {shown}. If it is none, give --columns.")
    for line, cells in rows if options.odd_rows == "keep" else _data(rows, odd, options, note):
        yield Row(line, _fields(names, cells, line))


def _sample(lines: Lines, first_line: int) -> tuple[list[str], BadLine | None]:
    """A bad line is held back, so that the rows before it are stored, as they would be later."""
    sample: list[str] = []
    count = chars = 0
    try:
        for line in lines:
            sample.append(line)
            if lines.number >= first_line and line.strip(",;\t| \r\n"):
                count, chars = count + 1, chars + len(line)
            if count >= SAMPLE_LINES_MAX or chars >= _SAMPLE_CHARS_MAX:
                break
            if count > 1 and lines.is_paused(_SAMPLE_PAUSE_SECONDS):
                break
    except BadLine as failure:
        return sample, failure
    return sample, None


def _rest(lines: Lines, failure: BadLine | None) -> Iterator[str]:
    if failure:
        raise failure
    yield from lines


def _rows(
    texts: Iterable[str], first_line: int, delimiter: str, header: str, note: Note
) -> Iterator[_Cells]:
    """Those that are not blank."""
    spaced = 0 < header.count(delimiter) == header.count(f"{delimiter} ")
    line, empty = first_line, 0

    def unmarked() -> Iterator[str]:
        """Each of several joined files may start with a byte order mark."""
        for number, text in enumerate(texts, first_line):
            yield text.lstrip("\ufeff") if number == line else text

    reader = csv.reader(unmarked(), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            elif len(cells) > 1 or cells == [""]:
                empty += 1
            line = first_line + reader.line_num
    except csv.Error as error:
        cause = "a quote is not closed" if "end of data" in str(error) else f"bad CSV: {error}"
        if "expected after" in cause:
            cause += '. If the file writes a quote as \\", give --escape backslash'
        raise BadLine(line, cause) from None
    if empty:
        note(f"Left out {counted(empty, 'row')} with only empty cells.")


def _readable(rows: Iterator[_Cells]) -> list[list[str]]:
    """A sample may end inside a row. Any real fault shows when the rows are read for good."""
    found = []
    with contextlib.suppress(BadLine):
        for _, cells in rows:
            found.append(cells)
    return found


def _data(
    rows: Iterator[_Cells], odd: OddRows, options: CsvOptions, note: Note
) -> Iterator[_Cells]:
    skipped = 0
    for line, cells in rows:
        if (looks := odd.describe(cells)) is None:
            yield line, cells
        elif options.odd_rows == "skip" or (odd.header_is_sure and odd.is_header(cells)):
            if (skipped := skipped + 1) <= _NOTES_MAX:
                note(f"Line {line} is left out, as {looks}.")
        else:
            raise BadLine(line, f"this looks like {looks}: give --odd-rows skip, or keep")
    if skipped > _NOTES_MAX:
        note(f"So are {skipped - _NOTES_MAX:,} more.")


def _column_names(header: list[str], line: int) -> list[str]:
    names = [cell.strip() for cell in header]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise BadLine(line, f"the header has the column {name!r} {count} times")
    return names


def _fields(names: list[str], cells: list[str], line: int) -> Fields:
    if any(names[len(cells) :]) or any(cells[len(names) :]):
        raise BadLine(line, f"the header has {len(names)} columns, and this row {len(cells)}")
    if all(names):
        return dict(zip(names, cells, strict=False))
    fields = {}
    for number, (name, cell) in enumerate(zip(names, cells, strict=False), 1):
        if name:
            fields[name] = cell
        elif cell.strip():
            # Past the last name, text is a sign that the row has slipped.
            if not any(names[number:]) or f"column_{number}" in names:
                raise BadLine(line, f"column {number} has text, but no name in the header")
            fields[f"column_{number}"] = cell
    return fields
