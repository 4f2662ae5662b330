"""The pieces that encoded values are made of, for many rows at once."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Encode = Callable[[pa.Array], pa.Array]
NOTHING = pa.scalar(b"", pa.binary())
_VARINT_BYTES_MAX = 10
_DECIMAL_BYTES = 32


def joined(rows: pa.Array, parts: Iterable[pa.Array | bytes]) -> pa.Array:
    """Each row's parts, one after the other. A null part adds nothing."""
    filled = [part if isinstance(part, bytes) else part.fill_null(NOTHING) for part in parts]
    return pc.binary_join_element_wise(where_valid(rows, b""), *filled, NOTHING)


def where_valid(rows: pa.Array, data: pa.Array | bytes) -> pa.Array:
    return pc.if_else(rows.is_valid(), data, pa.scalar(None, pa.binary()))


def prefixed(prefix: bytes, data: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(prefix, data, NOTHING)


def items_of(rows: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Of lists or maps: how many items each row has, and all the items."""
    if pa.types.is_map(rows.type):
        rows = rows.cast(pa.list_(pa.struct([rows.type.key_field, rows.type.item_field])))
    return pc.list_value_length(rows).cast(pa.int64()), rows.flatten()


def regrouped(counts: pa.Array, items: pa.Array, separator: bytes = b"") -> pa.Array:
    """The reverse of `items_of`, for items that have been encoded."""
    ends = np.concatenate([[0], np.cumsum(counts.fill_null(0).to_numpy())])
    lists = pa.ListArray.from_arrays(pa.array(ends, pa.int32()), items)
    return where_valid(counts, pc.binary_join(lists, pa.scalar(separator, pa.binary())))


def varint(numbers: pa.Array) -> pa.Array:
    """Seven bits a byte, the lowest first. A negative number has all of its 64 bits."""
    return _varint(numbers, _filled(numbers).astype(np.uint64))


def zigzag(numbers: pa.Array) -> pa.Array:
    signed = _filled(numbers).astype(np.int64)
    return _varint(numbers, (signed << 1 ^ signed >> 63).astype(np.uint64))


def sized(data: pa.Array, write_length: Callable[[pa.Array], pa.Array]) -> pa.Array:
    return joined(data, [write_length(pc.binary_length(data)), data])


def little_endian(numbers: pa.Array) -> pa.Array:
    plain = _filled(numbers)
    table = plain.astype(plain.dtype.newbyteorder("<")).view(np.uint8)
    return _cells(numbers, table.reshape(len(plain), plain.itemsize))


def unscaled(decimals: pa.Array, size: int | None = None) -> pa.Array:
    """Of decimal256: big-endian two's complement, in `size` bytes or else as few as it takes."""
    buffer = decimals.buffers()[1] or b""
    start, length = decimals.offset * _DECIMAL_BYTES, len(decimals) * _DECIMAL_BYTES
    table = np.frombuffer(buffer, np.uint8)[start:][:length].reshape(-1, _DECIMAL_BYTES)[:, ::-1]
    sign = (table[:, :1].view(np.int8) >> 7).view(np.uint8)
    if size is not None:
        padding = np.repeat(sign, max(size - _DECIMAL_BYTES, 0), axis=1)
        return _cells(decimals, np.hstack([padding, table])[:, -size:])
    kept = np.ones(table.shape, bool)
    kept[:, :-1] = (table[:, :-1] != sign) | (table[:, 1:] >> 7 != sign >> 7)
    return _cells(decimals, table, np.logical_or.accumulate(kept, axis=1))


def _varint(rows: pa.Array, bits: Any) -> pa.Array:
    width = min(int(bits.max(initial=0)).bit_length() // 7 + 1, _VARINT_BYTES_MAX)
    rests = bits[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    kept = rests != 0
    kept[:, 0] = True
    return _cells(rows, rests.astype(np.uint8) & 0x7F | (rests > 0x7F).astype(np.uint8) << 7, kept)


def _filled(numbers: pa.Array) -> Any:
    return numbers.fill_null(0).to_numpy()


def _cells(rows: pa.Array, table: Any, kept: Any = None) -> pa.Array:
    """`table` has a line of bytes for each row."""
    kept = np.ones(table.shape, bool) if kept is None else kept
    ends = np.concatenate([[0], np.cumsum(kept.sum(axis=1))]).astype(np.int32)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(table[kept])]
    return where_valid(rows, pa.Array.from_buffers(pa.binary(), len(rows), buffers))
