"""The client's methods for topics, and what it remembers of them."""

import asyncio
import contextlib
from collections.abc import Mapping
from functools import cached_property

from tierlog.api.messages import NewTopic, TopicSummary
from tierlog.api.paths import topic_path
from tierlog.client.base import Base
from tierlog.errors import AlreadyExists
from tierlog.names import check_name

FRESH_SECONDS = 10
"""So long may a client go on without seeing a topic's new partitions."""


class Topics(Base):
    async def create_topic(
        self,
        topic: str,
        *,
        partitions: int | None = None,
        config: Mapping[str, str] | None = None,
        exist_ok: bool = False,
    ) -> None:
        """With `exist_ok`, a topic of this name is left as it is."""
        check_name(topic)
        new = NewTopic(name=topic, partitions=partitions, config=dict(config or {}))

        async def create() -> None:
            with contextlib.suppress(AlreadyExists) if exist_ok else contextlib.nullcontext():
                await self._session.call("POST", "/v1/topics", TopicSummary, body=new)

        await self._session.retrying(create)
        self._summaries.pop(topic, None)

    @cached_property
    def _summaries(self) -> dict[str, asyncio.Task[TopicSummary]]:
        return {}

    async def _summary(self, topic: str) -> TopicSummary:
        """Callers share one request, and its answer for a while."""
        task = self._summaries.get(topic)
        if task is None or (task.done() and task.exception()):
            path = f"{topic_path(topic)}/summary"
            task = asyncio.create_task(self._session.get(path, TopicSummary))
            self._summaries[topic] = task
            task.add_done_callback(lambda done: self._forget_later(topic, done))
        return await asyncio.shield(task)

    def _forget_later(self, topic: str, task: asyncio.Task[TopicSummary]) -> None:
        failed = task.cancelled() or task.exception()
        task.get_loop().call_later(0 if failed else FRESH_SECONDS, self._summaries.pop, topic, None)
