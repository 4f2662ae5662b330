import io
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.tierlog.records.samples import (
    CODECS,
    entry_of,
    random_records,
    their_batch,
    their_records,
)
from tierlog.errors import Corrupt
from tierlog.records.arrow import CHUNK_BYTES, SCHEMA, arrow_to_batches, entries_to_arrow
from tierlog.records.batch import marker_batch, split, stamp_append_time
from tierlog.records.entry import Aborted
from tierlog.records.plain import Record, decode_batches
from tierlog.records.seek import first_at_or_after


def table_of(entries, aborted=()):
    table = pa.Table.from_batches(entries_to_arrow(entries, 3, aborted), SCHEMA)
    table.validate(full=True)
    return table


def random_log(random):
    records, entries = [], []
    for _ in range(random.randrange(1, 6)):
        more = random_records(random, len(records))
        batch = their_batch(more, random.choice(list(CODECS)))
        if random.random() < 0.3:
            now_ms = random.randrange(3)
            batch = stamp_append_time(batch, now_ms)
            more = [record._replace(timestamp=now_ms) for record in more]
        entries.append(entry_of(batch, len(records)))
        records += more
    return records, entries


def assert_covers(batches, first_offset, end_offset):
    for header, _ in split(b"".join(batches)):
        assert header.base_offset == first_offset
        first_offset += header.span
    assert first_offset == end_offset


def test_rows_hold_the_records():
    for seed in range(40):
        records, entries = random_log(Random(seed))
        table = table_of(entries)
        times = table["timestamp"].cast(pa.int64()).to_pylist()
        assert times == [None if r.timestamp == -1 else r.timestamp * 1000 for r in records]
        assert set(table["arrival"].cast(pa.int64()).to_pylist()) == {5000}
        assert table.select(["partition", "offset", "key", "value", "headers"]).to_pylist() == [
            {
                "partition": 3,
                "offset": record.offset,
                "key": record.key,
                "value": record.value,
                "headers": [{"key": key, "value": value} for key, value in record.headers],
            }
            for record in records
        ]


def test_any_part_of_a_parquet_file_replays_exactly():
    for seed in range(80):
        random = Random(seed)
        records, entries = random_log(random)
        pq.write_table(table_of(entries), file := io.BytesIO(), row_group_size=50)
        first = random.randrange(len(records))
        rows = pq.read_table(file).slice(first)
        if seed % 2:
            rows = rows.filter([random.random() < 0.5 for _ in range(len(rows))])
        batch_bytes = random.choice([1, 5000, 1 << 20])
        batches = arrow_to_batches(rows, first, len(records) + 2, batch_bytes)

        expected = [records[offset] for offset in rows["offset"].to_pylist()]
        assert their_records(b"".join(batches)) == expected == decode_batches(b"".join(batches))
        assert_covers(batches, first, len(records) + 2)
        headers = [header for header, _ in split(b"".join(batches))]
        assert all(header.size <= batch_bytes or header.record_count <= 1 for header in headers)
        types = [int(h.log_append_time) for h in headers for _ in range(h.record_count)]
        assert types == rows["timestamp_type"].to_pylist()


def test_gaps_wider_than_a_batch_can_span_are_bridged():
    offsets = [2**32, 2**32 + 2**31 - 2, 2**32 + 2**31 - 1, 2**34]
    batch = their_batch([Record(value=b"v", timestamp=1)])
    batches = arrow_to_batches(table_of([entry_of(batch, at) for at in offsets]), 7, 2**35, 1000)
    assert [record.offset for record in their_records(b"".join(batches))] == offsets
    assert_covers(batches, 7, 2**35)


def test_a_range_without_rows_is_covered():
    assert_covers(arrow_to_batches(table_of([]), 5, 9, 1000), 5, 9)
    assert arrow_to_batches(table_of([]), 5, 5, 1000) == []


@pytest.mark.parametrize("offsets", [[4], [9], [6, 6], [7, 6]])
def test_rows_out_of_place_are_refused(offsets):
    batch = their_batch([Record(timestamp=1)])
    with pytest.raises(Corrupt):
        arrow_to_batches(table_of([entry_of(batch, at) for at in offsets]), 5, 9, 1000)


def test_markers_and_aborted_records_are_left_out():
    def data(producer_id, transactional=True):
        return their_batch([Record(timestamp=1)], "none", (producer_id, 0, 0), transactional)

    abort, commit = marker_batch(1, 0, False, 1), marker_batch(1, 0, True, 1)
    log = [data(1), data(2), data(1), abort, data(1), commit, data(1), abort, data(1, False)]
    entries = [entry_of(batch, offset) for offset, batch in enumerate(log)]
    table = table_of(entries, [Aborted(1, 6, 7), Aborted(1, 0, 3)])
    assert table["offset"].to_pylist() == [1, 4, 8]


def test_small_entries_that_inflate_far_come_in_bounded_chunks():
    batch = their_batch([Record(value=bytes(CHUNK_BYTES // 2), timestamp=1)], "zstd")
    chunks = entries_to_arrow([entry_of(batch, offset) for offset in range(5)], 0)
    assert [len(chunk) for chunk in chunks] == [2, 2, 1]


def test_seek_finds_the_first_record_that_is_no_older():
    for seed in range(60):
        random = Random(seed)
        records, entries = random_log(random)
        data = b"".join(entry.batches for entry in entries)
        time_ms = random.choice(records).timestamp + random.randrange(2)
        from_offset = random.randrange(len(records))
        found = [(r.offset, r.timestamp) for r in records[from_offset:] if r.timestamp >= time_ms]
        assert first_at_or_after(data, time_ms, from_offset) == (found[0] if found else None)
