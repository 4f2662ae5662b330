"""A coordinator's answers to the steps of writers, and its watch on their drivers."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from brokers.state.state_log import StateLog
from brokers.transactions.calls import WriterCall
from brokers.transactions.machine import Target
from brokers.transactions.producer_ids import ProducerIds
from brokers.transactions.writers import WriterKey, Writers
from tierlog.api import writers as api
from tierlog.api.writers import LEASE_SECONDS, AttemptId, Progress, WriterReply
from tierlog.errors import OutcomeUnknown
from tierlog.runtime import Clock

MARKERS_WAIT_SECONDS = 2.0


class WriterSteps:
    def __init__(
        self,
        log: StateLog[Any],
        clock: Clock,
        ids: ProducerIds,
        writers: Writers,
        ending: Callable[[int], asyncio.Task[None] | None],
    ) -> None:
        """`ending` gives the task that writes a producer's markers, while there is one."""
        self._log = log
        self._clock = clock
        self._ids = ids
        self._writers = writers
        self._ending = ending
        self.heard_at: dict[WriterKey, float] = {}
        """The writers in the middle of a batch."""

    def resume(self) -> None:
        """Their drivers may have had no coordinator to call, so each gets a whole lease."""
        self._writers.resume(self._clock.now_ms())
        unfinished = (key for key, writer in self._writers.by_key.items() if not writer.is_done)
        self.heard_at = dict.fromkeys(unfinished, self._clock.monotonic())

    def abort_abandoned(self) -> None:
        for key, heard_at in list(self.heard_at.items()):
            if self._clock.monotonic() - heard_at >= LEASE_SECONDS:
                del self.heard_at[key]
                self._writers.abort(key, None, self._clock.now_ms())

    async def take(self, call: WriterCall) -> WriterReply:
        key, step = writer_key(call), call.request.step
        unused_id = None
        if isinstance(step, api.OpenAttempt):
            unused_id = await self._unused_id(key)
        is_commit = isinstance(step, api.CommitBatch)
        attempts = [each.id for each in self._writers.attempts(key)] if is_commit else []
        async with self._log.answering():
            reply = self._answer(call, unused_id)
            writer = self._writers.by_key[key]
            if writer.is_done:
                self.heard_at.pop(key, None)
            else:
                self.heard_at[key] = self._clock.monotonic()
        if is_commit:
            await self._await_markers([*attempts, *writer.committed])
        return reply

    async def _unused_id(self, key: WriterKey) -> int | None:
        if self._writers.transactions.needs_id(self._writers.free_slot(key)):
            return await self._ids.take(self._log.partition.id.number)
        return None

    def _answer(self, call: WriterCall, unused_id: int | None) -> WriterReply:
        writers, now_ms = self._writers, self._clock.now_ms()
        key, turn, step = writer_key(call), call.request.turn, call.request.step
        if isinstance(step, api.BeginBatch):
            if (holder := writers.holder(key, turn, step.batch)) not in (None, step.replaces):
                return WriterReply(held_by=holder)
            return WriterReply(writers.begin(key, turn, step.batch, step.lasts, now_ms))
        writer = writers.current(key, turn)
        match step:
            case api.OpenAttempt():
                if (stored := writer.stored.get(step.task, Progress())) != step.after:
                    return WriterReply(stored=stored)
                targets = _targets(call, step.partitions)
                attempt = writers.open(writer, step.task, targets, unused_id, now_ms)
                return WriterReply(attempt=attempt, stored=stored)
            case api.AddPartitions():
                writers.add(key, step.attempt, _targets(call, step.partitions), now_ms)
            case api.FinishAttempt():
                writers.finish(writer, step, now_ms)
            case api.RenewLease():
                writers.commit_early(writer, now_ms)
            case api.CommitBatch():
                writers.commit(writer, step.results, now_ms)
            case api.AbortAttempts():
                writers.abort(key, step.attempt, now_ms)
        return WriterReply()

    async def _await_markers(self, attempts: Sequence[AttemptId]) -> None:
        """So that the driver can read what it has written. It asks again until that is so."""
        if endings := {ending for each in attempts if (ending := self._ending(each.id))}:
            _, waiting = await asyncio.wait(endings, timeout=MARKERS_WAIT_SECONDS)
            if waiting or self._log.closed:
                raise OutcomeUnknown("the batch is committed, and not every partition shows it yet")


def writer_key(call: WriterCall) -> WriterKey:
    """A topic that is made anew under the same name has none of the old one's batches."""
    return WriterKey(call.topic.namespace, f"{call.topic.id}/{call.request.writer}")


def _targets(call: WriterCall, partitions: Sequence[int]) -> list[Target]:
    topic = call.topic
    return [
        Target(topic.namespace, topic.name, topic.id, topic.partition(n).number) for n in partitions
    ]
