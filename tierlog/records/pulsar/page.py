"""A stretch of a partition's records, seen as Pulsar's entries."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
from pyroaring import BitMap64

from tierlog.records.batch import BatchHeader
from tierlog.records.kernel.entries import Rows
from tierlog.records.kernel.to_pulsar import Frames
from tierlog.records.subsets import Walk

_ROW_BYTES = 48


class Entry(NamedTuple):
    """The offsets that a batch had when it was written, or that of a lone message."""

    first: int
    end: int
    is_batch: bool


class Style(msgspec.Struct):
    """How one consumer wants its frames."""

    consumer_id: int
    epoch: int = -1
    takes_masks: bool = True
    """If not, what is left of a batch comes as lone messages."""
    by_key: bool = False
    """If so, a batch with several keys or none comes as lone messages."""
    permits: int = 2**31
    """No frame begins beyond so many messages. Only a batch that stays whole may overdraw."""
    framings: Mapping[bytes, Sequence[tuple[bytes, int]]] | None = None
    """The prefixes that name a schema, each with its version, by their first five bytes."""


class Written(NamedTuple):
    frames: memoryview
    """Each behind its length."""
    offsets: BitMap64
    firsts: list[int]
    """With `lasts`, the span of each entry that went as a batch."""
    lasts: list[int]
    splits: list[int]
    """Where each batch begins whose messages went alone."""
    met_unknown_schema: bool
    """Some value seems to name a schema that is not among the framings."""


class EntryPage(msgspec.Struct):
    """An offset in its range that has no record will never have one."""

    first_offset: int
    end_offset: int
    size_bytes: int
    offsets: BitMap64
    rows: Rows

    @property
    def may_delay(self) -> bool:
        return bool(self.rows.may_delay)

    def entry_from(self, offset: int) -> Entry | None:
        """That of the first record from `offset` on."""
        if (found := self.rows.entry_from(offset)) is None:
            return None
        _, first, size = found
        return Entry(first, first + (size or 1), size > 0)

    def entry_of(self, offset: int) -> Entry:
        entry = self.entry_from(offset)
        return entry if entry and entry.first <= offset else Entry(offset, offset + 1, False)

    def has_one_key(self, entry: Entry) -> bool:
        return bool(self.rows.has_one_key(entry.first))

    def write(
        self,
        style: Style,
        wanted: BitMap64,
        unsettled: BitMap64,
        failures: int,
        bytes_max: int,
        frame_bytes_max: int,
    ) -> Written:
        """Frames for the first of `wanted`. One that is over `frame_bytes_max` comes alone.

        A batch is sent as one only if none of `unsettled` lies in it.
        """
        frames, offsets = Frames(self.rows, style, failures), wanted.to_array()
        arrays = memoryview(offsets), memoryview(unsettled.to_array())
        bytes_max = min(bytes_max, frame_bytes_max)
        data, count = frames.write(*arrays, bytes_max, frame_bytes_max)
        sent = wanted if count == len(offsets) else BitMap64(offsets[:count])
        entries = frames.firsts, frames.lasts, frames.splits
        return Written(data, sent, *entries, frames.met_unknown_schema)


def index_entries(
    batches: Iterable[tuple[BatchHeader, memoryview]], offset: int, salts: list[int]
) -> EntryPage:
    """The batches go on from `offset`, or begin before it. An aborted one has no bytes."""
    walk = Walk(batches, offset)
    parts = [(header, records) for header, _, records in walk]
    rows = Rows(data := b"".join(records for _, records in parts), len(walk.offsets), salts)
    for header, _ in parts:
        rows.add(header)
    size_bytes = len(data) + _ROW_BYTES * len(walk.offsets)
    return EntryPage(walk.first_offset, walk.end_offset, size_bytes, walk.offsets, rows)
