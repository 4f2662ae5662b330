"""The state machines, with no I/O."""

import itertools
import re
from random import Random

import pytest
from pyroaring import BitMap64

from cursor.groups.members import Now
from cursor.subscriptions.acks import AckSet, Cursor, apply
from cursor.subscriptions.definition import Definition, Settings
from cursor.subscriptions.dispatch import Dispatcher
from cursor.subscriptions.errors import ConsumerClosed, StaleEpoch, SubscriptionBusy
from cursor.subscriptions.routing import Filter, deliver_at_ms
from tierlog.records.plain import Record

WALL_MS = 1_800_000_000_000


class Desk:
    def __init__(self, *consumers, **settings):
        settings = Settings(**{"consumer_timeout_ms": 10**9, **settings})
        cursor = Cursor(Definition(id="s", name="s", created_ms=0, settings=settings), "g", 0)
        self.log, self.ms = [cursor.opened()], 0
        self.it = Dispatcher(cursor, self.log.append, self.now)
        for name in consumers:
            self.it.attach(name, self.now)

    @property
    def now(self):
        return Now(WALL_MS + self.ms, self.ms)

    def add(self, keys, headers=()):
        first = self.it.read_offset
        records = [Record(key.encode(), b"", headers, 0, at) for at, key in enumerate(keys, first)]
        self.it.admit(records, first + len(records), self.now)

    def take(self, name, limit=1000):
        offsets = self.it.order.choose(name, limit)
        self.it.deliver(name, BitMap64(offsets), self.now)
        return offsets

    def ack(self, *offsets):
        self.it.ack(BitMap64(offsets))

    def nack(self, name, *offsets):
        self.it.nack(name, BitMap64(offsets), self.now)

    def wait(self, ms):
        self.ms += ms
        self.it.tick(self.now)


def replayed(changes):
    cursors = {}
    for change in changes:
        apply(cursors, change)
    return cursors["s"]


def state(cursor):
    return cursor.acks.floor, cursor.acks.beyond, cursor.failures.by_times, cursor.consumers


def test_the_floor_passes_only_what_is_acknowledged():
    desk = Desk("a", "b")
    desk.add("xxxxx")
    assert (desk.take("a", 2), desk.take("b")) == ([0, 1], [2, 3, 4])
    desk.ack(0, 2, 3)
    assert state(replayed(desk.log))[:2] == (1, BitMap64([2, 3]))
    assert desk.it.backlog(7) == 4
    desk.ack(1)
    assert state(replayed(desk.log))[:2] == (4, BitMap64())


def test_the_back_off_doubles_up_to_its_limit_and_the_last_failure_dooms():
    desk = Desk("a", backoff_ms=100, backoff_max_ms=300, max_deliveries=4)
    desk.add("x")
    assert desk.take("a") == [0]
    for wait_ms in (100, 200, 300):
        desk.nack("a", 0)
        desk.wait(wait_ms - 1)
        assert desk.take("a") == []
        desk.wait(1)
        assert desk.take("a") == [0]
    desk.nack("a", 0)
    desk.wait(10**6)
    assert (desk.take("a"), list(desk.it.doomed)) == ([], [0])
    after = Dispatcher(replayed(desk.log), desk.log.append, desk.now)
    after.admit([Record(offset=0)], 1, desk.now)
    assert list(after.doomed) == [0]


def test_a_redelivered_message_gets_a_whole_new_timeout():
    desk = Desk("a", ack_timeout_ms=1600, backoff_ms=0)
    desk.add("xy")
    desk.take("a")
    desk.wait(1000)
    desk.nack("a", 0)
    assert desk.take("a") == [0]
    desk.wait(599)
    assert desk.take("a") == []
    desk.wait(1)
    assert desk.take("a") == [1]


def test_a_prefetched_message_gets_its_whole_timeout_once_it_is_tried():
    desk = Desk("a", "b", ack_timeout_ms=1600, backoff_ms=0)
    desk.it.enter_epoch("a", 1, prefetches=True)
    desk.add("xy")
    desk.take("a")
    desk.wait(1000)
    desk.it.mark_tried("a", 1, BitMap64([0]), desk.now)
    desk.wait(1599)
    assert desk.take("b") == [1]
    desk.wait(1)
    assert desk.take("b") == [0]
    assert [desk.it.cursor.failures.of(offset) for offset in (0, 1)] == [1, 0]


