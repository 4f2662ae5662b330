"""Where readers have moved to, in the metadata store, until their clients know it themselves.

After a seek by time a reader attaches again, perhaps at another broker, and names a start that is
not its place. It names the same start each time, until it has got a message.
"""

import contextlib
import hashlib
import math
from typing import NamedTuple

from msgspec.structs import replace

from brokers.core.outlet import Follower
from brokers.log.context import LogContext
from metadata.store import Delete, Put, Unchanged
from tierlog import formats
from tierlog.errors import TierlogError, Unavailable
from tierlog.names import PartitionId

SEEKS_MAX = 10_000
KEPT_SECONDS = 120
_RENEWAL_SECONDS = 30
_ATTEMPTS_MAX = 3


class Seek(formats.Stored, frozen=True):
    offset: int
    start: bytes | None = None
    """What the reader named when it first came back."""


class Found(NamedTuple):
    key: str
    seek: Seek
    revision: int


def seek_key(partition: PartitionId, reader: bytes) -> str:
    return f"reader-seeks/{partition}/{hashlib.sha256(reader).hexdigest()[:32]}"


class ReaderSeeks:
    def __init__(self, context: LogContext) -> None:
        self._store = context.store
        self._tasks = context.tasks
        self._now = context.runtime.clock.monotonic
        self._noted_at: dict[str, float] = {}
        """The oldest first."""
        self._lease, self._leased_at = 0, -math.inf

    async def note(self, key: str, offset: int) -> None:
        noted, now = self._noted_at, self._now()
        noted.pop(key, None)
        while noted and noted[oldest := next(iter(noted))] < now - KEPT_SECONDS:
            del noted[oldest]
        if len(noted) >= SEEKS_MAX:
            raise Unavailable(f"{SEEKS_MAX} readers have just sought at this broker; try again")
        noted[key] = now
        await self._store.transact([], [await self._put(key, Seek(offset=offset))])

    async def find(self, key: str, start: bytes) -> Found | None:
        for _ in range(_ATTEMPTS_MAX):
            if (item := await self._store.get(key)) is None:
                return None
            seek = formats.decode(item.value, Seek, key)
            if seek.start not in (None, start):
                return None
            if found := await self._renew(Found(key, replace(seek, start=start), item.revision)):
                return found
        raise Unavailable("the reader's place keeps changing; try again")

    def keep(self, found: Found, follower: Follower) -> None:
        self._tasks.attempt(self._keep(found, follower))

    async def _keep(self, found: Found, follower: Follower) -> None:
        """It is deleted when its client goes, or a later reader of its name might skip records."""
        has_arrived = False
        while not (has_arrived or follower.closed):
            has_arrived = follower.has_sent
            await follower.ended.wait(_RENEWAL_SECONDS)
            if not follower.closed:
                with contextlib.suppress(TierlogError):
                    found = await self._renew(found) or found
        if not follower.is_sent_away:
            await self._store.transact([Unchanged(found.key, found.revision)], [Delete(found.key)])

    async def _renew(self, found: Found) -> Found | None:
        put = await self._put(found.key, found.seek)
        revision = await self._store.transact([Unchanged(found.key, found.revision)], [put])
        return found._replace(revision=revision) if revision else None

    async def _put(self, key: str, seek: Seek) -> Put:
        if (now := self._now()) - self._leased_at >= _RENEWAL_SECONDS:
            self._lease = await self._store.grant_lease(KEPT_SECONDS + _RENEWAL_SECONDS)
            self._leased_at = now
        return Put(key, formats.encode(seek), self._lease)
