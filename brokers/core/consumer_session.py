"""A consumer on a connection that lasts: messages are pushed to it as far as it gives credit."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine

from brokers.core.consumer import Consumer
from brokers.listeners.connections import Listening
from brokers.memory.pool import Reservation
from brokers.subscriptions.calls import POLL_SECONDS_MAX, Delivery
from tierlog.api.messages import RECORDS_PER_REQUEST_MAX
from tierlog.errors import OutcomeUnknown, TierlogError, Unavailable

ANSWERS_OWED_MAX = 64
_RETRY_SECONDS = 0.1
_CONFIRM_SECONDS = 1

Send = Callable[[list[Delivery]], Awaitable[None]]


class ConsumerSession:
    """`requests` names the account of what the client sends. `reading` is for its messages."""

    def __init__(
        self, listening: Listening, consumer: Consumer, requests: Reservation, reading: Reservation
    ) -> None:
        self.beat_seconds = consumer.definition.settings.consumer_timeout_ms / 4000
        self._listening = listening
        self._consumer = consumer
        self._account = requests.account
        self._reading = reading
        self._epoch = 1
        self._credit = 0
        self._credited = asyncio.Event()
        self._answers: set[asyncio.Future[None]] = set()

    def grant(self, count: int) -> None:
        self._credit += count
        self._credited.set()

    async def answer(
        self, work: Callable[[], Coroutine[None, None, None]], size_bytes: int
    ) -> None:
        """Start an acknowledgement and its reply. Returns when the client may be read further."""
        if len(self._answers) >= ANSWERS_OWED_MAX:
            await asyncio.wait(self._answers, return_when=asyncio.FIRST_COMPLETED)
        budget = self._listening.budget
        memory, answer = Reservation(budget, self._account), self._listening.tasks.attempt(work())
        memory.add(size_bytes)

        def answered(_: object) -> None:
            memory.release()
            self._answers.remove(answer)

        self._answers.add(answer)
        answer.add_done_callback(answered)
        if budget.room_bytes(self._account) < 0:
            await asyncio.wait(self._answers)

    async def run(self, listen: Callable[[], Awaitable[None]], send: Send) -> None:
        """Until `listen` returns, or something fails."""
        loops = (listen(), self._deliver(send), *self._chores())
        tasks = [asyncio.ensure_future(loop) for loop in loops]
        try:
            await next(iter(asyncio.as_completed(tasks)))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def close(self, failed: bool) -> None:
        # An acknowledgement that came before the end must not count as a failure.
        await asyncio.gather(*self._answers, return_exceptions=True)
        with contextlib.suppress(TierlogError):
            await self._leave(failed)

    async def _leave(self, failed: bool) -> None:
        await self._consumer.detach(failed)

    def _chores(self) -> list[Awaitable[None]]:
        return [self._beat(), self._confirm()]

    def _recover(self, error: Unavailable | OutcomeUnknown) -> None:
        self._epoch += isinstance(error, OutcomeUnknown)

    async def _deliver(self, send: Send) -> None:
        consumer, memory = self._consumer, self._reading
        while await self._credited.wait():
            limit = min(self._credit, RECORDS_PER_REQUEST_MAX)
            try:
                await consumer.refresh()
                deliveries = await consumer.receive(memory, self._epoch, limit, POLL_SECONDS_MAX)
            except (Unavailable, OutcomeUnknown) as error:
                self._recover(error)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            self._credit -= len(deliveries)
            if not self._credit:
                self._credited.clear()
            if deliveries:
                await send(deliveries)
                deliveries.clear()

    async def _beat(self) -> None:
        while self._listening.ready():
            await asyncio.sleep(self.beat_seconds)
            with contextlib.suppress(Unavailable, OutcomeUnknown):
                await self._consumer.refresh()
                await self._consumer.heartbeat()
        raise Unavailable("the broker is stopping")

    async def _confirm(self) -> None:
        while True:
            await asyncio.sleep(_CONFIRM_SECONDS)
            self._consumer.confirm()
