"""What a group stores.

Each change sets or removes something outright. So a snapshot is just the changes that rebuild the
state, and replaying any part of it over that same state does nothing.
"""

from typing import NamedTuple

import msgspec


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


class Deleted(msgspec.Struct, frozen=True, tag="deleted"):
    group: GroupKey


PositionChange = Committed | Forgotten | Staged | Unstaged
Change = Settled | Deleted | PositionChange
