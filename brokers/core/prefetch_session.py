"""The session of a consumer that takes messages before its program asks for them.

The client names the consumer and the epoch, and the consumer outlives the session. The client tells
which messages its program has got. Only those can fail, and the others come again in a new epoch.

What it tells, acknowledgements too, goes to the owners in rounds, unless it asks for an answer.
"""

import asyncio
from collections.abc import Awaitable, Iterable

from brokers.core.consumer import Consumer
from brokers.core.consumer_session import ConsumerSession
from brokers.listeners.connections import Listening
from brokers.memory.pool import Reservation
from brokers.subscriptions.ids import parse_ids
from tierlog.api.errors import Throttled
from tierlog.errors import OutcomeUnknown, TierlogError, Unavailable

_ROUND_SECONDS = 0.05
_NOTED_BYTES_MAX = 1 << 20


class PrefetchSession(ConsumerSession):
    def __init__(
        self,
        listening: Listening,
        consumer: Consumer,
        requests: Reservation,
        reading: Reservation,
        epoch: int,
    ) -> None:
        super().__init__(listening, consumer, requests, reading)
        consumer.start_prefetching()
        self._epoch = epoch
        self._memory = requests
        self._tried: set[str] = set()
        self._acks: list[str] = []
        self._cumulative_acks: list[str] = []
        self._noted = asyncio.Event()
        self._reporting = asyncio.Lock()
        self._failure: TierlogError | None = None

    async def note(
        self, tried: Iterable[str], acks: Iterable[str], cumulative: Iterable[str], size_bytes: int
    ) -> None:
        """Returns when the client may be read further."""
        self._tried.update(tried)
        self._acks += acks
        self._cumulative_acks += cumulative
        self._noted.set()
        self._memory.add(size_bytes)
        if self._memory.size_bytes >= _NOTED_BYTES_MAX:
            await self.report()

    async def report(self) -> None:
        """Once it returns, all that was noted counts, and the acknowledgements are durable."""
        await asyncio.shield(self._listening.tasks.attempt(self._report()))
        if self._failure:
            raise self._failure

    async def _report(self) -> None:
        async with self._reporting:
            acks, cumulative = self._acks, self._cumulative_acks
            size_bytes = self._memory.size_bytes
            tried = sorted(self._tried.difference(acks))
            self._tried, self._acks, self._cumulative_acks = set(), [], []
            self._noted.clear()
            try:
                if acks:
                    await self._consumer.ack(parse_ids(acks))
                if cumulative:
                    await self._consumer.ack(parse_ids(cumulative), cumulative=True)
                if tried:
                    await self._consumer.mark_tried(parse_ids(tried), self._epoch)
            except TierlogError as error:
                self._failure = self._failure or error
            self._memory.add(-min(size_bytes, self._memory.size_bytes))

    async def _report_in_rounds(self) -> None:
        """All sessions keep the same time, so that their acknowledgements share a write."""
        clock = self._listening.runtime.clock
        while await self._noted.wait():
            await asyncio.sleep(_ROUND_SECONDS - clock.monotonic() % _ROUND_SECONDS)
            await self.report()

    async def _leave(self, failed: bool) -> None:
        await self.report()

    def _chores(self) -> list[Awaitable[None]]:
        return [*super()._chores(), self._report_in_rounds()]

    def _recover(self, error: Unavailable | OutcomeUnknown) -> None:
        """The client goes on with a new epoch, at a broker that may fare better."""
        if not isinstance(error, Throttled):
            raise error
