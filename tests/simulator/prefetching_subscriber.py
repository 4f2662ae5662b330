"""A consumer with a session on a broker, which keeps to the rules of the client's prefetching."""

import asyncio
import contextlib

from brokers.core.prefetch_session import PrefetchSession
from brokers.subscriptions.ids import message_id
from tests.simulator.subscriber import Subscriber
from tierlog.errors import TierlogError


async def _until(condition, seconds):
    """A frozen or dead process runs no callback, so nothing there can be awaited."""
    for _ in range(round(seconds / 0.05)):
        if not condition():
            await asyncio.sleep(0.05)


class _Socket:
    def __init__(self):
        self.credit, self.tried, self.acks, self.closed = 0, [], [], False
        """What the session has yet to read."""
        self.ready = []
        self.asked_at = []
        """When each message that is ready, or still to come, was given its credit."""
        self.serving = None

    async def serve(self, broker, consumer, epoch):
        async def listen():
            while self.tried or self.acks or not self.closed:
                credit, tried, acks = self.credit, self.tried, self.acks
                self.credit, self.tried, self.acks = 0, [], []
                await session.note(map(message_id, tried), map(message_id, acks), (), 0)
                if credit:
                    session.grant(credit)
                await asyncio.sleep(0.03)

        async def send(deliveries):
            self.ready += deliveries

        with broker.budget.for_read("") as memory:
            session = PrefetchSession(broker.core.listening, consumer, memory, memory, epoch)
            await consumer.attach()
            try:
                await session.run(listen, send)
            finally:
                await session.close(failed=False)


class PrefetchingSubscriber(Subscriber):
    def __init__(self, world, topic):
        super().__init__(world, topic)
        self._count = world.random.randint(1, 12)
        self._socket = None

    async def receive(self, limit, wait=0.5, lose_reply=False):
        if self._socket and (lose_reply or self._socket.serving.done()):
            self._socket.closed, self._socket = True, None
        socket = self._socket = self._socket or await self.insist(self._open)
        credit = max(0, max(limit, self._count) - len(socket.asked_at))
        socket.credit += credit
        socket.asked_at += [self.world.loop.now] * credit
        await _until(lambda: socket.ready, wait)
        taken, self.asked_at = socket.ready[:limit], socket.asked_at[0]
        del socket.ready[:limit], socket.asked_at[: len(taken)]
        socket.tried += taken
        if not taken and self.world.random.random() < 0.2:  # Its broker may be frozen.
            await self.hang_up()
            self.client.move_on()
        return taken

    async def ack(self, *messages, cumulative=False):
        """Like the client, it repeats as a request what the socket has not confirmed."""
        if self._socket and not cumulative:
            self._socket.acks += messages
            await asyncio.sleep(self.world.random.choice((0, 0.1)))
        await super().ack(*messages, cumulative=cumulative)

    async def nack(self, *messages, **options):
        await self.hang_up()
        await super().nack(*messages, **options)

    async def release(self, *messages, **options):
        await self.hang_up()
        await super().release(*messages, **options)

    async def hang_up(self):
        socket, self._socket = self._socket, None
        if socket:
            socket.closed = True
            await _until(socket.serving.done, 1)

    async def _open(self, broker, *where):
        async def serve():
            with contextlib.suppress(TierlogError):
                await socket.serve(broker, self.consumer(broker, *where), epoch)

        epoch = self.epoch = self.epoch + 1
        socket = _Socket()
        socket.serving = broker.tasks.spawn(serve())
        return socket
