"""A file's key index: the row groups that may hold a key. It lies just before the footer.

    for each block: its end in bytes u32 | its CRC-32C u32
    for each block: its words u32, in rising order

Numbers are little-endian, and ends count from the first block. There is a word for each key of each
row group. The top `block_bits` of the key's hash choose the block. The word is the hash's low 32
bits, with the row group's number in place of the lowest `group_bits`.
"""

import bisect
import struct
from collections.abc import Awaitable, Callable

import pyarrow as pa
import pyarrow.compute as pc

from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import ColdFile, KeyIndex
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt
from tierlog.records.entry import checksum
from tierlog.records.keys import hash_column, hash_key

ROW_GROUP_BYTES_MAX = 1 << 20
"""A key's history reads whole row groups. Smaller ones would make the footer the larger cost."""
ONE_READ_BYTES_MAX = 32 << 10
"""An index this small comes in one request."""
_BLOCK_WORDS = 1024
_WORD_BITS = 32
_BLOCK = struct.Struct("<II")

ReadChecked = Callable[[int, int, int], Awaitable[bytes]]
"""Takes a position in the file, a size, and the checksum that those bytes must have."""


class KeyIndexBuilder:
    def __init__(self) -> None:
        self._groups: list[pa.UInt64Array] = []

    def add_group(self, keys: pa.ChunkedArray) -> None:
        hashes = [hash_column(chunk) for chunk in keys.drop_null().chunks if len(chunk)]
        self._groups.append(pc.unique(pa.chunked_array(hashes, pa.uint64())))

    def write(self, out: Callable[[bytes], object]) -> KeyIndex:
        block_bits = (sum(map(len, self._groups)) // _BLOCK_WORDS).bit_length()
        group_bits = (len(self._groups) - 1).bit_length()
        numbers = self._sorted_numbers(block_bits, group_bits)
        words = _bytes_of(numbers.cast(pa.uint32(), safe=False))
        directory, start, in_order = [], 0, _bytes_of(numbers).cast("Q")
        for block in range(1 << block_bits):
            end = 4 * bisect.bisect_left(in_order, block + 1 << _WORD_BITS)
            directory.append(_BLOCK.pack(end, checksum(words[start:end])))
            start = end
        head = b"".join(directory)
        out(data := head + words)
        return KeyIndex(len(data), checksum(data), checksum(head), block_bits, group_bits)

    def _sorted_numbers(self, block_bits: int, group_bits: int) -> pa.UInt64Array:
        """Each word, below its block's number."""
        in_block = _unsigned((1 << block_bits) - 1 << _WORD_BITS)
        in_word = _unsigned((1 << _WORD_BITS) - (1 << group_bits))
        shift = _unsigned(_WORD_BITS - block_bits)
        for number, hashes in enumerate(self._groups):
            blocks = pc.bit_wise_and(pc.shift_right(hashes, shift), in_block)
            words = pc.bit_wise_or(pc.bit_wise_and(hashes, in_word), _unsigned(number))
            self._groups[number] = pc.bit_wise_or(blocks, words)
        numbers, self._groups = pa.concat_arrays(self._groups), []
        return numbers.sort()


async def find_groups(read: ReadChecked, file: ColdFile, key: bytes) -> list[int] | None:
    """The numbers of the row groups that may hold the key, or None if the file has no index."""
    if (index := file.key_index) is None:
        return None
    hashed, head_bytes = hash_key(key), _BLOCK.size << index.block_bits
    position = file.size_bytes - file.footer_bytes - index.size_bytes
    small = index.size_bytes <= ONE_READ_BYTES_MAX
    wanted = (index.size_bytes, index.crc32c) if small else (head_bytes, index.directory_crc32c)
    data = await read(position, *wanted)
    at = _BLOCK.size * (hashed >> 64 - index.block_bits)
    start = _BLOCK.unpack_from(data, at - _BLOCK.size)[0] if at else 0
    end, crc32c = _BLOCK.unpack_from(data, at)
    if small or start == end:
        block = data[head_bytes + start : head_bytes + end]
    else:
        block = await read(position + head_bytes + start, end - start, crc32c)
    words, groups_max = memoryview(block).cast("I"), 1 << index.group_bits
    first = hashed & (1 << _WORD_BITS) - groups_max
    found = words[bisect.bisect_left(words, first) : bisect.bisect_left(words, first + groups_max)]
    return sorted({word - first for word in found})


async def read_checked(
    objects: ObjectStore,
    partition: ColdPartition,
    file: ColdFile,
    position: int,
    size_bytes: int,
    crc32c: int,
) -> bytes:
    key = partition.file_key(file.name)
    data = await objects.get_range(key, position, size_bytes)
    if len(data) != size_bytes or checksum(data) != crc32c:
        raise Corrupt(f"{objects.url_of(key)} is damaged: its key index fails its checksum")
    return data


def _unsigned(number: int) -> pa.UInt64Scalar:
    return pa.scalar(number, pa.uint64())


def _bytes_of(numbers: pa.Array) -> memoryview:
    data = memoryview(numbers.buffers()[1] or b"").cast("B")
    return data[: len(numbers) * numbers.type.byte_width]
