"""Atomic appends across partitions, as a state machine with no I/O.

Each is one transaction, which its coordinator drives. Its receipt is the decision to commit, and
is kept for the retries.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import msgspec

from brokers.log.receipts import REMEMBERED_SECONDS
from brokers.transactions.machine import Phase, Producer, Target, TransactionKey, Transactions
from brokers.transactions.slots import free_slot
from cursor.by_tenant import ByTenant
from tierlog.api.writers import SLOT_PREFIX
from tierlog.errors import Unavailable

APPEND_RECEIPTS_MAX = 100_000
"""Of one tenant in one log."""
TIMEOUT_MS = 15_000
_SLOT_PREFIX = f"{SLOT_PREFIX}appends-"


class AppendKey(NamedTuple):
    namespace: str
    name: str


class AppendReceipt(msgspec.Struct, frozen=True, gc=False, tag="append"):
    key: AppendKey
    producer: Producer
    offsets: tuple[int, ...]
    """Where each part begins."""
    owned_ms: int
    """For how long coordinators had held this log by then. No wall clock counts."""


class Appends:
    def __init__(self, transactions: Transactions, store: Callable[[AppendReceipt], None]) -> None:
        self.transactions = transactions
        self.receipts: ByTenant[AppendKey, AppendReceipt] = ByTenant()
        """The oldest first."""
        self._store = store

    def free_slot(self, key: AppendKey) -> TransactionKey:
        return free_slot(self.transactions, _SLOT_PREFIX, key)

    def begin(
        self, key: AppendKey, targets: Sequence[Target], unused_id: int | None, now_ms: int
    ) -> Producer:
        """`unused_id` is for the free slot, if that needs one."""
        if self.receipts.count_beside(key) >= APPEND_RECEIPTS_MAX:
            raise Unavailable(
                f"a coordinator remembers {APPEND_RECEIPTS_MAX} atomic appends of a tenant's last "
                f"{REMEMBERED_SECONDS} s for their retries at most"
            )
        slot = self.free_slot(key)
        producer = self.transactions.begin_epoch(slot, TIMEOUT_MS, None, unused_id, now_ms)
        self.transactions.add(slot, producer, targets, now_ms)
        return producer

    def commit(self, receipt: AppendReceipt, now_ms: int) -> None:
        """The log may keep any prefix of the changes, so the receipt goes first."""
        if (slot := self._open_slot(receipt.producer)) is None:
            raise Unavailable("the append took too long, and nothing of it is stored")
        self.apply(receipt)
        self._store(receipt)
        self.transactions.decide(slot, receipt.producer, True, now_ms)

    def abort(self, producer: Producer, now_ms: int) -> None:
        if slot := self._open_slot(producer):
            self.transactions.fence(slot, now_ms)

    def resume(self, now_ms: int) -> None:
        """After a replay. Nobody drives the open ones any more."""
        decided = {receipt.producer for receipt in self.receipts.values()}
        for slot, each in list(self.transactions.by_key.items()):
            if each.phase is Phase.ONGOING and slot.name.startswith(_SLOT_PREFIX):
                if each.producer in decided:
                    self.transactions.decide(slot, each.producer, True, now_ms)
                else:
                    self.transactions.fence(slot, now_ms)

    def expire(self, owned_ms: int) -> None:
        """It stores nothing: what a replay brings back expires again."""
        oldest_ms = owned_ms - REMEMBERED_SECONDS * 1000
        for old in [*itertools.takewhile(lambda r: r.owned_ms < oldest_ms, self.snapshot())]:
            del self.receipts[old.key]

    def apply(self, receipt: AppendReceipt) -> None:
        if self.receipts.get(receipt.key) != receipt:
            self.receipts.pop(receipt.key, None)
            self.receipts[receipt.key] = receipt

    def snapshot(self) -> Iterable[AppendReceipt]:
        return self.receipts.data.values()

    def _open_slot(self, producer: Producer) -> TransactionKey | None:
        found = self.transactions.of_producer(producer.id)
        is_open = found and found.phase is Phase.ONGOING and found.producer == producer
        return found.key if found and is_open else None
