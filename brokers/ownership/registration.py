"""What a broker tells the cluster of itself: that it is there, is draining, or has a problem."""

import contextlib
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from brokers.ownership.owners import Owners
from metadata.cluster.membership import Membership
from metadata.cluster.nodes import BROKERS, BrokerNode, Nodes
from tierlog.errors import Unavailable
from tierlog.runtime.tasks import Tasks

_REPORT_SECONDS = 1.0
_ANNOUNCE_SECONDS_MAX = 1.0


class Registration:
    def __init__(
        self,
        membership: Membership[BrokerNode],
        nodes: Nodes,
        owners: Owners,
        other_problems: Callable[[], Iterable[str]],
    ) -> None:
        self._membership = membership
        self._brokers = nodes.broker_cache
        self._owners = owners
        self._other_problems = other_problems

    async def join(self, tasks: Tasks) -> None:
        await self._membership.join(f"{BROKERS}{self._owners.id}")
        await self._brokers.reach(self._membership.created)
        self._brokers.listeners.append(self._broker_changed)
        tasks.every(_REPORT_SECONDS, self._report)

    async def drain(self, draining: bool) -> int:
        """Returns how many partitions are still here."""
        self._membership.publish(replace(self._membership.record, draining=draining))
        return len(self._owners.all_owned())

    async def announce_leaving(self) -> None:
        """The others must know before the first handover, or they would send its clients back."""
        await self.drain(True)
        name = str(self._owners.id)
        with contextlib.suppress(Unavailable):
            await self._brokers.until(
                lambda: (node := self._brokers.values.get(name)) is None or node.draining,
                _ANNOUNCE_SECONDS_MAX,
            )

    def _broker_changed(self, name: str, old: BrokerNode | None, new: BrokerNode | None) -> None:
        if name == str(self._owners.id) and new is None:
            self._membership.check()

    async def _report(self) -> None:
        problems = [str(failure.error) for failure in self._owners.failures.values()]
        problems += [each.problem for each in self._owners.all_owned() if each.problem]
        more = f" (and {len(problems) - 1} more partitions)" if len(problems) > 1 else ""
        first = problems[0] + more if problems else ""
        problem = "; ".join(filter(None, (first, *self._other_problems())))
        self._membership.publish(replace(self._membership.record, problem=problem))
