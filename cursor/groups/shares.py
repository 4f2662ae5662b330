"""A share group: its members, and the topics in which it has a subscription.

Members do not own partitions, so each is assigned all of its topics, and nobody waits for another.
What is acknowledged is the business of the subscriptions.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cursor.groups import errors
from cursor.groups.assignors import Shape
from cursor.groups.changes import GroupKey, Shared, Sharer
from cursor.groups.consumers import JOINS, LEAVES
from cursor.groups.members import ID_CHARS_MAX, Now
from cursor.groups.settings import Timing
from tierlog.errors import Invalid
from tierlog.names import InvalidName, check_name

SHARE = "share"
SHARERS_MAX = 1000
SHARE_TOPICS_MAX = 500
"""Of a group, and of each of its members."""
SHARE_NAMES_MAX = 20_000
"""The topics of all of a group's members, added up."""


class ShareBeat(NamedTuple):
    """None stands for the same as before."""

    member_id: str
    epoch: int
    topics: tuple[str, ...] | None = None
    rack_id: str | None = None
    client_id: str = ""
    client_host: str = ""


class ShareAnswer(NamedTuple):
    epoch: int
    interval_ms: int = 0
    assignment: tuple[Shape, ...] | None = None
    """None if the member has it already."""

    @property
    def routine(self) -> bool:
        """It tells nothing new, so it need not wait for a write."""
        return self.assignment is None and self.epoch != LEAVES


class ShareGroup:
    def __init__(self, key: GroupKey, store: Callable[[Shared], None]) -> None:
        self.key = key
        self.epoch = 0
        self.topics: dict[str, str] = {}
        """Names by id."""
        self.members: dict[str, Sharer] = {}
        self._heard_ms: dict[str, int] = {}
        self._store = store

    @property
    def state(self) -> str:
        return "Stable" if self.members else "Empty"

    def set_topics(self, topics: dict[str, str], now: Now) -> None:
        if len(topics) > SHARE_TOPICS_MAX:
            raise errors.GroupFull(f"a share group reads at most {SHARE_TOPICS_MAX} topics")
        self._change(Shared(self.key, self.epoch, topics=topics), now)

    def topics_of(self, beat: ShareBeat) -> tuple[str, ...]:
        """What the member wants to read. Raises if its heartbeat would be refused."""
        check_beat(beat)
        member = self.members.get(beat.member_id)
        if beat.epoch != JOINS:
            if member is None:
                raise errors.UnknownMember("the group has no such member")
            if beat.epoch == LEAVES:
                return ()
            if beat.epoch not in (member.epoch, member.previous_epoch):
                raise errors.FencedMemberEpoch(f"the member's epoch is {member.epoch}: join again")
        elif member is None and len(self.members) >= SHARERS_MAX:
            raise errors.GroupFull(f"a share group has at most {SHARERS_MAX} members")
        if member and beat.topics is None:
            return member.topics
        topics = tuple(sorted(set(beat.topics or ())))
        others = sum(len(each.topics) for each in self.members.values() if each is not member)
        if len(topics) + others > SHARE_NAMES_MAX:
            raise errors.GroupFull(
                f"a group's members name at most {SHARE_NAMES_MAX} topics in all"
            )
        return topics

    def heartbeat(
        self, beat: ShareBeat, ready: Sequence[Shape], times: Timing, now: Now
    ) -> ShareAnswer:
        """`ready` are those of the member's topics that have the group's subscription."""
        topics = self.topics_of(beat)
        if beat.epoch == LEAVES:
            self._change(Shared(self.key, self.epoch + 1, gone=(beat.member_id,)), now)
            return ShareAnswer(LEAVES)
        old = None if beat.epoch == JOINS else self.members[beat.member_id]
        member = Sharer(
            member_id=beat.member_id,
            epoch=old.epoch if old else 0,
            previous_epoch=old.previous_epoch if old else 0,
            client_id=beat.client_id,
            client_host=beat.client_host,
            rack_id=beat.rack_id or (old.rack_id if old else None),
            topics=topics,
            assigned=tuple(shape for shape in ready if shape.name in topics),
        )
        if member != old:
            # A member that misses this reply comes back with the epoch that it has just sent.
            member = replace(member, epoch=self.epoch + 1, previous_epoch=beat.epoch)
            self._change(Shared(self.key, member.epoch, (member,)), now)
        self._heard_ms[member.member_id] = now.steady_ms
        tells = member.epoch != beat.epoch or beat.topics is not None
        return ShareAnswer(member.epoch, times.heartbeat_ms, member.assigned if tells else None)

    def deadline_ms(self, times: Timing) -> int | None:
        return min(self._heard_ms.values()) + times.session_timeout_ms if self.members else None

    def tick(self, times: Timing, now: Now) -> None:
        oldest_ms = now.steady_ms - times.session_timeout_ms
        if gone := tuple(name for name, ms in self._heard_ms.items() if ms <= oldest_ms):
            self._change(Shared(self.key, self.epoch + 1, gone=gone), now)

    def apply(self, change: Shared, now: Now) -> None:
        self.epoch = change.epoch
        self.topics = self.topics if change.topics is None else change.topics
        for member_id in change.gone:
            self.members.pop(member_id, None)
            self._heard_ms.pop(member_id, None)
        for member in change.members:
            self.members[member.member_id] = member
            self._heard_ms[member.member_id] = now.steady_ms

    def snapshot(self) -> Iterator[Shared]:
        yield Shared(self.key, self.epoch, topics=self.topics)
        yield from (Shared(self.key, self.epoch, (member,)) for member in self.members.values())

    def _change(self, change: Shared, now: Now) -> None:
        self.apply(change, now)
        self._store(change)


def check_share_group_id(name: str) -> None:
    """It names subscriptions too."""
    try:
        check_name(name, "share group")
    except InvalidName as error:
        raise errors.InvalidGroupId(str(error)) from None


def check_beat(beat: ShareBeat) -> None:
    names = (beat.member_id, beat.rack_id or "", *(beat.topics or ()))
    if not beat.member_id or any(len(name) > ID_CHARS_MAX for name in names):
        raise Invalid(f"a member id, a rack and a topic have 1 to {ID_CHARS_MAX} characters")
    if len(beat.topics or ()) > SHARE_TOPICS_MAX:
        raise Invalid(f"a member reads at most {SHARE_TOPICS_MAX} topics")
    if beat.epoch < LEAVES:
        raise Invalid(f"{beat.epoch} is no member epoch")
    if beat.epoch == JOINS and not beat.topics:
        raise Invalid("a member joins with at least one topic")
