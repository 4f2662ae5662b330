"""The bytes of a file or a pipe, unpacked if they are compressed."""

import contextlib
import importlib
import io
import os
import re
import select
from collections.abc import Callable
from typing import Any

from tierlog.errors import Invalid, TierlogError

CHUNK_BYTES = 1 << 18
COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")

_LINGER_SECONDS = 0.05
_SIGNATURE_BYTES_MAX = 10
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "lzma": rb"\xfd7zXZ\x00",
}
_PARQUET = b"PAR1\x15"
_REFUSED = {
    rb"PK\x03\x04": "a zip file or a workbook: unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "a workbook: save it as CSV",
    rb"Obj\x01": "an Avro file: convert it to Parquet or JSON",
    rb"ARROW1\x00": "an Arrow or Feather file: convert it to Parquet",
}


class Unreadable(Invalid):
    pass


class Pipe:
    """A descriptor, which may as well be a file's. `before_waiting` runs when it has run dry."""

    def __init__(self, descriptor: int, before_waiting: Callable[[], None] = lambda: None) -> None:
        self.descriptor = descriptor
        self.bytes_read = 0
        self._before_waiting = before_waiting

    def is_paused(self, seconds: float = _LINGER_SECONDS) -> bool:
        """Whether the writer has nothing more to say for now."""
        return not select.select([self.descriptor], [], [], seconds)[0]

    def read(self, size: int = CHUNK_BYTES) -> bytes:
        if self.is_paused():
            self._before_waiting()
        chunk = os.read(self.descriptor, size)
        self.bytes_read += len(chunk)
        return chunk


class Source(io.RawIOBase):
    """What `read` gives, with a look at its `start` beforehand."""

    def __init__(self, pipe: Pipe, read: Callable[[int], bytes] | None = None) -> None:
        self.pipe = pipe
        self.is_unpacked = read is not None
        self._read = read or pipe.read
        self._ended = False
        self.start = b""
        # A whole line is not kept waiting for the next.
        while len(self.start) < _SIGNATURE_BYTES_MAX and not self.start.endswith(b"\n"):
            self.start += self._next(CHUNK_BYTES)
            if self._ended:
                break
        self._ahead = io.BytesIO(self.start)

    @property
    def is_parquet(self) -> bool:
        return self.start.startswith(_PARQUET)

    def unpacked(self) -> "Source":
        """Itself, unless it is compressed. Raises if it is of a kind that has no reader here."""
        source = self
        for codec, signature in _SIGNATURES.items():
            if re.match(signature, self.start):
                source = Source(self.pipe, _unpacking(codec, io.BufferedReader(self)))
        for signature, kind in _REFUSED.items():
            if re.match(signature, source.start):
                raise Invalid(f"the input is {kind}")
        return source

    def readable(self) -> bool:
        return True

    def read(self, size: int = CHUNK_BYTES) -> bytes:
        return self._ahead.read(size) or self._next(size)

    def readinto(self, buffer: Any) -> int:
        chunk = self.read(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def _next(self, size: int) -> bytes:
        try:
            chunk = b"" if self._ended else self._read(size)
        except TierlogError:
            raise
        except Exception as error:  # Each codec has errors of its own.
            cause = getattr(error, "strerror", None) or error
            raise Unreadable(f"cannot read it: {cause}") from None
        self._ended = not chunk
        return chunk


def is_parquet_file(name: str) -> bool:
    """A pipe is left unread. So is a file that cannot be read, whose turn will tell why."""
    if name != "-" and os.path.isfile(name):
        with contextlib.suppress(OSError), open(name, "rb") as file:
            return file.read(len(_PARQUET)) == _PARQUET
    return False


def _unpacking(codec: str, file: io.BufferedIOBase) -> Callable[[int], bytes]:
    """Each of these reads several joined files as one, and fails on one that is cut short."""
    read: Callable[[int], bytes]
    if codec == "zstd":
        import pyarrow as pa

        read = pa.CompressedInputStream(file, codec).read
    else:
        read = importlib.import_module(codec).open(file).read1
    return read
