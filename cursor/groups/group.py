"""A consumer group: the rules that tie its members to its positions."""

from collections.abc import Callable, Mapping, Sequence

from cursor.groups import errors
from cursor.groups.changes import (
    Change,
    CommittedOffset,
    GroupKey,
    Profile,
    Reconciled,
    Roster,
    Settled,
    Shared,
    Slot,
)
from cursor.groups.consumers import JOINS, Answer, Heartbeat
from cursor.groups.embedded import subscribed_topics
from cursor.groups.members import CONSUMER, ID_CHARS_MAX, Caller, JoinReply, Now, SyncReply
from cursor.groups.migration import ClassicMembers, downgraded, upgraded
from cursor.groups.positions import Positions
from cursor.groups.rebalance import Phase, Rebalancer
from cursor.groups.reconcile import FindShape, Reconciler
from cursor.groups.settings import share_timing, timing
from cursor.groups.shares import ShareGroup

RETENTION_MS = 7 * 24 * 3600_000


class Group:
    """While it has a reconciler, that has all the members, and the rebalancer has none.

    A share group has neither of their members, and no positions.
    """

    def __init__(
        self, key: GroupKey, now: Now, store: Callable[[Change], None], find: FindShape
    ) -> None:
        self.key = key
        self.positions = Positions(key, store)
        self._store = store
        self._find = find
        self.settings: dict[str, str] = {}
        self.share: ShareGroup | None = None
        self.seat(Roster(), now)

    def seat(self, roster: Roster, now: Now) -> None:
        self.rebalancer = Rebalancer(roster, now, lambda new: self._store(Settled(self.key, new)))
        self.reconciler: Reconciler | None = None

    def replay(self, change: Reconciled, now: Now) -> None:
        if self.reconciler is None:
            self.seat(Roster(protocol_type=CONSUMER), now)
            self.reconciler = Reconciler(self.key, self._find, self._store)
        self.reconciler.apply(change, now)

    @property
    def member_count(self) -> int:
        return len((self.share or self.reconciler or self.rebalancer).members)

    @property
    def vacant(self) -> bool:
        return self.rebalancer.vacant and not self.member_count

    @property
    def unused(self) -> bool:
        return self.vacant and not (
            self.positions.committed or self.positions.stages or self.settings or self.share
        )

    def replay_share(self, change: Shared, now: Now) -> ShareGroup:
        if self.share is None:
            self.seat(Roster(), now)
            self.share = ShareGroup(self.key, self._store)
        self.share.apply(change, now)
        return self.share

    def become_share_group(self, now: Now) -> ShareGroup:
        if not self.vacant or self.positions.committed or self.positions.stages:
            raise errors.WrongGroupType(f"group {self.key.name!r} is not a share group")
        self._store(change := Shared(self.key, 1))
        return self.replay_share(change, now)

    def reconcile(self, beat: Heartbeat, now: Now) -> Answer:
        """A heartbeat of the consumer protocol."""
        reconciler = self.reconciler or self._upgrade(beat, now)
        answer = reconciler.heartbeat(beat, timing(self.settings), now)
        self._downgrade_if_due(now)
        return answer

    def join(
        self,
        member_id: str,
        protocol_type: str,
        profile: Profile,
        now: Now,
        reply: JoinReply,
        new: bool,
        may_read: Callable[[str], bool],
    ) -> None:
        if self.reconciler and self.reconciler.members:
            classic = ClassicMembers(self.reconciler)
            reply(classic.join(member_id, protocol_type, profile, now, new, may_read))
            self._downgrade_if_due(now)
            return
        self._downgrade_if_due(now, even_if_empty=new)
        enter = self.rebalancer.enter if new else self.rebalancer.join
        enter(member_id, protocol_type, profile, now, reply)

    def sync(
        self, caller: Caller, assignments: Mapping[str, bytes], now: Now, reply: SyncReply
    ) -> None:
        if self.reconciler:
            reply(ClassicMembers(self.reconciler).sync(caller, now))
        else:
            self.rebalancer.sync(caller, assignments, now, reply)

    def heartbeat(self, caller: Caller, now: Now) -> None:
        self._classic_side().heartbeat(caller, now)

    def leave(self, member_id: str, instance_id: str | None, now: Now) -> None:
        self._classic_side().leave(member_id, instance_id, now)
        self._downgrade_if_due(now)

    def deadline_ms(self) -> int | None:
        if self.share:
            return self.share.deadline_ms(share_timing(self.settings))
        return (self.reconciler or self.rebalancer).deadline_ms()

    def tick(self, now: Now) -> None:
        if self.share:
            self.share.tick(share_timing(self.settings), now)
        (self.reconciler or self.rebalancer).tick(now)
        self._downgrade_if_due(now)

    def check_reader(self, caller: Caller) -> None:
        """For a member that asks for positions. Only the consumer protocol checks that."""
        if self.reconciler:
            self.reconciler.authenticate(caller)

    def commit(self, caller: Caller, positions: Sequence[CommittedOffset], now: Now) -> None:
        """Somebody outside the group may commit only while it has no members."""
        checked = caller.generation >= 0 or self.member_count
        if checked and self.reconciler:
            positions = self.reconciler.vouch(caller, positions)
        elif checked:
            self.rebalancer.authenticate(caller, now)
            if self.rebalancer.phase is Phase.ASSIGNING:
                raise errors.RebalanceInProgress("the member has no assignment yet")
        self.positions.commit(positions)

    def stage(
        self,
        caller: Caller,
        producer: tuple[int, int],
        positions: Sequence[CommittedOffset],
        now: Now,
    ) -> None:
        """Older clients do not say which member they are, and are fenced by their epoch alone."""
        checked = caller.generation >= 0 or (self.member_count and caller != Caller())
        if checked and self.reconciler:
            positions = self.reconciler.vouch(caller, positions)
        elif checked:
            self.rebalancer.authenticate(caller, now)
        self.positions.stage(*producer, positions)

    def reset(self, positions: Sequence[CommittedOffset]) -> None:
        self.check_idle()
        self.positions.commit(positions)

    def follow(self, positions: Sequence[CommittedOffset]) -> None:
        """A mirror's, but not in a topic that members read here."""
        topics, undecided = self._topics_in_use(), self.positions.undecided()
        if topics is not None:
            free = [at for at in positions if at.topic not in topics and at.slot not in undecided]
            self.positions.follow(free)

    def forget(self, slots: Sequence[Slot]) -> list[Slot]:
        """Delete positions. Returns those that stay because a member reads their topic."""
        topics = self._topics_in_use()
        if topics is None:
            raise errors.GroupNotEmpty(f"group {self.key.name!r} has members")
        self.positions.forget(slot for slot in slots if slot.topic not in topics)
        return [slot for slot in slots if slot.topic in topics]

    def expire(self, now: Now) -> None:
        """A position lasts while its topic is read, and for the retention after its last use."""
        topics = self._topics_in_use()
        if topics is None:
            return
        roster = self.rebalancer.roster
        changed_ms = self.reconciler.changed_ms if self.reconciler else roster.settled_ms
        emptied_ms = 0 if self.member_count else changed_ms
        undecided = self.positions.undecided()
        self.positions.forget(
            slot
            for slot, position in self.positions.committed.items()
            if max(position.committed_ms, emptied_ms) + RETENTION_MS <= now.wall_ms
            and slot.topic not in topics
            and slot not in undecided
        )

    def topics_followed(self) -> set[str]:
        """Those of which it is to read every partition, with a position there or not.

        Consumers that choose their partitions themselves never join, and follow none.
        """
        if self.member_count:
            return self._topics_in_use() or set()
        if self.rebalancer.protocol_type != CONSUMER:
            return set()
        return {slot.topic for slot in self.positions.committed}

    def check_idle(self) -> None:
        if self.member_count:
            raise errors.GroupNotEmpty(f"group {self.key.name!r} has members: stop them first")
        if self.positions.stages:
            raise errors.GroupNotEmpty(f"group {self.key.name!r} is in an open transaction")

    def _classic_side(self) -> ClassicMembers | Rebalancer:
        return ClassicMembers(self.reconciler) if self.reconciler else self.rebalancer

    def _upgrade(self, beat: Heartbeat, now: Now) -> Reconciler:
        if beat.epoch != JOINS:
            raise errors.UnknownMember("the group has no such member")
        change = upgraded(self.key, self.rebalancer, self._find, now)
        reconciler = Reconciler(self.key, self._find, self._store)
        reconciler.apply(change, now)
        reconciler.check(beat, timing(self.settings))  # A refusal leaves the group as it was.
        self.rebalancer.abandon(errors.RebalanceInProgress("the group changes its protocol"), now)
        self.seat(Roster(protocol_type=CONSUMER), now)
        self.reconciler = reconciler
        self._store(change)
        return reconciler

    def _downgrade_if_due(self, now: Now, even_if_empty: bool = False) -> None:
        due = self.reconciler if self.member_count or even_if_empty else None
        if due and (roster := downgraded(due, now)):
            self._store(Settled(self.key, roster))
            self.seat(roster, now)

    def _topics_in_use(self) -> set[str] | None:
        """None if there is no telling."""
        topics: set[str] = set()
        for consumer in self.reconciler.members.values() if self.reconciler else ():
            topics.update(consumer.interest.names, (part.topic for part in consumer.held))
        for member in self.rebalancer.members.values():
            for _, metadata in member.profile.protocols:
                subscribed = subscribed_topics(metadata)
                if subscribed is None or self.rebalancer.protocol_type != CONSUMER:
                    return None
                topics.update(subscribed)
        return topics


def check_group_id(name: str) -> None:
    if not 1 <= len(name) <= ID_CHARS_MAX:
        raise errors.InvalidGroupId(f"a group id has 1 to {ID_CHARS_MAX} characters")
