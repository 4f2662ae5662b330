"""JSON Lines, and JSON documents. A value stays as it was written, so no number loses a digit."""

import json
import re
from collections.abc import Iterator

import msgspec

from tierlog_cli.input.fields import Note
from tierlog_cli.input.records import InputRecord, RecordMaker
from tierlog_cli.input.text import LINE_CHARS_MAX, BadLine, Lines, Text, bare

_SPACE = re.compile(r"[ \t\r\n\ufeff\x1a]*")
_NUMBER_REST = re.compile(r"[0-9.eE+-]*")
_TOKEN_CHARS_MAX = 16
"""An error this near the end of what has been read may only be a token that is cut in two."""

_scan = json.JSONDecoder(parse_int=len).raw_decode


def read_json_lines(text: Text, maker: RecordMaker) -> Iterator[InputRecord]:
    for number, line in enumerate(Lines(text), 1):
        if value := bare(line).strip().encode():
            try:
                yield maker.from_json(number, value)
            except (msgspec.DecodeError, RecursionError) as error:
                cause = f"it is not one whole JSON value ({error})"
                if value.startswith((b"[", b"{")):
                    cause += ". For values of several lines, give --format json"
                raise BadLine(number, cause) from None


def read_json(text: Text, maker: RecordMaker, note: Note) -> Iterator[InputRecord]:
    """The items of one array, or else values that follow one another."""
    document = _Document(text)
    is_array = document.peek() == "["
    for source in document.array_items() if is_array else document.values():
        try:
            value = source.encode()
            if "\n" in source or "\r" in source:
                value = msgspec.json.format(value, indent=-1)
            yield maker.from_json(document.item, value)
        except (msgspec.DecodeError, RecursionError) as error:
            raise document.error(f"it is not JSON ({error})") from None
    if not is_array and document.item == 2:
        note("The input is one JSON value and no array, so it is one record.")


class _Document:
    """Holds little more than one item, however long the array is."""

    def __init__(self, text: Text) -> None:
        self.item = 1
        self._text = text
        self._buffer = ""
        self._at = 0
        self._lines_dropped = 0

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            self._at = _end(_SPACE, self._buffer, self._at)
            if self._at < len(self._buffer) or self._text.ended:
                return self._buffer[self._at : self._at + 1]
            self._read_more()

    def values(self) -> Iterator[str]:
        while self.peek():
            yield self._value()
            self.item += 1

    def array_items(self) -> Iterator[str]:
        self._refuse_lines_of_arrays()
        self._at += 1
        while self.peek() != "]":
            if self.item > 1:
                if self.peek() != ",":
                    raise self.error("expected ',' or ']'" if self.peek() else "it is cut short")
                self._at += 1
            yield self._value()
            self.item += 1
        self._at += 1
        if self.peek():
            raise self._more_follows()

    def error(self, cause: str, at: int | None = None) -> BadLine:
        before = self._buffer.count("\n", 0, self._at if at is None else at)
        return BadLine(self.item, f"on line {self._lines_dropped + before + 1}, {cause}")

    def _refuse_lines_of_arrays(self) -> None:
        """Where that shows at once, before the first array's items are stored."""
        try:
            _, end = _scan(self._buffer, self._at)
        except (ValueError, RecursionError):
            return
        if _end(_SPACE, self._buffer, end) < len(self._buffer):
            self._at = end
            raise self._more_follows()

    def _more_follows(self) -> BadLine:
        return self.error("more follows the array: if each line is a record, give --format jsonl")

    def _value(self) -> str:
        if not self.peek():
            raise self.error("it is cut short")
        while True:
            buffer, start = self._buffer, self._at
            try:
                _, end = _scan(buffer, start)
            except RecursionError:
                raise self.error("it nests too deep") from None
            except json.JSONDecodeError as error:
                near_end = error.pos + _TOKEN_CHARS_MAX >= len(buffer)
                if self._text.ended or not (near_end or error.msg.startswith("Unterminated")):
                    self._text.check(buffer[start : error.pos + 1], self.item)
                    raise self.error(f"it is not JSON ({error.msg})", error.pos) from None
            else:
                is_number = buffer[end - 1].isdigit()
                may_go_on = is_number and _end(_NUMBER_REST, buffer, end) == len(buffer)
                if self._text.ended or not may_go_on:
                    self._text.check(buffer[start:end], self.item)
                    self._at = end
                    return buffer[start:end]
            self._read_more()

    def _read_more(self) -> None:
        if len(self._buffer) - self._at > LINE_CHARS_MAX:
            raise self.error(f"it is longer than {LINE_CHARS_MAX >> 20} MiB")
        self._lines_dropped += self._buffer.count("\n", 0, self._at)
        self._buffer, self._at = self._buffer[self._at :] + self._text.read(self.item), 0


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start
