"""The hashes, and the index in the files: what is stored, and that it finds every key."""

import io
import random
from functools import partial

import cramjam
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from brokers.log.producers import Producers
from tests.tierlog.cold.building import make_rows
from tierlog.api.partitioner import partition_for
from tierlog.cold.encoder import FileEncoder
from tierlog.cold.key_index import ONE_READ_BYTES_MAX, KeyIndexBuilder, find_groups
from tierlog.cold.parquet import parse_footer
from tierlog.records.batch import HEADER_BYTES, write_header
from tierlog.records.entry import build_entry, checksum
from tierlog.records.kernel.keys import HashTable
from tierlog.records.keys import WrongPartition, hash_batch, hash_column, hash_key, records_at
from tierlog.records.plain import Record, decode_batches, encode_batch

keys = st.none() | st.binary(max_size=200)


def reference_hash(key):
    state = 0xCBF29CE484222325
    for byte in key or b"":
        state = (state ^ byte) * 0x100000001B3 % 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return state ^ state >> 31


def indexed_file(column, row_group_bytes):
    encoder = FileEncoder(row_group_bytes, indexes_keys=True)
    encoder.add(make_rows(range(len(column)), key=column))
    return encoder.finish("name"), b"".join(encoder.take())


async def read(data, reads, position, size_bytes, crc32c):
    reads.append(size_bytes)
    part = data[position : position + size_bytes]
    assert checksum(part) == crc32c
    return part


@given(st.lists(keys, min_size=2, max_size=20), st.booleans())
def test_a_key_has_one_hash_alone_in_a_batch_and_in_a_column(column, compressed):
    records = [Record(key, b"v" * n, (("h", key),), 10**n % 2**40) for n, key in enumerate(column)]
    header, data, *_ = astuple(encode_batch(records))
    if compressed:
        data = bytearray(data[:HEADER_BYTES] + bytes(cramjam.zstd.compress(data[HEADER_BYTES:])))
        write_header(data, header := replace(header, attributes=4, size=len(data)))
    hashes = [reference_hash(key) for key in column]
    assert [hash_key(key or b"") for key in column] == hashes
    assert list(hash_batch(header, memoryview(data))) == hashes
    assert hash_column(pa.array(column, pa.binary())[1:]).to_pylist() == hashes[1:]
    odd = list(range(1, len(column), 2))
    assert records_at(header, memoryview(data), odd) == decode_batches(data)[1::2]


@given(st.binary(max_size=40), st.integers(2, 10_000))
def test_a_key_is_taken_only_in_the_partition_that_clients_choose(key, partitions):
    header, data, *_ = astuple(encode_batch([Record(None, b"keyless"), Record(key, b"v")]))
    own = partition_for(key, partitions)
    assert len(hash_batch(header, memoryview(data), own, partitions)) == 2
    with pytest.raises(WrongPartition, match=f"belongs in partition {own} .*murmur2_random"):
        hash_batch(header, memoryview(data), (own + 1) % partitions, partitions)


def test_a_full_table_finds_each_row_of_a_hash():
    hashes = [hash_key(b"%d" % (row % 1000)) for row in range(40_000)]
    table = HashTable(32_768)
    assert table.add(memoryview(pa.array(hashes, pa.uint64()).buffers()[1]).cast("Q")) == 32_768
    assert table.find(hash_key(b"767"), 0, 2**40) == list(range(32_767, 0, -1000))
    assert table.find(hash_key(b"0"), -5, 2000) == [1000, 0]
    assert table.find(hash_key(b"absent"), 0, 32_768) == []


def test_golden_bytes():
    builder, written = KeyIndexBuilder(), []
    for group in ([b"a", b"b", b"a", None], [None], [b"a"]):
        builder.add_group(pa.chunked_array([group], pa.binary()))
    index = builder.write(written.append)
    words = sorted(reference_hash(k) & 0xFFFFFFFC | n for k, n in ((b"a", 0), (b"b", 0), (b"a", 2)))
    assert written[0][8:] == b"".join(word.to_bytes(4, "little") for word in words)
    assert written == [bytes.fromhex("0c000000 89d8b651 f8201448 fa201448 04649bfb")]
    assert msgspec.json.encode(index) == b"[20,730230139,3809632273,0,2]"


def test_golden_bytes_of_receipts():
    producers, fields = Producers(), {"arrival_ms": 0, "max_timestamp_ms": 0}
    batches = [(encode_batch([Record()]).data, 1)]
    producers.keep_receipt(build_entry(batches, first_offset=9, request_id=b"id", **fields))
    producers.keep_receipt(build_entry(batches, first_offset=10, **fields))
    golden = bytes.fromhex("01 94 ff 90 90 81 c4 02 6964 09")
    assert producers.snapshot() == golden
    assert Producers(golden).receipts == {b"id": 9}


@pytest.mark.parametrize(("rows", "row_group_bytes"), [(1, 1), (300, 1), (30_000, 100_000)])
async def test_the_index_names_the_row_groups_of_a_key(rows, row_group_bytes):
    noise = random.Random(0)
    column = [
        noise.choice([b"hot", b"", None, *[b"%d" % noise.randrange(rows)] * 9]) for _ in range(rows)
    ]
    file, data = indexed_file(column, row_group_bytes)
    assert pq.read_table(io.BytesIO(data))["key"].to_pylist() == column
    groups = parse_footer(data[-file.footer_bytes :], file, "").groups
    held = [set(column[group.first_offset : group.end_offset]) for group in groups]
    for key in (b"hot", b"", *(b"%d" % n for n in range(0, 2 * rows, 1 + rows // 200))):
        found = await find_groups(partial(read, data, reads := []), file, key)
        assert found == [number for number, own in enumerate(held) if key in own]
        assert len(reads) == (1 if file.key_index.size_bytes <= ONE_READ_BYTES_MAX else 2)
        assert sum(reads) < 6000
    assert (file.key_index.size_bytes > ONE_READ_BYTES_MAX) == (rows > 300)


async def test_a_file_without_keys_has_an_empty_index():
    file, data = indexed_file([None] * 3, 1000)
    assert await find_groups(partial(read, data, []), file, b"") == []


def test_spark_reads_past_the_index(spark, tmp_path):
    column = [b"%d" % row for row in range(3000)]
    (path := tmp_path / "indexed.parquet").write_bytes(indexed_file(column, 50_000)[1])
    rows = spark.read.parquet(str(path)).orderBy("offset").select("key").collect()
    assert [bytes(row.key) for row in rows] == column
