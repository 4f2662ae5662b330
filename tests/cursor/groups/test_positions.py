import pytest

from cursor.groups import errors
from cursor.groups.changes import GroupKey, Slot
from cursor.groups.group import RETENTION_MS
from cursor.groups.members import Caller
from tests.cursor.groups.script import KEY, Script

T0 = Slot("t", 0)
PRODUCER = (7, 0)


def test_only_the_current_generation_commits():
    s = Script().form("a")
    s.group.commit(s.caller("a"), s.at(1), s.now)
    for caller, error in [
        (Caller("a", 0), errors.IllegalGeneration),
        (Caller("b", 1), errors.UnknownMember),
        (Caller(), errors.UnknownMember),
    ]:
        with pytest.raises(error):
            s.group.commit(caller, s.at(9), s.now)
    s.fail_over()
    assert s.offsets() == {T0: 1}


def test_a_member_commits_before_it_joins_again_but_not_before_it_is_assigned():
    s = Script().form("a")
    s.enter("b")
    s.group.commit(s.caller("a"), s.at(1), s.now)
    s.join("a")
    with pytest.raises(errors.RebalanceInProgress):
        s.group.commit(s.caller("a"), s.at(2), s.now)
    assert s.offsets() == {T0: 1}


def test_reset_and_delete_need_an_idle_group():
    s = Script().form("a")
    with pytest.raises(errors.GroupNotEmpty):
        s.group.reset(s.at(0))
    with pytest.raises(errors.GroupNotEmpty):
        s.groups.delete(KEY)
    s.rebalancer.leave("a", None, s.now)
    s.group.reset(s.at(4))
    assert s.offsets() == {T0: 4}
    s.groups.delete(KEY)
    s.fail_over()
    with pytest.raises(errors.UnknownGroup):
        s.groups.find(KEY)
    with pytest.raises(errors.IllegalGeneration):
        s.groups.for_commit(KEY, Caller("a", 1), s.now)


def test_positions_of_a_topic_that_is_read_cannot_be_deleted():
    s = Script().form("a")
    s.group.commit(s.caller("a"), s.at(1) + s.at(2, "old"), s.now)
    assert s.group.forget([T0, Slot("old", 0)]) == [T0]
    s.fail_over()
    assert s.offsets() == {T0: 1}


def test_positions_expire_a_week_after_their_last_use():
    s = Script().form("a")
    s.group.commit(s.caller("a"), s.at(1) + s.at(2, "old"), s.now)
    s.ms += RETENTION_MS
    s.groups.expire(s.now)
    assert s.offsets() == {T0: 1}
    s.rebalancer.leave("a", None, s.now)
    s.ms += RETENTION_MS - 1
    s.fail_over()
    s.groups.expire(s.now)
    assert s.offsets() == {T0: 1}
    s.ms += 1
    s.groups.expire(s.now)
    s.fail_over()
    assert s.groups.by_key == {}


@pytest.mark.parametrize(("commit", "offset"), [(True, 5), (False, 1)])
def test_staged_positions_count_only_once_their_transaction_commits(commit, offset):
    s = Script()
    s.group.commit(Caller(), s.at(1), s.now)
    s.group.stage(Caller(), PRODUCER, s.at(5), s.now)
    s.ms += RETENTION_MS
    s.groups.expire(s.now)
    s.fail_over()
    assert (s.offsets(), s.group.positions.undecided()) == ({T0: 1}, {T0})
    s.group.positions.decide(7, commit)
    s.group.positions.decide(7, not commit)
    s.fail_over()
    assert (s.offsets(), s.group.positions.undecided()) == ({T0: offset}, set())


def test_a_plain_commit_outlasts_an_earlier_staged_one():
    s = Script()
    s.group.stage(Caller(), PRODUCER, s.at(5) + s.at(6, partition=1), s.now)
    s.group.commit(Caller(), s.at(8), s.now)
    s.group.positions.decide(7, True)
    assert s.offsets() == {T0: 8, Slot("t", 1): 6}


def test_a_member_of_an_old_generation_cannot_stage():
    s = Script().form("a")
    with pytest.raises(errors.IllegalGeneration):
        s.group.stage(Caller("a", 0), PRODUCER, s.at(5), s.now)
    assert s.group.positions.stages == {}


def test_a_snapshot_rebuilds_the_state_and_any_part_of_it_changes_nothing():
    s = Script().form("a", "b")
    many = [position for n in range(600) for position in s.at(n, partition=n)]
    s.group.commit(s.caller("a"), many, s.now)
    s.group.stage(s.caller("a"), PRODUCER, s.at(5), s.now)
    history, snapshot = list(s.stored), list(s.groups.snapshot())
    for stored in [snapshot, *(history + snapshot[:n] for n in range(len(snapshot)))]:
        s.stored = stored
        s.fail_over()
        assert list(s.groups.snapshot()) == snapshot
        assert len(s.offsets()) == 600


@pytest.mark.parametrize("name", ["", "g" * 256])
def test_a_bad_group_id_is_refused(name):
    s = Script()
    with pytest.raises(errors.InvalidGroupId):
        s.groups.ensure(GroupKey("public/default", name), s.now)
