"""Many reads or transactions in one call of the store, which costs little more than one of them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from metadata.store import OPERATIONS_MAX, Condition, Item, Keys, Operation, Put
from tierlog.runtime.tasks import Tasks

GROUP_BYTES_MAX = 256 << 10
"""A larger transaction goes alone."""


@dataclass(eq=False)
class _Reads:
    keys: list[str] = field(default_factory=list)
    items: asyncio.Future[list[Item | None]] = field(init=False)


@dataclass(eq=False)
class _Transactions:
    conditions: list[Condition] = field(default_factory=list)
    operations: dict[str, Operation] = field(default_factory=dict)
    size_bytes: int = 0
    count: int = 0
    revision: asyncio.Future[int | None] = field(init=False)

    def admits(
        self, conditions: Sequence[Condition], operations: Sequence[Operation], size_bytes: int
    ) -> bool:
        """All conditions are checked first, so none may be about a key that is written here."""
        return (
            len(self.conditions) + len(conditions) <= OPERATIONS_MAX
            and len(self.operations) + len(operations) <= OPERATIONS_MAX
            and self.size_bytes + size_bytes <= GROUP_BYTES_MAX
            and not any(each.key in self.operations for each in conditions)
            and not any(each.key in self.operations for each in operations)
        )


class Grouped:
    """The calls of one turn of the loop go out together, and share their revision or their error.

    If a condition fails, nothing has been written, and each transaction is sent again alone.
    """

    def __init__(self, store: Keys, tasks: Tasks) -> None:
        self._store = store
        self._tasks = tasks
        self._reads: _Reads | None = None
        self._transactions: _Transactions | None = None

    async def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        group = self._reads
        if group is None or len(group.keys) + len(keys) > OPERATIONS_MAX:
            group = self._reads = _Reads()
            group.items = self._tasks.attempt(self._read(group))
        start = len(group.keys)
        group.keys += keys
        return (await asyncio.shield(group.items))[start : start + len(keys)]

    async def transact(
        self, conditions: Sequence[Condition], operations: Sequence[Operation]
    ) -> int | None:
        group = self._transactions
        size_bytes = sum(len(each.value) for each in operations if isinstance(each, Put))
        if group is None or not group.admits(conditions, operations, size_bytes):
            group = self._transactions = _Transactions()
            group.revision = self._tasks.attempt(self._commit(group))
        group.conditions += conditions
        group.operations.update((each.key, each) for each in operations)
        group.size_bytes += size_bytes
        group.count += 1
        revision = await asyncio.shield(group.revision)
        if revision is None and group.count > 1:
            return await self._store.transact(conditions, operations)
        return revision

    async def _read(self, group: _Reads) -> list[Item | None]:
        # Whoever joined a read that is already on its way could be told of the past.
        if self._reads is group:
            self._reads = None
        return await self._store.get_many(group.keys)

    async def _commit(self, group: _Transactions) -> int | None:
        if self._transactions is group:
            self._transactions = None
        return await self._store.transact(group.conditions, [*group.operations.values()])
