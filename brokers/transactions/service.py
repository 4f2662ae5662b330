"""The coordinator of transactions, and this broker's part in those of other coordinators."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from brokers.groups.patterns import Patterns, compile_pattern
from brokers.groups.service import GroupCoordinator, group_log
from brokers.log.calls import APPEND_IN_TRANSACTION, Write
from brokers.log.context import LogContext
from brokers.log.partition import Appended, Partition
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Owners
from brokers.ownership.router import Router
from brokers.state.coordinator import Coordinator
from brokers.state.seeds import adopt_seed
from brokers.state.state_log import StateLog
from brokers.transactions import calls
from brokers.transactions.append_routing import AtomicAppends
from brokers.transactions.calls import Addition, Enrolment, FullRuling, Marker, Ruling, WriterCall
from brokers.transactions.machine import Producer, Target, Transaction, TransactionKey
from brokers.transactions.markers import Markers
from brokers.transactions.participants import GroupParticipant, Participant, PartitionParticipant
from brokers.transactions.producer_ids import ProducerIds
from brokers.transactions.seeds import TRANSACTION_SEEDS
from brokers.transactions.shard import TRANSACTION_FRAMES, TransactionShard
from brokers.transactions.timeouts import Timeouts
from brokers.transactions.writer_steps import writer_key
from cursor.groups.changes import CommittedOffset, GroupKey
from cursor.groups.members import Caller
from metadata.topics.coordinator_logs import TRANSACTION_LOGS, log_of, log_of_producer
from metadata.topics.topic import Topic
from tierlog import formats
from tierlog.api.writers import WriterNeedsUpgrade, WriterReply, WriterStep
from tierlog.monitoring.exporter import paced
from tierlog.names import PartitionId
from tierlog.records.batch import Batch
from tierlog.runtime.network import Buffer
from tierlog.runtime.tasks import gather

SWEEP_SECONDS = 30.0


class TransactionCoordinator(Coordinator[TransactionShard]):
    logs, seeds = TRANSACTION_LOGS, TRANSACTION_SEEDS

    def __init__(
        self,
        context: LogContext,
        owners: Owners,
        router: Router,
        topics: Catalog,
        groups: GroupCoordinator,
        timeout_ms_max: int,
    ) -> None:
        super().__init__(context, owners, router)
        self.producer_ids = ProducerIds(context.store, context.runtime.clock)
        self.markers = Markers(router, context.format, context.tasks)
        self.atomic_appends = AtomicAppends(context, owners, router, self.markers, self.of)
        self._timeouts = Timeouts(context.store, context.format, timeout_ms_max)
        self._patterns = Patterns(topics)
        self._topics = topics
        self._groups = groups
        router.serve(calls.VERIFY, self._verify)
        router.serve(calls.ADD, self._add)
        router.serve(calls.VERDICT, self._verdict)
        router.serve(calls.DECISION, self._decision)
        router.serve(calls.MARK, self._mark)
        router.serve(calls.WRITER_STEP, self._writer_step)
        router.serve_bulk(APPEND_IN_TRANSACTION, self._append)

    async def start(self, is_ready: Callable[[], bool]) -> None:
        await super().start(is_ready)
        self._context.tasks.every(SWEEP_SECONDS, self.sweep)

    def append(
        self, partition: Partition, batch: Batch, joins: str | None = None
    ) -> asyncio.Future[Appended]:
        """Every transactional batch must come this way, and not straight to the partition."""
        return self.markers.append(partition, batch, joins)

    async def end(
        self, key: TransactionKey, producer: Producer, commit: bool, renews: bool
    ) -> Producer | None:
        """Returns the producer's successor, if it asks for one and the cluster's format allows."""
        shard = await self.of(key)
        if renews and self._context.format.current >= 2:
            return await shard.end_and_renew(key, producer, commit)
        await shard.end(key, producer, commit)
        return None

    async def take_writer_step(self, topic: Topic, request: WriterStep) -> WriterReply:
        """On any broker."""
        formats.require(2, self._context.format.current, "writing exactly once", WriterNeedsUpgrade)
        call = WriterCall(topic, request)
        log = TRANSACTION_LOGS.partition(log_of(*writer_key(call)))
        return await self._router.ask_owner(log, calls.WRITER_STEP, call)

    async def stage(
        self,
        key: GroupKey,
        caller: Caller,
        producer: Producer,
        positions: Sequence[CommittedOffset],
        joins: str | None = None,
    ) -> None:
        """Commit positions as part of the producer's transaction."""
        shard = await self._groups.of(key)
        await self.markers.admit(GroupParticipant(shard, key), producer, joins)
        await shard.stage(key, caller, producer, positions)

    async def overview(
        self, namespace: str, is_wanted: Callable[[Transaction], bool], pattern: str
    ) -> list[Transaction]:
        """Of the logs that this broker leads. A `pattern` must fit the whole transactional id."""
        compiled, listed = compile_pattern(pattern) if pattern else None, list[Transaction]()
        for shard in await self.led_here():
            every = await shard.overview(namespace)
            found = {t.key.name: t async for t in paced(every) if is_wanted(t)}
            names = await self._patterns.fitting_among(compiled, found) if compiled else found
            listed += (found[name] for name in names)
            await asyncio.sleep(0)
        return listed

    async def sweep(self) -> None:
        """End the open transactions that no coordinator will send a marker for.

        That happens when a topic is deleted during a transaction and then brought back, or when a
        transaction log is lost. Left open, they would hold up readers and the offload for good.
        """
        owned = self._owners.all_owned()
        participants: list[Participant] = [PartitionParticipant(partition) for partition in owned]
        for shard in self._groups.loaded():
            staged = (key for key, group in shard.groups.by_key.items() if group.positions.stages)
            participants += (GroupParticipant(shard, key) for key in staged)
        await gather(self._sweep(each) for each in participants if each.open_transactions())

    async def _sweep(self, participant: Participant) -> None:
        for found in participant.open_transactions():
            await self.markers.resolve(participant, found)

    async def _load(self, log: StateLog[Any]) -> TransactionShard:
        clock, tasks = self._context.runtime.clock, self._context.tasks
        shard = TransactionShard(
            log, clock, tasks, self.producer_ids, self._timeouts, self._send_marker
        )
        await shard.load()
        seed = f"{TRANSACTION_SEEDS}{log.partition.id.number}/"
        await adopt_seed(self._context.store, seed, TRANSACTION_FRAMES, log, shard.apply)
        return shard

    async def _send_marker(self, target: Target, producer: Producer, commit: bool) -> None:
        if target.topic_id:
            partition = PartitionId(target.topic_id, target.partition)
        else:
            partition = group_log(GroupKey(target.namespace, target.name))
        marker = Marker(producer, target, commit)
        await self._router.ask_owner(partition, calls.MARK, marker, repeatable=False)

    async def _mark(self, marker: Marker) -> None:
        namespace, name, topic_id, number = marker.target
        participant: Participant
        if not topic_id:
            key = GroupKey(namespace, name)
            participant = GroupParticipant(await self._groups.of(key), key)
        elif topic := await self._topics.live(namespace, name, topic_id):
            participant = PartitionParticipant(await self._owners.take(topic, number))
        else:
            return
        await self.markers.end(participant, marker.producer, marker.commit)

    async def _writer_step(self, call: WriterCall) -> WriterReply:
        return await (await self.of(writer_key(call))).writer_steps.take(call)

    async def _append(self, request: Write, data: Buffer) -> Appended:
        await self._context.budget.room_for_entry()
        partition = await self._owners.take(request.topic, request.number)
        return await self.append(partition, request.batch(data))

    async def _add(self, addition: Addition) -> None:
        key, producer, target = addition
        await (await self.of(key)).add(key, producer, [target])

    async def _verify(self, claim: Enrolment) -> None:
        await (await self.get(log_of_producer(claim.producer.id))).verify(*claim)

    async def _verdict(self, claim: Enrolment) -> Ruling:
        return Ruling((await self._decision(claim)).verdict)

    async def _decision(self, claim: Enrolment) -> FullRuling:
        shard = await self.get(log_of_producer(claim.producer.id))
        return await shard.verdict(*claim)
