"""Following an application's notifications, with a long poll that another thread can end."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Sequence

from eventsourcing.persistence import (
    ApplicationRecorder,
    Notification,
    PersistenceError,
    Subscription,
)

from tierlog.eventsourcing.datastore import Datastore
from tierlog.eventsourcing.log import EventLog

_PAGE_RECORDS = 1000
_WAIT_SECONDS = 10


class TierlogSubscription(Subscription[ApplicationRecorder]):
    def __init__(
        self,
        recorder: ApplicationRecorder,
        datastore: Datastore,
        log: EventLog,
        gt: int | None,
        topics: Sequence[str],
    ) -> None:
        super().__init__(recorder, gt, topics)
        self._datastore = datastore
        self._log = log
        self._after = None if gt is None else max(0, gt)
        self._ready: deque[Notification] = deque()
        self._poll: asyncio.Task[None] | None = None

    def __next__(self) -> Notification:
        while not self._has_been_stopped:
            if self._ready:
                return self._ready.popleft()
            try:
                self._datastore.run(self._fill_unless_stopped())
            except PersistenceError:
                if not self._has_been_stopped:
                    raise
        raise StopIteration

    def stop(self) -> None:
        super().stop()
        if poll := self._poll:
            with contextlib.suppress(RuntimeError):  # The datastore is closed.
                poll.get_loop().call_soon_threadsafe(poll.cancel)

    async def _fill_unless_stopped(self) -> None:
        """A cancelled poll reaches `__next__` as an error."""
        self._poll = asyncio.current_task()
        if not self._has_been_stopped:
            wanted = (self._after, _PAGE_RECORDS, self._topics, _WAIT_SECONDS)
            found, self._after, _ = await self._log.page(*wanted)
            self._ready += found
