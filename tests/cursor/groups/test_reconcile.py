import pytest

from cursor.groups import errors, reconcile
from cursor.groups.changes import Slot
from cursor.groups.consumers import LEAVES, STEPS_AWAY, Match
from cursor.groups.group import RETENTION_MS
from cursor.groups.members import Caller
from cursor.groups.views import view_group
from tests.cursor.groups.flock import Flock
from tests.cursor.groups.script import KEY
from tierlog.errors import Invalid

SESSION_TIMEOUT_MS, HEARTBEAT_MS = 45_000, 3000


@pytest.fixture
def f():
    flock = Flock()
    assert flock.arrive("a") == [0, 1, 2, 3]
    return flock


def test_a_partition_is_granted_only_once_its_holder_has_let_go(f):
    assert f.arrive("b") == []
    assert (f.beat("a"), f.epochs["a"]) == ([0, 1], 1)
    f.beat("a")
    f.beat("a", owned={("t-id", 0), ("t-id", 1), ("t-id", 3)})
    assert (f.beat("b"), f.reconciler.state) == ([], "Reconciling")
    assert f.send("b", f.epochs["b"]).interval_ms < HEARTBEAT_MS
    assert (f.acknowledge("a"), f.beat("b"), f.reconciler.state) == ([0, 1], [2, 3], "Stable")
    assert f.epochs == {"a": 2, "b": 2}


def test_a_heartbeat_with_no_news_stores_nothing(f):
    stored = len(f.stored)
    assert f.send("a", 1) == ("a", 1, HEARTBEAT_MS, None, True)
    assert len(f.stored) == stored
    assert not f.send("a", 1, topics=("t", "missing")).routine


def test_a_lost_reply_is_repeated_but_any_other_epoch_is_fenced(f):
    f.arrive("b")
    f.beat("a")
    f.acknowledge("a")
    kept = {("t-id", 0), ("t-id", 1)}
    for epoch, owned in [(3, kept), (1, None), (1, {*kept, ("t-id", 2)})]:
        with pytest.raises(errors.FencedMemberEpoch):
            f.send("a", epoch, owned=owned)
    answer = f.send("a", 1, owned=kept)
    assert (answer.epoch, answer.assignment) == (2, f.told["a"])
    with pytest.raises(errors.UnknownMember):
        f.send("c", 2)


def test_a_silent_member_is_removed(f):
    f.arrive("b")
    f.pass_time(SESSION_TIMEOUT_MS - 10)
    assert f.beat("b") == []
    f.pass_time(10)
    assert f.beat("b") == [0, 1, 2, 3]


def test_a_groups_own_timing_is_stored_and_holds_from_the_next_heartbeat(f):
    own = {"consumer.session.timeout.ms": "7000", "consumer.heartbeat.interval.ms": "600"}
    f.groups.configure(KEY, own, False, f.now)
    f.groups.configure(KEY, dict.fromkeys(own), True, f.now)
    f.fail_over()
    assert (f.send("a", 1).interval_ms, f.group.deadline_ms()) == (600, f.ms + 7000)
    f.pass_time(7000)
    f.groups.expire(f.now)
    f.fail_over(list(f.groups.snapshot()))
    assert (f.group.member_count, f.group.settings) == (0, own)
    f.groups.configure(KEY, dict.fromkeys(own), False, f.now)
    f.groups.expire(f.now)
    assert not f.groups.by_key


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("session.timeout.ms", "7000", "no setting"),
        ("consumer.session.timeout.ms", "5999", "from 6000"),
        ("consumer.session.timeout.ms", "7e3", "whole number"),
        ("consumer.heartbeat.interval.ms", "45000", "less than"),
    ],
)
def test_a_wrong_setting_is_refused(f, name, value, cause):
    with pytest.raises(errors.InvalidGroupSetting, match=cause):
        f.groups.configure(KEY, {name: value}, False, f.now)


def test_a_member_that_does_not_let_go_in_time_is_removed(f):
    f.beat("a", rebalance_timeout_ms=1000)
    f.arrive("b")
    f.beat("a")
    assert f.group.deadline_ms() == f.ms + 1000
    f.pass_time(990)
    f.beat("a")
    f.pass_time(10)
    assert f.beat("b") == [0, 1, 2, 3]


def test_a_static_member_returns_to_its_partitions_and_disturbs_nobody(f):
    f.arrive("b", instance_id="B")
    assert f.converge("a", "b") == [[0, 1], [2, 3]]
    with pytest.raises(errors.UnreleasedInstance):
        f.arrive("b2", instance_id="B")
    f.send("b", STEPS_AWAY, instance_id="B")
    f.fail_over()
    with pytest.raises(errors.StaleMemberEpoch):
        f.commit("b", 2, 2)
    assert (f.beat("a"), f.arrive("b2", instance_id="B"), f.beat("a")) == ([0, 1], [2, 3], [0, 1])
    assert (f.epochs["a"], f.epochs["b2"]) == (2, 2)
    with pytest.raises(errors.FencedInstance):
        f.beat("b", instance_id="B")
    f.group.leave("", "B", f.now)
    assert f.beat("a") == [0, 1, 2, 3]


