"""What a group stores.

Each change sets or removes something outright. So a snapshot is just the changes that rebuild the
state, and replaying any part of it over that same state does nothing.
"""

from typing import NamedTuple

import msgspec

from cursor.groups.assignors import Shape


class GroupKey(NamedTuple):
    namespace: str
    name: str


class Slot(NamedTuple):
    """A partition, as consumers name it."""

    topic: str
    partition: int


class CommittedOffset(msgspec.Struct, frozen=True, array_like=True, gc=False):
    topic: str
    topic_id: str
    """A position means nothing in a later topic of the same name."""
    partition: int
    offset: int
    committed_ms: int
    metadata: str = ""
    leader_epoch: int = -1

    @property
    def slot(self) -> Slot:
        return Slot(self.topic, self.partition)


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    """What a member says about itself when it joins."""

    instance_id: str | None = None
    client_id: str = ""
    client_host: str = ""
    session_timeout_ms: int
    rebalance_timeout_ms: int
    protocols: tuple[tuple[str, bytes], ...]
    """Each assignor's name and metadata, the preferred one first."""

    def metadata(self, protocol: str) -> bytes:
        return next((data for name, data in self.protocols if name == protocol), b"")


class Seat(msgspec.Struct, frozen=True):
    member_id: str
    profile: Profile
    assignment: bytes


class Roster(msgspec.Struct, frozen=True, kw_only=True):
    """A generation whose rebalance has ended. The first seat is the leader's."""

    generation: int = 0
    protocol_type: str = ""
    protocol: str = ""
    seats: tuple[Seat, ...] = ()
    settled_ms: int = 0
    provisional: bool | msgspec.UnsetType = msgspec.UNSET
    """From format 2 on: the coordinator made this roster, and the members must rebalance."""


class Interest(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a member wants to read, in a group whose coordinator assigns."""

    topics: tuple[str, ...] = ()
    pattern: str = ""
    matched: tuple[str, ...] = ()
    """The topics that fit the pattern, of those that the member may read."""
    assignor: str = ""
    rack_id: str | None = None

    @property
    def names(self) -> frozenset[str]:
        return frozenset((*self.topics, *self.matched))


class Holding(msgspec.Struct, frozen=True, array_like=True, gc=False):
    topic: str
    topic_id: str
    since_epoch: int
    partitions: tuple[int, ...]


class Tenure(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A member of a group whose coordinator assigns. Only a classic one's profile has protocols."""

    member_id: str
    profile: Profile
    interest: Interest
    epoch: int
    previous_epoch: int
    away: bool = False
    """A static member has stopped, and its partitions wait for its return."""
    assigned: tuple[Holding, ...] = ()
    revoking: tuple[Holding, ...] = ()


class Reconciled(msgspec.Struct, frozen=True, tag="reconciled"):
    """From format 2 on: the group has the consumer protocol, until a `Settled` follows."""

    group: GroupKey
    epoch: int
    changed_ms: int
    members: tuple[Tenure, ...] = ()
    gone: tuple[str, ...] = ()


class Sharer(msgspec.Struct, frozen=True, kw_only=True):
    """A member of a share group."""

    member_id: str
    epoch: int
    previous_epoch: int
    client_id: str
    client_host: str
    rack_id: str | None
    topics: tuple[str, ...]
    assigned: tuple[Shape, ...]


class Shared(msgspec.Struct, frozen=True, tag="shared", omit_defaults=True):
    """From format 2 on: it is a share group, until it is deleted."""

    group: GroupKey
    epoch: int
    members: tuple[Sharer, ...] = ()
    gone: tuple[str, ...] = ()
    topics: dict[str, str] | None = None
    """The names, by id, of all the topics in which it has a subscription, if they change."""


class Settled(msgspec.Struct, frozen=True, tag="settled"):
    group: GroupKey
    roster: Roster


class Committed(msgspec.Struct, frozen=True, tag="committed", omit_defaults=True):
    group: GroupKey
    positions: tuple[CommittedOffset, ...]
    mirrored: bool = False
    """From format 2 on: a mirror brought them, and may move them again."""


class Forgotten(msgspec.Struct, frozen=True, tag="forgotten"):
    group: GroupKey
    slots: tuple[Slot, ...]


class Staged(msgspec.Struct, frozen=True, tag="staged"):
    """Positions that wait for the end of a producer's transaction."""

    group: GroupKey
    producer_id: int
    producer_epoch: int
    positions: tuple[CommittedOffset, ...]


class Unstaged(msgspec.Struct, frozen=True, tag="unstaged"):
    group: GroupKey
    producer_id: int


class Configured(msgspec.Struct, frozen=True, tag="configured"):
    """From format 2 on: all of a group's own settings."""

    group: GroupKey
    settings: dict[str, str]


class Deleted(msgspec.Struct, frozen=True, tag="deleted"):
    group: GroupKey


PositionChange = Committed | Forgotten | Staged | Unstaged
Change = Settled | Reconciled | Shared | Configured | Deleted | PositionChange
