"""The caps on what a coordinator holds are for each tenant, and Flink's ids never fill one."""

import itertools

import pytest

from brokers.transactions import machine, writers
from brokers.transactions.machine import Target, TransactionKey, Transactions
from brokers.transactions.series import SERIES_KEPT
from cursor.groups.changes import GroupKey
from cursor.groups.errors import GroupFull
from cursor.groups.groups import Groups
from cursor.groups.members import Now
from tierlog.api.writers import Turn
from tierlog.errors import Invalid

CAP = 100
TARGET = Target("a/b", "t", "id", 0)


class Table(Transactions):
    def __init__(self):
        self.stored, self._ids = [], itertools.count()
        super().__init__(self.stored.append)

    def use(self, name, namespace="a/b", stays_open=False):
        key = TransactionKey(namespace, name)
        producer = self.begin_epoch(key, 1000, None, next(self._ids), 0)
        self.add(key, producer, [TARGET], 0)
        if not stays_open:
            self.decide(key, producer, True, 0)
            self.complete(key, 0)

    def names(self, start):
        return [key.name for key in self.by_key if key.name.startswith(start)]


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr(machine, "TRANSACTIONAL_IDS_MAX", CAP)
    return Table()


def test_a_job_with_an_id_for_each_checkpoint_displaces_only_the_oldest_of_long_series(table):
    table.use("steady")
    table.use("running-0-0", stays_open=True)
    for number in range(CAP):
        table.use(f"theirs-0-{number}", "z/b")
    for checkpoint in range(90):
        table.use(f"stopped-0-{checkpoint}", "a/other")
    for checkpoint in range(1, 1000):
        table.use(f"running-0-{checkpoint}")
    assert (len(table.by_key), len(table.names("theirs"))) == (2 * CAP, CAP)
    assert table.names("steady") == ["steady"]
    assert table.names("stopped") == [f"stopped-0-{n}" for n in range(42, 90)]
    assert table.names("running") == [f"running-0-{n}" for n in (0, *range(950, 1000))]
    replayed = Table()
    for change in table.stored:
        replayed.apply(change)
    for each in (table, replayed):
        each._ids = itertools.count(10_000)
        each.use("new")
    assert list(replayed.snapshot()) == list(table.snapshot())


def test_a_tenant_with_no_long_series_is_refused_alone(table):
    for number in range(CAP):
        table.use(f"app-{number}" if number < SERIES_KEPT else f"{number}-app")
    with pytest.raises(Invalid, match="100 transactional ids of a tenant"):
        table.use("more", "a/other")
    table.use("app-1")
    table.use("more", "z/b")
    table.expire(machine.RETENTION_MS)
    table.use("more")


def test_one_tenants_groups_keep_no_other_out(monkeypatch):
    monkeypatch.setattr("cursor.groups.groups.GROUPS_MAX", 1)
    groups, now = Groups(lambda change: None), Now(0, 0)
    groups.ensure(GroupKey("a/b", "g"), now)
    with pytest.raises(GroupFull):
        groups.ensure(GroupKey("a/other", "g"), now)
    groups.ensure(GroupKey("z/b", "g"), now)
    groups.delete(GroupKey("a/b", "g"))
    groups.ensure(GroupKey("a/other", "g"), now)


def test_one_tenants_writers_keep_no_other_out(monkeypatch):
    monkeypatch.setattr(writers, "WRITERS_MAX", 1)
    table = writers.Writers(lambda change: None)

    def begin(namespace):
        table.begin(writers.WriterKey(namespace, "w"), Turn("run", 0), "batch", True, 0)

    begin("a/b")
    with pytest.raises(Invalid, match="1 writers of a tenant"):
        begin("a/other")
    begin("z/b")
