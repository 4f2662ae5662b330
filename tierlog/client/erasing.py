"""The client's methods for erasing a key."""

import asyncio
import math

from tierlog.api.erasures import Erasure, NewErasure, erasure_path, poll_seconds
from tierlog.api.paths import topic_path
from tierlog.client.base import Base
from tierlog.client.records import as_data
from tierlog.errors import OutcomeUnknown


class Erasing(Base):
    async def erase(self, topic: str, key: bytes, *, timeout: float | None = None) -> Erasure:  # noqa: ASYNC109
        """Erase every record that the key has now, and wait until no copy is left.

        Without `key.index`, every partition's whole history is read.
        After `timeout` seconds it returns the erasure as running. That goes on by itself.
        """
        if (data := as_data(key, "key")) is None:
            raise TypeError("key must be bytes: records without a key cannot be erased")
        path, new = f"{topic_path(topic)}/erasures", NewErasure(key=data)
        erasure = await self._session.call("POST", path, Erasure, body=new, retry=True)
        clock = asyncio.get_running_loop().time
        began = clock()
        deadline = math.inf if timeout is None else began + timeout
        while erasure.state == "running" and (now := clock()) < deadline:
            await asyncio.sleep(min(poll_seconds(now - began), deadline - now))
            erasure = await self.erasure(erasure.id)
        if erasure.state == "failed":
            raise OutcomeUnknown(f"erasure {erasure.id} failed: {erasure.problem}")
        return erasure

    async def erasure(self, erasure_id: str) -> Erasure:
        """How far an erasure is."""
        return await self._session.get(erasure_path(erasure_id), Erasure)
