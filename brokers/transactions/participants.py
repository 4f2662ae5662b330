"""The two things that a transaction writes to, behind one face: partitions and groups."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from brokers.broker import Broker
from brokers.groups.shard import GroupShard
from brokers.log.errors import StaleProducerEpoch
from brokers.log.partition import Partition
from brokers.transactions.machine import Producer, Target
from cursor.groups.changes import CommittedOffset, GroupKey
from metadata.topics.topic import Topic, UnknownTopic, load_topic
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


async def live_topic(broker: Broker, namespace: str, name: str, topic_id: str) -> Topic | None:
    """None only if the topic is surely deleted: this broker's own view of the topics may lag."""
    topic = broker.topics.get(namespace, name)
    if topic is None or topic.id != topic_id:
        try:
            topic = (await load_topic(broker.store, namespace, name)).topic
        except UnknownTopic:
            return None
    return topic if topic.id == topic_id else None


async def of_live_topics(
    broker: Broker, namespace: str, positions: Sequence[CommittedOffset]
) -> list[CommittedOffset]:
    """Positions in a deleted topic are hidden and not removed, since it may be brought back."""
    topics = dict.fromkeys((each.topic, each.topic_id) for each in positions)
    live = {key for key in topics if await live_topic(broker, namespace, *key)}
    return [each for each in positions if (each.topic, each.topic_id) in live]
