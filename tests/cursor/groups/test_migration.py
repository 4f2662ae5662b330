import contextlib
import random

import pytest
from msgspec.structs import replace

from cursor.groups import errors
from cursor.groups.consumers import LEAVES, STEPS_AWAY
from cursor.groups.embedded import read_subscription
from cursor.groups.members import Caller
from cursor.groups.rebalance import GATHER_MS, Phase
from cursor.groups.views import view_group
from tests.cursor.groups.flock import Flock, assignment_of, classic_profile, slots_in
from tests.cursor.groups.script import KEY, REBALANCE_MS, SESSION_MS
from tierlog.errors import NotOwner, TierlogError

ALL = {("t", number) for number in range(4)}
HALF = {("t", 0), ("t", 1)}


def classic_group(user_data=b"", **options):
    f = Flock()
    f.classic_join("old", new=True, **options)
    f.pass_time(GATHER_MS)
    assert f.classic_sync("old", 1, old=assignment_of(ALL, user_data)) == ALL
    return f


def rejoin(f, owned):
    f.classic_join("old", owned=owned)
    return f.classic_sync("old", f.replies["old"].generation)


def test_a_live_group_moves_to_the_consumer_protocol_and_back():
    f = classic_group()
    assert f.arrive("new") == []
    assert [each.type for each in view_group(f.group, True).members] == ["classic", "consumer"]
    with pytest.raises(errors.RebalanceInProgress):
        f.group.heartbeat(Caller("old", 1), f.now)
    assert (rejoin(f, ALL), f.beat("new")) == (HALF, [])
    f.commit("old", 1, 3)
    assert (rejoin(f, HALF), f.beat("new")) == (HALF, [2, 3])
    with pytest.raises(errors.IllegalGeneration):
        f.commit("old", 1, 3)
    generation = f.reconciler.epoch
    f.group.heartbeat(Caller("old", generation), f.now)

    f.send("new", LEAVES)
    f.fail_over(list(f.groups.snapshot()))
    assert (view_group(f.group).type, f.rebalancer.phase) == ("classic", Phase.JOINING)
    f.commit("old", generation, 0)
    f.classic_join("old", owned=HALF)
    assert (f.replies["old"].leader, f.replies["old"].generation) == ("old", generation + 1)


def test_an_upgrade_in_a_rebalance_respects_what_members_still_read():
    f = classic_group()
    f.classic_join("other", new=True)
    f.classic_join("old", owned=ALL)
    assert f.rebalancer.phase is Phase.ASSIGNING
    f.classic_sync("other", 2)
    assert f.arrive("new") == []
    assert isinstance(f.replies["other"], errors.RebalanceInProgress)


