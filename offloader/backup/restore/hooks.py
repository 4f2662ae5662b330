"""What a restore leaves to the brokers' code, since only that reads their logs and snapshots."""

from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from typing import Protocol

from metadata.store import Store
from tierlog.names import PartitionId
from tierlog.records.entry import Entry

Clamps = Mapping[PartitionId, Callable[[int], int]]
"""For each restored partition: moves an offset in its lost tail back to its end."""


class BrokerState(Protocol):
    """Each log is given as Kafka batches, from its last snapshot or earlier."""

    async def replay_producers(self, entries: AsyncIterable[Sequence[Entry]]) -> bytes:
        """The snapshot for a partition's record, with no transaction open."""

    async def seed_transactions(
        self, store: Store, logs: Sequence[bytes], now_ms: int
    ) -> Mapping[PartitionId, set[int]]:
        """End every transaction. Returns the producers whose commit each partition may lack."""

    async def seed_positions(
        self,
        store: Store,
        logs: Sequence[bytes],
        clamps: Clamps,
        now_ms: int,
        is_whole: Callable[[str, int, int], bool],
    ) -> int:
        """Returns how many groups have any.

        `is_whole(namespace, producer_id, time_ms)` is about the transaction that was open then.
        """

    async def seed_subscriptions(
        self, store: Store, logs: Mapping[PartitionId, bytes], clamps: Clamps
    ) -> int:
        """By the partition that a log serves. Returns how many there are."""
