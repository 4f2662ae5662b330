"""The coordinator of the transactions in one log. It sees each one through to its markers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Self

from brokers.state.frames import FrameReader
from brokers.state.state_log import StateLog
from brokers.transactions.append_steps import AppendSteps
from brokers.transactions.appends import AppendReceipt, Appends
from brokers.transactions.calls import FullRuling
from brokers.transactions.errors import TransactionEnding, UnknownTransaction
from brokers.transactions.machine import (
    Phase,
    Producer,
    Target,
    Transaction,
    TransactionKey,
)
from brokers.transactions.producer_ids import ProducerIds
from brokers.transactions.timeouts import Timeouts
from brokers.transactions.writer_steps import WriterSteps
from brokers.transactions.writers import Change, Writers
from tierlog.errors import TierlogError
from tierlog.runtime import Clock
from tierlog.runtime.tasks import Tasks, gather

ENDING_WAIT_SECONDS = 2.0
"""How long a request waits for markers before the client is left to ask again."""
MARKERS_IN_FLIGHT_MAX = 64
MARKER_RETRY_SECONDS = 0.25
EXPIRE_EVERY_SECONDS = 60.0

LogChange = Change | AppendReceipt
TRANSACTION_FRAMES: FrameReader[LogChange] = FrameReader(LogChange)
SendMarker = Callable[[Target, Producer, bool], Awaitable[None]]
logger = logging.getLogger(__name__)


class TransactionShard:
    def __init__(
        self,
        log: StateLog[LogChange],
        clock: Clock,
        tasks: Tasks,
        ids: ProducerIds,
        timeouts: Timeouts,
        send_marker: SendMarker,
    ) -> None:
        self.log = log
        self.writers = Writers(self._changed)
        self.transactions = self.writers.transactions
        self.writer_steps = WriterSteps(log, clock, ids, self.writers, self._ending_of)
        self.appends = Appends(self.transactions, self._changed)
        self.append_steps = AppendSteps(log, clock, tasks, ids, self.appends, self._ending_of)
        self._clock = clock
        self._tasks = tasks
        self._ids = ids
        self._timeouts = timeouts
        self._send_marker = send_marker
        self._deadlines: dict[TransactionKey, float] = {}
        self._due: float | None = None
        self._endings: dict[TransactionKey, asyncio.Task[None]] = {}
        self._expired_at = clock.monotonic()

    @property
    def closed(self) -> bool:
        return self.log.closed

    async def load(self) -> Self:
        await self.log.replay(TRANSACTION_FRAMES, self.apply)
        for transaction in self.transactions.by_key.values():
            self._follow(transaction)
        self.writer_steps.resume()
        self.append_steps.resume()
        return self

    def apply(self, change: LogChange) -> None:
        if isinstance(change, AppendReceipt):
            self.appends.apply(change)
        else:
            self.writers.apply(change)

    async def begin_epoch(
        self, key: TransactionKey, timeout_ms: int, current: Producer | None
    ) -> Producer:
        await self._timeouts.grant(timeout_ms)
        try:
            return await self._begin_epoch(key, timeout_ms, current)
        except TransactionEnding:
            await self._await_ending(key)
            return await self._begin_epoch(key, timeout_ms, current)

    async def add(self, key: TransactionKey, producer: Producer, targets: Sequence[Target]) -> None:
        if (known := self.transactions.by_key.get(key)) and known.restored:
            await self._timeouts.note(known.timeout_ms)  # An earlier cluster has granted it.
        await self._await_ending(key)
        async with self.log.answering():
            self.transactions.add(key, producer, targets, self._clock.now_ms())

    async def end(self, key: TransactionKey, producer: Producer, commit: bool) -> None:
        async with self.log.answering():
            self.transactions.decide(key, producer, commit, self._clock.now_ms())
        # The decision alone makes it so. Waiting lets the caller read its own commit at once.
        await self._await_ending(key)

    async def end_and_renew(
        self, key: TransactionKey, producer: Producer, commit: bool
    ) -> Producer:
        unused_id = await self._unused_id(key)
        async with self.log.answering():
            now_ms = self._clock.now_ms()
            successor = self.transactions.decide_and_renew(key, producer, commit, unused_id, now_ms)
        await self._await_ending(key)
        return successor

    async def verify(self, producer: Producer, target: Target) -> None:
        async with self.log.answering():
            self.transactions.verify(producer, target)

    async def missing(
        self, key: TransactionKey, producer: Producer, targets: Sequence[Target]
    ) -> list[Target]:
        async with self.log.answering():
            return self.transactions.missing(key, producer, targets)

    async def verdict(self, producer: Producer, target: Target) -> FullRuling:
        async with self.log.answering():
            verdict = self.transactions.verdict(producer, target)
            commits = verdict is not None and verdict.commit
            return FullRuling(verdict, self.transactions.decision(producer) if commits else None)

    async def describe(self, key: TransactionKey) -> Transaction:
        async with self.log.answering():
            if transaction := self.transactions.by_key.get(key):
                return transaction
            raise UnknownTransaction("there is no such transactional id")

    async def overview(self, namespace: str) -> list[Transaction]:
        await self.log.confirm()
        return [t for t in self.transactions.by_key.values() if t.key.namespace == namespace]

    async def run(self) -> None:
        while not self.log.closed:
            now = self._clock.monotonic()
            for key in [key for key, deadline in self._deadlines.items() if deadline <= now]:
                logger.info("transaction %r has timed out", key.name)
                self.transactions.fence(key, self._clock.now_ms())
            due = self._due = min(self._deadlines.values(), default=None)
            await self.log.wake.wait(None if due is None else max(0.001, due - now))

    async def tidy(self) -> None:
        self.writer_steps.abort_abandoned()
        self.append_steps.expire()
        if self._clock.monotonic() - self._expired_at >= EXPIRE_EVERY_SECONDS:
            self._expired_at = self._clock.monotonic()
            self.writers.expire(self._clock.earliest_ms(), self.writer_steps.heard_at)
        await self.log.compact_if_due(self._snapshot)

    def _snapshot(self) -> Iterator[LogChange]:
        yield from self.writers.snapshot()
        yield from self.appends.snapshot()

    async def _begin_epoch(
        self, key: TransactionKey, timeout_ms: int, current: Producer | None
    ) -> Producer:
        unused_id = await self._unused_id(key)
        async with self.log.answering():
            now_ms = self._clock.now_ms()
            return self.transactions.begin_epoch(key, timeout_ms, current, unused_id, now_ms)

    async def _unused_id(self, key: TransactionKey) -> int | None:
        if self.transactions.needs_id(key):
            return await self._ids.take(self.log.partition.id.number)
        return None

    def _changed(self, change: LogChange) -> None:
        self.log.add(change)
        if isinstance(change, Transaction):
            self._follow(change)

    def _follow(self, transaction: Transaction) -> None:
        key = transaction.key
        if transaction.phase is not Phase.ONGOING:
            self._deadlines.pop(key, None)
        elif key not in self._deadlines:
            # An earlier coordinator's clock may have been ahead of ours.
            age_ms = max(0, self._clock.now_ms() - transaction.began_ms)
            deadline = self._clock.monotonic() + (transaction.timeout_ms - age_ms) / 1000
            self._deadlines[key] = deadline
            if self._due is None or deadline < self._due:
                self.log.wake.set()
        if transaction.ending:
            self._endings[key] = self._tasks.spawn(self._see_through(transaction))

    def _ending_of(self, producer_id: int) -> asyncio.Task[None] | None:
        transaction = self.transactions.of_producer(producer_id)
        return self._endings.get(transaction.key) if transaction else None

    async def _await_ending(self, key: TransactionKey) -> None:
        if ending := self._endings.get(key):
            await asyncio.wait([ending], timeout=ENDING_WAIT_SECONDS)

    async def _see_through(self, transaction: Transaction) -> None:
        unmarked, reported = dict.fromkeys(transaction.targets), ""

        async def mark(target: Target) -> None:
            commit = transaction.phase is Phase.COMMITTING
            await self._send_marker(target, transaction.producer, commit)
            del unmarked[target]

        while unmarked and not self.log.closed:
            try:
                await self.log.flush()
                targets = list(unmarked)
                for at in range(0, len(targets), MARKERS_IN_FLIGHT_MAX):
                    await gather(map(mark, targets[at : at + MARKERS_IN_FLIGHT_MAX]))
            except TierlogError as error:
                if str(error) != reported:
                    reported = str(error)
                    logger.info("transaction %r waits: %s", transaction.key.name, error)
                await asyncio.sleep(MARKER_RETRY_SECONDS)
        del self._endings[transaction.key]
        if not unmarked:
            self.transactions.complete(transaction.key, self._clock.now_ms())
