"""Transactional producers, as a state machine with no I/O.

    Empty -> Ongoing -> PrepareCommit -> CompleteCommit -> Ongoing ...
                     -> PrepareAbort  -> CompleteAbort

A stored Prepare phase is the decision. Complete means that every target has its marker.

In version 1 of Kafka's transactions a producer keeps its epoch. In version 2 each decision names
its successor, which takes over on completion. Whatever still comes under the old epoch is fenced.
"""

from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from brokers.transactions import errors
from brokers.transactions.series import IdleSeries
from cursor.by_tenant import ByTenant
from cursor.groups.members import ID_CHARS_MAX
from tierlog.errors import Invalid, require
from tierlog.records.entry import Decision

RETENTION_MS = 7 * 24 * 3600_000
TARGETS_MAX = 10_000
TRANSACTIONAL_IDS_MAX = 100_000
"""Of one tenant in one log."""
EPOCH_MAX = 2**15 - 2
"""The highest that a producer is given. One more is left, to fence it."""


class Phase(StrEnum):
    EMPTY = "Empty"
    ONGOING = "Ongoing"
    COMMITTING = "PrepareCommit"
    ABORTING = "PrepareAbort"
    COMMITTED = "CompleteCommit"
    ABORTED = "CompleteAbort"


class TransactionKey(NamedTuple):
    namespace: str
    name: str


class Producer(NamedTuple):
    id: int
    epoch: int


class Target(NamedTuple):
    """What a transaction writes to: a partition, or a group's positions if there is no topic id."""

    namespace: str
    name: str
    topic_id: str = ""
    partition: int = 0


class DueMarker(NamedTuple):
    commit: bool
    epoch: int


class Transaction(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="transaction"):
    """A transactional id's producer, and that producer's latest transaction."""

    key: TransactionKey
    producer: Producer
    timeout_ms: int
    changed_ms: int
    phase: Phase = Phase.EMPTY
    targets: tuple[Target, ...] = ()
    began_ms: int = -1
    renewed: Producer | None = None
    """The producer that asked for this epoch, which may ask again if the reply was lost.

    It did so by starting over, or in version 2 by ending its transaction.
    """
    successor: Producer | None = None
    """While a transaction of version 2 is ending. From format 2 on."""
    restored: bool = False
    """Partitions may know later epochs than a restore has found, so the next one needs a new id."""

    @property
    def ending(self) -> bool:
        return self.phase in (Phase.COMMITTING, Phase.ABORTING)


class Expired(msgspec.Struct, frozen=True, tag="expired"):
    key: TransactionKey


TransactionChange = Transaction | Expired


