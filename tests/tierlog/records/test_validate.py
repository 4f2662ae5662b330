import itertools
import struct
import subprocess
import sys
from random import Random

import pytest

from tests.tierlog.records.samples import (
    CODECS,
    random_records,
    resealed,
    their_batch,
    their_records,
)
from tierlog.records.batch import HEADER_BYTES, marker_batch, stamp_append_time
from tierlog.records.errors import (
    DamagedBatch,
    InflatesTooFar,
    InvalidBatch,
    InvalidTimestamp,
    UnknownCodec,
)
from tierlog.records.kernel.decode import TIMESTAMP_MS_MAX
from tierlog.records.plain import Record, decode_batches, encode_batch
from tierlog.records.validate import validate

TWO = their_batch([Record(b"k", b"v", (), 10), Record(b"k", b"w", (), 11)])


def patched(at, layout, *values):
    data = bytearray(TWO)
    struct.pack_into(layout, data, at, *values)
    return resealed(data)


def holding(*bodies):
    """A batch of records, each given as hex without its length."""
    records = [bytes.fromhex(body) for body in bodies]
    head = bytearray(TWO[:HEADER_BYTES])
    struct.pack_into(">i", head, 23, len(records) - 1)
    struct.pack_into(">i", head, 57, len(records))
    return resealed(head + b"".join(bytes([2 * len(record)]) + record for record in records))


@pytest.mark.parametrize("codec", CODECS)
def test_reads_what_another_client_writes(codec):
    for seed in range(40):
        records = random_records(Random(seed))
        batch = validate(their_batch(records, codec))
        assert batch.header.record_count == len(records)
        assert batch.max_timestamp_ms == max(record.timestamp for record in records)
        assert decode_batches(batch.data) == records


def test_another_client_reads_what_is_written():
    for seed in range(60):
        records = random_records(Random(seed))
        assert their_records(encode_batch(records).data) == records


def test_the_max_timestamp_comes_from_the_records():
    assert validate(patched(35, ">q", -1)).max_timestamp_ms == 11


@pytest.mark.parametrize(
    ("batch", "error", "cause"),
    [
        (b"", DamagedBatch, "shorter than its header"),
        (TWO[:-1], DamagedBatch, "claims"),
        (TWO[:8] + struct.pack(">i", -5) + TWO[12:], DamagedBatch, "claims"),
        (TWO[:-2] + b"x\0", DamagedBatch, "checksum"),
        (TWO + TWO, InvalidBatch, "follow the batch"),
        (resealed(TWO + b"\0"), InvalidBatch, "as many records"),
        (TWO[:16] + b"\x01" + TWO[17:30], InvalidBatch, "format 1"),
        (marker_batch(1, 0, True, 5), InvalidBatch, "control"),
        (stamp_append_time(TWO, 5), InvalidBatch, "LogAppendTime"),
        (patched(21, ">H", 0x40), InvalidBatch, "attributes"),
        (patched(21, ">H", 5), UnknownCodec, "codec 5"),
        (patched(21, ">H", 4), InvalidBatch, "not valid zstd"),
        (patched(21, ">H", 0x10), InvalidBatch, "needs a producer id"),
        (patched(43, ">q", 7), InvalidBatch, "needs an epoch"),
        (patched(57, ">i", 3), InvalidBatch, "claims 3 records"),
        (patched(23, ">iqqqhii", 2**31 - 2, 0, 0, -1, -1, -1, 2**31 - 1), InvalidBatch, "as many"),
        (patched(23, ">iqqqhii", 0, 0, 0, -1, -1, -1, 1), InvalidBatch, "as many"),
        (holding(), InvalidBatch, "at least one"),
        (patched(27, ">q", -2), InvalidTimestamp, "1970 to 9999"),
        (patched(27, ">q", TIMESTAMP_MS_MAX), InvalidTimestamp, "1970 to 9999"),
        (holding("00 feffffffffffffffff01 00 01 01 00"), InvalidTimestamp, "1970 to 9999"),
        (holding("00 00 02 01 01 00", "00 00 00 01 01 00"), InvalidBatch, "out of order"),
        (holding("00 00 00 01 01 00", "00 00 04 01 01 00"), InvalidBatch, "out of order"),
        (holding("00 00 8080808010 01 01 00"), InvalidBatch, "too long"),
        (holding("80 00 00 01 01 00"), InvalidBatch, "record has attributes"),
        (holding("00 00 00 03 01 00"), InvalidBatch, "past its record"),
        (holding("00 00 00 01 7e 00"), InvalidBatch, "past its record"),
        (holding("00 00 00 01 01"), InvalidBatch, "cut short"),
        (holding("00 00 00 01 01 01"), InvalidBatch, "negative"),
        (holding("00 00 00 01 01 00 00"), InvalidBatch, "follow the last header"),
        (holding("00 00 00 01 01 02 01 01"), InvalidBatch, "null"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_and_names_the_cause(batch, error, cause):
    with pytest.raises(error, match=cause):
        validate(batch)


def test_header_keys_are_utf8_exactly_when_python_says_so():
    edges = bytes.fromhex("00 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 ed ef f0 f4 f5 f8")
    keys = [bytes(key) for size in (1, 2, 3) for key in itertools.product(edges, repeat=size)]
    keys += [key + b"\x80" for key in keys if len(key) == 3 and key[0] >= 0xF0]
    for key in keys:
        batch = holding(f"00 00 00 01 01 02 {2 * len(key):02x} {key.hex()} 01")
        if key.decode(errors="ignore").encode() == key:
            validate(batch)
        else:
            with pytest.raises(InvalidBatch, match="UTF-8"):
                validate(batch)


@pytest.mark.parametrize("codec", [codec for codec in CODECS if codec != "none"])
def test_inflating_stops_at_the_cap(codec):
    records = [Record(value=bytes(300_000), timestamp=1)]
    inflated_bytes = len(their_batch(records)) - HEADER_BYTES
    validate(their_batch(records, codec), inflated_bytes)
    with pytest.raises(InflatesTooFar):
        validate(their_batch(records, codec), inflated_bytes - 1)


def test_countless_empty_snappy_blocks_are_refused():
    head = patched(21, ">H", 2)[:HEADER_BYTES] + b"\x82SNAPPY\x00" + bytes(8)
    with pytest.raises(InflatesTooFar):
        validate(resealed(head + b"\0\0\0\x01\0" * 100), 10_000)


@pytest.mark.parametrize("record", [Record(timestamp=2**70), Record(headers=[("\ud800", b"")])])
def test_encoding_refuses_what_validation_would(record):
    with pytest.raises(InvalidBatch):
        encode_batch([record])


def test_readers_do_not_load_the_kernel():
    program = (
        "import sys, tierlog, tierlog.records.batch, tierlog.records.row;"
        "sys.exit('tierlog.records.kernel' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
