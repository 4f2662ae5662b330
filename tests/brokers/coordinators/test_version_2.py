"""The coordinator's state machine, when every end of a transaction raises the epoch."""

import pytest
from msgspec.structs import replace

from brokers.state.frames import encode_frames
from brokers.transactions import errors
from brokers.transactions.machine import EPOCH_MAX, DueMarker, Producer, Transactions
from brokers.transactions.shard import TRANSACTION_FRAMES
from tests.brokers.coordinators.test_transactions import FIRST, KEY, A, B, renew

SECOND, LAST, FRESH = Producer(7, 1), Producer(7, EPOCH_MAX), Producer(23, 0)


def opened(producer=FIRST):
    table = Transactions(lambda change: None)
    table.begin_epoch(KEY, 1000, None, producer.id, 0)
    table.apply(replace(table.by_key[KEY], producer=producer))
    table.add(KEY, producer, [A], 0)
    return table


def end(table, producer, commit):
    return table.decide_and_renew(KEY, producer, commit, 23 if table.needs_id(KEY) else None, 0)


def taken_over(table):
    other = Transactions(lambda change: None)
    for frame in encode_frames(table.snapshot()):
        for change in TRANSACTION_FRAMES.read_frame(frame, "log"):
            other.apply(change)
    return other


@pytest.mark.parametrize("commit", [True, False])
@pytest.mark.parametrize(("producer", "successor"), [(FIRST, SECOND), (LAST, FRESH)])
def test_a_retry_gets_the_same_successor_until_that_begins(producer, successor, commit):
    table = opened(producer)
    assert end(table, producer, commit) == successor
    table = taken_over(table)
    assert table.verdict(producer, A) == DueMarker(commit, producer.epoch)
    for early in [lambda: table.add(KEY, successor, [A], 0), lambda: end(table, successor, False)]:
        with pytest.raises(errors.TransactionEnding):
            early()
    for is_complete in (False, True):
        if is_complete:
            table.complete(KEY, 0)
            table = taken_over(table)
        assert end(table, producer, commit) == successor
        table.decide(KEY, producer, commit, 0)
        with pytest.raises(errors.InvalidTransactionState):
            end(table, producer, not commit)
    table.add(KEY, successor, [B], 0)
    for late in [lambda: end(table, producer, commit), lambda: table.add(KEY, producer, [A], 0)]:
        with pytest.raises((errors.ProducerFenced, errors.UnknownTransaction)):
            late()
    assert table.verdict(successor, B) is None


def test_an_abort_with_nothing_open_fences_the_writes_on_their_way():
    table = Transactions(lambda change: None)
    producer = renew(table)
    successor = end(table, producer, False)
    with pytest.raises(errors.ProducerFenced):
        table.add(KEY, producer, [A], 0)
    with pytest.raises(errors.InvalidTransactionState):
        end(table, successor, True)


def test_a_fenced_producer_does_not_learn_the_new_epoch():
    table = opened()
    with pytest.raises(errors.TransactionEnding):
        renew(table)
    for step in [lambda: None, lambda: table.complete(KEY, 0), lambda: renew(table)]:
        step()
        with pytest.raises(errors.ProducerFenced):
            end(table, FIRST, False)


@pytest.mark.parametrize("commit", [True, False])
def test_a_decision_of_version_1_is_confirmed_and_never_turned_into_a_commit(commit):
    table = opened()
    table.decide(KEY, FIRST, commit, 0)
    table.complete(KEY, 0)
    if commit:
        assert end(table, FIRST, True) == SECOND
    with pytest.raises(errors.InvalidTransactionState):
        end(table, SECOND if commit else FIRST, True)


def test_golden_bytes():
    table = opened()
    end(table, FIRST, True)
    assert list(encode_frames([replace(table.by_key[KEY], restored=True)])) == [
        b'{"format":1,"changes":[{"type":"transaction","key":["a/b","w"],"producer":[7,0],'
        b'"timeout_ms":1000,"changed_ms":0,"phase":"PrepareCommit","targets":[["a/b","t","id",0]],'
        b'"began_ms":0,"successor":[7,1],"restored":true}]}'
    ]
