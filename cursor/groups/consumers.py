"""The members of a group whose coordinator assigns: what they send, are told, and hold."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from cursor.groups import errors
from cursor.groups.assignors import ASSIGNORS, Part
from cursor.groups.changes import Holding, Interest, Profile, Tenure
from cursor.groups.members import ID_CHARS_MAX, Now, profile_bytes
from cursor.groups.settings import Timing
from tierlog.errors import Invalid

WAITING_HEARTBEAT_MS = 500
"""For a member that waits for partitions which another has yet to release."""
JOINS, LEAVES, STEPS_AWAY = 0, -1, -2
"""Epochs that stand for a wish. Only a static member steps away."""
_BYTES_PER_NAME = 16


class Match(NamedTuple):
    pattern: str
    topics: tuple[str, ...]


class Heartbeat(NamedTuple):
    """None stands for the same as before."""

    member_id: str
    epoch: int
    instance_id: str | None = None
    rack_id: str | None = None
    rebalance_timeout_ms: int | None = None
    topics: tuple[str, ...] | None = None
    pattern: str | None = None
    assignor: str | None = None
    owned: Collection[tuple[str, int]] | None = None
    """Topic ids and partitions."""
    match: Match | None = None
    """The topics that fit the member's pattern now, of those that it may read."""
    client_id: str = ""
    client_host: str = ""


class Answer(NamedTuple):
    member_id: str
    epoch: int
    interval_ms: int = 0
    assignment: list[Part] | None = None
    routine: bool = False
    """It tells nothing new, and nothing new was learnt, so it need not wait for a write."""


@dataclass(slots=True, eq=False)
class Consumer:
    id: str
    profile: Profile
    interest: Interest
    heard_ms: int
    epoch: int = 0
    previous_epoch: int = 0
    """The one that the member still has if it missed a reply."""
    away: bool = False
    assigned: dict[Part, int] = field(default_factory=dict)
    """With the epoch at which each was granted."""
    revoking: dict[Part, int] = field(default_factory=dict)
    target: set[Part] = field(default_factory=set)
    revoke_by_ms: int | None = None
    rejoin_by_ms: int | None = None

    @classmethod
    def of(cls, tenure: Tenure, now: Now) -> Self:
        member = cls(tenure.member_id, tenure.profile, tenure.interest, now.steady_ms)
        member.epoch, member.previous_epoch = tenure.epoch, tenure.previous_epoch
        member.away, member.assigned = tenure.away, _unpacked(tenure.assigned)
        member.target = set(member.assigned)
        member.revoke(_unpacked(tenure.revoking), now)
        return member

    def tenure(self) -> Tenure:
        return Tenure(
            member_id=self.id,
            profile=self.profile,
            interest=self.interest,
            epoch=self.epoch,
            previous_epoch=self.previous_epoch,
            away=self.away,
            assigned=_packed(self.assigned),
            revoking=_packed(self.revoking),
        )

    @property
    def classic(self) -> bool:
        return bool(self.profile.protocols)

    @property
    def held(self) -> dict[Part, int]:
        return self.assigned | self.revoking

    @property
    def expires_ms(self) -> int:
        deadlines = (self.revoke_by_ms, self.rejoin_by_ms)
        session_ms = self.heard_ms + self.profile.session_timeout_ms
        return min([session_ms, *(each for each in deadlines if each is not None)])

    def revoke(self, parts: dict[Part, int], now: Now) -> None:
        self.revoking = parts
        self.revoke_by_ms = now.steady_ms + self.profile.rebalance_timeout_ms if parts else None


def check_heartbeat(beat: Heartbeat) -> None:
    names = {"member id": beat.member_id, "instance id": beat.instance_id, "rack": beat.rack_id}
    for what, name in names.items():
        if name is not None and not (name.strip() and len(name) <= ID_CHARS_MAX):
            raise Invalid(f"a {what} has 1 to {ID_CHARS_MAX} characters")
    if any(len(name) > ID_CHARS_MAX for name in beat.topics or ()):
        raise Invalid(f"a topic's name has at most {ID_CHARS_MAX} characters")
    if beat.epoch < STEPS_AWAY:
        raise Invalid(f"{beat.epoch} is no member epoch")
    if beat.epoch == STEPS_AWAY and beat.instance_id is None:
        raise Invalid("only a member with an instance id can leave for a while")
    if (beat.rebalance_timeout_ms or 0) < 0:
        raise Invalid("the rebalance time-out is negative")
    if beat.epoch == JOINS:
        if beat.rebalance_timeout_ms is None or (beat.topics is None and beat.pattern is None):
            raise Invalid("a member joins with a rebalance time-out, and topics or a pattern")
        if beat.owned is None or beat.owned:
            raise Invalid("a member joins with an empty list of partitions")
    if beat.assignor is not None and beat.assignor not in ASSIGNORS:
        raise errors.UnsupportedAssignor(
            f"there is no assignor {beat.assignor[:ID_CHARS_MAX]!r}: "
            f"group.remote.assignor takes {' or '.join(ASSIGNORS)}"
        )


def updated(member: Consumer | None, beat: Heartbeat, times: Timing) -> tuple[Profile, Interest]:
    """What a member has said about itself, up to and with this heartbeat."""
    old, instance_id, timeout_ms = Interest(), beat.instance_id, beat.rebalance_timeout_ms
    if member and beat.epoch != JOINS:
        old, instance_id = member.interest, member.profile.instance_id
        timeout_ms = member.profile.rebalance_timeout_ms if timeout_ms is None else timeout_ms
    profile = Profile(
        instance_id=instance_id,
        client_id=beat.client_id,
        client_host=beat.client_host,
        session_timeout_ms=times.session_timeout_ms,
        rebalance_timeout_ms=timeout_ms or 0,
        protocols=(),
    )
    pattern = old.pattern if beat.pattern is None else beat.pattern
    matched = old.matched if pattern == old.pattern else ()
    return profile, Interest(
        topics=old.topics if beat.topics is None else tuple(sorted(set(beat.topics))),
        pattern=pattern,
        matched=beat.match.topics if beat.match and beat.match.pattern == pattern else matched,
        assignor=beat.assignor or old.assignor,
        rack_id=beat.rack_id or old.rack_id,
    )


def weight_bytes(profile: Profile, interest: Interest) -> int:
    """A name counts for more than its length, since each costs the assignor time."""
    names = (*interest.topics, *interest.matched, interest.pattern)
    return profile_bytes(profile) + sum(map(len, names)) + _BYTES_PER_NAME * len(names)


def by_topic(parts: Iterable[Part]) -> dict[tuple[str, str], list[int]]:
    """Partition numbers, by their topic's name and id."""
    numbers: dict[tuple[str, str], list[int]] = {}
    for topic, topic_id, number in sorted(parts):
        numbers.setdefault((topic, topic_id), []).append(number)
    return numbers


def _packed(parts: Mapping[Part, int]) -> tuple[Holding, ...]:
    numbers: dict[tuple[str, str, int], list[int]] = {}
    for (topic, topic_id, number), since in parts.items():
        numbers.setdefault((topic, topic_id, since), []).append(number)
    return tuple(Holding(*key, tuple(sorted(each))) for key, each in sorted(numbers.items()))


def _unpacked(holdings: Iterable[Holding]) -> dict[Part, int]:
    return {
        Part(each.topic, each.topic_id, number): each.since_epoch
        for each in holdings
        for number in each.partitions
    }