class Transactions:
    def __init__(self, store: Callable[[TransactionChange], None]) -> None:
        self.by_key: ByTenant[TransactionKey, Transaction] = ByTenant()
        self._idle: IdleSeries[TransactionKey] = IdleSeries()
        self._keys: dict[int, TransactionKey] = {}
        self._store = store

    def needs_id(self, key: TransactionKey) -> bool:
        """For its next epoch."""
        old = self.by_key.get(key)
        return old is None or old.restored or old.producer.epoch >= EPOCH_MAX

    def of_producer(self, producer_id: int) -> Transaction | None:
        key = self._keys.get(producer_id)
        return self.by_key[key] if key else None

    def begin_epoch(
        self,
        key: TransactionKey,
        timeout_ms: int,
        current: Producer | None,
        unused_id: int | None,
        now_ms: int,
    ) -> Producer:
        """Fence all earlier producers. One that names itself as `current` must still be so."""
        check_transactional_id(key.name)
        if (old := self.by_key.get(key)) is None:
            self._make_room(key)
        else:
            if current not in (None, old.producer, old.renewed, old.successor):
                raise _fenced()
            if current and current == old.renewed and old.phase is Phase.EMPTY:
                return old.producer
            if old.phase is Phase.ONGOING:
                self.fence(key, now_ms, renewed=current)
            self._check_not_ending(key)
        producer = self._next_producer(key, unused_id)
        self._put(
            Transaction(
                key=key,
                producer=producer,
                timeout_ms=timeout_ms,
                changed_ms=now_ms,
                renewed=current,
            )
        )
        return producer

    def add(
        self, key: TransactionKey, producer: Producer, targets: Sequence[Target], now_ms: int
    ) -> None:
        old = self._authenticate(key, producer)
        self._check_not_ending(key)
        merged = tuple(dict.fromkeys([*old.targets, *targets]))
        if len(merged) > TARGETS_MAX:
            raise Invalid(f"a transaction has at most {TARGETS_MAX} partitions and groups")
        if merged != old.targets:
            began_ms = old.began_ms if old.phase is Phase.ONGOING else now_ms
            new = replace(old, targets=merged, began_ms=began_ms, renewed=None)
            self._move(new, Phase.ONGOING, now_ms)

    def decide(self, key: TransactionKey, producer: Producer, commit: bool, now_ms: int) -> None:
        """As in version 1. Flink repeats a decision of version 2 in this way when it recovers."""
        if self._successor_by_now(key, producer, commit):
            return
        old = self._authenticate(key, producer)
        if old.phase is Phase.ONGOING:
            self._move(old, Phase.COMMITTING if commit else Phase.ABORTING, now_ms)
        else:
            _check_outcome(old, commit)

    def decide_and_renew(
        self,
        key: TransactionKey,
        producer: Producer,
        commit: bool,
        unused_id: int | None,
        now_ms: int,
    ) -> Producer:
        """As in version 2. Returns the producer of the next transaction."""
        if successor := self._successor_by_now(key, producer, commit):
            return successor
        old = self._authenticate(key, producer)
        self._check_not_ending(key)
        successor = self._next_producer(key, unused_id)
        if old.phase is Phase.ONGOING:
            phase = Phase.COMMITTING if commit else Phase.ABORTING
            self._move(replace(old, successor=successor), phase, now_ms)
            return successor
        # An abort needs no open transaction: it must fence writes that are still on their way.
        # A commit can only repeat one that this very epoch has made as in version 1.
        if commit and (old.phase is not Phase.COMMITTED or old.renewed):
            raise errors.InvalidTransactionState("the producer has no transaction to commit")
        self._move(_handed_on(old, successor), Phase.COMMITTED if commit else Phase.ABORTED, now_ms)
        return successor

    def fence(self, key: TransactionKey, now_ms: int, renewed: Producer | None = None) -> None:
        """Abort under a higher epoch, so that the producer cannot go on as if nothing was lost."""
        old = self.by_key[key]
        require(old.phase is Phase.ONGOING, "only an undecided transaction is aborted")
        producer = Producer(old.producer.id, old.producer.epoch + 1)
        self._move(replace(old, producer=producer, renewed=renewed), Phase.ABORTING, now_ms)

    def complete(self, key: TransactionKey, now_ms: int) -> None:
        old = self.by_key[key]
        require(old.ending, "only a decided transaction completes")
        phase = Phase.COMMITTED if old.phase is Phase.COMMITTING else Phase.ABORTED
        new = _handed_on(old, old.successor) if old.successor else old
        self._move(replace(new, targets=()), phase, now_ms)

    def verify(self, producer: Producer, target: Target) -> None:
        """May the producer start to write to the target? Only then is a marker sure to follow."""
        key = self._keys.get(producer.id)
        # Another namespace must not learn a producer's epoch from the kind of refusal.
        own = key if key and key.namespace == target.namespace else None
        transaction = self._authenticate(own, producer)
        if transaction.phase is not Phase.ONGOING or target not in transaction.targets:
            raise errors.InvalidTransactionState(
                f"{target.name!r} is not part of an open transaction of this producer"
            )

    def missing(
        self, key: TransactionKey, producer: Producer, targets: Sequence[Target]
    ) -> list[Target]:
        """Those that are no part of the producer's open transaction."""
        transaction = self._authenticate(key, producer)
        self._check_not_ending(key)
        added = set(transaction.targets)
        return [target for target in targets if target not in added]

    def verdict(self, producer: Producer, target: Target) -> DueMarker | None:
        """How to end what the producer has open in the target. None while it is undecided."""
        key = self._keys.get(producer.id)
        if key and target in (transaction := self.by_key[key]).targets:
            if transaction.phase is Phase.ABORTING:
                return DueMarker(False, max(producer.epoch, transaction.producer.epoch))
            if transaction.producer == producer:
                return DueMarker(True, producer.epoch) if transaction.ending else None
        # A commit is forgotten only after all its markers, so this was never part of one.
        return DueMarker(False, producer.epoch)

    def decision(self, producer: Producer) -> Decision:
        """Of the producer's transaction, while that is ending."""
        transaction = self.by_key[self._keys[producer.id]]
        return Decision(transaction.changed_ms, sum(bool(t.topic_id) for t in transaction.targets))

    def expire(self, now_ms: int) -> None:
        for old in list(self.by_key.values()):
            if not old.targets and old.changed_ms + RETENTION_MS <= now_ms:
                self._put(Expired(old.key))

    def apply(self, change: TransactionChange) -> None:
        if old := self.by_key.pop(change.key, None):
            del self._keys[old.producer.id]
            self._idle.discard(old.key)
        if isinstance(change, Transaction):
            self.by_key[change.key] = change
            self._keys[change.producer.id] = change.key
            if not change.targets:
                self._idle.add(change.key)

    def snapshot(self) -> Iterable[TransactionChange]:
        return self.by_key.values()

    def _make_room(self, key: TransactionKey) -> None:
        if self.by_key.count_beside(key) < TRANSACTIONAL_IDS_MAX:
            return
        if (spare := self._idle.spare_beside(key)) is None:
            raise Invalid(
                f"a coordinator holds at most {TRANSACTIONAL_IDS_MAX} transactional ids of a tenant"
            )
        self._put(Expired(spare))

    def _next_producer(self, key: TransactionKey, unused_id: int | None) -> Producer:
        if self.needs_id(key):
            require(unused_id is not None, "an id is at hand whenever needs_id holds")
            return Producer(unused_id or 0, 0)
        producer = self.by_key[key].producer
        return Producer(producer.id, producer.epoch + 1)

    def _successor_by_now(
        self, key: TransactionKey, producer: Producer, commit: bool
    ) -> Producer | None:
        """If this repeats the latest decision, and that has raised the epoch."""
        if (old := self.by_key.get(key)) is None:
            return None
        successor = old.successor if producer == old.producer else None
        if producer == old.renewed and old.phase in (Phase.COMMITTED, Phase.ABORTED):
            successor = old.producer if old.producer.epoch <= EPOCH_MAX else None
        if successor:
            _check_outcome(old, commit)
        return successor

    def _authenticate(self, key: TransactionKey | None, producer: Producer) -> Transaction:
        transaction = key and self.by_key.get(key)
        if transaction and producer == transaction.successor:
            self._check_not_ending(transaction.key)
        if not transaction or transaction.producer.id != producer.id:
            raise errors.UnknownTransaction(f"producer {producer.id} has no such transactional id")
        if transaction.producer.epoch != producer.epoch or producer.epoch > EPOCH_MAX:
            raise _fenced()
        return transaction

    def _check_not_ending(self, key: TransactionKey) -> None:
        if self.by_key[key].ending:
            raise errors.TransactionEnding("the last transaction is still ending")

    def _move(self, transaction: Transaction, phase: Phase, now_ms: int) -> None:
        self._put(replace(transaction, phase=phase, changed_ms=now_ms))

    def _put(self, change: TransactionChange) -> None:
        self.apply(change)
        self._store(change)


def check_transactional_id(name: str) -> None:
    if not 1 <= len(name) <= ID_CHARS_MAX:
        raise Invalid(f"a transactional id has 1 to {ID_CHARS_MAX} characters")


def _handed_on(old: Transaction, successor: Producer) -> Transaction:
    return replace(old, producer=successor, renewed=old.producer, successor=None, restored=False)


def _check_outcome(decided: Transaction, commit: bool) -> None:
    phases = (Phase.COMMITTING, Phase.COMMITTED) if commit else (Phase.ABORTING, Phase.ABORTED)
    if decided.phase not in phases:
        raise errors.InvalidTransactionState(f"the transaction is in the state {decided.phase}")


def _fenced() -> errors.ProducerFenced:
    return errors.ProducerFenced(
        "a newer producer has this transactional id, or the transaction timed out"
    )
