"""The state machines of share groups, with no I/O."""

from random import Random

import pytest
from pyroaring import BitMap64

from cursor.groups import errors as groups
from cursor.groups import share_settings as names
from cursor.groups.assignors import Shape
from cursor.groups.changes import CommittedOffset, GroupKey
from cursor.groups.groups import Groups
from cursor.groups.members import Caller, Now
from cursor.groups.settings import changed, share_timing
from cursor.groups.shares import ShareBeat
from cursor.subscriptions import errors, share_sessions
from cursor.subscriptions.dispatch import Dispatcher
from cursor.subscriptions.offset_sets import between, lowest, runs
from cursor.subscriptions.share_acks import AckBatch, acknowledge, read_batches
from cursor.subscriptions.share_sessions import SessionKey, ShareSessions
from tests.cursor.subscriptions.test_dispatch import Desk, replayed
from tierlog.errors import Invalid

KEY, NOW, TIMES = GroupKey("a/b", "g"), Now(0, 0), share_timing({})
SESSION = SessionKey("a/b", "g", "m")


def test_sets_of_offsets_agree_with_lists():
    random = Random(1)
    for _ in range(200):
        listed = [offset for offset in range(2**40, 2**40 + 40) if random.random() < 0.7]
        offsets, first, count = BitMap64(listed), 2**40 + random.randrange(45), random.randrange(45)
        found = list(runs(offsets))
        assert [offset for run in found for offset in run] == listed
        assert not any(run.stop in offsets for run in found)
        assert list(lowest(offsets, count)) == listed[:count]
        assert list(between(offsets, first, first + count)) == [
            offset for offset in listed if first <= offset < first + count
        ]


@pytest.mark.parametrize(
    "batches",
    [
        [(1, 0, [1])],
        [(-1, 0, [1])],
        [(0, 2, [1]), (2, 3, [1])],
        [(0, 2, [1, 1])],
        [(0, 0, [])],
        [(0, 0, [4])],
        [(0, 0, [-1])],
    ],
)
def test_a_malformed_acknowledgement_is_refused(batches):
    with pytest.raises(Invalid):
        read_batches([AckBatch(*each) for each in batches], renews=False)


def test_verdicts_count_together_or_not_at_all_and_a_rejection_is_stored():
    desk = Desk("a", "b", backoff_ms=0)
    desk.it.admit_all(BitMap64(range(5)), 5)
    desk.take("a", 4), desk.take("b")
    with pytest.raises(errors.NotAcquired):
        acknowledge(desk.it, "a", read_batches([(0, 0, [1]), (1, 2**62, [1])], False), desk.now)
    assert len(desk.it.consumers["a"].held) == 4
    acknowledge(desk.it, "a", read_batches([(0, 3, [1, 3, 3, 2])], False), desk.now)
    heir = Dispatcher(replayed(desk.log), lambda change: None, desk.now)
    heir.admit_all(BitMap64(range(1, 5)), 5)
    assert (list(heir.doomed), list(heir.order.ready)) == ([1, 2], [3, 4])


def test_a_session_takes_each_epoch_once_and_keeps_its_locks_when_reopened():
    sessions = ShareSessions()
    with pytest.raises(errors.NoShareSession):
        sessions.resume(SESSION, 1)
    old = sessions.open(SESSION, connection=1)
    old.attached["partition"] = "id"
    assert sessions.resume(SESSION, 1) is old
    for epoch in (0, 1, 3):
        with pytest.raises(errors.WrongSessionEpoch):
            sessions.resume(SESSION, epoch)
    new = sessions.open(SESSION, connection=2)
    assert (old.closed, old.attached, new.attached) == (True, {}, {"partition": "id"})
    assert (sessions.of_connection(1), sessions.of_connection(2)) == ([], [new])


def test_sessions_are_limited_for_each_connection_and_each_tenant(monkeypatch):
    monkeypatch.setattr(share_sessions, "SESSIONS_PER_CONNECTION_MAX", 1)
    monkeypatch.setattr(share_sessions, "SESSIONS_MAX", 2)
    sessions = ShareSessions()
    sessions.open(SESSION, 1)
    with pytest.raises(errors.ShareSessionsFull, match="connection"):
        sessions.open(SESSION._replace(member="n"), 1)
    sessions.open(SESSION._replace(member="n"), 2)
    with pytest.raises(errors.ShareSessionsFull, match="tenant"):
        sessions.open(SESSION._replace(member="o"), 3)
    sessions.open(SESSION._replace(namespace="other/b"), 3)


def test_a_member_that_misses_replies_is_told_again_and_a_replay_agrees():
    log = []
    group = (live := Groups(log.append)).ensure_share(KEY, NOW)
    group.set_topics({"id": "t"}, NOW)

    def beat(epoch, partitions, topics=None):
        ready = [Shape("t", "id", partitions)]
        return group.heartbeat(ShareBeat("m", epoch, topics), ready, TIMES, NOW)

    epoch = beat(0, 1, ("t",)).epoch
    assert beat(epoch, 1).routine
    for partitions in (2, 3, 3):
        assert beat(epoch, partitions).assignment == (Shape("t", "id", partitions),)
    with pytest.raises(groups.FencedMemberEpoch):
        beat(epoch + 1, 3)
    for changes in (log, live.snapshot(), [*log, *live.snapshot()]):
        heir = Groups(lambda change: None)
        for change in changes:
            heir.apply(change, NOW)
        assert list(heir.snapshot()) == list(live.snapshot())


def test_a_name_is_one_kind_of_group():
    both, other = Groups(lambda change: None), GroupKey("a/b", "classic")
    both.ensure_share(KEY, NOW)
    both.ensure(other, NOW).commit(Caller(), [CommittedOffset("t", "id", 0, 1, 0)], NOW)
    with pytest.raises(groups.WrongGroupType):
        both.for_commit(KEY, Caller(), NOW)
    with pytest.raises(groups.WrongGroupType):
        both.ensure_share(other, NOW)
    with pytest.raises(groups.InvalidGroupId, match="ASCII letters"):
        both.ensure_share(GroupKey("a/b", "two words"), NOW)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (names.START, "none"),
        (names.START, "by_duration:P"),
        (names.START, "by_duration:P1M"),
        (names.LOCK_MS, "-1"),
        (names.HEARTBEAT_MS, "45000"),
        (names.DEAD_LETTER_TOPIC, "a/b"),
        ("share.isolation.level", "read_uncommitted"),
    ],
)
def test_a_setting_that_cannot_be_kept_is_refused_by_name(name, value):
    with pytest.raises(groups.InvalidGroupSetting, match=name):
        changed({}, {name: value})


def test_a_duration_adds_up_its_parts():
    assert names.look_back_ms("by_duration:P1DT2H3M4.5S") == 93_784_500
