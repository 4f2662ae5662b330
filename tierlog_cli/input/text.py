"""Bytes as text, and text as lines."""

import codecs
import json
import re
from collections import deque
from typing import BinaryIO

from tierlog.errors import Invalid
from tierlog_cli.input.source import Source, Unreadable

LINE_CHARS_MAX = 16 << 20
RAW = "binary"
"""The encoding that passes any bytes through. Each becomes the character of its number."""

_LINE = re.compile(r"[^\r\n]*(?:\r{0,2}\n|\r)")
_UNDECODABLE = "\udcff"
_END_OF_FILE_MARK = "\x1a"

codecs.register_error("tierlog-mark", lambda error: (_UNDECODABLE, getattr(error, "end", 0)))


class BadLine(Invalid):
    """In a format that has no lines, `line` counts its rows or items."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line, self.cause = line, cause


def decoder(start: bytes, encoding: str | None = None) -> codecs.IncrementalDecoder:
    """For all text that the commands read. The standard library tells UTF-8, 16 and 32 apart."""
    return codecs.getincrementaldecoder(encoding or json.detect_encoding(start))("tierlog-mark")


def whole_text(file: BinaryIO, bytes_max: int) -> str:
    """That of a small file, such as a schema, a token or settings."""
    if len(data := file.read(bytes_max + 1)) > bytes_max:
        raise Invalid(f"it is larger than {bytes_max / 2**20:g} MiB")
    text, bad, _ = decoder(data).decode(data, final=True).partition(_UNDECODABLE)
    if bad:
        line = text.count("\n") + 1
        raise Invalid(f"line {line} is not UTF-8 or UTF-16: save the file as UTF-8")
    return text


def check_encoding(name: str) -> None:
    try:
        "a".encode("latin-1" if name == RAW else name)
    except (LookupError, UnicodeError):
        raise Invalid(f"there is no text encoding {name!r}") from None


class Text:
    """A source in pieces. What does not decode is marked, so that `check` can name its line."""

    def __init__(self, source: Source, encoding: str | None = None) -> None:
        self.source = source
        self.raw = encoding == RAW
        self.ended = False
        self._name = encoding or "UTF-8 or UTF-16"
        self._decoder = decoder(source.start, "latin-1" if self.raw else encoding)

    def read(self, line: int) -> str:
        try:
            chunk = self.source.read()
            self.ended = not chunk
            return self._decoder.decode(chunk, final=self.ended)
        except (Unreadable, UnicodeError) as error:
            raise BadLine(line, str(error)) from None

    def check(self, text: str, line: int) -> None:
        if "\0" in text:
            raise BadLine(
                line, "it holds a NUL character: remove that, or name the right --encoding"
            )
        if _UNDECODABLE in text:
            raise BadLine(
                line, f"this is not {self._name} text: name its encoding, as in --encoding cp1252"
            )


class Lines:
    """Yields each line with its ending. `number` is that of the last one yielded."""

    def __init__(self, text: Text, any_ending: bool = False) -> None:
        """With `any_ending` both CR and LF end a line, as in CSV, where quotes protect them."""
        self.number = 0
        self._any_ending = any_ending
        self._text = text
        self._ending = ""
        self._ready: deque[str] = deque()
        self._rest = ""

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> str:
        while not self._ready:
            if self._text.ended:
                raise StopIteration
            self._fill()
        self.number += 1
        line = self._ready.popleft()
        if not self._text.raw:
            self._text.check(line, self.number)
        return line

    def is_paused(self, seconds: float) -> bool:
        return not (self._ready or self._text.ended) and self._text.source.pipe.is_paused(seconds)

    def _fill(self) -> None:
        if len(self._rest) > LINE_CHARS_MAX:
            raise BadLine(self.number + 1, f"it is longer than {LINE_CHARS_MAX >> 20} MiB")
        text = self._rest + self._text.read(self.number + 1)
        lines = self._split(text)
        self._ready.extend(lines)
        self._rest = text[sum(map(len, lines)) :]
        if self._text.ended and self._rest and (self._text.raw or self._rest != _END_OF_FILE_MARK):
            self._ready.append(self._rest)

    def _split(self, text: str) -> list[str]:
        """The lines that are whole."""
        if self._any_ending:
            # A CR at the very end may be the first part of an ending.
            settled = text if self._text.ended else text.rstrip("\r")
            return _LINE.findall(settled, 0, max(settled.rfind("\n"), settled.rfind("\r")) + 1)
        ending = self._ending = self._ending or self._find_ending(text)
        return [line + ending for line in text.split(ending or "\n")[:-1]]

    def _find_ending(self, text: str) -> str:
        """A lone CR ends lines only in a file that has no LF, and is text in any other."""
        if self._text.raw or "\n" in text:
            return "\n"
        return "\r" if re.search("\r[^\r]", text) else ""


def bare(line: str) -> str:
    """Without its ending, and without the mark that the start of a joined file leaves."""
    return line.rstrip("\r\n").lstrip("\ufeff")
