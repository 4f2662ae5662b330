"""The JSON bodies of the HTTP routes for consumer groups."""

from msgspec import Struct

from tierlog.api.messages import Int32, Int64, Request


class GroupSummary(Struct, frozen=True, kw_only=True):
    name: str
    state: str
    protocol_type: str
    member_count: int
    type: str = "classic"
    """Or `consumer`, if the broker assigns the partitions, or `share`."""


class GroupList(Struct, frozen=True):
    groups: list[GroupSummary]


class GroupMember(Struct, frozen=True, kw_only=True):
    id: str
    instance_id: str | None
    client_id: str
    host: str
    type: str = "classic"
    """Its `group.protocol`. A group of the type `consumer` can have members of both."""


class GroupPosition(Struct, frozen=True, kw_only=True):
    topic: str
    partition: int
    offset: int | None
    """The next one to read. None if nothing was committed yet."""
    end_offset: int | None
    """None if the partition cannot be reached."""
    lag: int | None
    """Without an offset, it counts from the partition's start."""
    member: str | None
    metadata: str = ""
    """What the consumer committed with the offset."""


class GroupDetail(GroupSummary, frozen=True, kw_only=True):
    protocol: str
    members: list[GroupMember]
    positions: list[GroupPosition]


class GroupReset(Request, frozen=True, kw_only=True):
    """To an offset, kept within each partition; to a time; or with neither, to the end."""

    topic: str
    partition: Int32 | None = None
    offset: Int64 | None = None
    time_ms: Int64 | None = None
    dry_run: bool = False


class MovedPosition(Struct, frozen=True):
    partition: int
    offset: int


class MovedPositions(Struct, frozen=True):
    positions: list[MovedPosition]
