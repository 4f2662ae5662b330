import pytest

from brokers.log.errors import (
    OutOfOrderSequence,
    StaleProducerEpoch,
    TransactionOpen,
    UnknownProducer,
)
from brokers.log.producers import NAMES_MAX, PRODUCER_IDLE_MS_MAX, PRODUCERS_MAX, Producers
from tierlog.errors import Corrupt, NewerFormat
from tierlog.records.batch import CONTROL, TRANSACTIONAL, BatchHeader
from tierlog.records.named_producers import producer_fields

GOLDEN = bytes.fromhex(
    "01 93 ff"  # the format, and that nobody is forgotten
    "92 94 07 00 64 91 93 00 03 0a"  # producer 7: epoch, last time, (sequence, span, offset)
    "   94 08 02 65 91 93 00 01 0d"
    "91 94 08 02 0d 65"  # the transaction of producer 8: epoch, first offset, time
)


def batch(producer, sequence, span=1, epoch=0, attributes=0):
    return BatchHeader(0, 0, attributes, span - 1, -1, -1, producer, epoch, sequence, span)


def judge(producers, header, **known):
    """The offset of a retry, or None for the producer's next batch."""
    offset = producers.offset_of(header)
    return producers.check_next(header, **known) if offset is None else offset


def test_golden_bytes():
    producers = Producers()
    assert producers.snapshot() == b""
    producers.apply(batch(7, 0, span=3), 10, 100)
    producers.apply(batch(8, 0, epoch=2, attributes=TRANSACTIONAL), 13, 101)
    assert producers.snapshot() == Producers(GOLDEN).snapshot() == GOLDEN


def named(name, sequence):
    return BatchHeader(0, 0, 0, 0, -1, -1, *producer_fields(name, sequence), 1)


def test_golden_bytes_of_a_named_producer():
    golden, producers = bytes.fromhex("01 95 ff 90 90 80 81 07 09"), Producers()
    producers.apply(named(7, 9), 0, 100)
    assert producers.snapshot() == golden
    assert [Producers(golden).repeats(named(7, n)) for n in (0, 9, 10)] == [True, True, False]


def test_the_name_that_has_not_written_for_longest_is_forgotten():
    producers = Producers()
    for name in (*range(NAMES_MAX), 0, NAMES_MAX):
        producers.apply(named(name, 5), 0, 100)
    assert [producers.repeats(named(name, 5)) for name in range(3)] == [True, False, True]


def test_a_newer_format_is_refused():
    with pytest.raises(NewerFormat, match=r"its producers has format version 2, .* upgrade"):
        Producers(b"\x02" + GOLDEN[1:])


def test_a_cut_snapshot_is_damaged():
    for cut in range(1, len(GOLDEN)):
        with pytest.raises(Corrupt, match="its producers is damaged"):
            Producers(GOLDEN[:cut])


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (batch(7, 0, span=3), 10),
        (batch(7, 3), None),
        (batch(7, 0, epoch=1), None),
        (batch(9, 0), None),
        (batch(8, 1, epoch=2, attributes=TRANSACTIONAL), None),
        (batch(7, 0, span=2), OutOfOrderSequence),
        (batch(7, 4), OutOfOrderSequence),
        (batch(7, 3, epoch=1), OutOfOrderSequence),
        (batch(9, 1), UnknownProducer),
        (batch(8, 1, epoch=1), StaleProducerEpoch),
        (batch(8, 1, epoch=2), TransactionOpen),
    ],
)
def test_a_batch_is_a_retry_the_next_or_refused(header, expected):
    if isinstance(expected, type):
        with pytest.raises(expected):
            judge(Producers(GOLDEN), header)
    else:
        assert judge(Producers(GOLDEN), header) == expected


def test_five_batches_are_remembered_while_the_sequence_wraps():
    producers, sequences = Producers(), [2**31 - 3, 2**31 - 2, 2**31 - 1, 0, 1, 2]
    for offset, sequence in enumerate(sequences):
        assert judge(producers, batch(1, sequence), may_resume=True) is None
        producers.apply(batch(1, sequence), offset, 0)
    assert [judge(producers, batch(1, sequence)) for sequence in sequences[1:]] == [1, 2, 3, 4, 5]
    with pytest.raises(OutOfOrderSequence):
        judge(producers, batch(1, sequences[0]), may_resume=True)


def test_an_open_transaction_holds_the_stable_offset_until_its_marker():
    producers = Producers(GOLDEN)
    assert producers.stable_offset(20) == 13
    producers.apply(batch(8, -1, epoch=2, attributes=CONTROL | TRANSACTIONAL), 20, 102)
    assert producers.stable_offset(21) == 21


@pytest.mark.parametrize(
    ("others", "now_ms"), [(PRODUCERS_MAX + 200, 0), (2, 2 * PRODUCER_IDLE_MS_MAX)]
)
def test_the_idlest_producers_overflow_and_one_in_a_transaction_is_kept(others, now_ms):
    producers = Producers(GOLDEN)
    for number in range(others):
        producers.apply(batch(100 + number, 0), 20 + number, now_ms)
    assert producers.overflows
    producers.drop(producers.overflow())
    assert not producers.overflows
    producers = Producers(producers.snapshot())
    assert 7 not in producers and producers.forgotten_through >= 7
    assert judge(producers, batch(8, 0, epoch=2, attributes=TRANSACTIONAL)) == 13


def test_a_producer_that_writes_while_it_is_being_saved_stays():
    producers = Producers(GOLDEN)
    producers.apply(batch(9, 0), 20, 2 * PRODUCER_IDLE_MS_MAX)
    overflow = producers.overflow()
    producers.apply(batch(7, 3), 21, 2 * PRODUCER_IDLE_MS_MAX)
    producers.drop(overflow)
    assert [each.id for each in overflow.producers] == [7]
    assert judge(producers, batch(7, 3)) == 21
