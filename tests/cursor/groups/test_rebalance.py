import contextlib
import random

import pytest
from msgspec.structs import replace

from cursor.groups import errors, rebalance
from cursor.groups.embedded import assigned_partitions, subscribed_topics
from cursor.groups.members import Caller
from cursor.groups.rebalance import GATHER_MS, Phase
from tests.cursor.groups.script import REBALANCE_MS, SESSION_MS, Script, profile, subscription
from tierlog.errors import Invalid


def test_members_that_start_together_share_one_rebalance():
    s = Script()
    s.enter("a")
    s.wait(GATHER_MS - 1)
    s.enter("b")
    s.wait(GATHER_MS - 1)
    assert s.replies == {}
    s.wait(1)
    a, b = s.replies["a"], s.replies["b"]
    assert (a.generation, a.leader, [peer.member_id for peer in a.peers]) == (1, "a", ["a", "b"])
    assert (b.generation, b.leader, b.peers) == (1, "a", [])


def test_a_follower_waits_for_the_assignment_which_is_stored_first():
    s = Script()
    s.enter("a")
    s.enter("b")
    s.wait(GATHER_MS)
    stored_at_reply = []
    s.rebalancer.sync(s.caller("b"), {}, s.now, lambda it: stored_at_reply.append((it, *s.stored)))
    assert stored_at_reply == []
    s.sync("a", b=b"all")
    [(assignment, settled)] = stored_at_reply
    assert (s.replies["a"], assignment) == (b"", b"all")
    assert [seat.assignment for seat in settled.roster.seats] == [b"", b"all"]


def test_a_newcomer_makes_the_others_join_again():
    s = Script().form("a")
    s.enter("b")
    with pytest.raises(errors.RebalanceInProgress):
        s.heartbeat("a")
    s.join("a")
    assert s.replies["a"].generation == s.replies["b"].generation == 2
    with pytest.raises(errors.IllegalGeneration):
        s.rebalancer.heartbeat(Caller("a", 1), s.now)


def test_a_follower_with_new_metadata_starts_the_second_cooperative_round():
    s = Script().form("a", "b")
    s.join("b")
    assert (s.rebalancer.phase, s.replies["b"].generation) == (Phase.STABLE, 1)
    s.join("b", topics=("t", "u"))
    s.join("a")
    assert s.replies["a"].generation == 2
    assert s.replies["a"].peers[1].metadata == subscription("t", "u")


def test_the_leader_can_ask_for_a_rebalance():
    s = Script().form("a", "b")
    s.join("a")
    assert s.rebalancer.phase is Phase.JOINING


def test_a_silent_member_is_removed_and_the_last_one_leaves_the_group_empty():
    s = Script().form("a", "b")
    s.wait(SESSION_MS - 1, alive=["b"])
    assert list(s.rebalancer.members) == ["a", "b"]
    s.wait(1)
    s.join("b")
    assert s.replies["b"].leader == "b"
    s.rebalancer.leave("b", None, s.now)
    s.fail_over()
    assert (s.rebalancer.phase, s.rebalancer.generation) == (Phase.EMPTY, 3)


def test_a_member_that_heartbeats_but_never_joins_is_dropped():
    s = Script().form("a")
    s.enter("b")
    s.wait(REBALANCE_MS - 1, alive=["a"])
    assert "b" not in s.replies
    s.wait(1)
    assert [peer.member_id for peer in s.replies["b"].peers] == ["b"]


def test_a_leader_that_never_assigns_is_dropped():
    s = Script()
    s.enter("a")
    s.enter("b")
    s.wait(GATHER_MS)
    s.sync("b")
    s.wait(REBALANCE_MS, alive=["a"])
    assert isinstance(s.replies["b"], errors.RebalanceInProgress)
    assert list(s.rebalancer.members) == ["b"]


def test_an_unused_invitation_holds_up_a_rebalance_only_until_it_lapses():
    s = Script().form("a")
    s.rebalancer.invite("b", "consumer", profile(), s.now)
    s.join("a")
    assert "a" not in s.replies
    s.wait(SESSION_MS)
    assert s.replies["a"].generation == 2
    with pytest.raises(errors.UnknownMember):
        s.join("b")


