"""Consumers of one subscription that come, go, vanish, lose replies and reject messages.

Every message must end acknowledged or dead-lettered, none may come again once its acknowledgement
is confirmed, and none may overtake an earlier one of its key. In some runs all of them prefetch,
and then a message fails no more often than it was tried.

Consumers also extend their holds, release messages, and say why one has failed. In half
of the runs an operator redrives dead letters meanwhile. Every run ends with a whole redrive: then
each message must have been acknowledged, and none came back more often than it has letters.
"""

import asyncio
import contextlib
from collections import Counter, defaultdict

from cursor.subscriptions.errors import StaleEpoch, SubscriptionBusy
from metadata.topics.subscriptions import cursor_log
from tests.simulator.client import Client
from tests.simulator.kafka_workload import KafkaWorkload
from tests.simulator.prefetching_subscriber import PrefetchingSubscriber
from tests.simulator.subscriber import Subscriber
from tests.simulator.world import check
from tierlog.records.plain import Record, encode_batch

KEYS = 4
TYPES = ("key_shared", "key_shared", "key_shared", "shared", "failover", "exclusive")


class SubscriptionWorkload(KafkaWorkload):
    def __init__(self, world):
        super().__init__(world)
        self.type = self.random.choice(TYPES)
        self.prefetch = self.random.random() < 0.35
        self.tries = Counter()
        self.by_key = defaultdict(list)
        """Each key's values, in the order of the log."""
        self.ack_sent, self.confirmed_at = set(), {}
        self.overtaken = {}
        """Only a dead letter may be."""
        self.dead_letters = None
        self.repaired = False
        """From then on, poison is handled like any other message."""
        self.stays = Counter()
        """How often each message has surely been redriven."""
        self.redriven_confirmed_at = {}

    def targets(self):
        partitions = self.topic.partition_ids()
        return [*partitions, *map(cursor_log, partitions)]

    def clients(self):
        return [self._run_all()]

    async def finish(self):
        last = self._new_consumer()
        await self._work_off(last)
        dead = {each.value for each in await Client(self.world, self.dead_letters).read_all()}
        written = {value for values in self.by_key.values() for value in values}
        lost = sorted(written - self.ack_sent - dead)
        check(written and not lost, f"neither acknowledged nor dead-lettered: {lost}")
        for earlier, later in self.overtaken.items():
            check(earlier in dead, f"{later} overtook {earlier}")
        await self._redrive_all(last, written)

    async def _redrive_all(self, last, written):
        self.repaired = True
        await last.redrive()
        await self._work_off(last)
        lost = sorted(written - self.ack_sent)
        check(not lost, f"a redrive has not brought back: {lost}")
        letters = await Client(self.world, self.dead_letters).read_all()
        for letter in letters:
            self._check_reason(letter.value, dict(letter.headers)["dead-letter-reason"].decode())
        counts = Counter(each.value for each in letters)
        for value, times in self.stays.items():
            check(times <= counts[value], f"{value} came back more often than it has letters")
        check(await last.redrive() == (0, 0), "a repeated redrive has found letters")
        for number in range(self.partitions):
            values = [
                each.value for each in await Client(self.world, self.topic, number).read_all()
            ]
            check(len(set(values)) == len(values), "the topic has a record twice")

    async def _work_off(self, last):
        deadline = self.world.loop.now + 120
        while any(getattr(each, "backlog", 1) for each in await last.describe()):
            check(self.world.loop.now < deadline, "no progress: the backlog stays")
            with contextlib.suppress(SubscriptionBusy):
                await self._handle(last, {}, faithful=True)
            await asyncio.sleep(0.2)

    async def _run_all(self):
        self.dead_letters = await self.world.create_topic("dead")
        await Subscriber(self.world, self.topic).ensure(
            start="earliest",
            type=self.type,
            ack_timeout_ms=self.random.choice((2000, 60_000)),
            consumer_timeout_ms=3000,
            backoff_ms=self.random.choice((0, 100)),
            max_deliveries=self.random.choice((2, 4, 8)),
            dead_letter_topic="dead",
        )
        producers = [self._produce(number) for number in range(self.partitions)]
        operators = [self._redrive() for _ in range(self.random.choice((0, 0, 1, 2)))]
        await asyncio.gather(*producers, *operators, *(self._supervise() for _ in range(3)))

    async def _redrive(self):
        """It is interrupted after each step."""
        operator = Subscriber(self.world, self.topic)
        while await self.pause(0.7):
            await operator.redrive_step(limit=self.random.choice((1, 2, None)))

    async def _produce(self, number):
        client, sequence = Client(self.world, self.topic, number), 0
        while await self.pause(0.5):
            records = []
            for index in range(sequence, sequence + self.random.randint(1, 4)):
                key = b"%d-%d" % (number, self.random.randrange(KEYS))
                mark = b"poison" if self.random.random() < 0.05 else b"good"
                records.append(Record(key, b"%b %d %b" % (key, index, mark)))
                self.by_key[key].append(records[-1].value)
            batch = encode_batch(records, producer_id=1, producer_epoch=0, base_sequence=sequence)
            await client.insist(lambda batch=batch: client.append(batch))
            sequence += len(records)

    async def _supervise(self):
        while await self.pause(0.7):
            consumer, held = self._new_consumer(), {}
            careless = self.type in ("exclusive", "failover") and self.random.random() < 0.5
            skim = self._skim_prefetched if self.prefetch else self._skim
            with contextlib.suppress(SubscriptionBusy, StaleEpoch):
                await consumer.attach()
                while self.random.random() > 0.12 and await self.pause(0.2):
                    await (skim if careless else self._handle)(consumer, held)
                if self.prefetch:
                    await consumer.hang_up()
                if self.random.random() < 0.7:
                    await consumer.detach()

    def _new_consumer(self):
        return (PrefetchingSubscriber if self.prefetch else Subscriber)(self.world, self.topic)

    async def _skim(self, consumer, held):
        """It loses replies and never says so, and acknowledges cumulatively."""
        messages = await consumer.receive_in_epoch_0(self.random.randint(1, 3))
        if messages and self.random.random() < 0.6:
            self.ack_sent.update(each.value for each in messages if not each.redriven)
            last = {each.partition: each for each in messages}
            self.ack_sent.update(each.value for each in last.values())
            await consumer.ack(*last.values(), cumulative=True)

    async def _skim_prefetched(self, consumer, held):
        """It loses what it has prefetched, and acknowledges cumulatively what it has got."""
        random = self.random
        messages = await consumer.receive(random.randint(1, 3), lose_reply=random.random() < 0.3)
        self.tries.update(each.value for each in messages)
        held.update((each.value, each) for each in messages)
        if messages and random.random() < 0.6:
            last = messages[-1]
            covered = (
                value
                for value, each in held.items()
                if each.partition == last.partition
                and each.offset <= last.offset
                and not each.redriven
            )
            self.ack_sent.update((last.value, *covered))
            await consumer.ack(last, cumulative=True)

    async def _handle(self, consumer, held, faithful=False):
        random, epoch, limit = self.random, consumer.epoch, self.random.randint(1, 6)
        messages = await consumer.receive(limit, lose_reply=not faithful and random.random() < 0.1)
        check(len(messages) <= limit, "a consumer got more than it asked for")
        if consumer.epoch != epoch and not self.prefetch:
            held.clear()
        for message in messages:
            self._check(message, consumer, held)
            held[message.value] = message
        done = [each for each in held.values() if faithful or random.random() < 0.6]
        good = [each for each in done if b"good" in each.value and random.random() < 0.9]
        good = done if self.repaired else good
        if good:
            self.ack_sent.update(each.value for each in good)
            await consumer.ack(*good)
            for each in good:
                self._confirmed(each)
        if (bad := [each for each in done if each not in good]) and random.random() < 0.25:
            await consumer.release(*bad, delay_ms=random.choice((0, 100)))
        elif bad:
            await consumer.nack(*bad, reason=b"; ".join(each.value for each in bad).decode())
        for each in done:
            del held[each.value]
        if held and random.random() < 0.3:
            await consumer.extend(*held.values(), hold_ms=random.choice((None, 500, 4000)))

    def _confirmed(self, message):
        if not message.redriven:
            self.confirmed_at.setdefault(message.value, self.world.loop.now)
        else:
            self.redriven_confirmed_at.setdefault(message.value, self.world.loop.now)

    def _check_reason(self, value, reason):
        check(value.decode() in reason or reason.startswith("it"), f"{value} failed for {reason!r}")

    def _check(self, message, consumer, held):
        value, asked_at = message.value, consumer.asked_at
        if not message.redriven:
            confirmed_at = self.confirmed_at.get(value, asked_at)
            check(confirmed_at >= asked_at, f"{value} comes after its acknowledgement")
        elif self.redriven_confirmed_at.get(value, asked_at) < asked_at:
            del self.redriven_confirmed_at[value]
            self.stays[value] += 1
        else:
            self.stays[value] = self.stays[value] or 1
        if message.count > 1:
            self._check_reason(value, message.reason)
        self.tries[message.value] += 1
        counted = not self.prefetch or message.count <= self.tries[message.value]
        check(counted, f"{message.value} has failed more often than it was tried")
        values = self.by_key[message.key]
        for earlier in (
            values[: values.index(message.value)]
            if self.type != "shared" and not message.redriven
            else ()
        ):
            if earlier not in held and earlier not in self.ack_sent:
                self.overtaken[earlier] = message.value