def test_a_new_epoch_brings_again_what_was_prefetched_and_not_tried():
    desk = Desk("a", type="exclusive")
    desk.it.enter_epoch("a", 1, prefetches=True)
    desk.add("xyz")
    desk.take("a")
    desk.it.mark_tried("a", 1, BitMap64([0]), desk.now)
    for epoch in (2, 3):
        desk.it.enter_epoch("a", epoch, prefetches=True)
        assert desk.take("a") == [1, 2]
        desk.it.mark_tried("a", epoch - 1, BitMap64([1]), desk.now)


def test_only_the_holder_can_reject():
    desk = Desk("a", "b", backoff_ms=0)
    desk.add("x")
    desk.take("a")
    desk.nack("b", 0)
    assert (desk.take("b"), desk.it.cursor.failures.of(0)) == ([], 0)


def test_an_exclusive_subscription_takes_one_consumer_even_after_a_takeover():
    desk = Desk("a", type="exclusive", consumer_timeout_ms=5000)
    desk.it = Dispatcher(replayed(desk.log), desk.log.append, desk.now)
    with pytest.raises(SubscriptionBusy):
        desk.it.attach("b", desk.now)
    desk.wait(5001)
    desk.it.attach("b", desk.now)
    desk.it.detach("b", desk.now)
    with pytest.raises(ConsumerClosed):
        desk.it.attach("b", desk.now)


def test_a_standby_gets_everything_unacknowledged_in_order():
    desk = Desk("a", "b", type="failover")
    desk.add("xyz")
    assert (desk.take("b"), desk.take("a", 2)) == ([], [0, 1])
    desk.ack(1)
    desk.it.detach("a", desk.now)
    assert desk.take("b") == [0, 2]


def test_a_new_epoch_brings_back_what_is_held_uncounted():
    desk = Desk("a", type="exclusive")
    desk.add("xy")
    desk.take("a", 1)
    desk.it.enter_epoch("a", 1)
    assert (desk.take("a"), desk.it.cursor.failures.of(0)) == ([0, 1], 0)
    with pytest.raises(StaleEpoch):
        desk.it.enter_epoch("a", 0)


@pytest.mark.parametrize(
    ("kind", "early"), [("shared", [0, 2, 3]), ("key_shared", [0, 3]), ("exclusive", [0])]
)
def test_a_delayed_message_holds_back_only_what_must_follow_it(kind, early):
    desk = Desk("a", type=kind)
    desk.add("x")
    desk.add("x", [("deliver-at-ms", b"%d" % (WALL_MS + 500))])
    desk.add("xy")
    desk.wait(499)
    assert desk.take("a") == early
    desk.wait(1)
    assert desk.take("a") == sorted({0, 1, 2, 3} - set(early))


def test_a_key_goes_to_a_newcomer_only_once_its_holder_is_done():
    desk, keys = Desk("a", type="key_shared"), [f"k{n}" for n in range(100)]
    desk.add(keys)
    desk.take("a")
    desk.it.attach("b", desk.now)
    desk.add(keys)
    stayed = desk.take("a")
    assert 25 < len(stayed) < 75 and desk.take("b") == []
    desk.ack(*range(100))
    assert desk.take("b") == sorted(set(range(100, 200)) - set(stayed))


def test_the_oldest_are_shed():
    desk = Desk("a")
    desk.add("abcdef")
    desk.take("a", 2)
    desk.ack(3)
    desk.it.shed(2, 6)
    assert (desk.take("a"), replayed(desk.log).acks.floor) == ([4, 5], 4)


def test_a_gap_of_any_width_costs_nothing():
    desk = Desk("a")
    desk.add("x")
    desk.it.admit([], 10**12, desk.now)
    desk.add("y")
    assert desk.take("a") == [0, 10**12] and desk.it.backlog(10**12 + 1) == 2
    desk.ack(10**12, 0)
    assert state(replayed(desk.log))[:2] == (10**12 + 1, BitMap64())


