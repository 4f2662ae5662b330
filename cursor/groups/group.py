"""Consumer groups: the rules that tie members to positions, and the set of groups in one log."""

from collections.abc import Callable, Iterator, Sequence

from cursor.by_tenant import ByTenant
from cursor.groups import errors
from cursor.groups.changes import Change, CommittedOffset, Deleted, GroupKey, Roster, Settled, Slot
from cursor.groups.members import CONSUMER, ID_CHARS_MAX, Caller, Now, subscribed_topics
from cursor.groups.positions import Positions
from cursor.groups.rebalance import Phase, Rebalancer

RETENTION_MS = 7 * 24 * 3600_000
GROUPS_MAX = 50_000
"""Of one tenant in one log."""


class Group:
    def __init__(self, key: GroupKey, now: Now, store: Callable[[Change], None]) -> None:
        self.key = key
        self.positions = Positions(key, store)
        self._store = store
        self.seat(Roster(), now)

    def seat(self, roster: Roster, now: Now) -> None:
        self.rebalancer = Rebalancer(roster, now, lambda new: self._store(Settled(self.key, new)))

    @property
    def unused(self) -> bool:
        return self.rebalancer.vacant and not (self.positions.committed or self.positions.stages)

    def commit(self, caller: Caller, positions: Sequence[CommittedOffset], now: Now) -> None:
        """Somebody outside the group may commit only while it has no members."""
        if caller.generation >= 0 or self.rebalancer.members:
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
        if caller.generation >= 0 or (self.rebalancer.members and caller != Caller()):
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
        emptied_ms = 0 if self.rebalancer.members else self.rebalancer.roster.settled_ms
        undecided = self.positions.undecided()
        self.positions.forget(
            slot
            for slot, position in self.positions.committed.items()
            if max(position.committed_ms, emptied_ms) + RETENTION_MS <= now.wall_ms
            and slot.topic not in topics
            and slot not in undecided
        )

    def check_idle(self) -> None:
        if self.rebalancer.members:
            raise errors.GroupNotEmpty(f"group {self.key.name!r} has members: stop them first")
        if self.positions.stages:
            raise errors.GroupNotEmpty(f"group {self.key.name!r} is in an open transaction")

    def _topics_in_use(self) -> set[str] | None:
        """None if there is no telling."""
        topics: set[str] = set()
        for member in self.rebalancer.members.values():
            for _, metadata in member.profile.protocols:
                subscribed = subscribed_topics(metadata)
                if subscribed is None or self.rebalancer.protocol_type != CONSUMER:
                    return None
                topics.update(subscribed)
        return topics


class Groups:
    def __init__(self, store: Callable[[Change], None]) -> None:
        self.by_key: ByTenant[GroupKey, Group] = ByTenant()
        self._store = store

    def find(self, key: GroupKey) -> Group:
        if group := self.by_key.get(key):
            return group
        raise errors.UnknownGroup(f"there is no group {key.name[:ID_CHARS_MAX]!r}")

    def of_member(self, key: GroupKey) -> Group:
        check_group_id(key.name)
        if group := self.by_key.get(key):
            return group
        raise errors.UnknownMember("the group has no such member")

    def ensure(self, key: GroupKey, now: Now) -> Group:
        if key not in self.by_key:
            check_group_id(key.name)
            if self.by_key.count_beside(key) >= GROUPS_MAX:
                raise errors.GroupFull(
                    f"a coordinator holds at most {GROUPS_MAX} groups of a tenant"
                )
            self.by_key[key] = Group(key, now, self._store)
        return self.by_key[key]

    def for_commit(self, key: GroupKey, caller: Caller, now: Now) -> Group:
        if caller.generation >= 0 and key not in self.by_key:
            raise errors.IllegalGeneration("the group no longer exists")
        return self.ensure(key, now)

    def delete(self, key: GroupKey) -> None:
        self.find(key).check_idle()
        del self.by_key[key]
        self._store(Deleted(key))

    def expire(self, now: Now) -> None:
        for group in list(self.by_key.values()):
            group.expire(now)
            if group.unused:
                self.delete(group.key)

    def apply(self, change: Change, now: Now) -> None:
        """Replay a stored change."""
        key = change.group
        if isinstance(change, Deleted):
            self.by_key.pop(key, None)
            return
        if key not in self.by_key:
            self.by_key[key] = Group(key, now, self._store)
        if isinstance(change, Settled):
            self.by_key[key].seat(change.roster, now)
        else:
            self.by_key[key].positions.apply(change)

    def snapshot(self) -> Iterator[Change]:
        for key, group in self.by_key.items():
            yield Settled(key, group.rebalancer.roster)
            yield from group.positions.snapshot()


def check_group_id(name: str) -> None:
    if not 1 <= len(name) <= ID_CHARS_MAX:
        raise errors.InvalidGroupId(f"a group id has 1 to {ID_CHARS_MAX} characters")
