"""Who is in a group: Kafka's classic rebalance protocol.

    Empty -> PreparingRebalance -> CompletingRebalance -> Stable
             (members join)        (the leader assigns)

Clients compute the assignment, so eager and cooperative rebalancing look the same from here. A
request that must wait leaves a callback, which is called exactly once.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from enum import StrEnum

from cursor.groups import errors
from cursor.groups.changes import Profile, Roster, Seat
from cursor.groups.members import (
    Caller,
    Joined,
    JoinReply,
    Member,
    Now,
    Peer,
    SyncReply,
    check_profile,
    profile_bytes,
)
from tierlog.errors import TierlogError

MEMBERS_MAX = 1000
METADATA_BYTES_MAX = 4 << 20
"""For all members' metadata together, and again for their assignments."""
GATHER_MS = 300
"""An empty group waits this long after each new member, since members tend to start together."""


class Phase(StrEnum):
    EMPTY = "Empty"
    JOINING = "PreparingRebalance"
    ASSIGNING = "CompletingRebalance"
    STABLE = "Stable"


class Rebalancer:
    def __init__(self, roster: Roster, now: Now, store: Callable[[Roster], None]) -> None:
        """What is passed to `store` must be durable before any later reply is sent."""
        self.roster = roster
        self.generation = roster.generation
        self.protocol_type = roster.protocol_type
        self.protocol = roster.protocol
        self.members = {
            seat.member_id: Member(
                seat.member_id, seat.profile, now.steady_ms, seat.assignment, synced=True
            )
            for seat in roster.seats
        }
        self.phase = Phase.STABLE if self.members else Phase.EMPTY
        self._store = store
        self._leader = next(iter(self.members), "")
        self._invited: dict[str, int] = {}
        """Member ids that were handed out but not used yet, and when each lapses."""
        self._gather_until_ms: int | None = None
        self._laggards_out_ms: int | None = None
        if roster.provisional:
            self._rebalance(now)

    @property
    def vacant(self) -> bool:
        return not self.members and not self._invited

    def invite(self, member_id: str, protocol_type: str, profile: Profile, now: Now) -> None:
        """Reserve an id, so that a client that retries its first join does not join twice."""
        self._check_fit(None, protocol_type, profile)
        self._invited[member_id] = now.steady_ms + profile.session_timeout_ms

    def enter(
        self, member_id: str, protocol_type: str, profile: Profile, now: Now, reply: JoinReply
    ) -> None:
        """Join under a new id. A static member takes the place of its earlier self."""
        earlier = self._instance(profile.instance_id)
        self._check_fit(earlier, protocol_type, profile, invited=member_id in self._invited)
        self._invited.pop(member_id, None)
        self.protocol_type = protocol_type
        member = self.members[member_id] = Member(member_id, profile, now.steady_ms, joining=reply)
        if earlier and self._succeed(earlier, member, now):
            return
        if self.phase is Phase.EMPTY or self._gather_until_ms is not None:
            self._gather_until_ms = now.steady_ms + GATHER_MS
        self._rebalance(now)

    def join(
        self, member_id: str, protocol_type: str, profile: Profile, now: Now, reply: JoinReply
    ) -> None:
        """Join under an id that this group gave out."""
        if member_id in self._invited:
            self.enter(member_id, protocol_type, profile, now, reply)
            return
        member = self._identify(member_id, profile.instance_id)
        self._check_fit(member, protocol_type, profile)
        unchanged = member.profile.protocols == profile.protocols
        member.answer_join(errors.RebalanceInProgress("the member joined again"), now)
        member.profile, member.joining = profile, reply
        # The leader of a stable group joins to have partitions assigned anew. Anybody else with
        # nothing new to say has only missed the reply.
        leads = member_id == self._leader
        if unchanged and (
            self.phase is Phase.ASSIGNING or (self.phase is Phase.STABLE and not leads)
        ):
            member.answer_join(self._joined(member), now)
        else:
            self._rebalance(now)

    def sync(
        self, caller: Caller, assignments: Mapping[str, bytes], now: Now, reply: SyncReply
    ) -> None:
        member = self.heartbeat(caller, now)
        same_type = caller.protocol_type in (None, self.protocol_type)
        if not same_type or caller.protocol not in (None, self.protocol):
            raise errors.InconsistentProtocol("the group has chosen another protocol")
        assigns = self.phase is Phase.ASSIGNING and member.id == self._leader
        if assigns and sum(map(len, assignments.values())) > METADATA_BYTES_MAX:
            raise errors.GroupFull(f"assignments take at most {METADATA_BYTES_MAX} bytes")
        member.answer_sync(errors.RebalanceInProgress("the member synced again"), now)
        member.syncing, member.synced = reply, True
        if assigns:
            for each in self.members.values():
                each.assignment = assignments.get(each.id, b"")
            self._settle(Phase.STABLE, now)
        if self.phase is Phase.STABLE:
            for each in self.members.values() if assigns else [member]:
                each.answer_sync(each.assignment, now)

    def heartbeat(self, caller: Caller, now: Now) -> Member:
        member = self.authenticate(caller, now)
        if self.phase is Phase.JOINING:
            raise errors.RebalanceInProgress("the group is rebalancing: join again")
        return member

    def authenticate(self, caller: Caller, now: Now) -> Member:
        """Any request from a member of this generation shows that it is alive."""
        member = self._identify(caller.member_id, caller.instance_id)
        if caller.generation != self.generation:
            raise errors.IllegalGeneration(f"the group is at generation {self.generation}")
        member.heard_ms = now.steady_ms
        return member

    def leave(self, member_id: str, instance_id: str | None, now: Now) -> None:
        """An operator removes a static member by its instance id alone."""
        if self._invited.pop(member_id, None) is not None:
            self._try_to_elect(now)
            return
        named = None if member_id else self._instance(instance_id)
        self._remove([named or self._identify(member_id, instance_id)], now)

    def deadline_ms(self) -> int | None:
        """When `tick` is next needed."""
        deadlines = [self._gather_until_ms, self._laggards_out_ms, *self._invited.values()]
        deadlines += (member.expires_ms for member in self.members.values())
        return min((each for each in deadlines if each is not None), default=None)

    def tick(self, now: Now) -> None:
        def due(deadline_ms: int | None) -> bool:
            return deadline_ms is not None and deadline_ms <= now.steady_ms

        self._invited = {each: ms for each, ms in self._invited.items() if not due(ms)}
        if due(self._gather_until_ms):
            self._gather_until_ms = None
        self._remove([each for each in self.members.values() if due(each.expires_ms)], now)
        if due(self._laggards_out_ms):
            self._drop_laggards(now)
        self._try_to_elect(now)

    def abandon(self, error: TierlogError, now: Now) -> None:
        for member in self.members.values():
            member.dismiss(error, now)

    def _instance(self, instance_id: str | None) -> Member | None:
        if instance_id is None:
            return None
        return next(
            (m for m in self.members.values() if m.profile.instance_id == instance_id), None
        )

    def _identify(self, member_id: str, instance_id: str | None) -> Member:
        member = self.members.get(member_id)
        if member and instance_id in (None, member.profile.instance_id):
            return member
        if self._instance(instance_id):
            raise errors.FencedInstance("another member has taken this group.instance.id")
        raise errors.UnknownMember("the group has no such member")

    def _check_fit(
        self, replaced: Member | None, protocol_type: str, profile: Profile, invited: bool = False
    ) -> None:
        check_profile(protocol_type, profile)
        others = [each.profile for each in self.members.values() if each is not replaced]
        if self.members and (
            protocol_type != self.protocol_type or not shared_protocols([profile, *others])
        ):
            raise errors.InconsistentProtocol("the member shares no protocol with the group")
        if not (replaced or invited) and len(others) + len(self._invited) >= MEMBERS_MAX:
            raise errors.GroupFull(f"a group has at most {MEMBERS_MAX} members")
        if sum(map(profile_bytes, [profile, *others])) > METADATA_BYTES_MAX:
            raise errors.GroupFull(f"members' metadata takes at most {METADATA_BYTES_MAX} bytes")

    def _succeed(self, earlier: Member, member: Member, now: Now) -> bool:
        """Returns whether the group can go on without a rebalance."""
        del self.members[earlier.id]
        earlier.dismiss(errors.FencedInstance("another member took this group.instance.id"), now)
        member.assignment, member.synced = earlier.assignment, True
        # The reply names the old leader: a member that saw itself lead would assign for nothing.
        joined = self._joined(member)
        if self._leader == earlier.id:
            self._leader = member.id
            joined = joined._replace(inherited=tuple(self._joined(member).peers))
        if self.phase is not Phase.STABLE or self._vote() != self.protocol:
            return False
        self._settle(Phase.STABLE, now)
        member.answer_join(joined, now)
        return True

    def _remove(self, members: list[Member], now: Now) -> None:
        for member in members:
            del self.members[member.id]
            member.dismiss(errors.UnknownMember("the member was removed from the group"), now)
        if members:
            self._rebalance(now)

    def _drop_laggards(self, now: Now) -> None:
        self._laggards_out_ms = self._gather_until_ms = None
        if self.phase is not Phase.JOINING:
            self._remove([each for each in self.members.values() if not each.synced], now)
            return
        # A static member keeps its place until its session ends.
        self.members = {
            member.id: member
            for member in self.members.values()
            if member.joining or member.profile.instance_id is not None
        }
        if self.members and not any(member.joining for member in self.members.values()):
            self._allow_rebalance_timeout(now)
        else:
            self._elect(now)

    def _rebalance(self, now: Now) -> None:
        if self.phase is not Phase.JOINING:
            self.phase = Phase.JOINING
            self._allow_rebalance_timeout(now)
            for member in self.members.values():
                member.answer_sync(errors.RebalanceInProgress("the group is rebalancing"), now)
        self._try_to_elect(now)

    def _allow_rebalance_timeout(self, now: Now) -> None:
        timeouts_ms = [member.profile.rebalance_timeout_ms for member in self.members.values()]
        self._laggards_out_ms = now.steady_ms + max([GATHER_MS, *timeouts_ms])

    def _try_to_elect(self, now: Now) -> None:
        if self.phase is not Phase.JOINING:
            return
        expects_more = self._invited or self._gather_until_ms is not None
        if not self.members or (
            not expects_more and all(member.joining for member in self.members.values())
        ):
            self._elect(now)

    def _elect(self, now: Now) -> None:
        self.generation += 1
        self._laggards_out_ms = self._gather_until_ms = None
        if not self.members:
            self.protocol = self._leader = ""
            self._settle(Phase.EMPTY, now)
            return
        joining = [member.id for member in self.members.values() if member.joining]
        if self._leader not in joining:
            self._leader = joining[0]
        self.phase, self.protocol = Phase.ASSIGNING, self._vote()
        self._allow_rebalance_timeout(now)
        for member in self.members.values():
            member.assignment, member.synced = b"", False
            member.answer_join(self._joined(member), now)

    def _vote(self) -> str:
        profiles = [member.profile for member in self.members.values()]
        shared = shared_protocols(profiles)
        votes = Counter(
            next(name for name, _ in profile.protocols if name in shared) for profile in profiles
        )
        return max(votes, key=lambda name: (votes[name], name == self.protocol))

    def _joined(self, member: Member) -> Joined:
        told = self.members.values() if member.id == self._leader else ()
        peers = [Peer(m.id, m.profile.instance_id, m.profile.metadata(self.protocol)) for m in told]
        return Joined(member.id, self.generation, self.protocol, self._leader, peers)

    def _settle(self, phase: Phase, now: Now) -> None:
        self.phase = phase
        members = sorted(self.members.values(), key=lambda member: member.id != self._leader)
        self.roster = Roster(
            generation=self.generation,
            protocol_type=self.protocol_type,
            protocol=self.protocol,
            seats=tuple(Seat(member.id, member.profile, member.assignment) for member in members),
            settled_ms=now.wall_ms,
        )
        self._store(self.roster)


def shared_protocols(profiles: list[Profile]) -> set[str]:
    return set.intersection(*({name for name, _ in profile.protocols} for profile in profiles))
