"""The connection that recorders share, and its errors as the library knows them."""

import weakref
from collections.abc import Coroutine
from typing import Any, NamedTuple, TypeVar

from eventsourcing.persistence import DataError, OperationalError, ProgrammingError

from tierlog.api.messages import PartitionOffsets, RecordPage
from tierlog.api.paths import partition_path
from tierlog.client.async_client import AsyncClient
from tierlog.client.loop_thread import LoopThread
from tierlog.client.records import Record, from_message
from tierlog.errors import NotFound, TierlogError

T = TypeVar("T")
_ERRORS = {"invalid": ProgrammingError, "too_large": DataError, "request_too_large": DataError}


class Page(NamedTuple):
    records: list[Record]
    next_offset: int
    end_offset: int


class LogClient(AsyncClient):
    """It also reads a topic of one partition page by page, as a notification log is read."""

    async def page(self, topic: str, offset: int | None, limit: int, wait_seconds: int = 0) -> Page:
        query = {"offset": offset, "limit": limit, "wait_ms": wait_seconds * 1000}
        path = f"{partition_path(topic, 0)}/records"
        page = await self._session.get(path, RecordPage, query, wait_seconds)
        return Page([*map(from_message, page.records)], page.next_offset, page.end_offset)

    async def offsets(self, topic: str) -> PartitionOffsets:
        return await self._session.get(f"{partition_path(topic, 0)}/offsets", PartitionOffsets)

    async def prepare(self, topic: str, create: bool, is_ordered: bool) -> None:
        """A topic that is there needs no grant to create."""
        try:
            summary = await self._summary(topic)
        except NotFound:
            if not create:
                raise
            config = {"key.index": "true"}
            await self.create_topic(topic, partitions=1, config=config, exist_ok=True)
            summary = await self._summary(topic)
        if summary.config.get("key.index", "").lower() != "true":
            raise ProgrammingError(f"topic {topic!r} needs key.index=true")
        if is_ordered and summary.partitions != 1:
            raise ProgrammingError(
                f"topic {topic!r} has {summary.partitions} partitions, and only one gives an "
                "application's events their total order"
            )
        if is_ordered and "compact" in summary.config.get("cleanup.policy", ""):
            raise ProgrammingError(f"topic {topic!r} is compacted, and so would lose events")


class Datastore:
    """For any number of threads. The arguments are those of `tierlog.Client`."""

    def __init__(self, url: str | None = None, **options: Any) -> None:
        self.client = LogClient(url, **options)
        self._thread = LoopThread(self.client.close)
        weakref.finalize(self, self._thread.close, wait=False)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """The client's own error is the `__cause__`."""
        try:
            return self._thread.run(work)
        except TierlogError as error:
            raise _ERRORS.get(error.code, OperationalError)(str(error)) from error

    def close(self) -> None:
        """It does not wait, since an application's `__del__` calls it, on any thread."""
        self._thread.close(wait=False)
