"""Byte rates, shared by all brokers.

Each broker keeps the whole allowance of a scope, and tells the others what it has charged. So all
of them see about the same debt, however the traffic is spread, and an idle scope costs nothing.
"""

import asyncio
from collections import Counter, defaultdict
from typing import Literal

from brokers.calls import Calls
from brokers.tenants.allowance import Allowance
from metadata.tenancy.tenants import CONSUME_RATE, PRODUCE_RATE, Scope, tenant_of, title
from tierlog.api.errors import Throttled
from tierlog.runtime import Clock
from tierlog.runtime.rpc import Method
from tierlog.runtime.tasks import Signal, Tasks

BURST_SECONDS = 1
DELAY_SECONDS_MAX = 10.0
"""Less than clients wait for a reply. With a greater debt, requests are refused."""
SHARE_SECONDS = 0.2

Direction = Literal["produce", "consume"]
Charge = tuple[str, Direction, int]
CHARGED = Method("tenants.charged", list[Charge], bool)
_QUOTAS: dict[Direction, str] = {"produce": PRODUCE_RATE, "consume": CONSUME_RATE}


class Rates:
    def __init__(self, clock: Clock) -> None:
        self.throttled_seconds: defaultdict[tuple[str, Direction], float] = defaultdict(float)
        self._now = clock.monotonic
        self._allowances: dict[tuple[str, Direction], Allowance] = {}
        self._unshared: Counter[tuple[str, Direction]] = Counter()
        self._charged = Signal()

    def follow(self, name: str, scope: Scope | None) -> None:
        for direction, quota in _QUOTAS.items():
            key, per_second = (name, direction), scope.quotas.get(quota) if scope else None
            if per_second is None:
                self._allowances.pop(key, None)
                self.throttled_seconds.pop(key, None)
            elif key in self._allowances:
                self._allowances[key].change_rate(per_second, self._now())
            else:
                self._allowances[key] = Allowance(per_second, self._now(), BURST_SECONDS)

    def check(self, namespace: str, direction: Direction) -> float:
        """The present debt in seconds, unless it is too long to wait for."""
        seconds = 0.0
        if not self._allowances:
            return seconds
        for name, allowance in self._over(namespace, direction):
            seconds = max(seconds, allowance.debt_seconds(self._now()))
            if seconds > DELAY_SECONDS_MAX:
                raise Throttled(
                    f"{title(name)} is {seconds:.0f} s ahead of its quota {_QUOTAS[direction]}="
                    f"{allowance.per_second}: try again later"
                )
        return seconds

    def charge(self, namespace: str, direction: Direction, size_bytes: int) -> float:
        """Returns how long the caller should now pause."""
        seconds = 0.0
        if not self._allowances:
            return seconds
        for name, allowance in self._over(namespace, direction):
            allowance.charge(size_bytes, now := self._now())
            own_seconds = min(allowance.debt_seconds(now), DELAY_SECONDS_MAX)
            self.throttled_seconds[name, direction] += own_seconds
            seconds = max(seconds, own_seconds)
            if size_bytes:
                self._unshared[name, direction] += size_bytes
                self._charged.set()
        return seconds

    def per_second(self, namespace: str, direction: Direction) -> int | None:
        return min((each.per_second for _, each in self._over(namespace, direction)), default=None)

    async def take_shared(self, charges: list[Charge]) -> bool:
        for name, direction, size_bytes in charges:
            if allowance := self._allowances.get((name, direction)):
                allowance.charge(size_bytes, self._now())
        return True

    async def share(self, tasks: Tasks, calls: Calls) -> None:
        """A lost message is not sent again: it only lets the scope go faster for a moment."""
        while True:
            await self._charged.wait()
            charges = [(*key, size_bytes) for key, size_bytes in self._unshared.items()]
            self._unshared.clear()
            for node in calls.others():
                tasks.attempt(calls.ask(node, CHARGED, charges))
            await asyncio.sleep(SHARE_SECONDS)

    def _over(self, namespace: str, direction: Direction) -> list[tuple[str, Allowance]]:
        return [
            (name, allowance)
            for name in (namespace, tenant_of(namespace))
            if (allowance := self._allowances.get((name, direction)))
        ]
