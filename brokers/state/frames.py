"""How changes are stored: each record of an internal log is a JSON frame with a list of them."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import msgspec

from tierlog import formats
from tierlog.errors import Corrupt
from tierlog.records.plain import decode_batches
from tierlog.runtime.network import Buffer

FRAME_BYTES = 256 << 10
"""A frame is closed once it has this size. A change is never split."""

C = TypeVar("C")


class _Frame(formats.Stored, frozen=True, kw_only=True):
    changes: list[msgspec.Raw]


def encode_frames(changes: Iterable[object]) -> Iterator[bytes]:
    """At least one frame, even for no changes."""
    parts: list[msgspec.Raw] = []
    size_bytes = 0
    for change in changes:
        if size_bytes >= FRAME_BYTES:
            yield formats.encode(_Frame(changes=parts))
            parts, size_bytes = [], 0
        parts.append(msgspec.Raw(msgspec.json.encode(change)))
        size_bytes += len(parts[-1])
    yield formats.encode(_Frame(changes=parts))


class FrameReader(Generic[C]):
    def __init__(self, change_type: Any) -> None:
        self._decoder: msgspec.json.Decoder[C] = msgspec.json.Decoder(change_type)

    def read_frame(self, frame: bytes, what: str) -> list[C]:
        changes = formats.decode(frame, _Frame, what).changes
        try:
            return [self._decoder.decode(change) for change in changes]
        except msgspec.DecodeError as error:
            raise Corrupt(f"{what} is damaged: {error}") from error

    def read_batches(self, batches: Buffer, what: str) -> Iterator[C]:
        for record in decode_batches(batches):
            yield from self.read_frame(record.value or b"", what)
