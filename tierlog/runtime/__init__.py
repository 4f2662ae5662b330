"""The interfaces between the servers and the machine: time, randomness, threads and the network.

Timers (`asyncio.sleep`, `asyncio.timeout`) belong to the event loop, which the simulator replaces.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple, Protocol, TypeVar, TypeVarTuple
from uuid import UUID

from tierlog.runtime.certificates import Certificates
from tierlog.runtime.network import Network
from tierlog.runtime.secret import Secret

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Clock(Protocol):
    def now_ms(self) -> int:
        """Wall time since the Unix epoch. It may jump."""

    def earliest_ms(self) -> int:
        """A time that has surely come, even if `now_ms` has jumped. Things expire by this one."""

    def monotonic(self) -> float:
        """Seconds, for measuring spans."""


class Uptime(NamedTuple):
    """Since the machine booted, with its sleeps. Setting the clock does not change it."""

    boot_id: str
    up_ms: int


class Blocking(Protocol):
    def __call__(self, work: Callable[[*Args], T], /, *args: *Args) -> Awaitable[T]:
        """Run `work` away from the event loop."""


class Repeat(Protocol):
    def __call__(self, seconds: float, step: Callable[[], None], /) -> Callable[[], None]:
        """Run `step` after each pause, however busy the event loop is. The result stops that."""


@dataclass(frozen=True, slots=True)
class Runtime:
    clock: Clock
    random: Random
    network: Network
    blocking: Blocking
    repeat_on_thread: Repeat
    new_pool: Callable[[int], Blocking]
    """So many threads, for work that must not queue with the rest."""
    tls: Certificates | None = None
    secret: Secret = field(default_factory=Secret)
    uptime: Callable[[], Uptime | None] = field(default=lambda: None)
    """None where the system does not tell."""

    def new_id(self) -> str:
        return str(UUID(int=self.random.getrandbits(128), version=4))
