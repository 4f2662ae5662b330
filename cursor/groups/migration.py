"""A live group's move between the two protocols.

The first member of the consumer protocol upgrades the group. The coordinator then answers the
classic members' requests from its own assignment, and none of them leads. When only classic members
remain, the group is theirs again.
"""

from collections.abc import Callable, Iterable, Mapping

from msgspec import UNSET

from cursor.groups import errors
from cursor.groups.assignors import Part
from cursor.groups.changes import GroupKey, Interest, Profile, Reconciled, Roster, Seat
from cursor.groups.consumers import Consumer, by_topic
from cursor.groups.embedded import (
    Subscription,
    assigned_partitions,
    is_plain,
    read_subscription,
    write_assignment,
)
from cursor.groups.members import CONSUMER, Caller, Joined, Member, Now, check_profile
from cursor.groups.rebalance import Rebalancer, shared_protocols
from cursor.groups.reconcile import FindShape, Reconciler

_STOCK_ASSIGNORS = frozenset(("range", "roundrobin", "sticky", "cooperative-sticky"))
"""Their members do not depend on any data that comes with an assignment."""


def upgraded(key: GroupKey, classic: Rebalancer, find: FindShape, now: Now) -> Reconciled:
    """A classic group's members, each with all that it may be reading, even in a rebalance."""

    def parts(partitions: Mapping[str, Iterable[int]]) -> dict[Part, int]:
        # A topic that this broker does not know yet is held by its name.
        ids = {name: shape.id if (shape := find(name)) else "" for name in partitions}
        found = (Part(name, ids[name], n) for name in partitions for n in partitions[name])
        return dict.fromkeys(found, classic.generation)

    def converted(old: Member) -> Consumer:
        subscription = _subscription(old.profile)
        if classic.protocol_type != CONSUMER or subscription is None:
            raise errors.WrongGroupType(f"the members of group {key.name!r} are not consumers")
        if classic.protocol not in _STOCK_ASSIGNORS and not is_plain(old.assignment):
            raise errors.WrongGroupType(
                f"group {key.name!r} cannot move to the consumer protocol while it runs, "
                f"since its assignor {classic.protocol!r} hands out data of its own"
            )
        member = Consumer(old.id, old.profile, _interest(subscription.topics), now.steady_ms)
        member.epoch = member.previous_epoch = classic.generation
        member.assigned = parts(assigned_partitions(old.assignment))
        owned = parts(subscription.owned)
        member.revoking = {part: at for part, at in owned.items() if part not in member.assigned}
        return member

    tenures = tuple(converted(old).tenure() for old in classic.members.values())
    return Reconciled(key, classic.generation + bool(tenures), now.wall_ms, tenures)


def downgraded(reconciler: Reconciler, now: Now) -> Roster | None:
    """None until all share one generation, since a member at another would lose its partitions."""
    members = reconciler.members.values()
    if not all(m.classic and m.epoch == reconciler.epoch and not m.revoking for m in members):
        return None
    shared = shared_protocols([member.profile for member in members]) if members else set()
    return Roster(
        generation=reconciler.epoch,
        protocol_type=CONSUMER,
        protocol=min(shared, default=""),
        seats=tuple(Seat(member.id, member.profile, _assignment(member)) for member in members),
        settled_ms=now.wall_ms,
        provisional=True if members else UNSET,
    )


class ClassicMembers:
    """The classic protocol's requests, in a group whose coordinator assigns. None of them waits."""

    def __init__(self, reconciler: Reconciler) -> None:
        self._group = reconciler

    def join(
        self,
        member_id: str,
        protocol_type: str,
        profile: Profile,
        now: Now,
        new: bool = False,
        may_read: Callable[[str], bool] = lambda topic: True,
    ) -> Joined:
        """With `new`, a static member takes the place of its earlier self."""
        group, instance_id = self._group, profile.instance_id
        check_profile(protocol_type, profile)
        known = group.instance(instance_id) if new else self._identify(member_id, instance_id)
        others = [m.profile for m in group.members.values() if m.classic and m is not known]
        subscription = _subscription(profile)
        if protocol_type != CONSUMER or not (subscription and shared_protocols([profile, *others])):
            raise errors.InconsistentProtocol("the member shares no protocol with the group")
        interest = _interest(filter(may_read, subscription.topics))
        group.check_fit(known, profile, interest)
        member, _ = group.admit(known, member_id, profile, interest, now)
        owned = {(topic, n) for topic, numbers in subscription.owned.items() for n in numbers}
        group.reconcile(member, lambda part: (part.topic, part.number) in owned, member.epoch, now)
        member.rejoin_by_ms = now.steady_ms + profile.rebalance_timeout_ms
        return Joined(member.id, member.epoch, profile.protocols[0][0], "", [])

    def sync(self, caller: Caller, now: Now) -> bytes:
        member = self._authenticate(caller, now)
        member.rejoin_by_ms = None
        return _assignment(member)

    def heartbeat(self, caller: Caller, now: Now) -> None:
        """A classic member learns of a change only by joining again."""
        group, member = self._group, self._authenticate(caller, now)
        group.retarget(member, now)
        if member.epoch != group.epoch or member.revoking or group.grantable(member):
            if member.rejoin_by_ms is None:
                member.rejoin_by_ms = now.steady_ms + member.profile.rebalance_timeout_ms
            raise errors.RebalanceInProgress("the group is rebalancing: join again")

    def leave(self, member_id: str, instance_id: str | None, now: Now) -> None:
        """An operator removes members of either protocol this way."""
        named = None if member_id else self._group.instance(instance_id)
        self._group.remove([named or self._group.identify(member_id, instance_id)], now)

    def _identify(self, member_id: str, instance_id: str | None) -> Consumer:
        member = self._group.identify(member_id, instance_id)
        if not member.classic:
            raise errors.UnknownMember("the member of this id speaks the consumer protocol")
        return member

    def _authenticate(self, caller: Caller, now: Now) -> Consumer:
        self._identify(caller.member_id, caller.instance_id)
        member = self._group.authenticate(caller)
        member.heard_ms = now.steady_ms
        return member


def _subscription(profile: Profile) -> Subscription | None:
    return read_subscription(profile.protocols[0][1])


def _interest(topics: Iterable[str]) -> Interest:
    return Interest(topics=tuple(sorted(set(topics))))


def _assignment(member: Consumer) -> bytes:
    subscription = _subscription(member.profile)
    partitions = {name: numbers for (name, _), numbers in by_topic(member.assigned).items()}
    return write_assignment(partitions, subscription.version if subscription else 0)
