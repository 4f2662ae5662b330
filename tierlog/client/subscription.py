"""One consumer of a subscription, for asyncio."""

import asyncio
import contextlib
import math
import secrets
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from msgspec import Struct

from tierlog.api.messages import RECORDS_PER_REQUEST_MAX, Position, TopicSummary, from_data
from tierlog.api.paths import topic_path
from tierlog.api.subscriptions import (
    Acknowledge,
    Delivered,
    Receive,
    Received,
    Reject,
    SeekTo,
    Sought,
    Subscribe,
    SubscriptionSummary,
    subscription_path,
)
from tierlog.client import wire
from tierlog.client.records import Record
from tierlog.client.session import ATTEMPT_SECONDS, Session
from tierlog.errors import Invalid, OutcomeUnknown, TierlogError

T = TypeVar("T")

_WAIT_SECONDS_MAX = 10
_BEAT_SECONDS_MAX = 2.5


@dataclass(frozen=True, slots=True, kw_only=True)
class Message(Record):
    """`delivery_count` is 1, plus the number of deliveries that failed before."""

    id: str
    delivery_count: int


class AsyncSubscription:
    """From `AsyncClient.subscribe`. Use `async with`, or await it and close it."""

    def __init__(
        self,
        session: Session,
        topic: str,
        name: str,
        wanted: Subscribe,
        attached: "set[AsyncSubscription]",
    ) -> None:
        self._session = session
        self._topic = topic
        self._topic_id: str | None = None
        self._path = subscription_path(topic, name)
        self._consumer = f"{self._path}/consumers/python-{secrets.token_hex(8)}"
        self._wanted = wanted
        self._attached = attached
        self._epoch = 1
        self._closed = False
        self._arrived: list[Message] = []
        self._beating: asyncio.Task[None] | None = None
        self._fetching: asyncio.Task[None] | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._beating is None and not self._closed:
            session, path = self._session, self._path
            topic = await session.get(f"{topic_path(self._topic)}/summary", TopicSummary)
            self._topic_id = topic.id
            summary = await session.retrying(
                lambda: self._call("PUT", path, SubscriptionSummary, self._wanted)
            )
            await session.retrying(lambda: self._request("PUT", self._consumer))
            self._beating = asyncio.create_task(self._beat(summary.consumer_timeout_ms / 4000))
            self._attached.add(self)
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self.close(failed=isinstance(error, Exception))

    async def receive(self, timeout: float | None = None) -> Message | None:  # noqa: ASYNC109
        """The next message, or None if none comes within `timeout` seconds."""
        return next(iter(await self.receive_many(1, timeout)), None)

    async def receive_many(self, limit: int, timeout: float | None = None) -> list[Message]:  # noqa: ASYNC109
        """Up to `limit` messages, as soon as there is one. Cancelling the call loses none."""
        if limit < 1:
            raise Invalid(f"the limit is 1 or more, not {limit}")
        self._check_open()
        now = asyncio.get_running_loop().time
        deadline = math.inf if timeout is None else now() + timeout
        while not self._arrived:
            # Two requests at once could be answered out of order, so callers share one.
            fetching, seconds = self._fetching, min(max(deadline - now(), 0), _WAIT_SECONDS_MAX)
            if own := fetching is None:
                fetching = self._fetching = asyncio.create_task(self._fetch(limit, seconds))
            await asyncio.wait([fetching], timeout=None if own else seconds)
            self._check_open()
            if fetching.done() and fetching is self._fetching:
                self._fetching = None
                fetching.result()
            if now() >= deadline:
                break
        messages, self._arrived = self._arrived[:limit], self._arrived[limit:]
        return messages

    async def ack(self, *messages: Message, cumulative: bool = False) -> None:
        """Durable on return. `cumulative` also covers all before them in their partitions."""
        for ids in _ids(messages):
            await self._post("ack", Acknowledge(ids=ids, cumulative=cumulative))

    async def nack(self, *messages: Message, delay_ms: int | None = None) -> None:
        """They come again after the back-off, or after `delay_ms`."""
        for ids in _ids(messages):
            await self._post("nack", Reject(ids=ids, delay_ms=delay_ms))

    async def seek(
        self,
        *,
        offset: int | None = None,
        timestamp: int | None = None,
        partition: int | None = None,
    ) -> list[Position]:
        """Move the whole subscription: all before the place is acknowledged, and nothing after."""
        if (offset is None) == (timestamp is None):
            raise Invalid("give an offset or a timestamp")
        self._check_open()
        session, to = self._session, SeekTo(partition=partition, offset=offset, time_ms=timestamp)
        sought = await session.retrying(
            lambda: self._call("POST", f"{self._path}/seek", Sought, to)
        )
        moved = {position.partition for position in sought.positions}
        self._arrived = [each for each in self._arrived if each.partition not in moved]
        return sought.positions

    async def close(self, *, failed: bool = False) -> None:
        """What is not acknowledged goes to other consumers. The subscription itself stays.

        With `failed`, as when an exception ends a `with` block, those count as failed deliveries.
        """
        self._closed = True
        if self not in self._attached:
            return
        self._attached.remove(self)
        tasks = [task for task in (self._beating, self._fetching) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        # A broker that does not hear this misses the heartbeats instead.
        with contextlib.suppress(TierlogError):
            query = {"failed": failed or None}
            await self._session.request("DELETE", self._consumer, query, topic_id=self._topic_id)

    async def _fetch(self, limit: int, wait_seconds: float) -> None:
        session, path = self._session, f"{self._consumer}/receive"
        limit, wait_ms = min(limit, RECORDS_PER_REQUEST_MAX), math.ceil(wait_seconds * 1000)

        async def attempt() -> Received:
            wanted = Receive(limit=limit, wait_ms=wait_ms, epoch=self._epoch)
            try:
                seconds = ATTEMPT_SECONDS + wait_seconds
                return await self._call("POST", path, Received, wanted, seconds)
            except OutcomeUnknown:
                self._epoch += 1
                raise

        received = await session.retrying(attempt)
        self._arrived += map(_message, received.messages)

    async def _post(self, action: str, body: Struct) -> None:
        self._check_open()
        session, path, encoded = self._session, f"{self._consumer}/{action}", wire.encode(body)
        await session.retrying(lambda: self._request("POST", path, encoded))

    async def _beat(self, seconds: float) -> None:
        """A failure here shows in the caller's next request too."""
        path, seconds = f"{self._consumer}/heartbeat", min(seconds, _BEAT_SECONDS_MAX)
        while True:
            pause = asyncio.create_task(asyncio.sleep(seconds))
            try:
                with contextlib.suppress(TierlogError):
                    await self._request("POST", path, seconds=_BEAT_SECONDS_MAX)
                await pause
            finally:
                pause.cancel()

    async def _call(
        self, method: str, path: str, reply: type[T], body: Struct, seconds: float = ATTEMPT_SECONDS
    ) -> T:
        return await self._session.call(method, path, reply, None, body, seconds, self._topic_id)

    async def _request(
        self, method: str, path: str, body: bytes | None = None, seconds: float = ATTEMPT_SECONDS
    ) -> None:
        await self._session.request(
            method, path, body=body, seconds=seconds, topic_id=self._topic_id
        )

    def _check_open(self) -> None:
        if self._closed:
            raise Invalid("the subscription is closed")
        if self._beating is None:
            raise Invalid("await the subscription first, or use `async with`")


def _ids(messages: tuple[Message, ...]) -> list[list[str]]:
    if not all(isinstance(message, Message) for message in messages):
        raise TypeError("give messages one by one, as in ack(message) or ack(*messages)")
    ids, step = [message.id for message in messages], RECORDS_PER_REQUEST_MAX
    return [ids[at : at + step] for at in range(0, len(ids), step)]


def _message(delivered: Delivered) -> Message:
    return Message(
        id=delivered.id,
        delivery_count=delivered.delivery_count,
        partition=delivered.partition,
        offset=delivered.offset,
        timestamp=delivered.timestamp_ms,
        key=from_data(delivered.key),
        value=from_data(delivered.value),
        headers=[(header.key, from_data(header.value)) for header in delivered.headers],
    )
