"""A broker's coordinators, wired together."""

import asyncio
from collections.abc import Sequence
from typing import Any

from brokers.broker import Broker
from brokers.coordinators.seeds import TRANSACTION_SEEDS, adopt_seed, seeded_logs
from brokers.groups.shard import GroupShard
from brokers.log.partition import Appended, Partition
from brokers.state.shards import Shards
from brokers.state.state_log import StateLog
from brokers.transactions import calls
from brokers.transactions.calls import Calls, Enrolment, FullRuling, Listing, Marker, Reset, Ruling
from brokers.transactions.machine import Producer, Target, TransactionKey
from brokers.transactions.markers import Markers
from brokers.transactions.participants import (
    GroupParticipant,
    Participant,
    PartitionParticipant,
    live_topic,
)
from brokers.transactions.producer_ids import ProducerIds
from brokers.transactions.shard import TRANSACTION_FRAMES, TransactionShard
from cursor.groups.changes import CommittedOffset, GroupKey
from cursor.groups.members import Caller
from cursor.groups.views import GroupView, PositionsView
from metadata.topics.coordinator_logs import GROUP_LOGS, TRANSACTION_LOGS, log_of, log_of_producer
from tierlog.names import PartitionId
from tierlog.records.batch import Batch
from tierlog.runtime.tasks import gather

SWEEP_SECONDS = 30.0


class Coordinators:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.calls = Calls(broker)
        self.producer_ids = ProducerIds(broker.store)
        self.groups = Shards(broker, GROUP_LOGS, self._load_groups)
        self.transactions = Shards(broker, TRANSACTION_LOGS, self._load_transactions)
        self.markers = Markers(self.calls, broker.tasks)

    async def start(self) -> None:
        """Call it before the broker starts. It stops with the broker's tasks."""
        self.calls.serve(calls.VERIFY, self._verify)
        self.calls.serve(calls.VERDICT, self._verdict)
        self.calls.serve(calls.DECISION, self._decision)
        self.calls.serve(calls.MARK, self._mark)
        self.calls.serve(calls.LIST_GROUPS, self._list_groups)
        self.calls.serve(calls.DESCRIBE_GROUP, self._describe_group)
        self.calls.serve(calls.FETCH_POSITIONS, self._fetch_positions)
        self.calls.serve(calls.RESET_GROUP, self._reset_group)
        self.calls.serve(calls.DELETE_GROUP, self._delete_group)
        self.groups.wanted = dict.fromkeys(await seeded_logs(self.broker.store))
        seeded = await seeded_logs(self.broker.store, TRANSACTION_SEEDS)
        self.transactions.wanted = dict.fromkeys(seeded)
        await self.groups.start()
        await self.transactions.start()
        self.broker.tasks.every(SWEEP_SECONDS, self.sweep)

    async def of_group(self, key: GroupKey) -> GroupShard:
        return await self.groups.get(log_of(*key))

    async def of_transaction(self, key: TransactionKey) -> TransactionShard:
        return await self.transactions.get(log_of(*key))

    async def positions(self, key: GroupKey) -> PositionsView:
        """From the group's coordinator, whichever broker that is."""
        log = GROUP_LOGS.partition(log_of(*key))
        return await self.calls.ask_owner(log, calls.FETCH_POSITIONS, key)

    def append(self, partition: Partition, batch: Batch) -> asyncio.Future[Appended]:
        """Every transactional batch must come this way, and not straight to the partition."""
        return self.markers.append(partition, batch)

    async def stage(
        self,
        key: GroupKey,
        caller: Caller,
        producer: Producer,
        positions: Sequence[CommittedOffset],
    ) -> None:
        """Commit positions as part of the producer's transaction."""
        shard = await self.of_group(key)
        await self.markers.admit(GroupParticipant(shard, key), producer)
        await shard.stage(key, caller, producer, positions)

    async def sweep(self) -> None:
        """End the open transactions that no coordinator will send a marker for.

        That happens when a topic is deleted during a transaction and then brought back, or when a
        transaction log is lost. Left open, they would hold up readers and the offload for good.
        """
        owned = self.broker.owners.all_owned() if self.broker.ready else []
        participants: list[Participant] = [PartitionParticipant(partition) for partition in owned]
        for shard in self.groups.loaded():
            staged = (key for key, group in shard.groups.by_key.items() if group.positions.stages)
            participants += (GroupParticipant(shard, key) for key in staged)
        await gather(self._sweep(each) for each in participants if each.open_transactions())

    async def _sweep(self, participant: Participant) -> None:
        for found in participant.open_transactions():
            await self.markers.resolve(participant, found)

    async def _load_groups(self, log: StateLog[Any]) -> GroupShard:
        return await GroupShard.load(log, self.broker.runtime, self.broker.store)

    async def _load_transactions(self, log: StateLog[Any]) -> TransactionShard:
        clock, tasks = self.broker.runtime.clock, self.broker.tasks
        shard = TransactionShard(log, clock, tasks, self.producer_ids, self._send_marker)
        await shard.load()
        seed = f"{TRANSACTION_SEEDS}{log.partition.id.number}/"
        await adopt_seed(self.broker.store, seed, TRANSACTION_FRAMES, log, shard.transactions.apply)
        return shard

    async def _send_marker(self, target: Target, producer: Producer, commit: bool) -> None:
        if target.topic_id:
            partition = PartitionId(target.topic_id, target.partition)
        else:
            partition = GROUP_LOGS.partition(log_of(target.namespace, target.name))
        await self.calls.ask_owner(partition, calls.MARK, Marker(producer, target, commit))

    async def _mark(self, marker: Marker) -> None:
        namespace, name, topic_id, number = marker.target
        participant: Participant
        if not topic_id:
            key = GroupKey(namespace, name)
            participant = GroupParticipant(await self.of_group(key), key)
        elif topic := await live_topic(self.broker, namespace, name, topic_id):
            participant = PartitionParticipant(await self.broker.owners.take(topic, number))
        else:
            return
        await self.markers.end(participant, marker.producer, marker.commit)

    async def _verify(self, claim: Enrolment) -> None:
        await (await self.transactions.get(log_of_producer(claim.producer.id))).verify(*claim)

    async def _verdict(self, claim: Enrolment) -> Ruling:
        return Ruling((await self._decision(claim)).verdict)

    async def _decision(self, claim: Enrolment) -> FullRuling:
        shard = await self.transactions.get(log_of_producer(claim.producer.id))
        return await shard.verdict(*claim)

    async def _list_groups(self, listing: Listing) -> list[GroupView]:
        return await (await self.groups.get(listing.log)).overview(listing.namespace)

    async def _describe_group(self, key: GroupKey) -> GroupView:
        return await (await self.of_group(key)).describe(key)

    async def _fetch_positions(self, key: GroupKey) -> PositionsView:
        committed, undecided = await (await self.of_group(key)).fetch(key)
        return PositionsView(list(committed.values()), sorted(undecided))

    async def _reset_group(self, reset: Reset) -> None:
        await (await self.of_group(reset.group)).reset(*reset)

    async def _delete_group(self, key: GroupKey) -> None:
        await (await self.of_group(key)).delete(key)