def test_a_classic_member_that_does_not_join_again_is_removed():
    f = classic_group()
    f.arrive("new")
    for _ in range(REBALANCE_MS // 5000):
        assert f.beat("new") == []
        with pytest.raises(errors.RebalanceInProgress):
            f.group.heartbeat(Caller("old", 1), f.now)
        f.pass_time(5000)
    assert f.beat("new") == [0, 1, 2, 3]


def test_a_static_member_keeps_its_partitions_in_either_direction():
    f = classic_group(instance="I")
    assert f.arrive("new", instance_id="I") == [0, 1, 2, 3]
    with pytest.raises(errors.FencedInstance):
        f.group.heartbeat(Caller("old", 1, "I"), f.now)
    f.send("new", STEPS_AWAY, instance_id="I")
    f.classic_join("back", new=True, instance="I")
    assert (f.reconciler, slots_in(f.rebalancer.members["back"].assignment)) == (None, ALL)


def test_a_group_that_cannot_move_stays_as_it_was():
    f = classic_group(b"tasks", assignor="stream")
    with pytest.raises(errors.WrongGroupType, match="'stream'"):
        f.arrive("new")
    f.rebalancer.protocol_type = "connect"
    with pytest.raises(errors.WrongGroupType, match="not consumers"):
        f.arrive("new")
    with pytest.raises(errors.UnknownMember):
        f.send("old", 1)
    f.group.heartbeat(Caller("old", 1), f.now)

    f = classic_group()
    with pytest.raises(errors.FencedInstance):
        f.arrive("old")
    assert (f.reconciler, f.rebalancer.phase) == (None, Phase.STABLE)


def test_a_classic_newcomer_must_be_a_consumer_and_gets_only_what_it_may_read():
    f = Flock(t=4, secret=1)
    f.arrive("new")
    garbled = replace(classic_profile(), protocols=(("range", b"\0"),))
    for kind, said in [("connect", classic_profile()), ("consumer", garbled)]:
        with pytest.raises(errors.InconsistentProtocol):
            f.group.join("old", kind, said, f.now, f.reply_to("old"), True, bool)
    f.classic_join("old", True, lambda topic: topic != "secret", topics=("secret",))
    assert f.classic_sync("old", f.replies["old"].generation) == set()
    with pytest.raises(errors.InconsistentProtocol):
        f.classic_join("other", new=True, assignor="range")


def test_an_empty_group_takes_the_protocol_of_whoever_comes_and_keeps_its_positions():
    f = Flock()
    f.arrive("new")
    f.commit("new", f.epochs["new"], 0)
    f.send("new", LEAVES)
    f.classic_join("old", new=True)
    f.fail_over()
    assert (view_group(f.group).type, f.offsets()) == ("classic", {("t", 0): 7})


class Process:
    """A client that may miss replies, and is slow to let go. `reads` has topics and numbers."""

    def __init__(self, f, choose, name, instance):
        self.f, self.choose, self.name, self.instance = f, choose, name, instance
        self.topics = tuple(choose.sample("tuv", choose.randint(1, 3)))
        self.lives = 0
        self.reset()

    def reset(self):
        self.lives += 1
        self.id, self.epoch, self.reads = f"{self.name}-{self.lives}", 0, set()
        self.told, self.doubts, self.next = None, True, "enter"

    @property
    def member(self):
        return (self.f.reconciler or self.f.rebalancer).members.get(self.id)


class Modern(Process):
    parts = ()

    def step(self, reliable):
        if self.told is not None and (reliable or self.choose.random() < 0.6):
            self.reads &= {(part.topic, part.number) for part in self.told}
            self.parts = [part for part in self.parts if part in self.told]
        owned = {(part.topic_id, part.number) for part in self.parts} if self.epoch else ()
        said = {"instance_id": self.instance, "owned": owned}
        if self.doubts:
            said |= {"topics": self.topics, "rebalance_timeout_ms": SESSION_MS}
        try:
            answer = self.f.send(self.id, self.epoch, **said)
        except errors.UnknownMember:
            self.parts = ()
            self.reset()
            return
        except errors.UnreleasedInstance:
            return
        self.doubts = not reliable and self.choose.random() < 0.2
        if not self.doubts:
            self.epoch = answer.epoch
            if answer.assignment is not None:
                self.told, self.parts = answer.assignment, list({*self.parts, *answer.assignment})
                self.reads |= {(part.topic, part.number) for part in self.told}

    def stop(self):
        with contextlib.suppress(errors.UnknownMember, errors.FencedInstance):
            self.f.send(self.id, STEPS_AWAY if self.instance else LEAVES, instance_id=self.instance)


class Classic(Process):
    eager = False

    def step(self, reliable):
        f, caller = self.f, Caller(self.id, self.epoch, self.instance)
        try:
            if self.next in ("enter", "join"):
                self.reads = set() if self.eager else self.reads
                said = classic_profile(self.reads, self.topics, self.instance)
                new, self.next = self.next == "enter", "wait"
                f.group.join(self.id, "consumer", said, f.now, self._joined, new, bool)
            elif self.next == "sync":
                self.next = "wait"
                f.group.sync(caller, self._assign(), f.now, self._synced)
            elif self.next == "beat":
                f.group.heartbeat(caller, f.now)
        except (errors.UnknownMember, errors.IllegalGeneration, errors.FencedInstance) as error:
            self._refused(error)
        except errors.RebalanceInProgress as error:
            self._refused(error)

    def stop(self):
        with contextlib.suppress(errors.UnknownMember):
            self.f.group.leave(self.id, None, self.f.now)

    def _refused(self, error):
        self.next = "join"
        if isinstance(error, errors.IllegalGeneration):
            self.reads = set()
        elif isinstance(error, errors.UnknownMember | errors.FencedInstance):
            self.reset()

    def _joined(self, answer):
        if isinstance(answer, TierlogError):
            self._refused(answer)
        else:
            self.epoch, self.peers, self.next = answer.generation, answer.peers, "sync"

    def _synced(self, answer):
        if isinstance(answer, TierlogError):
            self._refused(answer)
        else:
            self.next = "join" if self.reads - slots_in(answer) else "beat"
            self.reads = slots_in(answer)

    def _assign(self):
        """As a cooperative leader does: what another still reads goes to nobody this time."""
        said = {peer.member_id: read_subscription(peer.metadata) for peer in self.peers}
        shares = {name: set() for name in said}
        for topic, _, count in self.f.shapes.values():
            readers = sorted(name for name in said if topic in said[name].topics)
            for number in range(count if readers else 0):
                reader = readers[number % len(readers)]
                if all(number not in said[n].owned.get(topic, ()) for n in said if n != reader):
                    shares[reader].add((topic, number))
        return {name: assignment_of(share) for name, share in shares.items()}


class Eager(Classic):
    eager = True


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(n, marks=pytest.mark.long) for n in (30, 60, 90))]
)
def test_no_partition_is_ever_read_twice_and_in_the_end_each_is_read(first):
    moves = set()
    for seed in range(first, first + 30):
        moves |= run_seed(seed)
    assert moves == {(False, True), (True, False)}


