"""The changes to cursors, as a subscription log stores them. Only a reason may quote a record.

Each may be applied twice. A snapshot is made of the same changes and takes nothing away, so any
prefix of it is harmless.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from pyroaring import BitMap64

from cursor.subscriptions.definition import Definition
from tierlog.errors import Corrupt

PACKED_BYTES_MAX = 128 << 10


class _Change(Struct, frozen=True, tag_field="is", tag=str.lower, omit_defaults=True):
    subscription: str


class Opened(_Change, frozen=True):
    """A cursor of another generation is replaced. The definition is here for a restore."""

    definition: Definition
    generation: str
    floor: int


class Acked(_Change, frozen=True):
    floor: int
    offsets: bytes = b""


class Failed(_Change, frozen=True):
    """These messages have now been delivered in vain `times` times."""

    times: int
    offsets: bytes
    reason: str = ""
    """From format 2 on, as are the next three changes."""


class LetterLog(NamedTuple):
    """A partition of a dead-letter topic."""

    topic_id: str
    number: int
    topic: str


class Redriven(_Change, frozen=True):
    """The letters before `next_letter` are taken, and these messages are to come again."""

    log: LetterLog
    next_letter: int
    messages: list[tuple[int, int]] = []
    """Each has its own offset, and that of its letter."""


class Redone(_Change, frozen=True):
    """These redriven messages are acknowledged."""

    offsets: bytes


class Split(_Change, frozen=True):
    """The batches that hold these offsets go to Pulsar's consumers only as lone messages."""

    offsets: bytes


class Attached(_Change, frozen=True):
    """All the consumers, the longest present first."""

    consumers: list[str]


class Dropped(_Change, frozen=True):
    pass


Change = Opened | Acked | Failed | Redriven | Redone | Split | Attached | Dropped


def pack(offsets: BitMap64) -> Iterator[bytes]:
    """In Roaring's portable 64-bit format, and in pieces that fit a frame."""
    if not offsets:
        return
    offsets.run_optimize()
    packed = offsets.serialize()
    if len(packed) <= PACKED_BYTES_MAX:
        yield packed
        return
    low = offsets.copy()
    low.remove_range(offsets[len(offsets) // 2], offsets.max() + 1)
    yield from pack(low)
    yield from pack(offsets - low)


def unpack(packed: bytes) -> BitMap64:
    try:
        return BitMap64.deserialize(packed) if packed else BitMap64()
    except ValueError as error:
        raise Corrupt("a subscription log holds a damaged set of offsets") from error
