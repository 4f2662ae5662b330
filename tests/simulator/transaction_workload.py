"""The exactly-once loop: a group's members write each input to two partitions, with its offset.

Some transactions abort, some time out, and some belong to a zombie.
"""

import itertools

from kafka.protocol import producer

from brokers.protocols.kafka.codes import Code
from metadata.topics.coordinator_logs import TRANSACTION_LOGS, log_of
from tests.simulator.group_workload import (
    GROUP,
    GROUP_LOG,
    PARTITIONS,
    REJOIN,
    GroupWorkload,
    Member,
    offsets,
)
from tests.simulator.kafka_client import (
    Coordinator,
    KafkaClient,
    Leader,
    Refused,
    expecting,
    first_code,
)
from tests.simulator.world import check
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.plain import Record, encode_batch

TIMEOUT_MS = 10_000
FENCED = (Code.PRODUCER_FENCED, Code.INVALID_PRODUCER_EPOCH)
OUTPUTS = [Leader("events", number) for number in range(PARTITIONS)]


class Writer:
    def __init__(self, client, name):
        self._client, self._route = client, Coordinator(name, 1)
        self._who = {"transactional_id": name}
        self._sequences = {leader: itertools.count() for leader in OUTPUTS}

    async def start(self):
        request = producer.InitProducerIdRequest(transaction_timeout_ms=TIMEOUT_MS, **self._who)
        reply = await self._client.ask(self._route, request)
        self._producer = {"producer_id": reply.producer_id, "producer_epoch": reply.producer_epoch}
        self._who |= self._producer

    async def write(self, leader, value):
        kind = producer.AddPartitionsToTxnRequest
        topic = kind.fields["v3_and_below_topics"].data_class
        fields = {**self._who, "topics": [topic(name=leader.topic, partitions=[leader.number])]}
        request = kind(**{f"v3_and_below_{name}": value for name, value in fields.items()})
        await self._client.ask(self._route, request, _added_code)
        sequence = next(self._sequences[leader])
        batch = encode_batch(
            [Record(value=value)], base_sequence=sequence, transactional=True, **self._producer
        )
        await self._client.produce(leader, batch)

    async def stage(self, member, number, offset):
        request = producer.AddOffsetsToTxnRequest(group_id=GROUP.key, **self._who)
        await self._client.ask(self._route, request)
        kind = producer.TxnOffsetCommitRequest
        topics = offsets(kind, number, offset)
        request = kind(
            generation_id=member.generation, topics=topics, **self._who | member.identity
        )
        await self._client.ask(GROUP, request, first_code)

    async def end(self, commit):
        await self._client.ask(self._route, producer.EndTxnRequest(committed=commit, **self._who))


def _added_code(reply):
    return reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code


class TransactionWorkload(GroupWorkload):
    def __init__(self, world):
        super().__init__(world)
        self._attempts = itertools.count()
        self._may_commit, self._committed = set(), set()

    def targets(self):
        logs = [TRANSACTION_LOGS.partition(log_of(DEFAULT_NAMESPACE, name)) for name in "ab"]
        return [*logs, GROUP_LOG, *self.topic.partition_ids()]

    def clients(self):
        return [*super().clients(), self._follow(self.random.choice(OUTPUTS))]

    async def work(self, name, member):
        writer = Writer(member.client, name)

        async def step(number, offset):
            value = f"{number} {offset} {next(self._attempts)}".encode()
            for leader in self.random.sample(OUTPUTS, len(OUTPUTS)):
                await writer.write(leader, value)
            try:
                await writer.stage(member, number, offset)
            except Refused as refusal:
                if refusal.code in REJOIN:
                    await writer.end(commit=False)
                raise
            await self.pause(self.random.choices((0, 0.5, TIMEOUT_MS / 1000), (30, 10, 1))[0])
            if commit := self.random.random() < 0.8:
                self._may_commit.add(value)
            await writer.end(commit)
            if commit:
                self._committed.add(value)
                self.acknowledged[number] = max(self.acknowledged[number], offset)
            return commit

        with expecting(*FENCED):
            await writer.start()
            await self.consume(member, step)

    async def finish(self):
        outputs = [[*(await self.read_both_tiers(each.number)).values()] for each in OUTPUTS]
        values = outputs[0]
        check(sorted(values) == sorted(outputs[1]), "a transaction is in only one partition")
        check(self._committed <= {*values}, "a committed transaction is missing")
        check({*values} <= self._may_commit, "an aborted transaction is in the log")
        for number in range(PARTITIONS):
            inputs = [int(v.split()[1]) for v in values if int(v.split()[0]) == number]
            position = await self.position(Member(self.world), number)
            expected = list(range(1, position + 1))
            check(inputs == expected, f"partition {number} is at {position}, and gave {inputs}")

    async def _follow(self, leader):
        """Whatever `read_committed` delivers once must stay committed."""
        client, offset = KafkaClient(self.world), 0
        while await self.pause(0.5):
            if self.random.random() < 0.1:
                offset = self.random.randint(0, offset)
            records, offset = await client.read_committed(
                leader, offset, self.random.choice((1, 1 << 20))
            )
            for record in records:
                check(record.value in self._may_commit, f"{record.value} is seen uncommitted")
                self._committed.add(record.value)
