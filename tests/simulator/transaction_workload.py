"""The exactly-once loop: a group's members write each input to two partitions, with its offset.

Some transactions abort, some time out, and some belong to a zombie. Producers use either version of
transactions, and in version 2 their requests may come again during a later transaction.
"""

import itertools
from unittest.mock import patch

from kafka.protocol import producer

from brokers.protocols.kafka.codes import Code
from brokers.transactions import machine
from metadata.topics.coordinator_logs import TRANSACTION_LOGS, log_of
from tests.brokers.protocols.kafka.wire import produce_request, produced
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
STRANGER = (Code.INVALID_PRODUCER_ID_MAPPING, Code.INVALID_TXN_STATE)
FEW_EPOCHS = 4
OUTPUTS = [Leader("events", number) for number in range(PARTITIONS)]


class Writer:
    """Of transaction version 1."""

    produce_version, offsets_version, end_version = 11, 4, 4

    def __init__(self, client, name):
        self._client, self._route = client, Coordinator(name, 1)
        self._who = {"transactional_id": name}

    async def start(self, timeout_ms=TIMEOUT_MS):
        name = self._route.key
        request = producer.InitProducerIdRequest(
            transactional_id=name, transaction_timeout_ms=timeout_ms
        )
        self._become(await self._client.ask(self._route, request))

    async def write(self, leader, value):
        await self._add_partition(leader)
        await self._ask(leader, self._batch(leader, value), lambda r: produced(r).error_code)

    async def stage(self, member, number, offset):
        await self._add_group()
        kind = producer.TxnOffsetCommitRequest
        request = kind(
            version=self.offsets_version,
            generation_id=member.generation,
            topics=offsets(kind, number, offset),
            **self._who | member.identity,
        )
        await self._ask(GROUP, request, first_code)

    async def end(self, commit):
        request = producer.EndTxnRequest(version=self.end_version, committed=commit, **self._who)
        return await self._ask(self._route, request, lambda reply: reply.error_code)

    def _become(self, reply):
        self._producer = {"producer_id": reply.producer_id, "producer_epoch": reply.producer_epoch}
        self._who |= self._producer
        self._sequences = {leader: itertools.count() for leader in OUTPUTS}

    def _batch(self, leader, value):
        sequence = next(self._sequences[leader])
        batch = encode_batch(
            [Record(value=value)], base_sequence=sequence, transactional=True, **self._producer
        )
        request = produce_request(leader.topic, batch.data, leader.number, timeout_ms=3000)
        request.API_VERSION, request.transactional_id = self.produce_version, self._route.key
        return request

    async def _ask(self, route, request, code_of):
        return await self._client.ask(route, request, code_of)

    async def _add_partition(self, leader):
        fields = {**self._who, "topics": [(leader.topic, [leader.number])]}
        named = {f"v3_and_below_{name}": value for name, value in fields.items()}
        request = producer.AddPartitionsToTxnRequest(version=3, **named)
        await self._client.ask(self._route, request, _added_code)

    async def _add_group(self):
        request = producer.AddOffsetsToTxnRequest(group_id=GROUP.key, **self._who)
        await self._client.ask(self._route, request)


class NewWriter(Writer):
    """Of transaction version 2."""

    produce_version, offsets_version, end_version = 12, 5, 5

    def __init__(self, client, name):
        super().__init__(client, name)
        self._sent, self._late = [], []

    async def end(self, commit):
        reply = await super().end(commit)
        self._become(reply)
        self._late, self._sent = self._sent, []
        return reply

    async def give_up_on(self, leader, value):
        """The network holds the batch, and the producer aborts."""
        self._sent.append((leader, self._batch(leader, value)))
        await self.end(commit=False)

    async def deliver_late(self):
        """A request of the last transaction, on a connection that gives nothing away."""
        if self._late:
            route, request = self._client.world.random.choice(self._late)
            await KafkaClient(self._client.world).send(route, [request])

    async def _ask(self, route, request, code_of):
        self._sent.append((route, request))
        return await super()._ask(route, request, code_of)

    async def _add_partition(self, leader):
        pass

    async def _add_group(self):
        pass


def _added_code(reply):
    return reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code


class TransactionWorkload(GroupWorkload):
    def __init__(self, world):
        super().__init__(world)
        self._attempts = itertools.count()
        self._may_commit, self._committed = set(), set()

    async def run(self):
        with patch.object(
            machine, "EPOCH_MAX", self.random.choice((FEW_EPOCHS, machine.EPOCH_MAX))
        ):
            await super().run()

    def targets(self):
        logs = [TRANSACTION_LOGS.partition(log_of(DEFAULT_NAMESPACE, name)) for name in "ab"]
        return [*logs, GROUP_LOG, *self.topic.partition_ids()]

    def clients(self):
        return [*super().clients(), self._follow(self.random.choice(OUTPUTS))]

    async def work(self, name, member):
        writer = self.random.choice((Writer, NewWriter))(member.client, name)

        async def step(number, offset):
            value = f"{number} {offset} {next(self._attempts)}".encode()
            is_new = isinstance(writer, NewWriter)
            if is_new and self.random.random() < 0.1:
                await writer.give_up_on(self.random.choice(OUTPUTS), value)
                return False
            for leader in self.random.sample(OUTPUTS, len(OUTPUTS)):
                if is_new and self.random.random() < 0.3:
                    await writer.deliver_late()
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

        # Once its transactional id has a new producer id, a zombie is a stranger.
        strange = STRANGER if machine.EPOCH_MAX == FEW_EPOCHS else ()
        with expecting(*FENCED, *strange):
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
