"""The brokers' part in `tierlog restore`: their state, made from what is left of their logs."""

from collections.abc import AsyncIterable, Callable, Mapping, Sequence

from brokers.groups.seeds import seed_positions
from brokers.log.producers import Producers
from brokers.log.takeover import replayed
from brokers.subscriptions.seeds import seed_subscriptions
from brokers.transactions.machine import Target
from brokers.transactions.seeds import seed_transactions
from cursor.groups.changes import GroupKey
from metadata.store import Store
from tierlog.names import PartitionId
from tierlog.records.entry import Entry


class RestoredState:
    """For one restore, which seeds the transactions before the positions."""

    seed_subscriptions = staticmethod(seed_subscriptions)

    def __init__(self) -> None:
        self._committing: set[tuple[int, Target]] = set()

    async def replay_producers(self, entries: AsyncIterable[Sequence[Entry]]) -> bytes:
        producers = Producers()
        async for some in entries:
            producers = replayed(producers, some)
        producers.transactions.clear()
        while producers.is_oversize:
            producers.drop(producers.overflow())
        return producers.snapshot()

    async def seed_transactions(
        self, store: Store, logs: Sequence[bytes], now_ms: int
    ) -> Mapping[PartitionId, set[int]]:
        self._committing = await seed_transactions(store, logs, now_ms)
        producers: dict[PartitionId, set[int]] = {}
        for producer_id, target in self._committing:
            partition = PartitionId(target.topic_id, target.partition)
            producers.setdefault(partition, set()).add(producer_id)
        return producers

    async def seed_positions(
        self,
        store: Store,
        logs: Sequence[bytes],
        clamps: Mapping[PartitionId, Callable[[int], int]],
        now_ms: int,
        is_whole: Callable[[str, int, int], bool],
    ) -> int:
        groups = {
            (who, GroupKey(at.namespace, at.name))
            for who, at in self._committing
            if not at.topic_id
        }
        return await seed_positions(store, logs, clamps, now_ms, groups, is_whole)
