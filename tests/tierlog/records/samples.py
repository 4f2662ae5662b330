"""Seeded records, and their batches as kafka-python writes and reads them."""

import struct

import cramjam
import google_crc32c
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords

from tierlog.records.batch import HEADER_BYTES, read_header
from tierlog.records.entry import build_entry
from tierlog.records.kernel.decode import TIMESTAMP_MS_MAX
from tierlog.records.plain import Record


def _xerial(data):
    blocks = [cramjam.snappy.compress_raw(data[at : at + 2048]) for at in range(0, len(data), 2048)]
    head = b"\x82SNAPPY\x00" + struct.pack(">ii", 1, 1)
    return head + b"".join(struct.pack(">i", len(block)) + bytes(block) for block in blocks)


CODECS = {
    "none": (0, bytes),
    "gzip": (1, cramjam.gzip.compress),
    "snappy": (2, cramjam.snappy.compress_raw),
    "xerial": (2, _xerial),
    "lz4": (3, cramjam.lz4.compress),
    "zstd": (4, cramjam.zstd.compress),
}


def random_bytes(random):
    size = random.choice([None, 0, 1, 63, 64, random.randrange(200), random.randrange(10_000)])
    return None if size is None else random.randbytes(size)


def random_records(random, first_offset=0):
    names = ["", "h", "h", "größe", "名前", "\U0010ffff\0"]
    return [
        Record(
            random_bytes(random),
            random_bytes(random),
            tuple((random.choice(names), random_bytes(random)) for _ in range(random.randrange(3))),
            random.choice([-1, 0, TIMESTAMP_MS_MAX, random.randrange(2**41)]),
            first_offset + index,
        )
        for index in range(random.choice([1, 2, 9, 70]))
    ]


def their_batch(records, codec="none", producer=(-1, -1, -1), transactional=False):
    builder = DefaultRecordBatchBuilder(2, 0, transactional, *producer, 2**31 - 1)
    for delta, record in enumerate(records):
        builder.append(delta, record.timestamp, record.key, record.value, list(record.headers))
    plain = bytes(builder.build())
    number, compress = CODECS[codec]
    head = plain[:22] + bytes([plain[22] | number]) + plain[23:HEADER_BYTES]
    return resealed(head + bytes(compress(plain[HEADER_BYTES:])))


def their_records(data):
    batches, records = MemoryRecords(bytes(data)), []
    while batch := batches.next_batch():
        assert batch.validate_crc()
        records += [Record(r.key, r.value, tuple(r.headers), r.timestamp, r.offset) for r in batch]
    return records


def resealed(batch):
    """With a true length and checksum, so that the checks behind those are reached."""
    data = bytearray(batch)
    struct.pack_into(">i", data, 8, len(data) - 12)
    struct.pack_into(">I", data, 17, google_crc32c.value(bytes(data[21:])))
    return bytes(data)


def entry_of(batch, first_offset=0, arrival_ms=5):
    spans = [(batch, read_header(batch).span)]
    return build_entry(spans, first_offset=first_offset, arrival_ms=arrival_ms, max_timestamp_ms=0)
