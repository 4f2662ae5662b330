"""A group as it is shown to an operator."""

from typing import NamedTuple

import msgspec

from cursor.groups.changes import CommittedOffset, Interest, Profile, Slot
from cursor.groups.consumers import Consumer, by_topic
from cursor.groups.embedded import write_assignment, write_subscription
from cursor.groups.errors import WrongGroupType
from cursor.groups.group import Group
from cursor.groups.members import CONSUMER
from cursor.groups.rebalance import Phase
from cursor.groups.reconcile import Reconciler
from cursor.groups.shares import SHARE, ShareGroup

CLASSIC = "classic"
Partitions = dict[tuple[str, str], list[int]]
"""By their topic's name and id."""


class MemberView(msgspec.Struct, frozen=True):
    member_id: str
    instance_id: str | None
    client_id: str
    client_host: str
    metadata: bytes
    assignment: bytes
    type: str = CLASSIC


class GroupView(msgspec.Struct, frozen=True):
    name: str
    state: str
    protocol_type: str
    protocol: str
    member_count: int
    members: list[MemberView] = []
    positions: list[CommittedOffset] = []
    type: str = CLASSIC
    """Or `consumer`, if the coordinator assigns, or `share`."""
    topics: list[str] = []
    """As `Group.topics_followed`."""


class ConsumerView(NamedTuple):
    member_id: str
    epoch: int
    profile: Profile
    interest: Interest
    assigned: Partitions
    target: Partitions


class ConsumersView(NamedTuple):
    """What only a group of the consumer protocol has."""

    state: str
    epoch: int
    assignor: str
    members: list[ConsumerView]


class PositionsView(msgspec.Struct, frozen=True):
    committed: list[CommittedOffset] = []
    undecided: list[Slot] = []


def view_group(group: Group, detailed: bool = False) -> GroupView:
    """During a rebalance, the protocol and the assignments are about to change, and left out."""
    if group.share:
        return _view_shared(group.share, detailed)
    if group.reconciler:
        return _view_reconciled(group, group.reconciler, detailed)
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
        topics=sorted(group.topics_followed()) if detailed else [],
    )


def view_consumers(group: Group) -> ConsumersView:
    if not (reconciler := group.reconciler):
        raise WrongGroupType(f"group {group.key.name!r} does not have the consumer protocol")
    members = [
        ConsumerView(m.id, m.epoch, m.profile, m.interest, by_topic(m.assigned), by_topic(m.target))
        for m in reconciler.members.values()
    ]
    return ConsumersView(reconciler.state.value, reconciler.epoch, reconciler.assignor, members)


def _view_reconciled(group: Group, reconciler: Reconciler, detailed: bool) -> GroupView:
    return GroupView(
        group.key.name,
        reconciler.state.value,
        CONSUMER,
        reconciler.assignor if reconciler.members else "",
        len(reconciler.members),
        [_view_consumer(member) for member in reconciler.members.values()] if detailed else [],
        list(group.positions.committed.values()) if detailed else [],
        type=CONSUMER,
        topics=sorted(group.topics_followed()) if detailed else [],
    )


def _view_shared(group: ShareGroup, detailed: bool) -> GroupView:
    members = [
        MemberView(each.member_id, None, each.client_id, each.client_host, b"", b"", SHARE)
        for each in (group.members.values() if detailed else ())
    ]
    return GroupView(
        group.key.name, group.state, SHARE, "", len(group.members), members, type=SHARE
    )


def _view_consumer(member: Consumer) -> MemberView:
    """In the classic layouts, which every tool can read."""
    held: dict[str, list[int]] = {}
    for part in member.held:
        held.setdefault(part.topic, []).append(part.number)
    return MemberView(
        member.id,
        member.profile.instance_id,
        member.profile.client_id,
        member.profile.client_host,
        write_subscription(sorted(member.interest.names)),
        write_assignment(held),
        CLASSIC if member.classic else CONSUMER,
    )
