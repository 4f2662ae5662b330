"""The coordinator of consumer groups, and the way to a group's coordinator from any broker."""

from collections.abc import Awaitable, Callable, Sequence
from types import NoneType
from typing import Any, NamedTuple

from brokers.groups.patterns import Patterns
from brokers.groups.seeds import SEEDS
from brokers.groups.shard import GroupShard
from brokers.log.context import LogContext
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Owners
from brokers.ownership.router import Router
from brokers.state.coordinator import Coordinator
from brokers.state.state_log import StateLog
from cursor.groups.changes import CommittedOffset, GroupKey
from cursor.groups.consumers import JOINS, Answer, Heartbeat, Match, check_heartbeat
from cursor.groups.members import Caller
from cursor.groups.views import GroupView, PositionsView
from metadata.topics.coordinator_logs import GROUP_LOGS, LOGS, log_of
from metadata.topics.partitions import PARTITIONS
from tierlog.names import PartitionId
from tierlog.runtime.rpc import Method
from tierlog.runtime.tasks import gather


class Listing(NamedTuple):
    namespace: str
    log: int


class Reset(NamedTuple):
    group: GroupKey
    positions: list[CommittedOffset]


class MemberAsks(NamedTuple):
    group: GroupKey
    member: Caller


LIST = Method("group.list", Listing, list[GroupView])
DESCRIBE = Method("group.describe", GroupKey, GroupView)
POSITIONS = Method("group.positions", GroupKey, PositionsView)
MEMBER_POSITIONS = Method("group.member_positions", MemberAsks, PositionsView)
RESET = Method("group.reset", Reset, NoneType)
FOLLOW = Method("group.follow", Reset, NoneType)
SETTINGS = Method("group.settings", GroupKey, dict[str, str])
DELETE = Method("group.delete", GroupKey, NoneType)


def group_log(key: GroupKey) -> PartitionId:
    return GROUP_LOGS.partition(log_of(*key))


class GroupCoordinator(Coordinator[GroupShard]):
    logs, seeds = GROUP_LOGS, SEEDS

    def __init__(
        self, context: LogContext, owners: Owners, router: Router, topics: Catalog
    ) -> None:
        super().__init__(context, owners, router)
        self._topics = topics
        self._patterns = Patterns(topics)
        router.serve(LIST, self._list)
        router.serve(DESCRIBE, self._describe)
        router.serve(POSITIONS, self._positions)
        router.serve(MEMBER_POSITIONS, lambda asks: self._positions(*asks))
        router.serve(RESET, self._reset)
        router.serve(FOLLOW, self._follow)
        router.serve(SETTINGS, self._settings)
        router.serve(DELETE, self._delete)

    async def overview(self, namespace: str) -> list[GroupView]:
        used = await self._context.store.range(f"{PARTITIONS}{GROUP_LOGS.id}/", limit=LOGS)
        logs = [PartitionId.parse(item.key.removeprefix(PARTITIONS)) for item in used.items]
        ask = self._router.ask_owner
        listed = await gather(ask(log, LIST, Listing(namespace, log.number)) for log in logs)
        return [view for views in listed for view in views]

    def describe(self, key: GroupKey) -> Awaitable[GroupView]:
        return self._router.ask_owner(group_log(key), DESCRIBE, key)

    async def reconcile(
        self, key: GroupKey, beat: Heartbeat, may_read: Callable[[str], bool]
    ) -> Answer:
        """A member's pattern is matched at each heartbeat, under that member's own grants."""
        check_heartbeat(beat)
        shard = await self.of(key)
        member = shard.consumer(key, beat.member_id)
        pattern = member.interest.pattern if member and beat.pattern is None else beat.pattern
        if pattern and beat.epoch >= JOINS:
            fitting = await self._patterns.fitting(key.namespace, pattern)
            beat = beat._replace(match=Match(pattern, tuple(filter(may_read, fitting))))
        return await shard.reconcile(key, beat)

    def positions(self, key: GroupKey, member: Caller | None = None) -> Awaitable[PositionsView]:
        """`member` needs format 2. A group of the consumer protocol checks its epoch."""
        if member:
            return self._router.ask_owner(group_log(key), MEMBER_POSITIONS, MemberAsks(key, member))
        return self._router.ask_owner(group_log(key), POSITIONS, key)

    async def reset(self, key: GroupKey, positions: list[CommittedOffset]) -> None:
        await self._router.ask_owner(group_log(key), RESET, Reset(key, positions), repeatable=False)

    async def follow(self, key: GroupKey, positions: list[CommittedOffset]) -> None:
        await self._router.ask_owner(group_log(key), FOLLOW, Reset(key, positions))

    def settings(self, key: GroupKey) -> Awaitable[dict[str, str]]:
        """It needs format 2."""
        return self._router.ask_owner(group_log(key), SETTINGS, key)

    async def delete(self, key: GroupKey) -> None:
        await self._router.ask_owner(group_log(key), DELETE, key, repeatable=False)

    async def in_live_topics(
        self, namespace: str, positions: Sequence[CommittedOffset]
    ) -> list[CommittedOffset]:
        """Positions in a deleted topic are hidden and not removed: it may be brought back."""
        topics = dict.fromkeys((each.topic, each.topic_id) for each in positions)
        live = {key for key in topics if await self._topics.live(namespace, *key)}
        return [each for each in positions if (each.topic, each.topic_id) in live]

    async def _load(self, log: StateLog[Any]) -> GroupShard:
        return await GroupShard.load(log, self._context.runtime, self._context.store, self._topics)

    async def _list(self, listing: Listing) -> list[GroupView]:
        return await (await self.get(listing.log)).overview(listing.namespace)

    async def _describe(self, key: GroupKey) -> GroupView:
        return await (await self.of(key)).describe(key)

    async def _positions(self, key: GroupKey, member: Caller | None = None) -> PositionsView:
        committed, undecided = await (await self.of(key)).fetch(key, member)
        return PositionsView(list(committed.values()), sorted(undecided))

    async def _reset(self, reset: Reset) -> None:
        await (await self.of(reset.group)).reset(*reset)

    async def _follow(self, moved: Reset) -> None:
        await (await self.of(moved.group)).follow(*moved)

    async def _settings(self, key: GroupKey) -> dict[str, str]:
        return await (await self.of(key)).settings(key)

    async def _delete(self, key: GroupKey) -> None:
        await (await self.of(key)).delete(key)
