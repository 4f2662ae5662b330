"""A group whose members come and go. Each counts its partitions up by committing one more.

So a count that is acknowledged twice shows a lost commit, or two members with one partition.
"""

import asyncio
from collections import Counter

from kafka.protocol import consumer

from brokers.protocols.kafka.codes import Code
from metadata.topics.coordinator_logs import GROUP_LOGS, log_of
from tests.simulator.kafka_client import Coordinator, KafkaClient, Refused, expecting, first_code
from tests.simulator.kafka_workload import KafkaWorkload
from tests.simulator.world import check
from tierlog.names import DEFAULT_NAMESPACE

GROUP = Coordinator("readers", 0)
GROUP_LOG = GROUP_LOGS.partition(log_of(DEFAULT_NAMESPACE, GROUP.key))
PARTITIONS = 2
SESSION_MS = 6000
REJOIN = (Code.REBALANCE_IN_PROGRESS, Code.ILLEGAL_GENERATION, Code.UNKNOWN_MEMBER_ID)


class Member:
    protocol_type, metadata = "counter", b""
    encode, decode = bytes, list
    """Between partition numbers and an assignment."""

    def __init__(self, world, instance_id=None):
        self.client = KafkaClient(world)
        self.id, self.generation, self.instance_id = "", -1, instance_id

    @property
    def identity(self):
        return {"group_id": GROUP.key, "member_id": self.id, "group_instance_id": self.instance_id}

    async def join(self):
        """Returns its partitions."""
        while True:
            try:
                return await self._join_and_sync()
            except Refused as refusal:
                if refusal.code == Code.MEMBER_ID_REQUIRED:
                    self.id = refusal.reply.member_id
                elif refusal.code == Code.UNKNOWN_MEMBER_ID:
                    self.id = ""
                elif refusal.code not in REJOIN:
                    raise

    async def heartbeat(self):
        request = consumer.HeartbeatRequest(generation_id=self.generation, **self.identity)
        await self.client.ask(GROUP, request)

    async def leave(self):
        kind = consumer.LeaveGroupRequest
        me = kind.MemberIdentity(member_id=self.id, group_instance_id=self.instance_id)
        await self.client.send(GROUP, [kind(group_id=GROUP.key, members=[me])])

    async def commit(self, number, offset):
        kind = consumer.OffsetCommitRequest
        topics = offsets(kind, number, offset)
        request = kind(
            generation_id_or_member_epoch=self.generation, topics=topics, **self.identity
        )
        await self.client.ask(GROUP, request, first_code)

    async def position(self, number):
        kind = consumer.OffsetFetchRequest
        topics = [kind.OffsetFetchRequestTopic(name="events", partition_indexes=[number])]
        request = kind(group_id=GROUP.key, topics=topics, require_stable=True)
        reply = await self.client.ask(GROUP, request, first_code)
        return max(0, reply.topics[0].partitions[0].committed_offset)

    async def _join_and_sync(self):
        join, sync = consumer.JoinGroupRequest, consumer.SyncGroupRequest
        request = join(
            session_timeout_ms=SESSION_MS,
            rebalance_timeout_ms=SESSION_MS // 2,
            protocol_type=self.protocol_type,
            protocols=[join.JoinGroupRequestProtocol(name="deal", metadata=self.metadata)],
            **self.identity,
        )
        joined = await self.client.ask(GROUP, request, seconds=8)
        self.id, self.generation = joined.member_id, joined.generation_id
        peers = self.client.world.random.sample(joined.members, len(joined.members))
        assignments = [
            sync.SyncGroupRequestAssignment(
                member_id=peer.member_id,
                assignment=self.encode(range(index, PARTITIONS, len(peers))),
            )
            for index, peer in enumerate(peers)
        ]
        request = sync(generation_id=self.generation, assignments=assignments, **self.identity)
        return self.decode((await self.client.ask(GROUP, request)).assignment)


def offsets(kind, number, offset):
    topic = kind.fields["topics"].data_class
    place = topic.fields["partitions"].data_class(partition_index=number, committed_offset=offset)
    return [topic(name="events", partitions=[place])]


class GroupWorkload(KafkaWorkload):
    partitions = PARTITIONS

    def __init__(self, world):
        super().__init__(world)
        self.sent, self.acknowledged = Counter(), Counter()

    def targets(self):
        return [GROUP_LOG]

    def clients(self):
        names = ["a", "b", "c"][: self.random.randint(1, 3)]
        return [self._supervise(name, self.random.random() < 0.4) for name in names]

    async def recover(self):
        before = self.acknowledged.copy()
        await self.world.until(
            lambda: len(self.acknowledged - before) == PARTITIONS, "a commit in each partition"
        )

    async def finish(self):
        for number in range(PARTITIONS):
            await self.position(Member(self.world), number)

    async def position(self, member, number):
        least = self.acknowledged[number]
        found = await member.position(number)
        most = self.sent[number]
        check(least <= found <= most, f"partition {number} is at {found}, not {least} to {most}")
        return found

    def acknowledge(self, number, offset):
        check(offset > self.acknowledged[number], f"partition {number} reaches {offset} twice")
        self.acknowledged[number] = offset

    async def work(self, name, member):
        """One life of a process."""

        async def step(number, offset):
            await member.commit(number, offset)
            self.acknowledge(number, offset)
            return True

        await self.consume(member, step)

    async def consume(self, member, step):
        """`step` tries to commit a partition's next offset, and returns whether it did."""
        while not self.stopping:
            with expecting(*REJOIN):
                positions = {n: await self.position(member, n) for n in await member.join()}
                while await self.pause(0.3):
                    if self.random.random() < 0.01:
                        return
                    if self.random.random() < 0.02:
                        await self.pause(SESSION_MS / 1000)
                    for number, offset in positions.items():
                        self.sent[number] = max(self.sent[number], offset + 1)
                        positions[number] += await step(number, offset + 1)
                    await member.heartbeat()

    async def _supervise(self, name, static):
        """A process that only seems dead gets a successor too, and runs on as a zombie."""
        lives = []
        while not self.stopping:
            lives.append(self.world.spawn(self._live(name, static)))
            await asyncio.wait(lives[-1:], timeout=self.random.uniform(5, 60))
        await asyncio.wait(lives)

    async def _live(self, name, static):
        member = Member(self.world, name if static else None)
        with expecting(Code.FENCED_INSTANCE_ID):
            await self.work(name, member)
        if not static and self.random.random() < 0.7:
            await member.leave()