def test_the_protocol_is_the_shared_one_with_most_votes():
    s = Script()
    s.enter("a", protocols=("mine", "range", "sticky"))
    s.enter("b", protocols=("sticky", "range"))
    s.enter("c", protocols=("sticky", "range"))
    with pytest.raises(errors.InconsistentProtocol):
        s.enter("d", protocols=("mine",))
    with pytest.raises(errors.InconsistentProtocol):
        s.rebalancer.enter("e", "connect", profile(), s.now, s.reply_to("e"))
    s.wait(GATHER_MS)
    assert s.replies["a"].protocol == "sticky"


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_static_member_restarts_without_a_rebalance_and_fences_its_old_self(name):
    s = Script().form("a", "b", static=True)
    s.enter("new", instance=name.upper())
    assert (s.replies["new"].generation, s.replies["new"].leader) == (1, "a")
    s.fail_over()
    s.sync("new")
    assert s.replies["new"] == name.encode()
    with pytest.raises(errors.FencedInstance):
        s.heartbeat(name, name.upper())


def test_a_static_member_that_misses_a_rebalance_keeps_its_place_but_does_not_lead():
    s = Script().form("a", static=True)
    s.enter("b")
    s.wait(REBALANCE_MS, alive=["a"])
    assert s.replies["b"].leader == "b"
    assert [peer.instance_id for peer in s.replies["b"].peers] == ["A", None]


def test_an_operator_removes_a_static_member_by_its_instance_id():
    s = Script().form("a", "b", static=True)
    s.rebalancer.leave("", "A", s.now)
    assert list(s.rebalancer.members) == ["b"]
    with pytest.raises(errors.UnknownMember):
        s.rebalancer.leave("", "A", s.now)


def test_members_carry_on_under_a_new_coordinator():
    s = Script().form("a", "b")
    s.ms += 10 * SESSION_MS
    s.fail_over()
    s.wait(SESSION_MS - 1)
    s.heartbeat("a")
    s.sync("b")
    assert s.replies["b"] == b"b"


def test_limits_are_refused_and_leave_the_group_as_it_was(monkeypatch):
    monkeypatch.setattr(rebalance, "MEMBERS_MAX", 2)
    s = Script().form("a", "b")
    huge = replace(profile(), protocols=(("range", bytes(rebalance.METADATA_BYTES_MAX)),))
    with pytest.raises(errors.GroupFull, match="2 members"):
        s.enter("c")
    with pytest.raises(errors.GroupFull, match="metadata"):
        s.rebalancer.join("a", "consumer", huge, s.now, s.reply_to("a"))
    with pytest.raises(errors.InvalidSessionTimeout):
        s.join("a", session_ms=1)
    with pytest.raises(errors.InconsistentProtocol):
        s.join("a", protocols=())
    assert s.rebalancer.phase is Phase.STABLE


@pytest.mark.parametrize("data", [b"", b"\0\0\x7f\xff\xff\xff", b"\0\0\0\0\0\1\0\2\xff\xff"])
def test_unreadable_consumer_metadata_is_no_error(data):
    assert (subscribed_topics(data), assigned_partitions(data)) == (None, {})


@pytest.mark.parametrize("seed", range(60))
def test_any_order_of_requests_answers_each_once_and_ends_empty(seed):
    choose = random.Random(seed)
    s = Script()
    answers = []

    def request(call, *arguments):
        got = []
        call(*arguments, s.now, got.append)
        answers.append(got)

    for step in range(200):
        name = choose.choice([*s.rebalancer.members, f"m{step - 1}"])
        said = profile(
            instance=choose.choice([None, None, "X", "Y"]),
            protocols=choose.sample(["range", "sticky"], choose.randint(1, 2)),
        )
        with contextlib.suppress(Invalid):
            match choose.randrange(8):
                case 0:
                    request(s.rebalancer.enter, f"m{step}", "consumer", said)
                case 1:
                    s.rebalancer.invite(f"m{step}", "consumer", said, s.now)
                case 2 | 3:
                    request(s.rebalancer.join, name, "consumer", said)
                case 4 | 5:
                    request(s.rebalancer.sync, s.caller(name), {})
                case 6:
                    s.rebalancer.leave(name, None, s.now)
                case 7:
                    s.wait(choose.choice([GATHER_MS, SESSION_MS // 2, SESSION_MS]))
        instances = [m.profile.instance_id for m in s.rebalancer.members.values()]
        assert instances.count("X") <= 1
    s.wait(4 * REBALANCE_MS)
    assert answers
    assert all(len(got) == 1 for got in answers)
    assert (s.rebalancer.phase, s.rebalancer.deadline_ms()) == (Phase.EMPTY, None)