def test_an_older_epoch_commits_only_what_the_member_has_held_since(f):
    f.arrive("b")
    f.beat("a")
    f.commit("a", 1, 3)
    f.converge("a", "b")
    f.send("b", LEAVES)
    assert (f.beat("a"), f.epochs["a"]) == ([0, 1, 2, 3], 3)
    f.fail_over()
    f.commit("a", 1, 0)
    f.commit("a", 3, 2)
    for epoch, number in [(1, 3), (2, 3), (4, 0), (-1, 0)]:
        with pytest.raises(errors.StaleMemberEpoch):
            f.commit("a", epoch, number)
        with pytest.raises(errors.StaleMemberEpoch):
            f.group.stage(Caller("a", epoch), (1, 0), f.at(1, partition=number), f.now)
    for name, epoch in [("b", 2), ("", -1)]:
        with pytest.raises(errors.UnknownMember):
            f.commit(name, epoch, 2)
    with pytest.raises(errors.StaleMemberEpoch):
        f.group.check_reader(Caller("a", 2))


def test_topics_that_come_grow_and_go_are_followed():
    f = Flock(other=1)
    assert f.arrive("a") == []
    f.create("t", 1)
    assert f.beat("a") == [0]
    f.create("t", 3)
    assert f.beat("a") == [0, 1, 2]
    del f.shapes["t"]
    assert f.beat("a") == []


def test_a_recreated_topic_waits_for_its_namesake_and_inherits_no_position(f):
    f.arrive("b")
    f.create("t", 4, "second")
    assert (f.beat("b"), f.beat("a"), f.beat("b")) == ([], [], [])
    f.commit("a", 1, 0)
    assert f.group.positions.committed["t", 0].topic_id == "t-id"
    assert sorted(map(len, f.converge("a", "b"))) == [2, 2]
    assert {part.topic_id for part in f.told["a"]} == {"second"}


def test_what_a_pattern_matched_outlives_the_coordinator_but_not_the_pattern():
    f = Flock(t=2, u=1)
    assert f.arrive("a", topics=None, pattern="t.*", match=Match("t.*", ("t",))) == [0, 1]
    f.arrive("b", topics=("u",))
    f.converge("a", "b")
    f.fail_over()
    assert (f.beat("b"), f.beat("a"), f.reconciler.epoch) == ([0], [0, 1], 2)
    assert f.beat("a", pattern="", match=Match("t.*", ("t",))) == []


def test_the_assignor_is_the_one_that_most_members_name():
    f = Flock(t=3, u=3)
    for name in "ab":
        f.arrive(name, topics=("t", "u"))
    assert list(map(len, f.converge("a", "b"))) == [3, 3]
    f.beat("b", assignor="range")
    assert f.converge("a", "b") == [[0, 1, 0, 1], [2, 2]]
    with pytest.raises(errors.UnsupportedAssignor, match="uniform or range"):
        f.beat("a", assignor="sticky")


@pytest.mark.parametrize(
    "fields",
    [
        {"rebalance_timeout_ms": None},
        {"rebalance_timeout_ms": -5},
        {"topics": None},
        {"topics": ("x" * 256,)},
        {"owned": None},
        {"owned": {("t-id", 0)}},
        {"instance_id": " "},
        {"rack_id": "r" * 256},
    ],
)
def test_a_malformed_join_changes_nothing(f, fields):
    stored = len(f.stored)
    with pytest.raises(Invalid):
        f.arrive("b", **fields)
    assert (len(f.stored), f.group.member_count) == (stored, 1)


@pytest.mark.parametrize(
    ("limit", "value"),
    [("MEMBERS_MAX", 1), ("METADATA_BYTES_MAX", 60), ("GROUP_PARTITIONS_MAX", 4)],
)
def test_a_full_group_refuses_a_newcomer_and_keeps_its_members(f, monkeypatch, limit, value):
    monkeypatch.setattr(reconcile, limit, value)
    f.create("u", 1)
    with pytest.raises(errors.GroupFull):
        f.arrive("b", topics=("u",))
    assert f.beat("a") == [0, 1, 2, 3]


def test_a_large_group_pauses_between_assignments():
    f = Flock(t=2000)
    f.arrive("a")
    f.arrive("b")
    assert (len(f.beat("a")), f.reconciler.state) == (2000, "Assigning")
    f.pass_time(200)
    assert list(map(len, f.converge("a", "b"))) == [1000, 1000]


def test_positions_last_while_their_topic_is_read_and_for_the_retention_after(f):
    f.create("u", 1)
    f.commit("a", 1, 0)
    f.commit("a", 1, 0, "u")
    for refused in [lambda: f.groups.delete(KEY), lambda: f.group.reset([])]:
        with pytest.raises(errors.GroupNotEmpty):
            refused()
    assert f.group.forget([Slot("t", 0)]) == [("t", 0)]
    f.ms += RETENTION_MS
    f.groups.expire(f.now)
    assert f.offsets() == {("t", 0): 7}
    f.send("a", LEAVES)
    f.fail_over(list(f.groups.snapshot()))
    f.ms += RETENTION_MS - 1
    f.groups.expire(f.now)
    view = view_group(f.group, detailed=True)
    assert (view.type, view.state, len(view.positions)) == ("consumer", "Empty", 1)
    f.ms += 1
    f.groups.expire(f.now)
    assert not f.groups.by_key
