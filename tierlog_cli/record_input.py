"""Turns lines, JSON Lines and CSV into records."""

import csv
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from tierlog_cli.csv_layout import find_layout
from tierlog_cli.text_input import LINE_CHARS_MAX, BadLine, Lines

SAMPLE_LINES_MAX = 100
_SAMPLE_CHARS_MAX = 1 << 20
_SAMPLE_PAUSE_SECONDS = 1.0
_NAMES_SHOWN_MAX = 20

_any_json = msgspec.json.Decoder(msgspec.Raw)
_json_object = msgspec.json.Decoder(dict[str, msgspec.Raw])


class InputRecord(NamedTuple):
    line: int
    key: bytes | None
    value: bytes


def read_lines(lines: Lines) -> Iterator[InputRecord]:
    encoding = "latin-1" if lines.raw else "utf-8"
    for line in lines:
        if line:
            yield InputRecord(lines.number, None, line.encode(encoding))


def read_json_lines(lines: Lines, key_field: str | None) -> Iterator[InputRecord]:
    """The value is the line as it was written, so that no number loses a digit."""
    for line in lines:
        if not (value := line.strip().encode()):
            continue
        try:
            _any_json.decode(value)
            key = None if key_field is None else _json_key(value, key_field, lines.number)
        except (msgspec.DecodeError, RecursionError) as error:
            cause = f"it is not one whole JSON value ({error})"
            if value.startswith(b"["):
                cause += ". To make lines of an array, pipe it through jq -c '.[]'"
            raise BadLine(lines.number, cause) from None
        yield InputRecord(lines.number, key, value)


def read_csv(
    lines: Lines,
    key_field: str | None,
    delimiter: str | None,
    header_line: int | None,
    note: Callable[[str], None],
) -> Iterator[InputRecord]:
    """The value is a JSON object of the row's cells, all as text."""
    csv.field_size_limit(LINE_CHARS_MAX)
    sample, failure = _sample(lines, header_line or 1)
    layout = find_layout(sample, delimiter, header_line)
    if layout is None:
        if failure:
            raise failure
        return
    start = layout.header_line - 1
    if any(line.strip(layout.delimiter + " ") for line in sample[:start]):
        note(f"The header is on line {layout.header_line}; the lines above it are left out.")
    texts = itertools.chain(sample[start:], _raising(failure) if failure else lines)
    rows = _rows(texts, layout.header_line, layout.delimiter, "".join(sample[start : start + 1]))
    line, header = next(rows, (layout.header_line, []))
    names = _column_names(header, line)
    key_name = None if key_field is None else _find_field(filter(None, names), key_field, line)
    for line, cells in rows:
        if cells != header or len(header) == 1:  # Joined files repeat their header.
            fields = _fields(names, cells, line)
            key = None if key_name is None else fields[key_name].encode()
            yield InputRecord(line, key, msgspec.json.encode(fields))


def _json_key(value: bytes, key_field: str, line: int) -> bytes | None:
    if not value.startswith(b"{"):
        raise BadLine(line, f"it is not a JSON object, so it has no field {key_field!r}")
    fields = _json_object.decode(value)
    text = bytes(fields[_find_field(fields, key_field, line)])
    if text.startswith((b"{", b"[")):
        raise BadLine(line, f"the field {key_field!r} holds no text or number to use as the key")
    if text.startswith(b'"'):
        return msgspec.json.decode(text, type=str).encode()
    return None if text == b"null" else text


def _find_field(names: Iterable[str], wanted: str, line: int) -> str:
    names = list(names)
    if wanted in names:
        return wanted
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    if len(alike) > 1:
        raise BadLine(line, f"the key field {wanted!r} could be {alike[0]!r} or {alike[1]!r}")
    if not alike:
        shown = ", ".join(repr(name[:40]) for name in names[:_NAMES_SHOWN_MAX])
        raise BadLine(line, f"there is no key field {wanted!r} among: {shown}")
    return alike[0]


def _sample(lines: Lines, first_line: int) -> tuple[list[str], BadLine | None]:
    """A bad line is held back, so that the rows before it are stored, as they would be later."""
    sample: list[str] = []
    count = chars = 0
    try:
        for line in lines:
            sample.append(line)
            if lines.number >= first_line and line.strip(",;\t| "):
                count, chars = count + 1, chars + len(line)
            if count >= SAMPLE_LINES_MAX or chars >= _SAMPLE_CHARS_MAX:
                break
            if count > 1 and lines.is_paused(_SAMPLE_PAUSE_SECONDS):
                break
    except BadLine as failure:
        return sample, failure
    return sample, None


def _raising(error: Exception) -> Iterator[str]:
    yield from ()
    raise error


def _rows(
    texts: Iterable[str], first_line: int, delimiter: str, header: str
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line that it starts on."""
    spaced = 0 < header.count(delimiter) == header.count(f"{delimiter} ")
    reader = csv.reader(
        (f"{text}\n" for text in texts), delimiter=delimiter, skipinitialspace=spaced, strict=True
    )
    line = first_line
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        cause = "a quote is not closed" if "end of data" in str(error) else f"bad CSV: {error}"
        raise BadLine(line, cause) from None


def _column_names(header: list[str], line: int) -> list[str]:
    names = [cell.strip() for cell in header]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise BadLine(line, f"the header has the column {name!r} {count} times")
    return names


def _fields(names: list[str], cells: list[str], line: int) -> dict[str, str]:
    if any(names[len(cells) :]) or any(cells[len(names) :]):
        raise BadLine(line, f"the header has {len(names)} columns, and this row {len(cells)}")
    fields = dict(zip(names, cells, strict=False))
    if fields.pop("", None) is not None:
        for number, (name, cell) in enumerate(zip(names, cells, strict=False), 1):
            if cell.strip() and not name:
                raise BadLine(line, f"column {number} has text, but no name in the header")
    return fields
