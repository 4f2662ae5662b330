"""Transactional ids after a restore."""

from collections.abc import Iterable

from msgspec.structs import replace

from brokers.state.seeds import plant_seed
from brokers.transactions.appends import AppendReceipt
from brokers.transactions.machine import Phase, Target
from brokers.transactions.shard import TRANSACTION_FRAMES
from brokers.transactions.writers import Writers
from metadata.store import Store
from metadata.topics.coordinator_logs import LOGS, log_of

TRANSACTION_SEEDS = "transaction-seeds/"


async def seed_transactions(
    store: Store, logs: Iterable[bytes], now_ms: int
) -> set[tuple[int, Target]]:
    """End every transaction: as it was decided, or else as if it had timed out.

    Returns each producer and target of the commits that may lack their markers.
    """
    writers, committing = Writers(lambda _: None), set[tuple[int, Target]]()
    for log in logs:
        for change in TRANSACTION_FRAMES.read_batches(log, "a transaction log"):
            # The records that a receipt speaks of may be lost.
            if not isinstance(change, AppendReceipt):
                writers.apply(change)
    writers.resume(now_ms)
    table = writers.transactions
    for key, transaction in list(table.by_key.items()):
        if transaction.phase is Phase.COMMITTING:
            committing.update((transaction.producer.id, each) for each in transaction.targets)
        elif transaction.phase is Phase.ONGOING:
            table.fence(key, now_ms)
        if table.by_key[key].ending:
            table.complete(key, now_ms)
        table.apply(replace(table.by_key[key], restored=True))
    for number in range(LOGS):
        seed = [each for each in writers.snapshot() if log_of(*each.key) == number]
        await plant_seed(store, f"{TRANSACTION_SEEDS}{number}/", seed)
    return committing
