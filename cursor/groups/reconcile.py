"""Who is in a group and what each reads: Kafka's consumer protocol (KIP-848).

The coordinator computes a target for each member, and leads the members there one by one:

1. A member is told to give up what is not in its target, and stays at its epoch.
2. Once it no longer lists those partitions, they are free, and it moves to the group's epoch.
3. It is granted each partition of its target as soon as that is free.

Only what members hold is stored. Targets follow from that, so a new coordinator computes them anew.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from enum import StrEnum

from msgspec.structs import replace

from cursor.groups import errors
from cursor.groups.assignors import ASSIGNORS, Claim, Part, Shape
from cursor.groups.changes import CommittedOffset, GroupKey, Interest, Profile, Reconciled
from cursor.groups.consumers import (
    JOINS,
    LEAVES,
    STEPS_AWAY,
    WAITING_HEARTBEAT_MS,
    Answer,
    Consumer,
    Heartbeat,
    updated,
    weight_bytes,
)
from cursor.groups.members import Caller, Now
from cursor.groups.rebalance import MEMBERS_MAX, METADATA_BYTES_MAX
from cursor.groups.settings import Timing

GROUP_PARTITIONS_MAX = 20_000
"""In all the topics that one group reads."""
_WORK_PER_PAUSE_MS = 10
"""A large group waits between two assignments, so that they take a small share of the time."""

FindShape = Callable[[str], Shape | None]
Owns = Callable[[Part], bool]


class State(StrEnum):
    EMPTY = "Empty"
    ASSIGNING = "Assigning"
    RECONCILING = "Reconciling"
    STABLE = "Stable"


class Reconciler:
    def __init__(self, key: GroupKey, find: FindShape, store: Callable[[Reconciled], None]) -> None:
        """What is passed to `store` must be durable before any later answer that is not routine."""
        self.key = key
        self.find = find
        self.members: dict[str, Consumer] = {}
        self.epoch = 0
        self.changed_ms = 0
        self._store = store
        self._holders: Counter[tuple[str, int]] = Counter()
        self._shapes: dict[str, Shape] = {}
        self._outdated = False
        self._assign_from_ms = 0

    @property
    def state(self) -> State:
        if not self.members:
            return State.EMPTY
        if self._outdated:
            return State.ASSIGNING
        return State.STABLE if all(map(self._arrived, self.members.values())) else State.RECONCILING

    @property
    def assignor(self) -> str:
        votes = Counter(member.interest.assignor for member in self.members.values())
        return max(ASSIGNORS, key=lambda name: votes[name])

    def check(self, beat: Heartbeat, times: Timing) -> Consumer | None:
        """Refuses a heartbeat, or gives the member that it continues. Nothing changes."""
        member = self._predecessor(beat) if beat.epoch == JOINS else self._sender(beat)
        if beat.epoch >= JOINS:
            self.check_fit(member, *updated(member, beat, times))
        return member

    def heartbeat(self, beat: Heartbeat, times: Timing, now: Now) -> Answer:
        known = self.check(beat, times)
        if known and beat.epoch in (LEAVES, STEPS_AWAY):
            self._depart(known, for_good=beat.epoch == LEAVES, now=now)
            return Answer(beat.member_id, beat.epoch)
        owned = beat.owned
        owns = None if owned is None else lambda part: (part.topic_id, part.number) in owned
        before = known.assigned if known else None
        member, news = self.admit(known, beat.member_id, *updated(known, beat, times), now)
        news |= self.reconcile(member, owns, beat.epoch, now)
        # A client repeats all that it has said when it may have missed a reply.
        repeats = beat.rebalance_timeout_ms is not None and owned is not None
        tell = repeats or beat.epoch != member.epoch or member.assigned != before
        waits = self._outdated or not (member.revoking or self._arrived(member))
        return Answer(
            member.id,
            member.epoch,
            WAITING_HEARTBEAT_MS if waits else times.heartbeat_ms,
            sorted(member.assigned) if tell else None,
            routine=not (news or tell),
        )

    def admit(
        self, member: Consumer | None, id: str, profile: Profile, interest: Interest, now: Now
    ) -> tuple[Consumer, bool]:
        """Adds a member, or updates one, which may get a new id. Says whether that is news."""
        if member is None:
            member = Consumer(id, profile, interest, now.steady_ms)
            # What an earlier member of this id still sends must not pass for the new one's.
            self.epoch += 1
        member.heard_ms = now.steady_ms
        same = self.members.get(id) is member and not member.away
        if same and (member.profile, member.interest) == (profile, interest):
            return member, False
        self._outdated |= member.id not in self.members or member.interest != interest
        gone = [member.id] if member.id != id else []
        self.members.pop(member.id, None)
        member.id, member.profile, member.interest, member.away = id, profile, interest, False
        self.members[id] = member
        self._save(now, [member], gone)
        return member, True

    def reconcile(self, member: Consumer, owns: Owns | None, at_epoch: int, now: Now) -> bool:
        """Takes a member as far towards its target as is safe. Says whether anything changed."""

        def keeps_any(parts: Collection[Part]) -> bool:
            return bool(parts) and (owns is None or any(map(owns, parts)))

        self.retarget(member, now)
        if self._arrived(member) or keeps_any(member.revoking):
            return False
        before = (member.epoch, member.assigned, member.revoking)
        self._count(member.revoking, -1)
        surplus = {part: at for part, at in member.assigned.items() if part not in member.target}
        member.assigned = {p: at for p, at in member.assigned.items() if p not in surplus}
        if keeps_any(surplus):
            member.revoke(surplus, now)
        else:
            member.revoke({}, now)
            self._count(surplus, -1)
            granted = self.grantable(member)
            self._count(granted, 1)
            member.assigned |= dict.fromkeys(granted, self.epoch)
            if member.epoch != self.epoch:
                member.previous_epoch, member.epoch = at_epoch, self.epoch
        if changed := before != (member.epoch, member.assigned, member.revoking):
            self._save(now, [member])
        return changed

    def grantable(self, member: Consumer) -> list[Part]:
        return [part for part in member.target - member.assigned.keys() if self._is_free(part)]

    def retarget(self, member: Consumer, now: Now) -> None:
        """Each member's heartbeat watches its own topics, which may have come, grown or gone."""
        self._outdated = self._outdated or self._has_new_shapes(member.interest)
        if not self._outdated or now.steady_ms < self._assign_from_ms:
            return
        members = sorted(self.members.values(), key=lambda m: (m.profile.instance_id or m.id, m.id))
        claims = [Claim(each.interest.names, each.target) for each in members]
        self._shapes = self._find_all(each.topics for each in claims)
        targets = ASSIGNORS[self.assignor](claims, self._shapes)
        moves = any(each.target != target for each, target in zip(members, targets, strict=True))
        for each, target in zip(members, targets, strict=True):
            each.target = target
        work = sum(map(len, targets)) + sum(len(each.topics) for each in claims)
        self._outdated, self._assign_from_ms = False, now.steady_ms + work // _WORK_PER_PAUSE_MS
        # Whoever gives a partition up must leave the epoch at which it could commit for it.
        if moves and any(each.epoch == self.epoch for each in members):
            self.epoch += 1
            self._save(now)

    def check_fit(self, member: Consumer | None, profile: Profile, interest: Interest) -> None:
        same = member and (member.profile, member.interest) == (profile, interest)
        if same and not self._has_new_shapes(interest):
            return
        others = [each for each in self.members.values() if each is not member]
        if len(others) >= MEMBERS_MAX:
            raise errors.GroupFull(f"a group has at most {MEMBERS_MAX} members")
        weights = (weight_bytes(each.profile, each.interest) for each in others)
        if weight_bytes(profile, interest) + sum(weights) > METADATA_BYTES_MAX:
            raise errors.GroupFull(f"subscriptions take at most {METADATA_BYTES_MAX} bytes")
        shapes = self._find_all([interest.names, *(each.interest.names for each in others)])
        if sum(shape.partitions for shape in shapes.values()) > GROUP_PARTITIONS_MAX:
            raise errors.GroupFull(f"a group reads at most {GROUP_PARTITIONS_MAX} partitions")

    def instance(self, instance_id: str | None) -> Consumer | None:
        found = (each for each in self.members.values() if each.profile.instance_id == instance_id)
        return None if instance_id is None else next(found, None)

    def identify(self, member_id: str, instance_id: str | None) -> Consumer:
        member = self.members.get(member_id)
        if member and instance_id in (None, member.profile.instance_id):
            return member
        if self.instance(instance_id):
            raise errors.FencedInstance("another member has taken this group.instance.id")
        raise errors.UnknownMember("the group has no such member")

    def authenticate(self, caller: Caller) -> Consumer:
        member = self.identify(caller.member_id, caller.instance_id)
        if member.away or caller.generation != member.epoch:
            raise _stale(member)
        return member

    def vouch(self, caller: Caller, positions: Sequence[CommittedOffset]) -> list[CommittedOffset]:
        """The positions to keep of a member's commit.

        An older epoch will do for partitions that the member has held ever since (KIP-1251), so a
        commit does not fail merely because it crossed a heartbeat.
        """
        member = self.identify(caller.member_id, caller.instance_id)
        held = {(p.topic, p.number): (p.topic_id, at) for p, at in member.held.items()}
        since = (held[each.slot][1] if each.slot in held else member.epoch for each in positions)
        if member.away or not max(since, default=0) <= caller.generation <= member.epoch:
            raise _stale(member)
        # An offset that was read in a deleted topic must not count in its successor.
        return [
            replace(each, topic_id=held[each.slot][0]) if each.slot in held else each
            for each in positions
        ]

    def remove(self, members: Sequence[Consumer], now: Now) -> None:
        if members:
            for member in members:
                self._drop(member.id)
            self._save(now, gone=[member.id for member in members])

    def deadline_ms(self) -> int | None:
        return min((member.expires_ms for member in self.members.values()), default=None)

    def tick(self, now: Now) -> None:
        self.remove([m for m in self.members.values() if m.expires_ms <= now.steady_ms], now)

    def apply(self, change: Reconciled, now: Now) -> None:
        self.epoch, self.changed_ms = change.epoch, change.changed_ms
        for member_id in (*change.gone, *(each.member_id for each in change.members)):
            self._drop(member_id)
        for tenure in change.members:
            member = self.members[tenure.member_id] = Consumer.of(tenure, now)
            self._count(member.held, 1)

    def snapshot(self) -> Reconciled:
        tenures = tuple(member.tenure() for member in self.members.values())
        return Reconciled(self.key, self.epoch, self.changed_ms, tenures)

    def _predecessor(self, beat: Heartbeat) -> Consumer | None:
        same, static = self.members.get(beat.member_id), self.instance(beat.instance_id)
        if same and (same.classic or same.profile.instance_id != beat.instance_id):
            raise errors.FencedInstance("another member has this member id")
        # A classic member never says that it steps away, so it is fenced instead.
        if static and static is not same and not (static.away or static.classic):
            raise errors.UnreleasedInstance("a running member has this group.instance.id")
        return same or static

    def _sender(self, beat: Heartbeat) -> Consumer:
        member = self.identify(beat.member_id, beat.instance_id)
        if member.classic:
            raise errors.UnknownMember("the member of this id speaks the classic protocol")
        if beat.epoch < JOINS or (beat.epoch == member.epoch and not member.away):
            return member
        held = {(part.topic_id, part.number) for part in member.held}
        missed_reply = beat.owned is not None and held.issuperset(beat.owned)
        if member.away or beat.epoch != member.previous_epoch or not missed_reply:
            raise errors.FencedMemberEpoch("the member must give up its partitions, and join again")
        return member

    def _depart(self, member: Consumer, for_good: bool, now: Now) -> None:
        if for_good:
            self.remove([member], now)
            return
        self._count(member.revoking, -1)
        member.revoke({}, now)
        member.away, member.heard_ms = True, now.steady_ms
        self._save(now, [member])

    def _arrived(self, member: Consumer) -> bool:
        at_target = member.assigned.keys() == member.target
        return member.epoch == self.epoch and at_target and not member.revoking

    def _has_new_shapes(self, interest: Interest) -> bool:
        return any(self.find(name) != self._shapes.get(name) for name in interest.names)

    def _find_all(self, names: Iterable[frozenset[str]]) -> dict[str, Shape]:
        found = map(self.find, frozenset[str]().union(*names))
        return {shape.name: shape for shape in found if shape}

    def _is_free(self, part: Part) -> bool:
        # Clients fetch by name or by id, and either can outlive the other.
        name, topic_id, number = part
        return (name, number) not in self._holders and (topic_id, number) not in self._holders

    def _count(self, parts: Iterable[Part], step: int) -> None:
        for name, topic_id, number in parts:
            for key in (name, number), (topic_id, number):
                if holders := self._holders.pop(key, 0) + step:
                    self._holders[key] = holders

    def _drop(self, member_id: str) -> None:
        if member := self.members.pop(member_id, None):
            self._count(member.held, -1)
        self._outdated = True

    def _save(self, now: Now, members: Iterable[Consumer] = (), gone: Iterable[str] = ()) -> None:
        self.changed_ms = now.wall_ms
        tenures = tuple(member.tenure() for member in members)
        self._store(Reconciled(self.key, self.epoch, now.wall_ms, tenures, tuple(gone)))


def _stale(member: Consumer) -> errors.IllegalGeneration:
    kind = errors.IllegalGeneration if member.classic else errors.StaleMemberEpoch
    return kind(f"the member is at epoch {member.epoch}")
