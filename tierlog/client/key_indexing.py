"""The client's methods for giving an existing topic a key index."""

import asyncio
import math

from tierlog.api.erasures import poll_seconds
from tierlog.api.key_index import KeyIndex, key_index_path
from tierlog.api.messages import TopicChange, TopicSummary
from tierlog.api.paths import topic_path
from tierlog.client.base import Base
from tierlog.errors import Invalid


class KeyIndexing(Base):
    async def index_keys(self, topic: str, *, timeout: float | None = None) -> KeyIndex:  # noqa: ASYNC109
        """Set `key.index=true`, and wait until appends and histories work.

        It raises Invalid if keys lie in wrong partitions, and `key_index` then shows some. After
        `timeout` seconds it returns the state so far. The work goes on by itself.
        """
        change = TopicChange(config={"key.index": "true"})
        await self._session.call("PATCH", topic_path(topic), TopicSummary, body=change, retry=True)
        clock = asyncio.get_running_loop().time
        began = clock()
        deadline = math.inf if timeout is None else began + timeout
        while (shown := await self.key_index(topic)).is_changing:
            if (now := clock()) >= deadline:
                return shown
            await asyncio.sleep(min(poll_seconds(now - began), deadline - now))
        if shown.state != "on":
            records = sum(each.records for each in shown.misplaced)
            cause = f"{records} of its records lie in wrong partitions" if records else "it is off"
            raise Invalid(f"topic {topic!r} did not get its key index: {cause}")
        return shown

    async def key_index(self, topic: str) -> KeyIndex:
        """How far the topic's key index is, or which keys rule it out."""
        return await self._session.get(key_index_path(topic), KeyIndex)