@pytest.mark.parametrize("kind", ["shared", "key_shared", "failover"])
@pytest.mark.parametrize("seed", range(6))
def test_random_scripts_keep_order_lose_nothing_and_replay(kind, seed):
    random, keys, acked = Random(seed), [], set()
    desk = Desk(type=kind, ack_timeout_ms=800, backoff_ms=50, backoff_max_ms=200)
    it, names = desk.it, (f"c{n}" for n in itertools.count())
    for _ in range(500):
        name, step = random.choice([*it.consumers] or [None]), random.random()
        some = random.sample(list(it.pending), min(len(it.pending), 3))
        if name is None or step < 0.04:
            it.attach(next(names), desk.now)
        elif step < 0.08:
            it.detach(name, desk.now, failed=step < 0.06)
        elif step < 0.3:
            keys += (new := random.choices("abcde", k=3))
            due = b"%d" % (desk.now.wall_ms + 300)
            desk.add(new, [("deliver-at-ms", due)] if random.random() < 0.1 else [])
        elif step < 0.6:
            held = set().union(*(each.held for each in it.consumers.values()))
            for offset in desk.take(name, random.randint(1, 5)):
                assert offset not in held and offset not in acked
                ahead = {
                    at for at in range(offset) if kind == "failover" or keys[at] == keys[offset]
                }
                assert kind == "shared" or ahead - acked <= set(it.consumers[name].held)
        elif step < 0.78:
            desk.ack(*some)
            acked.update(some)
        elif step < 0.88:
            desk.nack(name, *some)
        elif step < 0.9:
            it.enter_epoch(name, it.consumers[name].epoch + 1)
        else:
            desk.wait(random.randrange(300))
    snapshot = list(it.cursor.snapshot())
    for changes in (desk.log, snapshot, desk.log[len(desk.log) // 2 :] + snapshot):
        assert state(replayed(changes)) == state(it.cursor)
    for cut in range(len(snapshot)):
        assert state(replayed(desk.log + snapshot[:cut])) == state(it.cursor)
    assert {at for at in range(len(keys)) if at in it.cursor.acks} == acked
    it.attach(next(names), desk.now)
    for _ in range(len(keys)):
        desk.wait(1000)
        acked.update(got := [at for name in it.consumers for at in desk.take(name)])
        desk.ack(*got)
    assert len(acked) == len(keys) == it.cursor.acks.floor


def test_runs_of_acknowledgements_are_jumped():
    acks = AckSet(3)
    acks.add(BitMap64([*range(3, 100_000), 100_001]), 0)
    assert [acks.next_missing(at) for at in (0, 100_000, 100_001)] == [100_000, 100_000, 100_002]


def test_patterns_agree_with_a_regular_expression():
    def texts(words, longest):
        return [w for n in range(longest + 1) for w in itertools.product(words, repeat=n)]

    parts = {"a": "a;", "*": "[ab];", "#": "([ab];)*"}
    for pattern in texts("a*#", 4):
        wanted = Filter(Settings(routing_keys=(".".join(pattern),)))
        oracle = re.compile("".join(parts[word] for word in pattern))
        for key in texts("ab", 4):
            expected = oracle.fullmatch("".join(f"{word};" for word in key)) is not None
            assert wanted.takes([("routing-key", ".".join(key).encode())]) == expected, (
                pattern,
                key,
            )


@pytest.mark.parametrize(
    ("headers", "by_all", "by_any"),
    [
        ([("kind", b"pdf"), ("urgent", None)], True, True),
        ([("kind", b"zip"), ("kind", b"pdf")], False, True),
        ([("kind", None)], False, False),
        ([], False, False),
    ],
)
def test_headers_match_by_value_or_by_presence(headers, by_all, by_any):
    wanted = {"kind": "pdf", "urgent": None}
    assert Filter(Settings(headers=wanted)).takes(headers) == by_all
    assert Filter(Settings(headers=wanted, match="any")).takes(headers) == by_any


@pytest.mark.parametrize(
    ("text", "time_ms"),
    [
        *((text, 0) for text in (None, b"")),
        (b"-5", -5),
        (b"1800000000500.0", WALL_MS + 500),
        (b"1800000000499.01", WALL_MS + 500),
        (b"1.8000000005E12", WALL_MS + 500),
        (b" 1800000000500\n", WALL_MS + 500),
        (b"2027-01-15T09:00:00.5+01:00", WALL_MS + 500),
    ],
)
def test_a_time_may_be_written_as_any_language_prints_it(text, time_ms):
    assert deliver_at_ms([("deliver-at-ms", text)], WALL_MS) == time_ms


@pytest.mark.parametrize(
    "text", [b"soon", b"NaN", b"\xff", b"9" * 5000, b"1e99", b"2027-01-15T09:00", b"1800000060.5"]
)
def test_a_message_with_an_unreadable_time_is_not_delivered(text):
    desk = Desk("a", max_deliveries=5, dead_letter_topic="dead")
    desk.add("x", [("deliver-at-ms", text)])
    desk.add("y")
    assert (desk.take("a"), list(desk.it.doomed)) == ([1], [0])
