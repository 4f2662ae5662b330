"""The transactional ids that a coordinator uses itself, for one transaction after another.

They are shared, or their producers would crowd others out of the partitions' memory.
"""

import functools
import itertools

from brokers.transactions.machine import TransactionKey, Transactions
from metadata.topics.coordinator_logs import log_of


def free_slot(transactions: Transactions, prefix: str, beside: tuple[str, str]) -> TransactionKey:
    """In the namespace and the log of `beside`."""
    log, known = log_of(*beside), transactions.by_key
    slots = (_slot(beside[0], log, f"{prefix}{number}") for number in itertools.count())
    return next(slot for slot in slots if slot not in known or not known[slot].targets)


@functools.lru_cache(4096)
def _slot(namespace: str, log: int, stem: str) -> TransactionKey:
    """A transactional id that hashes onto the log, as all others there do."""
    names = (f"{stem}-{salt}" for salt in itertools.count())
    return TransactionKey(namespace, next(n for n in names if log_of(namespace, n) == log))
