"""The subscribers of one feed: who is active, who gets how much, and their gathered acks."""

import asyncio
from typing import Generic, Protocol, TypeVar

from brokers.subscriptions.feed import Feed
from brokers.subscriptions.shard import Shard

SAVE_SECONDS = 0.2
"""Acknowledgements that nobody waits for gather for so long, and share one write."""


class Member(Protocol):
    name: str
    rank: tuple[int, str]
    hungry: bool

    def stand_by(self) -> None:
        """Another is active, and has been given all that this one held."""


M = TypeVar("M", bound=Member)


class Company(Generic[M]):
    """It must not refer to its feed, under which it is kept for as long as that lives."""

    def __init__(self) -> None:
        self.members: list[M] = []
        """In the order in which they came."""
        self._will_save = False

    def share(self, feed: Feed, member: M, limit: int) -> int:
        """Of what waits. Consumers of a lower priority get only what the others cannot take."""
        dispatcher = feed.dispatcher
        if len(self.members) == 1 or dispatcher.settings.type != "shared":
            return limit
        priorities = [each.rank[0] for each in self.members if each.hungry or each is member]
        if min(priorities) < member.rank[0]:
            return 0
        count = len(dispatcher.order.ready) + feed.partition.offsets.stable - dispatcher.read_offset
        return min(limit, max(1, -(-count // priorities.count(member.rank[0]))))

    def elect(self, feed: Feed) -> None:
        """A failover subscription spreads the partitions over its best consumers, by name."""
        dispatcher, partition = feed.dispatcher, feed.partition
        spreads = dispatcher.settings.type == "failover" and partition.topic.is_partitioned
        if spreads and self.members and len(self.members) == len(dispatcher.consumers):
            ranked = sorted(self.members, key=lambda each: each.rank)
            best = [each for each in ranked if each.rank[0] == ranked[0].rank[0]]
            dispatcher.put_first((active := best[partition.id.number % len(best)]).name)
            for each in self.members:
                if each is not active:
                    each.stand_by()
        feed.wake()

    def save_soon(self, shard: Shard, feed: Feed) -> None:
        if not self._will_save:
            self._will_save = True
            asyncio.get_running_loop().call_later(SAVE_SECONDS, self.save, shard, feed)

    def save(self, shard: Shard, feed: Feed) -> None:
        self._will_save = False
        if not (feed.retired or shard.closed):
            feed.dispatcher.save()