def run_seed(seed):
    choose, f = random.Random(seed), Flock(t=5, u=3, v=1)
    running, moves = [], set()

    def step(process, reliable):
        was, was_empty = bool(f.reconciler), not f.group.member_count
        process.step(reliable)
        if was != bool(f.reconciler) and not was_empty:
            moves.add((was, not was))
        # One that the group has dropped for its silence may read on, and cannot commit.
        read = [slot for each in running if each.member for slot in each.reads]
        assert len(read) == len(set(read)), seed

    for number in range(300):
        luck = choose.random()
        if luck < 0.05 and len(running) < 4:
            free = [each for each in "AB" if all(p.instance != each for p in running)]
            kind = choose.choice((Modern, Classic, Eager))
            running.append(kind(f, choose, f"m{number}", choose.choice([None, None, *free])))
        elif luck < 0.08 and running:
            ended = running.pop(choose.randrange(len(running)))
            if choose.random() < 0.8:
                ended.stop()
        elif luck < 0.10:
            f.rebalancer.abandon(NotOwner("moved"), f.now)
            snapshot = list(f.groups.snapshot())
            f.fail_over(choose.choice((None, snapshot, [*f.stored, *snapshot])))
            f.groups.ensure(KEY, f.now)
        elif luck < 0.11:
            name, id, count = f.shapes[choose.choice("tuv")]
            f.create(name, count + 1, choose.choice((id, f"id-{number}")))
        elif luck < 0.25:
            f.pass_time(choose.choice((100, GATHER_MS, 3000)))
        elif running:
            step(choose.choice(running), reliable=False)
    for number in range(60):
        for process in running:
            if number == 50 and isinstance(process, Classic) and process.next == "beat":
                process.next = "join"  # A classic leader notices a grown topic by itself.
            step(process, reliable=True)
        f.pass_time(2000)
    topics = {topic for process in running for topic in process.topics}
    every = {(topic, n) for topic in topics for n in range(f.shapes[topic].partitions)}
    assert {slot for process in running for slot in process.reads} == every, seed
    assert view_group(f.group).state == ("Stable" if running else "Empty"), seed
    if running:
        assert bool(f.reconciler) == any(isinstance(each, Modern) for each in running), seed
    return moves
