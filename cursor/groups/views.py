"""A group as it is shown to an operator."""

import msgspec

from cursor.groups.changes import CommittedOffset, Slot
from cursor.groups.group import Group
from cursor.groups.rebalance import Phase


class MemberView(msgspec.Struct, frozen=True):
    member_id: str
    instance_id: str | None
    client_id: str
    client_host: str
    metadata: bytes
    assignment: bytes


class GroupView(msgspec.Struct, frozen=True):
    name: str
    state: str
    protocol_type: str
    protocol: str
    member_count: int
    members: list[MemberView] = []
    positions: list[CommittedOffset] = []


class PositionsView(msgspec.Struct, frozen=True):
    committed: list[CommittedOffset] = []
    undecided: list[Slot] = []


def view_group(group: Group, detailed: bool = False) -> GroupView:
    """During a rebalance, the protocol and the assignments are about to change, and left out."""
    rebalancer = group.rebalancer
    stable = rebalancer.phase is Phase.STABLE
    protocol = rebalancer.protocol if stable else ""
    members = [
        MemberView(
            member.id,
            member.profile.instance_id,
            member.profile.client_id,
            member.profile.client_host,
            member.profile.metadata(protocol),
            member.assignment if stable else b"",
        )
        for member in (rebalancer.members.values() if detailed else ())
    ]
    return GroupView(
        group.key.name,
        rebalancer.phase.value,
        rebalancer.protocol_type,
        protocol,
        len(rebalancer.members),
        members,
        list(group.positions.committed.values()) if detailed else [],
    )
