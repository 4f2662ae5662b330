"""A coordinator's steps through an atomic append. docs/design/coordinators.md numbers them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from brokers.log.errors import StaleProducerEpoch
from brokers.log.keyed import AtomicResult
from brokers.log.parts import AtomicPart, in_transaction
from brokers.state.state_log import StateLog
from brokers.transactions import errors
from brokers.transactions.appends import AppendKey, AppendReceipt, Appends
from brokers.transactions.machine import Producer, Target
from brokers.transactions.producer_ids import ProducerIds
from cursor.by_tenant import ByTenant
from metadata.topics.topic import Topic
from tierlog.errors import OutcomeUnknown, TierlogError, Unavailable
from tierlog.runtime import Clock
from tierlog.runtime.tasks import Tasks

APPENDS_UNDER_WAY_MAX = 128
"""Of one tenant in one log."""
PARTS_SECONDS_MAX = 5
MARKERS_WAIT_SECONDS = 2.0
_ABORTED = (
    OutcomeUnknown,
    StaleProducerEpoch,
    errors.InvalidTransactionState,
    errors.ProducerFenced,
    errors.UnknownTransaction,
)
"""They say nothing about the append itself, which may be tried again."""

WritePart = Callable[[Topic, AtomicPart], Awaitable[AtomicResult]]


class AppendSteps:
    def __init__(
        self,
        log: StateLog[Any],
        clock: Clock,
        tasks: Tasks,
        ids: ProducerIds,
        appends: Appends,
        ending: Callable[[int], asyncio.Task[None] | None],
    ) -> None:
        """`ending` gives the task that writes a producer's markers, while there is one."""
        self._log = log
        self._clock = clock
        self._tasks = tasks
        self._ids = ids
        self._appends = appends
        self._ending = ending
        self._under_way: ByTenant[AppendKey, asyncio.Future[AtomicResult]] = ByTenant()
        self._zero_seconds = clock.monotonic()

    def resume(self) -> None:
        owned_ms = max((each.owned_ms for each in self._appends.snapshot()), default=0)
        self._zero_seconds = self._clock.monotonic() - owned_ms / 1000
        self._appends.resume(self._clock.now_ms())

    def expire(self) -> None:
        self._appends.expire(self._owned_ms())

    async def take(
        self, key: AppendKey, topic: Topic, parts: Sequence[AtomicPart], write: WritePart
    ) -> AtomicResult:
        """Without parts it stores nothing, and only looks for a first try."""
        if key not in self._under_way:
            if key in self._appends.receipts or not parts:
                return await self._recall(key)
            if self._under_way.count_beside(key) >= APPENDS_UNDER_WAY_MAX:
                raise Unavailable(
                    f"a coordinator has {APPENDS_UNDER_WAY_MAX} atomic appends of a tenant under "
                    "way at most"
                )
            self._under_way[key] = self._tasks.attempt(self._drive(key, topic, parts, write))
        # A caller that leaves must not leave the keys locked.
        return await asyncio.shield(self._under_way[key])

    async def _recall(self, key: AppendKey) -> AtomicResult:
        async with self._log.answering():
            receipt = self._appends.receipts.get(key)
        if receipt:
            await self._await_markers(receipt.producer)
        return AtomicResult(receipt.offsets if receipt else ())

    async def _drive(
        self, key: AppendKey, topic: Topic, parts: Sequence[AtomicPart], write: WritePart
    ) -> AtomicResult:
        try:
            producer = await self._begin(key, topic, parts)
            try:
                result = await _write_parts(topic, parts, producer, write)
            except TierlogError:
                await self._abort(producer)
                raise
            if result.conflict:
                await self._abort(producer)
            else:
                await self._commit(AppendReceipt(key, producer, result.offsets, self._owned_ms()))
            return result
        finally:
            del self._under_way[key]

    async def _begin(self, key: AppendKey, topic: Topic, parts: Sequence[AtomicPart]) -> Producer:
        """No part leaves before the epoch is stored, or the next coordinator could use it again."""
        unused_id = None
        if self._appends.transactions.needs_id(self._appends.free_slot(key)):
            unused_id = await self._ids.take(self._log.partition.id.number)
        targets = [Target(topic.namespace, topic.name, topic.id, each.number) for each in parts]
        async with self._log.answering():
            return self._appends.begin(key, targets, unused_id, self._clock.now_ms())

    async def _commit(self, receipt: AppendReceipt) -> None:
        async with self._log.answering():
            self._appends.commit(receipt, self._clock.now_ms())
        await self._await_markers(receipt.producer)

    async def _abort(self, producer: Producer) -> None:
        """Once it is stored, no later coordinator can have committed a retry before it."""
        async with self._log.answering():
            self._appends.abort(producer, self._clock.now_ms())

    async def _await_markers(self, producer: Producer) -> None:
        """The decision alone makes it so. Waiting lets the caller consume its records at once."""
        if ending := self._ending(producer.id):
            await asyncio.wait([ending], timeout=MARKERS_WAIT_SECONDS)

    def _owned_ms(self) -> int:
        return round((self._clock.monotonic() - self._zero_seconds) * 1000)


async def _write_parts(
    topic: Topic, parts: Sequence[AtomicPart], producer: Producer, write: WritePart
) -> AtomicResult:
    """In the order of their partitions, so that no two appends wait for each other."""
    offsets: list[int] = []
    try:
        async with asyncio.timeout(PARTS_SECONDS_MAX):
            for part in parts:
                result = await write(topic, in_transaction(part, *producer))
                if result.conflict:
                    return result
                offsets += result.offsets
    except (TimeoutError, *_ABORTED) as error:
        raise Unavailable(
            f"partition {parts[len(offsets)].number} of {topic.name!r} did not take its part, so "
            f"nothing is stored: {str(error) or 'it is out of reach, or a key stays undecided'}"
        ) from error
    return AtomicResult(tuple(offsets))
