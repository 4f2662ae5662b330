"""The cluster's time, by which a server knows that its own clock has jumped.

A server carries that time forward by its monotonic clock, compares it with the brokers', and saves
it in the metadata for the next start. While the wall clock agrees, there is one time. While it does
not, things expire by the earlier of the two. They are dated by the later, unless a broker backs the
cluster's time. A jump is believed once it has lasted as long as it is large, or is confirmed.
What the machine's uptime bears out is no jump, but a downtime or a sleep.
"""

import statistics
from collections.abc import Callable

import msgspec

from metadata.cluster.nodes import BrokerNode, Nodes
from metadata.store import Put, Store, Unchanged
from metadata.store.watch_cache import stored
from tierlog import formats
from tierlog.errors import Unavailable
from tierlog.runtime import Runtime, Uptime
from tierlog.runtime.dates import TOLERANCE_MS
from tierlog.runtime.rpc import Method
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import Tasks, outcomes

TIME_KEY = "time"
RESTART_MS_MAX = 60_000
"""With no broker to ask, a clock may be this far past the saved time, and still agree."""
COMPARE_SECONDS = 5.0
_SAVE_MS = 10_000
_STALL_SECONDS_MAX = 60.0
"""A longer gap between two looks counts as this: a paused machine's monotonic clock may leap."""
_ANSWER_SECONDS_MAX = 1.0
_PEERS_MAX = 4
_ATTEMPTS_MAX = 8
_UNITS = (("days", 86_400_000), ("hours", 3_600_000), ("minutes", 60_000), ("seconds", 1000))


class SavedTime(formats.Stored, frozen=True, kw_only=True):
    time_ms: int
    confirmations: int = 0
    """Raised when a jump is believed. Every server then takes the time from here."""
    uptime: Uptime | msgspec.UnsetType = msgspec.UNSET
    """Of the machine that saved it."""


class Reading(msgspec.Struct, frozen=True):
    wall_ms: int
    cluster_ms: int
    confirmations: int


READ_CLOCK = Method("clock.read", bool, Reading)


