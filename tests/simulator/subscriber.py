"""A consumer that calls a broker's subscriptions as the HTTP routes do, and retries as the client
does."""

import asyncio

from brokers.access.caller import Anyone
from brokers.subscriptions.ids import message_id, parse_ids
from tests.simulator.client import Client
from tierlog.api.subscriptions import Redrive, Subscribe
from tierlog.errors import OutcomeUnknown, Unavailable


class Subscriber:
    def __init__(self, world, topic, subscription="workers", name=None, broker=None):
        self.world = world
        self.topic = topic
        self.subscription = subscription
        self.name = name or f"consumer-{world.random.getrandbits(32):x}"
        self.client = Client(world, topic, broker=broker)
        self.epoch = 1
        self.asked_at = 0
        """When the latest request for messages was sent."""

    @classmethod
    async def attached(cls, world, topic, subscription="workers", **settings):
        subscriber = cls(world, topic, subscription)
        await subscriber.ensure(**{"start": "earliest", **settings})
        await subscriber.attach()
        return subscriber

    async def ensure(self, **settings):
        wanted = Subscribe(**settings)
        return await self.client.insist(
            lambda: self._on_broker(
                lambda b, topic: b.subscriptions.ensure(topic, self.subscription, wanted, Anyone())
            )
        )

    async def attach(self):
        await self.insist(lambda b, *where: self.consumer(b, *where).attach())

    async def detach(self):
        await self.insist(lambda b, *where: self.consumer(b, *where).detach())

    async def heartbeat(self):
        await self.once(lambda b, *where: self.consumer(b, *where).heartbeat())

    async def receive(self, limit=100, wait=0.5, lose_reply=False):
        async def attempt():
            nonlocal lose_reply
            epoch, self.asked_at = self.epoch, self.world.loop.now
            try:
                got = await self._poll(epoch, limit, wait)
                if lose_reply:
                    lose_reply = False
                    raise OutcomeUnknown("the reply was lost")
            except OutcomeUnknown:
                self.epoch += 1
                raise
            return got

        return await self.client.insist(attempt)

    async def receive_in_epoch_0(self, limit):
        """As a consumer that knows nothing of epochs. A failure is an empty reply to it."""
        try:
            return await self._poll(0, limit, 0.3)
        except (OutcomeUnknown, Unavailable):
            self.client.move_on()
            return []

    async def drain(self, limit=1000):
        got = []
        while more := await self.receive(limit):
            got += more
        return got

    async def ack(self, *messages, cumulative=False):
        ids = parse_ids(map(message_id, messages))
        await self.insist(lambda b, *where: self.consumer(b, *where).ack(ids, cumulative))

    async def nack(self, *messages, delay_ms=None, reason=""):
        ids = parse_ids(map(message_id, messages))
        await self.insist(lambda b, *where: self.consumer(b, *where).nack(ids, delay_ms, reason))

    async def release(self, *messages, delay_ms=0):
        ids = parse_ids(map(message_id, messages))
        await self.insist(lambda b, *where: self.consumer(b, *where).release(ids, delay_ms))

    async def extend(self, *messages, hold_ms=None):
        """Returns those that are lost."""
        ids = [message_id(each) for each in messages]
        lost = await self.insist(lambda b, *where: self.consumer(b, *where).extend(ids, hold_ms))
        return [each for each in messages if message_id(each) in lost]

    async def redrive_step(self, **wanted):
        asked = Redrive(**wanted)
        return await self.insist(lambda b, *where: b.core.redrives.step(Anyone(), *where, asked))

    async def redrive(self):
        """Returns how many were sent, and how many passed over."""
        steps = [await self.redrive_step()]
        while steps[-1].more:
            steps.append(await self.redrive_step(until=steps[-1].until))
        return sum(each.sent for each in steps), sum(each.skipped for each in steps)

    async def seek(self, offset=None, time_ms=None):
        numbers = range(self.topic.partitions)
        return await self.insist(
            lambda b, *where: b.subscriptions.seek(*where, numbers, offset, time_ms)
        )

    async def describe(self):
        return await self.insist(lambda b, *where: b.subscriptions.describe(*where))

    async def delete(self):
        await self.insist(lambda b, *where: b.subscriptions.delete(*where))

    async def insist(self, work):
        return await self.client.insist(lambda: self.once(work))

    async def once(self, work, wait=0):
        async def found(broker, topic):
            definition = await broker.subscriptions.definitions.find(topic, self.subscription)
            return await work(broker, topic, definition)

        return await self._on_broker(found, wait)

    def consumer(self, broker, topic, definition):
        return broker.core.consumer(Anyone(), topic, definition, self.name)

    async def _poll(self, epoch, limit, wait):
        async def receive(broker, *where):
            with broker.budget.for_read("") as memory:
                return await self.consumer(broker, *where).receive(memory, epoch, limit, wait)

        return await self.once(receive, wait)

    async def _on_broker(self, work, wait=0):
        machine = self.client.broker
        if (broker := machine.server) is None:
            raise Unavailable(f"{machine.host} is down")

        async def request():
            topic = await broker.topics.find(self.topic.namespace, self.topic.name)
            return await work(broker, topic)

        task = machine.call(request())
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        # A frozen or dead process runs no callback, so the task cannot be awaited.
        deadline, pause = self.world.loop.now + wait + 10, 0.001
        while not task.done() and machine.server is broker and self.world.loop.now < deadline:
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.1)
        if not task.done() or task.cancelled():
            raise OutcomeUnknown(f"no reply from {machine.host}")
        return task.result()
