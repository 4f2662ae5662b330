"""The counting group again, with members of both protocols. So it keeps changing its own."""

from unittest.mock import patch

from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.consumer_group_heartbeat import ConsumerGroupHeartbeatRequest
from cursor.groups.settings import GROUP_SETTINGS, SESSION_TIMEOUT
from tests.cursor.groups.flock import assignment_of, classic_profile, slots_in
from tests.simulator.group_workload import GROUP, SESSION_MS, GroupWorkload, Member
from tests.simulator.kafka_client import expecting

FENCED = (Code.UNKNOWN_MEMBER_ID, Code.FENCED_MEMBER_EPOCH, Code.UNRELEASED_INSTANCE_ID)


class ClassicConsumer(Member):
    protocol_type = "consumer"
    metadata = classic_profile(topics=("events",)).protocols[0][1]

    def encode(self, numbers):
        return assignment_of({("events", number) for number in numbers})

    def decode(self, assignment):
        return sorted(number for _, number in slots_in(assignment))


class ModernConsumer(Member):
    topic_id = None

    async def beat(self, numbers, subscription):
        """Returns the partitions that it should have."""
        kind = ConsumerGroupHeartbeatRequest
        owned = [kind.TopicPartitions(topic_id=self.topic_id, partitions=sorted(numbers))]
        request = self.request(
            self.generation,
            rebalance_timeout_ms=SESSION_MS // 2,
            topic_partitions=owned if numbers else [],
            **subscription,
        )
        reply = await self.client.ask(GROUP, request)
        self.generation, wanted = reply.member_epoch, set()
        for topic in reply.assignment.topic_partitions:
            self.topic_id, wanted = topic.topic_id, set(topic.partitions)
        return wanted

    async def leave(self):
        await self.client.send(GROUP, [self.request(-2 if self.instance_id else -1)])

    def request(self, epoch, **fields):
        return ConsumerGroupHeartbeatRequest(
            group_id=GROUP.key,
            member_id=self.id,
            member_epoch=epoch,
            instance_id=self.instance_id,
            **fields,
        )


class ConsumerGroupWorkload(GroupWorkload):
    @classmethod
    async def scenario(cls, world):
        short = GROUP_SETTINGS[SESSION_TIMEOUT]._replace(default=SESSION_MS)
        with patch.dict(GROUP_SETTINGS, {SESSION_TIMEOUT: short}):
            await super().scenario(world)

    async def _live(self, name, static):
        modern = self.random.random() < 0.7
        member = (ModernConsumer if modern else ClassicConsumer)(
            self.world, name if static else None
        )
        with expecting(Code.FENCED_INSTANCE_ID):
            await (self._follow(name, member) if modern else self.work(name, member))
        if (modern or not static) and self.random.random() < 0.7:
            await member.leave()

    async def _follow(self, name, member):
        member.id = f"{name}-{self.random.getrandbits(32)}"
        subscription = self.random.choice(
            ({"subscribed_topic_names": ["events"]}, {"subscribed_topic_regex": "ev.*"})
        )
        while await self.pause(0.3):
            member.generation, positions = 0, {}
            with expecting(*FENCED):
                while await self.pause(0.3):
                    if self.random.random() < 0.02:
                        return
                    wanted = await member.beat(positions, subscription)
                    for number in sorted(wanted - positions.keys()):
                        positions[number] = await self.position(member, number)
                    if self.random.random() < 0.02:
                        await self.pause(SESSION_MS / 1000)
                    # It also commits once more for those that it is giving up.
                    for number, offset in positions.items():
                        self.sent[number] = max(self.sent[number], offset + 1)
                        await member.commit(number, offset + 1)
                        self.acknowledge(number, offset + 1)
                    positions = {number: positions[number] + 1 for number in sorted(wanted)}
