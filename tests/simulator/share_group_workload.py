"""Members of a share group that accept, release, reject, renew, stall, leave and die.

Every record must end accepted or dead-lettered, and none may come again once its acceptance
or rejection is confirmed.
"""

import asyncio

from cursor.groups import share_settings as names
from cursor.subscriptions.share_acks import Verdict
from metadata.topics.coordinator_logs import GROUP_LOGS, log_of
from metadata.topics.subscriptions import cursor_log
from tests.simulator.client import Client
from tests.simulator.kafka_workload import KafkaWorkload
from tests.simulator.share_member import GROUP, ShareMember
from tests.simulator.subscriber import Subscriber
from tests.simulator.world import check
from tierlog.records.plain import Record, encode_batch

VERDICTS = (*[Verdict.ACCEPT] * 12, *[Verdict.RELEASE] * 3, Verdict.RENEW, Verdict.REJECT)


class ShareGroupWorkload(KafkaWorkload):
    def __init__(self, world):
        super().__init__(world)
        self.written, self.accept_sent, self.rejected = set(), set(), set()
        self.settled_at = {}
        self.dead_letters = None

    def targets(self):
        partitions = self.topic.partition_ids()
        coordinator = GROUP_LOGS.partition(log_of(self.topic.namespace, GROUP))
        return [*partitions, *map(cursor_log, partitions), coordinator]

    def clients(self):
        return [self._run_all()]

    async def finish(self):
        last, watcher = (
            await ShareMember(self.world, self.topic).join(),
            Subscriber(self.world, self.topic),
        )
        deadline, held = self.world.loop.now + 120, {number: {} for number in last.assigned}
        while any(getattr(each, "backlog", 1) for each in await watcher.describe()):
            check(self.world.loop.now < deadline, "no progress: the backlog stays")
            for number in last.assigned:
                await self._work(last, number, held[number], (Verdict.ACCEPT,))
        dead = {each.value for each in await Client(self.world, self.dead_letters).read_all()}
        lost = sorted(self.written - self.accept_sent - dead)
        check(self.written and not lost, f"neither accepted nor dead-lettered: {lost}")
        check(self.rejected <= dead | self.accept_sent, "a rejected record is no dead letter")

    async def _run_all(self):
        self.dead_letters = await self.world.create_topic("dead")
        await ShareMember(self.world, self.topic).configure(
            {
                names.START: "earliest",
                names.LOCK_MS: self.random.choice((1500, 30_000)),
                names.DELIVERIES_MAX: self.random.choice((3, 8)),
                names.DEAD_LETTER_TOPIC: "dead",
                names.SESSION_MS: 6000,
            }
        )
        producers = [self._produce(number) for number in range(self.partitions)]
        await asyncio.gather(*producers, *(self._supervise() for _ in range(3)))

    async def _produce(self, number):
        client, sequence = Client(self.world, self.topic, number), 0
        while not sequence or await self.pause(0.5):
            indexes = range(sequence, sequence + self.random.randint(1, 6))
            records = [Record(value=b"%d-%d" % (number, index)) for index in indexes]
            batch = encode_batch(records, producer_id=1, producer_epoch=0, base_sequence=sequence)
            self.written.update(each.value for each in records)
            await client.insist(lambda batch=batch: client.append(batch))
            sequence += len(records)

    async def _supervise(self):
        while await self.pause(0.5):
            member = await ShareMember(self.world, self.topic).join()
            held = {number: {} for number in member.assigned}
            while self.random.random() > 0.08 and await self.pause(0.15):
                number = self.random.choice(member.assigned)
                await self._work(member, number, held[number], VERDICTS)
                if self.random.random() < 0.2:
                    await member.heartbeat()
            if (end := self.random.random()) < 0.5:
                for number in member.assigned:
                    await member.acknowledge({}, number, close=True)
                await member.heartbeat(leave=True)
            if end < 0.9:  # The others hang, with their connections open.
                member.hang_up()

    async def _work(self, member, number, held, choices):
        """Gives a verdict on all that it holds, with a fetch or before one."""
        verdicts = {offset: self.random.choice(choices) for offset in held}
        judged = [(held[offset], verdict) for offset, verdict in verdicts.items()]
        self.accept_sent.update(value for value, verdict in judged if verdict is Verdict.ACCEPT)
        messages, asked_at, limit = [], self.world.loop.now, self.random.randint(1, 5)
        if verdicts and self.random.random() < 0.5:
            confirmed = await member.acknowledge(verdicts, number) == 0
        else:
            messages, confirmed = await member.fetch(number, verdicts, max_records=limit)
        for value, verdict in judged if confirmed else ():
            if verdict in (Verdict.ACCEPT, Verdict.REJECT):
                self.settled_at.setdefault(value, self.world.loop.now)
            if verdict is Verdict.REJECT:
                self.rejected.add(value)
        for offset, verdict in verdicts.items():
            if not confirmed or verdict is not Verdict.RENEW:
                del held[offset]
        check(len(messages) <= limit, "a member got more than it asked for")
        for offset, value, _ in messages:
            check(value in self.written, f"{value} was never written")
            check(self.settled_at.get(value, asked_at) >= asked_at, f"{value} comes once settled")
            held[offset] = value
