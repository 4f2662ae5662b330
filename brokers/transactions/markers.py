"""An owner's part in transactions: none begins without its coordinator, and none is left open.

Before a producer's first write, the owner asks the coordinator whether its transaction has this
target. In transaction version 2 the write names its transactional id, and the target is added then.

A marker that arrives may be a late copy, or come from a deposed coordinator, and the producer may
be in its next transaction by now. So a marker only prompts the owner to ask:

1. Note which transaction the producer has open.
2. Ask the current coordinator for its verdict.
3. Write the marker if that same transaction is still open.
"""

import asyncio
from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from brokers.log.errors import StaleProducerEpoch
from brokers.log.partition import Appended, Partition
from brokers.ownership.router import Router
from brokers.transactions.calls import (
    ADD,
    DECISION,
    VERDICT,
    VERIFY,
    Addition,
    Enrolment,
    FullRuling,
)
from brokers.transactions.errors import InvalidTransactionState, ProducerFenced
from brokers.transactions.machine import Producer, Target, TransactionKey
from brokers.transactions.participants import Open, Participant, PartitionParticipant
from metadata.cluster.identity import ClusterFormat
from metadata.topics.coordinator_logs import TRANSACTION_LOGS, log_of, log_of_producer
from tierlog.errors import Invalid, TierlogError, Unavailable
from tierlog.names import PartitionId
from tierlog.records.batch import Batch
from tierlog.records.entry import Decision
from tierlog.runtime.outcome import fail, pass_on
from tierlog.runtime.tasks import Tasks

HELD_BATCHES_MAX = 256
"""For one producer and partition, while the first is being verified."""


class _Held(NamedTuple):
    partition: Partition
    batch: Batch
    joins: str | None
    outcome: asyncio.Future[Appended]


@dataclass(eq=False, slots=True)
class _Check:
    overtaken: bool = False


class Markers:
    def __init__(self, router: Router, cluster_format: ClusterFormat, tasks: Tasks) -> None:
        self._router = router
        self._format = cluster_format
        self._tasks = tasks
        self._held: dict[tuple[PartitionId, int], deque[_Held]] = {}
        self._checks: dict[tuple[Target, int], list[_Check]] = {}

    def append(
        self, partition: Partition, batch: Batch, joins: str | None = None
    ) -> asyncio.Future[Appended]:
        """Append a transactional batch. A producer's batches keep the order of the calls.

        `joins` is the transactional id, if the write itself adds its target to the transaction.
        """
        producer = _producer_of(batch)
        key = (partition.id, producer.id)
        if key not in self._held:
            if partition.in_transaction(*producer):
                return partition.append(batch)
            self._held[key] = deque()
            self._tasks.spawn(self._release(key))
        if len(self._held[key]) >= HELD_BATCHES_MAX:
            raise Unavailable("too many batches wait for their transaction's coordinator")
        held = _Held(partition, batch, joins, asyncio.get_running_loop().create_future())
        self._held[key].append(held)
        return held.outcome

    async def admit(
        self, participant: Participant, producer: Producer, joins: str | None = None
    ) -> None:
        """Returns when the producer may write. The caller must do so before it next suspends."""
        if (found := _find(participant, producer.id)) and found.producer == producer:
            return
        key = (participant.target, producer.id)
        self._checks.setdefault(key, []).append(check := _Check())
        try:
            await self._ask_admission(Enrolment(producer, participant.target), joins)
        finally:
            self._checks[key].remove(check)
            if not self._checks[key]:
                del self._checks[key]
        # A marker that passes the answer on its way here would leave the write open forever.
        # Only the producer may try again: it may have given this request up, and a second check
        # could let it into the producer's next transaction.
        if check.overtaken:
            raise Unavailable("a transaction of this producer ended while its write was checked")

    async def end(self, participant: Participant, producer: Producer, commit: bool) -> None:
        """Returns once nothing of the transaction that the marker was sent for can be open."""
        if found := _find(participant, producer.id):
            if await self.resolve(participant, found):
                return
            if _find(participant, producer.id):
                raise Unavailable("the producer has another transaction open")
        await self._mark(participant, producer, commit)

    async def resolve(self, participant: Participant, found: Open) -> bool:
        """Returns whether it wrote the marker."""
        claim = Enrolment(found.producer, participant.target)
        verdict, decision = await self._ask_verdict(claim)
        if verdict is None or _find(participant, found.producer.id) != found:
            return False
        producer = Producer(found.producer.id, verdict.epoch)
        await self._mark(participant, producer, verdict.commit, decision)
        return True

    async def _ask_admission(self, claim: Enrolment, joins: str | None) -> None:
        if joins is not None and self._format.current >= 2:
            key = TransactionKey(claim.target.namespace, joins)
            log = TRANSACTION_LOGS.partition(log_of(*key))
            await self._router.ask_owner(log, ADD, Addition(key, *claim))
            return
        try:
            await self._router.ask_owner(_coordinator(claim.producer), VERIFY, claim)
        except InvalidTransactionState as error:
            if joins is None:
                raise
            # The producer may have heard of an upgrade before this broker has.
            raise Unavailable(
                "transaction version 2 needs format 2: run `tierlog upgrade`"
            ) from error

    async def _ask_verdict(self, claim: Enrolment) -> FullRuling:
        log = _coordinator(claim.producer)
        if self._format.current >= 2:
            return await self._router.ask_owner(log, DECISION, claim)
        return FullRuling(*await self._router.ask_owner(log, VERDICT, claim))

    async def _mark(
        self,
        participant: Participant,
        producer: Producer,
        commit: bool,
        decision: Decision | None = None,
    ) -> None:
        for check in self._checks.get((participant.target, producer.id), ()):
            check.overtaken = True
        await participant.mark(producer, commit, decision)

    async def _release(self, key: tuple[PartitionId, int]) -> None:
        queue = self._held[key]
        while queue:
            partition, batch, joins, outcome = queue[0]
            try:
                await self._admit_batch(partition, batch, joins)
                partition.append(batch).add_done_callback(partial(pass_on, outcome))
                queue.popleft()
            except Invalid as error:
                fail(queue.popleft().outcome, error)
            except TierlogError as error:
                # The batches behind it would only arrive out of sequence.
                while queue:
                    fail(queue.popleft().outcome, error)
        del self._held[key]

    async def _admit_batch(self, partition: Partition, batch: Batch, joins: str | None) -> None:
        try:
            await self.admit(PartitionParticipant(partition), _producer_of(batch), joins)
        except ProducerFenced as error:
            raise StaleProducerEpoch(str(error)) from error
        except Invalid:
            raise
        except TierlogError as error:
            raise Unavailable(f"the transaction could not be verified: {error}") from error


def _producer_of(batch: Batch) -> Producer:
    return Producer(batch.header.producer_id, batch.header.producer_epoch)


def _coordinator(producer: Producer) -> PartitionId:
    return TRANSACTION_LOGS.partition(log_of_producer(producer.id))


def _find(participant: Participant, producer_id: int) -> Open | None:
    opened = participant.open_transactions()
    return next((each for each in opened if each.producer.id == producer_id), None)
