"""Compaction's work on keys, all in Arrow. Every function blocks."""

import contextlib
import itertools
import os
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from tierlog.cold.encoder import is_tombstone
from tierlog.errors import Unavailable
from tierlog.records.keys import hash_column

NO_KEYS = pa.Table.from_batches([], pa.schema({"key": pa.binary(), "offset": pa.int64()}))
BUCKETS = 256
_FREQUENT_SHARE = 16
_HASHED_ROW_BYTES = 32


class TooManyKeys(Exception):
    pass


class KeySorter:
    """Adds to `outdated` the offset of each row whose key comes again.

    What does not fit into `bytes_max` goes to a nameless temporary file, sorted into buckets by the
    keys' hashes, until half of that would be needed for one bucket. It then raises TooManyKeys.
    It takes only the keys whose hashes leave `share` when divided by `shares`, a power of two.
    """

    def __init__(self, outdated: BitMap64, bytes_max: int, share: int, shares: int) -> None:
        self.outdated = outdated
        self._bytes_max = bytes_max
        self._share, self._shares = share, shares
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = self._spilled_bytes = 0
        self._file: IO[bytes] | None = None
        self._buckets: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """The position and the size of each of their pieces."""

    def add(self, rows: pa.Table, end_offset: int) -> None:
        """Those before `end_offset`. A row without a key always stays."""
        rows = rows.select(NO_KEYS.column_names).cast(NO_KEYS.schema).drop_null()
        if rows and rows["offset"][-1].as_py() >= end_offset:
            rows = rows.filter(pc.less(rows["offset"], end_offset))
        if rows and self._shares > 1:
            share = pc.bit_wise_and(_hashes(rows), _unsigned(self._shares - 1))
            rows = rows.filter(pc.equal(share, _unsigned(self._share)))
        if rows:
            self._waiting.append(rows)
            self._waiting_bytes += weight_bytes(rows)
        if self._waiting_bytes >= self._bytes_max:
            self._spill()

    def finish(self) -> None:
        if self._file is None:
            self._settle(self._waiting)
            return
        self._spill()
        for pieces in self._buckets.values():
            parts, size_bytes = [], 0
            for position, size in pieces:
                with _temporary_space():
                    data = os.pread(self._file.fileno(), size, position)
                parts.append(
                    pa.Table.from_batches([pa.ipc.read_record_batch(data, NO_KEYS.schema)])
                )
                if (size_bytes := size_bytes + weight_bytes(parts[-1])) >= self._bytes_max:
                    parts, size_bytes = [self._settle(parts)], 0
            self._settle(parts)

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()

    def _spill(self) -> None:
        if not self._waiting:
            return
        rows = pa.concat_tables(self._waiting).combine_chunks()
        self._waiting, self._waiting_bytes = [], 0
        counts = (numbers := _bucket_numbers(rows)).value_counts()
        if pc.max(counts.field("counts")).as_py() > len(rows) // _FREQUENT_SHARE:
            # No number of shares would part the rows of one frequent key.
            rows = self._settle([rows])
            counts = (numbers := _bucket_numbers(rows)).value_counts()
        self._spilled_bytes += weight_bytes(rows)
        if self._spilled_bytes > self._bytes_max * BUCKETS // 2 and len(counts) > 1:
            raise TooManyKeys
        [batch] = rows.take(pc.sort_indices(numbers)).combine_chunks().to_batches()
        in_order = sorted((each["values"], each["counts"]) for each in counts.to_pylist())
        starts = itertools.accumulate((count for _, count in in_order), initial=0)
        with _temporary_space():
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for (number, count), start in zip(in_order, starts, strict=False):
                data = batch.slice(start, count).serialize()
                self._buckets[number].append((self._file.tell(), self._file.write(data)))
            self._file.flush()

    def _settle(self, parts: Sequence[pa.Table]) -> pa.Table:
        latest = latest_offsets([NO_KEYS, *parts])
        if len(latest) < sum(map(len, parts)):
            offsets = pa.concat_tables(parts)["offset"]
            self.outdated |= as_bitmap(offsets) - as_bitmap(latest["offset"])
        return latest


def weight_bytes(rows: pa.Table) -> int:
    return int(rows.nbytes + rows.num_rows * _HASHED_ROW_BYTES)


def latest_offsets(parts: Sequence[pa.Table]) -> pa.Table:
    """Each key once, with its highest offset."""
    rows = pa.concat_tables(
        [part.select(NO_KEYS.column_names).cast(NO_KEYS.schema) for part in parts]
    )
    latest = rows.drop_null().group_by("key", use_threads=False).aggregate([("offset", "max")])
    return pa.table({"key": latest["key"], "offset": latest["offset_max"]}).combine_chunks()


def expired_offsets(rows: pa.Table, horizon_offset: int) -> BitMap64:
    """Of the tombstones that may go."""
    expired = pc.and_(is_tombstone(rows), pc.less(rows["offset"], horizon_offset))
    return as_bitmap(rows["offset"].filter(expired))


def as_bitmap(offsets: pa.ChunkedArray) -> BitMap64:
    numbers = array("Q")
    for chunk in filter(len, offsets.chunks):
        numbers.frombytes(chunk.buffers()[1][8 * chunk.offset : 8 * (chunk.offset + len(chunk))])
    return BitMap64(numbers)


def _hashes(rows: pa.Table) -> pa.UInt64Array:
    return hash_column(rows["key"].combine_chunks())


def _bucket_numbers(rows: pa.Table) -> pa.UInt8Array:
    return pc.shift_right(_hashes(rows), _unsigned(56)).cast(pa.uint8())


def _unsigned(number: int) -> pa.UInt64Scalar:
    return pa.scalar(number, pa.uint64())


@contextlib.contextmanager
def _temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"compaction cannot use {tempfile.gettempdir()}: {error.strerror}"
        raise Unavailable(f"{cause}. Point TMPDIR at a disk with 4 GB of room") from error
