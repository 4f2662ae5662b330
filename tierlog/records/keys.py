"""The keys of batches and of Arrow rows, as the hashes that the key index is made of."""

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tierlog.records.arrow import SCHEMA, batches_to_arrow
from tierlog.records.batch import Batch, BatchHeader
from tierlog.records.compression import inflate
from tierlog.records.errors import InvalidBatch
from tierlog.records.kernel.decode import Records
from tierlog.records.kernel.keys import Keys
from tierlog.records.plain import NO_OFFSET, Record, to_record


class WrongPartition(InvalidBatch):
    code = "wrong_partition"


def hash_key(key: bytes) -> int:
    return Keys(memoryview(key)).hash_whole()


def hash_column(keys: pa.BinaryArray) -> pa.UInt64Array:
    _, ends, data = keys.buffers()
    hashes = _room_for_hashes(len(keys))
    own_ends = memoryview(ends)[4 * keys.offset : 4 * (keys.offset + len(keys) + 1)].cast("i")
    Keys(memoryview(data or b"").cast("B")).hash_column(own_ends, hashes)
    return pa.Array.from_buffers(pa.uint64(), len(keys), [None, pa.py_buffer(hashes.obj)])


def hash_batch(
    header: BatchHeader, batch: memoryview, partition: int = 0, partitions: int = 1
) -> memoryview:
    """A hash for each record of a valid batch, whose keys must all belong in that partition."""
    hashes = _room_for_hashes(header.record_count)
    own = Keys(inflate(header, batch)).hash_records(hashes, partition, partitions)
    if own != partition:
        raise WrongPartition(
            f"the topic has key.index=true, and a key that belongs in partition {own} was sent to "
            f"partition {partition}: name no partition, and hash keys with murmur2 as Java's "
            "client does (in librdkafka, confluent-kafka and kcat, set partitioner=murmur2_random)"
        )
    return hashes


def hash_offsets(batch: memoryview, offsets: range) -> memoryview:
    """A hash for each of these offsets, of a batch with holes. A hole has 0."""
    rows = pa.Table.from_batches(batches_to_arrow([batch]), SCHEMA)
    if not rows or not offsets:
        return _room_for_hashes(len(offsets))
    wanted = pa.array(offsets, pa.int64())
    places = pc.index_in(wanted, value_set=rows["offset"].combine_chunks())
    hashes = hash_column(rows["key"].combine_chunks()).take(places).fill_null(0)
    return memoryview(bytearray(hashes.buffers()[1]))[: 8 * len(offsets)].cast("Q")


def with_key_hashes(batch: Batch, partition: int, partitions: int) -> Batch:
    hashes = hash_batch(batch.header, memoryview(batch.data), partition, partitions)
    return replace(batch, key_hashes=hashes)


def records_at(header: BatchHeader, batch: memoryview, offsets: list[int]) -> list[Record]:
    """Those records of a hot batch. `offsets` rise."""
    data, one = inflate(header, batch), replace(header, record_count=1)
    if header.record_count < header.span:
        walk = Records(header, data)
        return [to_record(found) for offset in offsets for found in walk.to_tuples(1, offset)]
    cursor, passed, records = Keys(data), header.base_offset, []
    for offset in offsets:
        start = cursor.skip_records(offset - passed)
        end, passed = cursor.skip_records(1), offset + 1
        records.append(to_record(Records(one, data[start:end]).to_tuples(1, NO_OFFSET)[0]))
    return records


def _room_for_hashes(count: int) -> memoryview:
    return memoryview(bytearray(8 * count)).cast("Q")
