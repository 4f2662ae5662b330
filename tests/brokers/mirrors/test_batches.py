"""What becomes of a source's batches, which kafka-python builds here."""

import random

import pytest
from kafka.record.default_records import DefaultRecordBatchBuilder

from brokers.mirrors.batches import first_end, from_fetched
from brokers.mirrors.overlap import Removals, first_difference
from tierlog.records.batch import marker_batch
from tierlog.records.errors import InvalidBatch
from tierlog.records.plain import decode_batches

GZIP = 1


def batch(offsets, producer=-1, transactional=False, codec=0, text="v"):
    builder = DefaultRecordBatchBuilder(2, codec, transactional, producer, 0, 0, 1 << 20)
    for offset in offsets:
        builder.append(offset - offsets[0], 1000 + offset, None, f"{text}{offset}".encode() * 9, [])
    return offsets[0].to_bytes(8) + bytes(builder.build()[8:])


def offsets_of(copy):
    return [record.offset for each in copy.batches for record in decode_batches(each.data)]


def test_a_whole_batch_keeps_its_compression_and_loses_its_producer():
    data = batch([5, 6, 7], producer=9, transactional=True, codec=GZIP)
    (copied,), end_offset = from_fetched(memoryview(data + batch([8])[:-1]), 5, [])
    assert (end_offset, copied.header.attributes, copied.header.producer_id) == (8, GZIP, -1)
    assert decode_batches(copied.data) == decode_batches(data)


@pytest.mark.parametrize("seed", range(30))
def test_any_log_from_any_offset_gives_its_committed_records_and_covers_every_offset(seed):
    chance, log, committed, aborted, opened, end = random.Random(seed), b"", [], [], {}, 0
    for _ in range(25):
        producer = chance.choice([-1, 1, 2])
        if producer in opened and chance.random() < 0.5:
            first, offsets = opened.pop(producer)
            log += marker_batch(producer, 0, commits := chance.random() < 0.5, 1, end)
            committed += offsets if commits else []
            aborted += [] if commits else [(first, producer, end)]
            end += 1
            continue
        offsets = sorted(chance.sample(range(end, end + 5), chance.randint(1, 5)))
        log += batch(offsets, producer, producer >= 0, chance.choice([0, GZIP]))
        (committed if producer < 0 else opened.setdefault(producer, (offsets[0], []))[1]).extend(
            offsets
        )
        end = offsets[-1] + 1
    committed += [offset for _, offsets in opened.values() for offset in offsets]

    start = chance.randrange(end)
    told = [(first, producer) for first, producer, marker in aborted if marker >= start]
    copy = from_fetched(memoryview(log), start, told)
    assert offsets_of(copy) == sorted(offset for offset in committed if offset >= start)
    borders = [start] + [each.header.base_offset + each.header.span for each in copy.batches]
    assert [each.header.base_offset for each in copy.batches] == borders[:-1]
    assert borders[-1] == copy.end_offset == end


def test_a_damaged_batch_is_refused_once_all_before_it_is_copied():
    damaged = batch([2, 3])[:-1] + b"!"
    assert from_fetched(memoryview(batch([0, 1]) + damaged), 0, []).end_offset == 2
    with pytest.raises(InvalidBatch, match="checksum"):
        from_fetched(memoryview(damaged), 2, [])
    assert first_end(memoryview(damaged)) == 4


@pytest.mark.parametrize(
    ("theirs", "removals", "difference"),
    [
        (batch([0, 1, 3]), Removals(False, False), None),
        (batch([0, 1, 3], text="other"), Removals(True, True), 0),
        (batch([0, 3]), Removals(True, False), 1),
        (batch([0, 3]), Removals(False, True), None),
        (batch([0, 1, 2, 3]), Removals(False, True), 2),
        (batch([0, 1, 2, 3]), Removals(True, False), None),
    ],
    ids=["same", "rewritten", "lost there", "compacted there", "new there", "compacted here"],
)
def test_only_what_no_compaction_explains_counts_as_a_truncation(theirs, removals, difference):
    assert first_difference([batch([0, 1, 3])], [theirs], range(4), removals) == difference
