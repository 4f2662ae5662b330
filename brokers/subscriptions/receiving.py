"""Getting a consumer's messages from whichever brokers own its topic's partitions."""

import asyncio
import contextlib
from collections.abc import Callable

from brokers.ownership.router import Router
from brokers.subscriptions import calls
from brokers.subscriptions.calls import POLL_SECONDS_MAX, Delivery, Place, Poll, Polled, Visit
from cursor.subscriptions.definition import Definition
from metadata.topics.subscriptions import cursor_log
from metadata.topics.topic import Topic
from tierlog.errors import Invalid, TierlogError, Unavailable
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Tasks, outcomes

_RETRY_SECONDS = 0.05


class Receiver:
    """Only one owner at a time is asked for messages, so the credit is never overdrawn.

    OutcomeUnknown means that messages may have been taken. The consumer then raises its epoch.
    """

    def __init__(
        self,
        runtime: Runtime,
        tasks: Tasks,
        router: Router,
        topic: Topic,
        definition: Definition,
        consumer: str,
        prefetches: bool,
    ) -> None:
        self._runtime = runtime
        self._tasks = tasks
        self._router = router
        self._topic = topic
        self._definition = definition
        self._consumer = consumer
        self._prefetches = prefetches

    async def receive(
        self, epoch: int, limit: int, wait_seconds: float, abandoned: Callable[[], bool]
    ) -> list[Delivery]:
        clock = self._runtime.clock
        deadline = clock.monotonic() + wait_seconds
        while True:
            left = min(max(deadline - clock.monotonic(), 0), POLL_SECONDS_MAX)
            try:
                deliveries = await self._round(epoch, limit, left)
                if deliveries or clock.monotonic() >= deadline - 0.001 or abandoned():
                    return deliveries
            except Unavailable:
                if clock.monotonic() >= deadline or abandoned():
                    raise
                await asyncio.sleep(_RETRY_SECONDS)

    async def heartbeat(self) -> None:
        """It fails only if no owner has heard it, or one refuses the consumer."""
        await self._hold_exclusive()
        results = await outcomes(self._poll(share, None, 0, 0) for share in self._shares())
        errors = [each for each in results if isinstance(each, TierlogError)]
        refusals = [error for error in errors if isinstance(error, Invalid)]
        if refusals or len(errors) == len(results):
            raise (refusals or errors)[0]

    async def _round(self, epoch: int, limit: int, wait_seconds: float) -> list[Delivery]:
        await self._hold_exclusive()
        shares = self._shares()
        if len(shares) == 1:
            return (await self._poll(shares[0], epoch, limit, wait_seconds)).deliveries
        # The first try goes to any owner, since the nearest would always win the race below.
        candidates = [self._runtime.random.choice(shares)]
        problem: TierlogError | None = None
        # A poll must be a sign of life to every owner, but a session has its own heartbeats.
        if self._prefetches:
            with contextlib.suppress(Unavailable):
                if deliveries := (await self._poll(candidates.pop(), epoch, limit, 0)).deliveries:
                    return deliveries
        watches = {self._watch(share, epoch, wait_seconds): share for share in shares}
        while True:
            for share in candidates:
                try:
                    if deliveries := (await self._poll(share, epoch, limit, 0)).deliveries:
                        return deliveries
                except Unavailable as error:
                    problem = error
            if not watches:
                if problem:
                    raise problem
                return []
            await asyncio.wait(watches, return_when=asyncio.FIRST_COMPLETED)
            candidates = []
            for watch in [watch for watch in watches if watch.done()]:
                share = watches.pop(watch)
                try:
                    candidates += [share] if watch.result().ready else []
                except Invalid:
                    raise
                except TierlogError as error:
                    problem = Unavailable(str(error))
            if candidates and wait_seconds:
                # Another consumer may be quicker. Then this owner needs a new watch at once.
                watches.clear()

    def _watch(self, numbers: list[int], epoch: int, seconds: float) -> asyncio.Future[Polled]:
        return self._tasks.attempt(self._poll(numbers, epoch, 0, seconds))

    async def _poll(self, numbers: list[int], epoch: int | None, limit: int, wait: float) -> Polled:
        place = Place.of(self._topic, numbers[0], self._definition)
        poll = Poll(place, numbers, self._consumer, epoch, limit, wait)
        method = calls.PREFETCH if self._prefetches else calls.POLL
        return await self._router.ask_once(place.log, method, poll)

    async def _hold_exclusive(self) -> None:
        """Partition 0 decides, or two consumers could each get some of the partitions."""
        if self._definition.settings.type == "exclusive" and self._topic.partitions > 1:
            place = Place.of(self._topic, 0, self._definition)
            await self._router.ask_owner(place.log, calls.ATTACH, Visit(place, self._consumer))

    def _shares(self) -> list[list[int]]:
        """The partitions of each owner."""
        shares: dict[int, list[int]] = {}
        for partition in self._topic.partition_ids():
            leader = self._router.leader(cursor_log(partition))
            shares.setdefault(leader.id, []).append(partition.number)
        return list(shares.values())


NewReceiver = Callable[[Topic, Definition, str, bool], Receiver]