class ClusterClock:
    """A `Clock`. `listeners` are called when the time that has surely come goes back or leaps."""

    def __init__(self, runtime: Runtime, store: Store) -> None:
        self.listeners: list[Callable[[], None]] = []
        self.wall_ms = runtime.clock.now_ms
        self.monotonic = runtime.clock.monotonic
        self._uptime = runtime.uptime
        self._random = runtime.random
        self._store = store
        self._set(self.wall_ms())
        self._confirmations = 0
        self._held_skew_ms, self._held_from = 0, self.monotonic()
        self._dissent = ""
        self._is_backed = False
        """A broker whose clock agrees with the cluster's time has lately said so."""

    def now_ms(self) -> int:
        wall_ms, cluster_ms = self.wall_ms(), self._cluster_ms()
        if abs(cluster_ms - wall_ms) <= TOLERANCE_MS:
            return wall_ms
        return cluster_ms if self._is_backed else max(cluster_ms, wall_ms)

    def earliest_ms(self) -> int:
        wall_ms, cluster_ms = self.wall_ms(), self._cluster_ms()
        return cluster_ms if cluster_ms < wall_ms - TOLERANCE_MS else wall_ms

    @property
    def problem(self) -> str:
        if abs(skew_ms := self._skew_ms()) <= TOLERANCE_MS:
            return self._dissent
        return (
            f"its clock is {_difference(skew_ms)} the cluster's time, so expiry and completeness "
            "go by the earlier of the two. Correct the clock or, if it is right, as after a long "
            "downtime, run `tierlog clock confirm`"
        )

    async def start(self, tasks: Tasks, nodes: Nodes, rpc: RpcClient, own_id: int | None) -> None:
        """`own_id` is that of this broker."""

        def peers() -> list[BrokerNode]:
            others = [broker for broker in nodes.brokers.values() if broker.id != own_id]
            return self._random.sample(others, min(len(others), _PEERS_MAX))

        if saved := (await self._load())[0]:
            self._take(saved)
        self._vote(await self._ask(rpc, peers()), has_vote=False)
        tasks.every(COMPARE_SECONDS, lambda: self._compare(rpc, peers()))

    async def read(self, _: bool = True) -> Reading:
        return Reading(self.wall_ms(), self._cluster_ms(), self._confirmations)

    async def confirm(self) -> None:
        """Make this server's wall clock the cluster's time."""
        for _ in range(_ATTEMPTS_MAX):
            old, revision = await self._load()
            count = max(old.confirmations if old else 0, self._confirmations) + 1
            new = self._to_save(self.wall_ms(), count)
            if await self._save(new, revision):
                self._take(new)
                return
        raise Unavailable("the cluster's time keeps changing; try again")

    async def _compare(self, rpc: RpcClient, peers: list[BrokerNode]) -> None:
        self._advance()
        saved, revision = await self._load()
        if saved and saved.confirmations > self._confirmations:
            self._take(saved)
        answers = await self._ask(rpc, peers)
        self._vote(answers, has_vote=True)
        walls_agree = all(abs(each.wall_ms) <= TOLERANCE_MS for each in answers.values())
        if self._has_held() and walls_agree and (answers or not peers):
            await self.confirm()
        elif saved is None or saved.time_ms + _SAVE_MS <= self._cluster_ms():
            await self._save(self._to_save(self._cluster_ms(), self._confirmations), revision)

    def _advance(self) -> None:
        """Follows the wall clock's drift, and not its steps."""
        agrees = abs(self._skew_ms()) <= TOLERANCE_MS
        has_slept = not agrees and self._is_borne_out(self._set_ms, self._set_uptime)
        self._set(self.wall_ms() if agrees or has_slept else self._cluster_ms())
        if has_slept or abs(self._skew_ms() - self._held_skew_ms) > TOLERANCE_MS:
            self._held_skew_ms, self._held_from = self._skew_ms(), self.monotonic()
            self._announce()

    def _is_borne_out(self, then_ms: int, then: Uptime | None) -> bool:
        """Whether the wall clock has come as far since `then_ms` as the uptime has."""
        now = self._uptime()
        if not now or not then or now.boot_id != then.boot_id:
            return False
        return abs(self.wall_ms() - then_ms - (now.up_ms - then.up_ms)) <= TOLERANCE_MS

    def _has_held(self) -> bool:
        self._advance()
        held_ms = (self.monotonic() - self._held_from) * 1000
        return TOLERANCE_MS < abs(self._skew_ms()) <= held_ms

    def _take(self, saved: SavedTime) -> None:
        wall_ms = self.wall_ms()
        is_recent = 0 <= wall_ms - saved.time_ms <= RESTART_MS_MAX
        agrees = is_recent or self._is_borne_out(saved.time_ms, saved.uptime or None)
        self._set(wall_ms if agrees else saved.time_ms)
        self._confirmations = saved.confirmations
        self._advance()

    async def _ask(self, rpc: RpcClient, peers: list[BrokerNode]) -> dict[int, Reading]:
        """Each broker's two times, as their leads over this server's."""

        async def ask(peer: BrokerNode) -> Reading | None:
            asked_at = self.monotonic()
            found = await rpc.call(peer.rpc_address, READ_CLOCK, True, _ANSWER_SECONDS_MAX)
            if self.monotonic() - asked_at > _ANSWER_SECONDS_MAX:
                return None
            leads_ms = found.wall_ms - self.wall_ms(), found.cluster_ms - self._cluster_ms()
            return Reading(*leads_ms, found.confirmations)

        answers = zip(peers, await outcomes(map(ask, peers)), strict=True)
        return {peer.id: answer for peer, answer in answers if isinstance(answer, Reading)}

    def _vote(self, answers: dict[int, Reading], has_vote: bool) -> None:
        """The median of the servers whose own clocks agree with their time. A tie goes earlier."""
        skew_ms = self._skew_ms()
        leads_ms = {
            broker: each.cluster_ms
            for broker, each in answers.items()
            if each.confirmations == self._confirmations
            and abs(skew_ms + each.wall_ms - each.cluster_ms) <= TOLERANCE_MS
        }
        own = [0] if has_vote and abs(skew_ms) <= TOLERANCE_MS else []
        median_ms = statistics.median_low([*leads_ms.values(), *own] or [0])
        if abs(median_ms) > TOLERANCE_MS:
            self._set(self._cluster_ms() + median_ms)
            self._advance()
        dissent = (
            f"the clock of broker {broker} is {_difference(lead_ms - median_ms)} this server's"
            for broker, lead_ms in leads_ms.items()
            if abs(lead_ms - median_ms) > TOLERANCE_MS
        )
        self._dissent, self._is_backed = next(dissent, ""), bool(leads_ms)

    def _announce(self) -> None:
        for listener in self.listeners:
            listener()

    def _set(self, cluster_ms: int) -> None:
        self._set_ms, self._set_at, self._set_uptime = cluster_ms, self.monotonic(), self._uptime()

    def _cluster_ms(self) -> int:
        return self._set_ms + round(min(self.monotonic() - self._set_at, _STALL_SECONDS_MAX) * 1000)

    def _skew_ms(self) -> int:
        return self.wall_ms() - self._cluster_ms()

    def _to_save(self, time_ms: int, confirmations: int) -> SavedTime:
        uptime = self._uptime() or msgspec.UNSET
        return SavedTime(time_ms=time_ms, confirmations=confirmations, uptime=uptime)

    async def _load(self) -> tuple[SavedTime | None, int]:
        item = await self._store.get(TIME_KEY)
        return (stored(SavedTime)(item), item.revision) if item else (None, 0)

    async def _save(self, new: SavedTime, revision: int) -> bool:
        put = Put(TIME_KEY, formats.encode(new))
        return bool(await self._store.transact([Unchanged(TIME_KEY, revision)], [put]))


def _difference(lead_ms: int) -> str:
    """Rounded, so that the text stays the same while the difference does."""
    name, unit_ms = next((unit for unit in _UNITS if abs(lead_ms) >= 2 * unit[1]), _UNITS[-1])
    return f"{round(abs(lead_ms) / unit_ms)} {name} {'ahead of' if lead_ms > 0 else 'behind'}"
