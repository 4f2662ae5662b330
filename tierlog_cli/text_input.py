"""The lines of a file or a pipe, however an editor or a spreadsheet saved it."""

import codecs
import os
import re
import select
from collections import deque
from collections.abc import Callable

from tierlog.errors import Invalid

LINE_CHARS_MAX = 16 << 20
RAW = "binary"
"""The encoding that passes any bytes through. Each becomes the character of its number."""

_CHUNK_BYTES = 1 << 18
_LINGER_SECONDS = 0.05
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_NOT_TEXT = {
    b"\x1f\x8b": "is compressed with gzip: pipe it through gunzip",
    b"PK\x03\x04": "is a zip file or a workbook: unpack it, or save it as CSV",
}
_UNDECODABLE = "\udcff"
_END_OF_FILE_MARK = "\x1a"

codecs.register_error("tierlog-mark", lambda error: (_UNDECODABLE, getattr(error, "end", 0)))


class BadLine(Invalid):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line = line


class Lines:
    """Yields each line without its ending. `number` is that of the last one yielded."""

    def __init__(self, descriptor: int, encoding: str | None = None) -> None:
        self.number = 0
        self.bytes_read = 0
        self.raw = encoding == RAW
        self.before_waiting: Callable[[], None] = lambda: None
        self._descriptor = descriptor
        self._encoding = "latin-1" if self.raw else encoding and _known_encoding(encoding)
        self._decoder: codecs.IncrementalDecoder | None = None
        self._ending = ""
        self._ready: deque[str] = deque()
        self._rest = ""
        self._ended = False

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> str:
        while not self._ready:
            if self._ended:
                raise StopIteration
            self._fill()
        self.number += 1
        line = self._ready.popleft()
        if self.raw:
            return line
        if "\0" in line:
            raise BadLine(
                self.number, "it holds a NUL character: remove that, or name the right --encoding"
            )
        if _UNDECODABLE in line:
            raise BadLine(
                self.number,
                f"this is not {self._encoding} text: name its encoding, as in --encoding cp1252",
            )
        return line.rstrip("\r").lstrip("\ufeff")

    def is_paused(self, seconds: float = _LINGER_SECONDS) -> bool:
        """Whether the writer of a pipe has nothing more to say for now."""
        if self._ready or self._ended:
            return False
        return not select.select([self._descriptor], [], [], seconds)[0]

    def _fill(self) -> None:
        if len(self._rest) > LINE_CHARS_MAX:
            raise BadLine(self.number + 1, f"it is longer than {LINE_CHARS_MAX >> 20} MiB")
        chunk = self._read()
        if self._decoder is None:
            while 0 < len(chunk) < 4 and chunk[-1:] != b"\n" and (more := self._read()):
                chunk += more
            self._encoding = self._encoding or _guess_encoding(chunk)
            self._decoder = codecs.getincrementaldecoder(self._encoding)("tierlog-mark")
        self._ended = not chunk
        try:
            text = self._rest + self._decoder.decode(chunk, final=self._ended)
        except UnicodeError as error:
            raise BadLine(self.number + 1, str(error)) from None
        self._ending = self._ending or self._find_ending(text)
        *lines, self._rest = text.split(self._ending or "\n")
        if self._ended and self._rest and (self.raw or self._rest != _END_OF_FILE_MARK):
            lines.append(self._rest)
        self._ready.extend(lines)

    def _find_ending(self, text: str) -> str:
        """A lone CR ends lines only in a file that has no LF, and is text in any other."""
        if self.raw or "\n" in text:
            return "\n"
        return "\r" if re.search("\r[^\r]", text) else ""

    def _read(self) -> bytes:
        if self.is_paused():
            self.before_waiting()
        try:
            chunk = os.read(self._descriptor, _CHUNK_BYTES)
        except OSError as error:
            raise BadLine(self.number + 1, f"cannot read it: {error.strerror}") from None
        self.bytes_read += len(chunk)
        return chunk


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, UnicodeError):
        raise Invalid(f"there is no text encoding {name!r}") from None
    return name


def _guess_encoding(start: bytes) -> str:
    for magic, cause in _NOT_TEXT.items():
        if start.startswith(magic):
            raise Invalid(f"the input {cause}")
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # UTF-16 without a mark shows in the zero half of each Latin letter.
    even, odd = start[:512:2], start[1:512:2]
    if odd.count(0) > len(odd) // 2 and not even.count(0):
        return "utf-16-le"
    if even.count(0) > len(even) // 2 and not odd.count(0):
        return "utf-16-be"
    return "utf-8"
