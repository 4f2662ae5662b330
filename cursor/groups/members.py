"""A group's members: what they send, what they are told, and what they may claim."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from cursor.groups.changes import Profile
from cursor.groups.errors import InconsistentProtocol, InvalidSessionTimeout
from tierlog.errors import Invalid, TierlogError

SESSION_TIMEOUT_MS_MIN = 6_000
SESSION_TIMEOUT_MS_MAX = 30 * 60_000
PROTOCOLS_MAX = 16
ID_CHARS_MAX = 255
CONSUMER = "consumer"
"""The protocol type whose metadata and assignments have a known layout."""


class Now(NamedTuple):
    wall_ms: int
    """For what is stored."""
    steady_ms: int
    """For deadlines, which a jump of the wall clock must not move."""


class Caller(NamedTuple):
    """Who a request claims to come from. The default is somebody outside the group."""

    member_id: str = ""
    generation: int = -1
    instance_id: str | None = None
    protocol_type: str | None = None
    protocol: str | None = None
    """These two are what it takes the group's to be, if it says so."""


class Peer(NamedTuple):
    member_id: str
    instance_id: str | None
    metadata: bytes


class Joined(NamedTuple):
    member_id: str
    generation: int
    protocol: str
    leader: str
    peers: list[Peer]
    """Only the leader is told."""
    inherited: tuple[Peer, ...] = ()
    """All members, for a static one that has taken the leader's place and need not assign."""


JoinReply = Callable[[Joined | TierlogError], None]
SyncReply = Callable[[bytes | TierlogError], None]


@dataclass(slots=True)
class Member:
    id: str
    profile: Profile
    heard_ms: int
    assignment: bytes = b""
    synced: bool = False
    joining: JoinReply | None = None
    syncing: SyncReply | None = None

    @property
    def expires_ms(self) -> int | None:
        """A member that waits for a reply cannot send heartbeats, so it does not expire."""
        if self.joining or self.syncing:
            return None
        return self.heard_ms + self.profile.session_timeout_ms

    def answer_join(self, answer: Joined | TierlogError, now: Now) -> None:
        reply, self.joining = self.joining, None
        if reply:
            self.heard_ms = now.steady_ms
            reply(answer)

    def answer_sync(self, answer: bytes | TierlogError, now: Now) -> None:
        reply, self.syncing = self.syncing, None
        if reply:
            self.heard_ms = now.steady_ms
            reply(answer)

    def dismiss(self, error: TierlogError, now: Now) -> None:
        self.answer_join(error, now)
        self.answer_sync(error, now)


def check_profile(protocol_type: str, profile: Profile) -> None:
    if not SESSION_TIMEOUT_MS_MIN <= profile.session_timeout_ms <= SESSION_TIMEOUT_MS_MAX:
        raise InvalidSessionTimeout(
            f"session.timeout.ms takes {SESSION_TIMEOUT_MS_MIN} to {SESSION_TIMEOUT_MS_MAX}"
        )
    if not protocol_type or not 1 <= len(profile.protocols) <= PROTOCOLS_MAX:
        raise InconsistentProtocol(f"a member needs a type and 1 to {PROTOCOLS_MAX} protocols")
    names = [protocol_type, profile.instance_id or "", *(name for name, _ in profile.protocols)]
    if any(len(name) > ID_CHARS_MAX for name in names):
        raise Invalid(f"instance ids and protocol names have at most {ID_CHARS_MAX} characters")


def profile_bytes(profile: Profile) -> int:
    return sum(len(name) + len(data) for name, data in profile.protocols)
