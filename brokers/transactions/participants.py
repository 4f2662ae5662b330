"""The two things that a transaction writes to, behind one face: partitions and groups."""

from typing import NamedTuple, Protocol

from brokers.groups.shard import GroupShard
from brokers.log.errors import StaleProducerEpoch
from brokers.log.partition import Partition
from brokers.transactions.machine import Producer, Target
from cursor.groups.changes import GroupKey
from tierlog.records.entry import Decision


class Open(NamedTuple):
    producer: Producer
    identity: object
    """Tells this transaction from the producer's next one, which may have the same epoch."""


class Participant(Protocol):
    @property
    def target(self) -> Target: ...

    def open_transactions(self) -> list[Open]: ...

    async def mark(self, producer: Producer, commit: bool, decision: Decision | None) -> None:
        """End the producer's open transaction, if any, before the first suspension.

        It returns only after a write, which shows that this broker was still the owner.
        """


class PartitionParticipant(NamedTuple):
    partition: Partition

    @property
    def target(self) -> Target:
        topic = self.partition.topic
        return Target(topic.namespace, topic.name, topic.id, self.partition.id.number)

    def open_transactions(self) -> list[Open]:
        return [
            Open(Producer(each.producer_id, each.producer_epoch), each.first_offset)
            for each in self.partition.open_transactions()
        ]

    async def mark(self, producer: Producer, commit: bool, decision: Decision | None) -> None:
        try:
            await self.partition.append_marker(producer.id, producer.epoch, commit, decision)
        except StaleProducerEpoch:
            # A later epoch writes only once this one's transaction has ended everywhere.
            if any(each.producer.id == producer.id for each in self.open_transactions()):
                raise


class GroupParticipant(NamedTuple):
    shard: GroupShard
    key: GroupKey

    @property
    def target(self) -> Target:
        return Target(*self.key)

    def open_transactions(self) -> list[Open]:
        group = self.shard.groups.by_key.get(self.key)
        stages = group.positions.stages.items() if group else ()
        return [Open(Producer(owner, stage.producer_epoch), stage) for owner, stage in stages]

    async def mark(self, producer: Producer, commit: bool, decision: Decision | None) -> None:
        async with self.shard.log.answering():
            if group := self.shard.groups.by_key.get(self.key):
                group.positions.decide(producer.id, commit)
