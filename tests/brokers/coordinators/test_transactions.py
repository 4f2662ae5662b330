import pytest
from msgspec.structs import replace

from brokers.transactions import errors
from brokers.transactions import machine as transactions
from brokers.transactions.machine import (
    EPOCH_MAX,
    RETENTION_MS,
    DueMarker,
    Producer,
    Target,
    TransactionKey,
    Transactions,
)
from tierlog.errors import Invalid

KEY = TransactionKey("a/b", "w")
A, B = Target("a/b", "t", "id", 0), Target("a/b", "t", "id", 1)
FIRST = Producer(7, 0)


def renew(table, current=None):
    return table.begin_epoch(KEY, 1000, current, 23 if table.needs_id(KEY) else None, 0)


@pytest.fixture
def table():
    """With a transaction open in A."""
    table = Transactions(lambda change: None)
    table.add(KEY, table.begin_epoch(KEY, 1000, None, 7, 0), [A], 0)
    return table


@pytest.mark.parametrize("commit", [True, False])
def test_the_verdict_follows_the_decision_which_cannot_be_turned(table, commit):
    assert table.verdict(FIRST, A) is None
    table.decide(KEY, FIRST, commit, 0)
    assert table.verdict(FIRST, A) == DueMarker(commit, 0)
    with pytest.raises(errors.TransactionEnding):
        table.add(KEY, FIRST, [B], 0)
    with pytest.raises(errors.InvalidTransactionState):
        table.verify(FIRST, A)
    table.complete(KEY, 0)
    table.decide(KEY, FIRST, commit, 0)
    with pytest.raises(errors.InvalidTransactionState):
        table.decide(KEY, FIRST, not commit, 0)


def test_what_is_no_part_of_the_commit_is_aborted(table):
    table.decide(KEY, FIRST, True, 0)
    for producer, target in [(FIRST, B), (Producer(8, 0), A), (Producer(7, 1), A)]:
        assert not table.verdict(producer, target).commit


def test_a_new_producer_waits_for_the_old_transaction_to_abort_under_a_higher_epoch(table):
    with pytest.raises(errors.TransactionEnding):
        renew(table)
    assert table.verdict(FIRST, A) == DueMarker(False, 1)
    table.complete(KEY, 0)
    assert renew(table) == (7, 2)
    for refused in [lambda: table.verify(FIRST, A), lambda: renew(table, FIRST)]:
        with pytest.raises(errors.ProducerFenced):
            refused()


def test_a_producer_renews_itself_and_a_late_copy_of_its_request_does_no_harm(table):
    with pytest.raises(errors.TransactionEnding):
        renew(table, FIRST)
    table.complete(KEY, 0)
    renewed = renew(table, FIRST)
    assert renew(table, FIRST) == renewed
    table.add(KEY, renewed, [A], 0)
    with pytest.raises(errors.ProducerFenced):
        renew(table, FIRST)
    table.verify(renewed, A)


def test_the_last_epoch_can_still_be_fenced_and_then_the_id_changes(table):
    table.apply(replace(table.by_key[KEY], producer=Producer(7, EPOCH_MAX)))
    table.fence(KEY, 0)
    assert table.verdict(Producer(7, EPOCH_MAX), A) == DueMarker(False, 2**15 - 1)
    table.complete(KEY, 0)
    assert renew(table) == (23, 0)
    with pytest.raises(errors.UnknownTransaction):
        table.verify(Producer(7, EPOCH_MAX), A)


def test_an_id_expires_only_when_it_has_nothing_open(table):
    table.expire(2 * RETENTION_MS)
    table.decide(KEY, FIRST, True, 0)
    table.expire(2 * RETENTION_MS)
    table.complete(KEY, 1)
    table.expire(RETENTION_MS)
    assert list(table.by_key) == [KEY]
    table.expire(RETENTION_MS + 1)
    with pytest.raises(errors.UnknownTransaction):
        table.add(KEY, FIRST, [A], 0)


def test_limits_are_refused(table, monkeypatch):
    monkeypatch.setattr(transactions, "TARGETS_MAX", 1)
    monkeypatch.setattr(transactions, "TRANSACTIONAL_IDS_MAX", 1)
    with pytest.raises(Invalid, match="at most 1 partitions"):
        table.add(KEY, FIRST, [B], 0)
    for name, cause in [
        ("other", "at most 1 transactional"),
        ("", "1 to 255"),
        ("x" * 256, "1 to 255"),
    ]:
        with pytest.raises(Invalid, match=cause):
            table.begin_epoch(TransactionKey("a/b", name), 1000, None, 9, 0)
    assert table.by_key[KEY].targets == (A,)
