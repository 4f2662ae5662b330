"""Writers, as a state machine with no I/O: many transactions that one decision commits.

A writer is a driver whose tasks may each run several times, even at once. Every attempt at a task
writes in a transaction of its own. The driver then names one attempt for each task, and a single
stored change both commits those and notes the batch as done. So a batch that is repeated finds
that it is stored, or that nothing of it is.

An open transaction holds up readers and the offload. So the finished attempts of a long or large
batch are committed early, and the writer notes how far each task has come. A task's other attempts
are aborted then, so every open attempt starts where its task's stored rows end.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from brokers.transactions.errors import ProducerFenced
from brokers.transactions.machine import (
    Phase,
    Producer,
    Target,
    Transaction,
    TransactionChange,
    TransactionKey,
    Transactions,
)
from brokers.transactions.slots import free_slot
from cursor.by_tenant import ByTenant
from tierlog.api.writers import (
    PART_SECONDS,
    SLOT_PREFIX,
    TASKS_MAX,
    AttemptId,
    FinishAttempt,
    OtherRows,
    Progress,
    TaskResult,
    Turn,
)
from tierlog.cold.transactions import USUAL_TIMEOUT_MS
from tierlog.errors import Invalid

WRITERS_MAX = 100_000
"""Of one tenant in one log."""
ATTEMPTS_MAX = 3 * TASKS_MAX
"""Open ones, of one writer."""
WAITING_BYTES_MAX = 4 << 30
"""In the finished attempts of one writer."""
LASTING_MS = 365 * 24 * 3600_000
PASSING_MS = 3600_000


class WriterKey(NamedTuple):
    namespace: str
    name: str


class Writer(msgspec.Struct, frozen=True, kw_only=True, tag="writer"):
    key: WriterKey
    turn: Turn
    batch: str
    lasts: bool
    changed_ms: int
    is_done: bool = False
    stored: dict[int, Progress] = {}
    """By task, while the batch is not done."""
    committed: tuple[AttemptId, ...] = ()
    """By the latest decision."""


class Attempt(msgspec.Struct, frozen=True, kw_only=True, tag="attempt"):
    """It is over when its transaction is."""

    key: WriterKey
    id: AttemptId
    task: int
    finished: Progress | None = None
    size_bytes: int = 0


class WriterExpired(msgspec.Struct, frozen=True, tag="writer_expired"):
    key: WriterKey


WriterChange = Writer | Attempt | WriterExpired
Change = TransactionChange | WriterChange


class Writers:
    """With the transactions of the same log."""

    def __init__(self, store: Callable[[Change], None]) -> None:
        self.transactions = Transactions(store)
        self.by_key: ByTenant[WriterKey, Writer] = ByTenant()
        self._attempts: dict[WriterKey, dict[AttemptId, Attempt]] = {}
        self._store = store

    def holder(self, key: WriterKey, turn: Turn, batch: str) -> Turn | None:
        """The turn that a run's first batch must name, since `begin` would forget that turn's
        batch. Only the driver can tell which of the two batches is the later."""
        old = self.by_key.get(key)
        if old is None or turn.number > 0 or old.turn.run == turn.run or old.batch == batch:
            return None
        return old.turn

    def begin(self, key: WriterKey, turn: Turn, batch: str, lasts: bool, now_ms: int) -> bool:
        """Returns whether the batch is stored already."""
        writer = Writer(key=key, turn=turn, batch=batch, lasts=lasts, changed_ms=now_ms)
        if (old := self.by_key.get(key)) is None:
            if self.by_key.count_beside(key) >= WRITERS_MAX:
                raise Invalid(f"a coordinator holds at most {WRITERS_MAX} writers of a tenant")
        elif old.turn == turn:
            return old.is_done
        elif turn.number < old.turn.number if turn.run == old.turn.run else turn.number > 0:
            raise _superseded()
        elif old.batch == batch:
            writer = replace(old, turn=turn, changed_ms=now_ms)
        self.abort(key, None, now_ms)
        self._put(writer)
        return writer.is_done

    def current(self, key: WriterKey, turn: Turn) -> Writer:
        """Every step but `begin` comes here first."""
        if (writer := self.by_key.get(key)) is None or writer.turn != turn:
            raise _superseded()
        return writer

    def free_slot(self, key: WriterKey) -> TransactionKey:
        return free_slot(self.transactions, SLOT_PREFIX, key)

    def open(
        self,
        writer: Writer,
        task: int,
        targets: Sequence[Target],
        unused_id: int | None,
        now_ms: int,
    ) -> AttemptId:
        """`unused_id` is for the free slot, if that needs one."""
        if writer.is_done:
            raise _over()
        if len(self.attempts(writer.key)) >= ATTEMPTS_MAX:
            raise Invalid(f"a writer has at most {ATTEMPTS_MAX} attempts open")
        slot = self.free_slot(writer.key)
        producer = self.transactions.begin_epoch(slot, USUAL_TIMEOUT_MS, None, unused_id, now_ms)
        self.transactions.add(slot, producer, targets, now_ms)
        self._put(attempt := Attempt(key=writer.key, id=AttemptId(*producer), task=task))
        return attempt.id

    def add(self, key: WriterKey, which: AttemptId, targets: Sequence[Target], now_ms: int) -> None:
        transaction = self._transaction(self._attempt(key, which).id)
        self.transactions.add(transaction.key, transaction.producer, targets, now_ms)

    def finish(self, writer: Writer, step: FinishAttempt, now_ms: int) -> None:
        if step.attempt in writer.committed:
            return
        attempt = self._attempt(writer.key, step.attempt)
        self._put(replace(attempt, finished=step.progress, size_bytes=step.size_bytes))
        self.commit_early(writer, now_ms, step.commit)
        if (
            not self._is_open(step.attempt)
            and step.attempt not in self.by_key[writer.key].committed
        ):
            raise _over()

    def commit_early(self, writer: Writer, now_ms: int, is_urgent: bool = False) -> None:
        """The finished attempts, if they have become too old or too large."""
        attempts = self.attempts(writer.key)
        finished = [(each, each.finished) for each in attempts if each.finished]
        began_ms = min(
            (self._transaction(each.id).began_ms for each, _ in finished), default=now_ms
        )
        is_large = sum(each.size_bytes for each, _ in finished) > WAITING_BYTES_MAX
        if is_urgent or is_large or now_ms - began_ms >= PART_SECONDS * 1000:
            # Of a task's attempts the furthest wins, since the driver may have its result.
            finished.sort(key=lambda each: each[1].rows)
            winners = {each.task: each.id for each, _ in finished}
            stored = writer.stored | {each.task: progress for each, progress in finished}
            rivals = [each for each in attempts if each.task in winners]
            self._decide(replace(writer, stored=stored), list(winners.values()), rivals, now_ms)

    def commit(self, writer: Writer, results: Sequence[TaskResult], now_ms: int) -> None:
        if writer.is_done:
            return
        by_task = {result.task: result for result in results}
        chosen = []
        for task in sorted({*by_task, *writer.stored}):
            result = by_task.get(task, TaskResult(task, Progress()))
            if result.progress == writer.stored.get(task, Progress()):
                continue
            if result.attempt is None:
                raise OtherRows.of(task)
            attempt = self._attempt(writer.key, result.attempt)
            if (attempt.task, attempt.finished) != (task, result.progress):
                raise Invalid(f"the result of task {task} is not what its attempt finished with")
            chosen.append(attempt.id)
        done = replace(writer, is_done=True, stored={})
        self._decide(done, chosen, self.attempts(writer.key), now_ms)

    def abort(self, key: WriterKey, which: AttemptId | None, now_ms: int) -> None:
        for attempt in self.attempts(key):
            if which in (None, attempt.id):
                self.transactions.fence(self._transaction(attempt.id).key, now_ms)

    def attempts(self, key: WriterKey) -> list[Attempt]:
        """The open ones."""
        still_open = [
            each for each in self._attempts.pop(key, {}).values() if self._is_open(each.id)
        ]
        if still_open:
            self._attempts[key] = {each.id: each for each in still_open}
        return still_open

    def resume(self, now_ms: int) -> None:
        """After a replay, which may have ended between a decision and the changes that follow."""
        for writer in self.by_key.values():
            self._carry_out(writer, now_ms)
        for key in list(self._attempts):
            self.attempts(key)

    def expire(self, now_ms: int, at_work: Iterable[WriterKey]) -> None:
        self.transactions.expire(now_ms)
        spared = set(at_work)
        for key, old in list(self.by_key.items()):
            kept_ms = LASTING_MS if old.lasts else PASSING_MS
            if old.changed_ms + kept_ms <= now_ms and key not in spared:
                self._put(WriterExpired(key))

    def apply(self, change: Change) -> None:
        match change:
            case Writer():
                self.by_key[change.key] = change
            case Attempt():
                self._attempts.setdefault(change.key, {})[change.id] = change
            case WriterExpired():
                self.by_key.pop(change.key, None)
                self._attempts.pop(change.key, None)
            case _:
                self.transactions.apply(change)

    def snapshot(self) -> Iterator[Change]:
        yield from self.transactions.snapshot()
        yield from self.by_key.values()
        for key in list(self._attempts):
            yield from self.attempts(key)

    def _decide(
        self, writer: Writer, chosen: list[AttemptId], affected: list[Attempt], now_ms: int
    ) -> None:
        """The log may keep any prefix of these changes, so the losers go first."""
        for attempt in affected:
            if attempt.id not in chosen:
                self.transactions.fence(self._transaction(attempt.id).key, now_ms)
        self._put(writer := replace(writer, committed=tuple(chosen), changed_ms=now_ms))
        self._carry_out(writer, now_ms)

    def _carry_out(self, writer: Writer, now_ms: int) -> None:
        for transaction in map(self._transaction, filter(self._is_open, writer.committed)):
            self.transactions.decide(transaction.key, transaction.producer, True, now_ms)

    def _attempt(self, key: WriterKey, which: AttemptId) -> Attempt:
        if (attempt := self._attempts.get(key, {}).get(which)) and self._is_open(which):
            return attempt
        raise _over()

    def _is_open(self, which: AttemptId) -> bool:
        """A slot has one transaction in each epoch, so no later one passes for this."""
        found = self.transactions.of_producer(which.id)
        if found is None:
            return False
        return found.phase is Phase.ONGOING and found.producer == Producer(which.id, which.epoch)

    def _transaction(self, which: AttemptId) -> Transaction:
        """Of an open attempt."""
        if (found := self.transactions.of_producer(which.id)) is None:
            raise _over()
        return found

    def _put(self, change: WriterChange) -> None:
        self.apply(change)
        self._store(change)


def _superseded() -> ProducerFenced:
    return ProducerFenced("the writer has gone on to another batch, or was started again elsewhere")


def _over() -> ProducerFenced:
    return ProducerFenced(
        "the attempt is aborted: another one has won, or it or its driver was silent for too long"
    )
