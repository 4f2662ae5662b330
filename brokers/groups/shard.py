"""The coordinator of the groups in one log: their state machines, their timer and their log."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self, TypeVar

from brokers.groups.seeds import GROUP_FRAMES, SEEDS
from brokers.ownership.catalog import Catalog
from brokers.state.seeds import adopt_seed
from brokers.state.state_log import StateLog
from cursor.groups import errors
from cursor.groups.assignors import Shape
from cursor.groups.changes import Change, CommittedOffset, GroupKey, Profile, Slot
from cursor.groups.consumers import JOINS, Answer, Consumer, Heartbeat
from cursor.groups.group import Group
from cursor.groups.groups import Groups
from cursor.groups.members import Caller, Joined, Now
from cursor.groups.settings import share_timing
from cursor.groups.shares import ShareAnswer, ShareBeat
from cursor.groups.views import ConsumersView, GroupView, view_consumers, view_group
from metadata.store import Store
from tierlog.errors import Invalid, NotOwner, TierlogError
from tierlog.runtime import Clock, Runtime

EXPIRE_EVERY_MS = 60_000
_CLIENT_ID_CHARS_IN_MEMBER_ID = 200

T = TypeVar("T")


class Fetched(NamedTuple):
    committed: dict[Slot, CommittedOffset]
    undecided: set[Slot]


def read_clock(clock: Clock) -> Now:
    return Now(clock.now_ms(), int(clock.monotonic() * 1000))


class GroupShard:
    def __init__(self, log: StateLog[Change], runtime: Runtime, topics: Catalog) -> None:
        def find_shape(namespace: str, name: str) -> Shape | None:
            topic = topics.get(namespace, name)
            return Shape(name, topic.id, topic.partitions) if topic else None

        self.log = log
        self.groups = Groups(log.add, find_shape)
        self._runtime = runtime
        self._due_ms: int | None = None
        self._expired_ms = self.now.steady_ms

    @classmethod
    async def load(
        cls, log: StateLog[Change], runtime: Runtime, store: Store, topics: Catalog
    ) -> Self:
        shard = cls(log, runtime, topics)

        def apply(change: Change) -> None:
            shard.groups.apply(change, shard.now)

        await log.replay(GROUP_FRAMES, apply)
        await adopt_seed(store, f"{SEEDS}{log.partition.id.number}/", GROUP_FRAMES, log, apply)
        return shard

    @property
    def closed(self) -> bool:
        return self.log.closed

    @property
    def now(self) -> Now:
        return read_clock(self._runtime.clock)

    async def join(
        self,
        key: GroupKey,
        member_id: str,
        protocol_type: str,
        profile: Profile,
        invite: bool,
        may_read: Callable[[str], bool] = lambda topic: True,
    ) -> Joined:
        """With `invite`, a new member is first told its id, and must join again with it."""
        async with self.log.answering():
            group = self.groups.of_member(key) if member_id else self.groups.ensure(key, self.now)
            if new := not member_id:
                name = profile.instance_id or profile.client_id
                member_id = f"{name[:_CLIENT_ID_CHARS_IN_MEMBER_ID]}-{self._runtime.new_id()}"
                if invite and profile.instance_id is None and not group.reconciler:
                    group.rebalancer.invite(member_id, protocol_type, profile, self.now)
                    self._schedule(group)
                    required = errors.MemberIdRequired("join again with the id in this reply")
                    required.member_id = member_id
                    raise required
            return await self._wait(
                group,
                lambda reply: group.join(
                    member_id, protocol_type, profile, self.now, reply, new, may_read
                ),
            )

    async def sync(self, key: GroupKey, caller: Caller, assignments: Mapping[str, bytes]) -> bytes:
        async with self.log.answering():
            group = self.groups.of_member(key)
            return await self._wait(
                group, lambda reply: group.sync(caller, assignments, self.now, reply)
            )

    async def heartbeat(self, key: GroupKey, caller: Caller) -> None:
        await self.log.confirm()
        try:
            self.groups.of_member(key).heartbeat(caller, self.now)
        except Invalid:
            if (group := self.groups.by_key.get(key)) and group.reconciler:
                self._schedule(group)  # The member now has a limited time to join again.
            await self.log.flush()
            raise

    async def reconcile(self, key: GroupKey, beat: Heartbeat) -> Answer:
        await self.log.confirm()
        try:
            joins = beat.epoch == JOINS
            group = self.groups.ensure(key, self.now) if joins else self.groups.of_member(key)
            answer = group.reconcile(beat, self.now)
        except Invalid:
            await self.log.flush()
            raise
        if not answer.routine:
            self._schedule(group)
            await self.log.flush()
        return answer

    def share_heartbeat(
        self, key: GroupKey, beat: ShareBeat, ready: Sequence[Shape]
    ) -> ShareAnswer:
        """Unless the answer is routine, it must wait for a flush."""
        share, group = self.groups.find_share(key), self.groups.find(key)
        answer = share.heartbeat(beat, ready, share_timing(group.settings), self.now)
        if not answer.routine:
            self._schedule(group)
        return answer

    def consumer(self, key: GroupKey, member_id: str) -> Consumer | None:
        group = self.groups.by_key.get(key)
        return group.reconciler.members.get(member_id) if group and group.reconciler else None

    async def leave(self, key: GroupKey, callers: Sequence[Caller]) -> list[Invalid | None]:
        outcomes: list[Invalid | None] = []
        async with self.log.answering():
            for caller in callers:
                try:
                    group = self.groups.of_member(key)
                    group.leave(caller.member_id, caller.instance_id, self.now)
                    self._schedule(group)
                    outcomes.append(None)
                except Invalid as error:
                    outcomes.append(error)
        return outcomes

    async def commit(
        self, key: GroupKey, caller: Caller, positions: Sequence[CommittedOffset]
    ) -> None:
        async with self.log.answering():
            self.groups.for_commit(key, caller, self.now).commit(caller, positions, self.now)

    async def stage(
        self,
        key: GroupKey,
        caller: Caller,
        producer: tuple[int, int],
        positions: Sequence[CommittedOffset],
    ) -> None:
        async with self.log.answering():
            group = self.groups.for_commit(key, caller, self.now)
            group.stage(caller, producer, positions, self.now)

    async def fetch(self, key: GroupKey, member: Caller | None = None) -> Fetched:
        async with self.log.answering():
            if group := self.groups.by_key.get(key):
                if member:
                    group.check_reader(member)
                return Fetched(dict(group.positions.committed), group.positions.undecided())
            return Fetched({}, set())

    async def reset(self, key: GroupKey, positions: Sequence[CommittedOffset]) -> None:
        async with self.log.answering():
            self.groups.ensure(key, self.now).reset(positions)

    async def follow(self, key: GroupKey, positions: Sequence[CommittedOffset]) -> None:
        async with self.log.answering():
            if not ((group := self.groups.by_key.get(key)) and group.share):
                self.groups.ensure(key, self.now).follow(positions)

    async def forget(self, key: GroupKey, slots: Sequence[Slot]) -> list[Slot]:
        async with self.log.answering():
            return self.groups.find(key).forget(slots)

    async def settings(self, key: GroupKey) -> dict[str, str]:
        async with self.log.answering():
            return self.groups.settings(key)

    async def configure(
        self, key: GroupKey, changes: Mapping[str, str | None], dry_run: bool
    ) -> None:
        async with self.log.answering():
            self.groups.configure(key, changes, dry_run, self.now)

    async def delete(self, key: GroupKey) -> None:
        async with self.log.answering():
            self.groups.delete(key)

    async def describe(self, key: GroupKey) -> GroupView:
        async with self.log.answering():
            return view_group(self.groups.find(key), detailed=True)

    async def describe_consumers(self, key: GroupKey) -> ConsumersView:
        async with self.log.answering():
            return view_consumers(self.groups.find(key))

    async def overview(self, namespace: str) -> list[GroupView]:
        await self.log.confirm()
        groups = self.groups.by_key.values()
        return [view_group(group) for group in groups if group.key.namespace == namespace]

    async def run(self) -> None:
        while not self.log.closed:
            now, deadlines_ms = self.now, []
            for group in self.groups.by_key.values():
                if not group.vacant:
                    group.tick(now)
                    deadlines_ms.append(group.deadline_ms())
            due_ms = self._due_ms = min(filter(None, deadlines_ms), default=None)
            await self.log.wake.wait(due_ms and max(1, due_ms - now.steady_ms) / 1000)
        for group in self.groups.by_key.values():
            group.rebalancer.abandon(NotOwner("the group has another coordinator"), self.now)

    async def tidy(self) -> None:
        if self.now.steady_ms - self._expired_ms >= EXPIRE_EVERY_MS:
            self._expired_ms = self.now.steady_ms
            self.groups.expire(self.now._replace(wall_ms=self._runtime.clock.earliest_ms()))
        await self.log.compact_if_due(self.groups.snapshot)

    async def _wait(
        self, group: Group, ask: Callable[[Callable[[T | TierlogError], None]], None]
    ) -> T:
        answer: asyncio.Future[T | TierlogError] = asyncio.get_running_loop().create_future()
        ask(lambda outcome: None if answer.done() else answer.set_result(outcome))
        self._schedule(group)
        outcome = await answer
        if isinstance(outcome, TierlogError):
            raise outcome
        return outcome

    def _schedule(self, group: Group) -> None:
        due_ms = group.deadline_ms()
        if due_ms is not None and (self._due_ms is None or due_ms < self._due_ms):
            self.log.wake.set()
