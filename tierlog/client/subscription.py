"""One consumer of a subscription, for asyncio."""

import asyncio
import contextlib
import math
import secrets
from collections.abc import AsyncIterator, Callable, Generator
from functools import partial
from typing import Any, Self, TypeVar

from msgspec import Struct

from tierlog.api.messages import RECORDS_PER_REQUEST_MAX, Position, TopicSummary
from tierlog.api.paths import topic_path
from tierlog.api.subscriptions import (
    Acknowledge,
    Extend,
    Extended,
    Receive,
    Received,
    Reject,
    Release,
    SeekTo,
    Sought,
    Subscribe,
    SubscriptionSummary,
    cut_reason,
    subscription_path,
)
from tierlog.client import wire
from tierlog.client.message import Arrivals, Message
from tierlog.client.prefetch import Prefetcher
from tierlog.client.session import ATTEMPT_SECONDS, Session
from tierlog.client.unawaited_acks import UnawaitedAcks
from tierlog.errors import (
    Forbidden,
    Invalid,
    OutcomeUnknown,
    TierlogError,
    Unauthenticated,
    Unavailable,
)

T = TypeVar("T")

_WAIT_SECONDS_MAX = 10
_BEAT_SECONDS_MAX = 2.5


class AsyncSubscription:
    """From `AsyncClient.subscribe`. Use `async with`, or await it and close it."""

    def __init__(
        self,
        session: Session,
        topic: str,
        name: str,
        wanted: Subscribe,
        prefetch: int,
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
        self._arrivals = Arrivals()
        self._beating: asyncio.Task[None] | None = None
        self._fetching: asyncio.Task[None] | None = None
        self._unawaited = UnawaitedAcks(self._post_ack)
        self._prefetch = prefetch
        self._prefetcher: Prefetcher | None = None
        self._replacing = asyncio.Lock()
        """While it is held, no new prefetcher starts."""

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
            self._summary = summary
            self._arrivals.are_ordered = summary.type in ("exclusive", "failover")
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
        self._unawaited.check()
        limit, now = min(limit, RECORDS_PER_REQUEST_MAX), asyncio.get_running_loop().time
        deadline = math.inf if timeout is None else now() + timeout
        late = False
        while not self._arrived:
            if (prefetcher := self._prefetcher) and (taken := prefetcher.take(limit)):
                self._arrived += map(self._arrivals.add, taken)
                await prefetcher.report(taken)
                continue
            if late:
                break
            # Two requests at once could be answered out of order, so callers share one.
            fetching, seconds = self._fetching, min(max(deadline - now(), 0), _WAIT_SECONDS_MAX)
            if own := fetching is None:
                fetching = self._fetching = asyncio.create_task(self._fetch(limit, seconds))
            await asyncio.wait([fetching], timeout=None if own else seconds)
            self._check_open()
            if fetching.done() and fetching is self._fetching:
                self._fetching = None
                fetching.result()
            late = now() >= deadline
        messages, self._arrived = self._arrived[:limit], self._arrived[limit:]
        return messages

    async def ack(self, *messages: Message, cumulative: bool = False, wait: bool = True) -> None:
        """Durable on return. `cumulative` also covers all before them in their partitions.

        Without `wait` it is durable after `flush` or `close`. If it fails, the next call raises.
        """
        self._check_open()
        self._unawaited.check()
        groups = _ids(messages)
        if cumulative and (redriven := self._arrivals.redriven_up_to(messages)):
            await self.ack(*redriven, wait=wait)
        for ids in groups:
            prefetcher = self._prefetcher
            if prefetcher and await prefetcher.ack(ids, cumulative, wait):
                continue
            if wait:
                await self._post_ack(ids, cumulative)
            else:
                self._unawaited.add(ids, cumulative)
        self._arrivals.settle(messages)
        if self._unawaited.full:
            await self._unawaited.flush()

    async def flush(self) -> None:
        """Wait until all acknowledgements are durable."""
        if self._prefetcher:
            await self._prefetcher.confirm()
        await self._unawaited.flush()

    async def nack(
        self, *messages: Message, delay_ms: int | None = None, reason: str | Exception = ""
    ) -> None:
        """They have failed, and come again after the back-off, or after `delay_ms`.

        `reason` comes with the next delivery, or goes into the dead letter. One for several
        messages goes there only if none has a key, whose erasure would miss the others' letters.
        """
        if not isinstance(reason, str):
            reason = f"{type(reason).__name__}: {reason}"
        text = cut_reason(reason)
        is_joint = len(messages) > 1 and any(each.key is not None for each in messages)

        def rejection(ids: list[str]) -> Reject:
            return Reject(ids=ids, delay_ms=delay_ms, reason=text, joint=is_joint if text else None)

        await self._let_go("nack", messages, rejection)

    async def release(self, *messages: Message, delay_ms: int = 0) -> None:
        """They come again after `delay_ms`, and no failure is counted."""
        await self._let_go("release", messages, lambda ids: Release(ids=ids, delay_ms=delay_ms))

    async def extend(self, *messages: Message, hold_ms: int | None = None) -> list[Message]:
        """Hold them for `hold_ms` from now, by default for `ack_timeout_ms`.

        Returns those that this consumer no longer holds, and that another may get.
        """
        self._check_open()
        lost: set[str] = set()
        await self.flush()  # The broker must know which prefetched ones were tried.
        for ids in _ids(messages):
            path, body = f"{self._consumer}/extend", Extend(ids=ids, hold_ms=hold_ms)
            extended = await self._session.retrying(
                partial(self._call, "POST", path, Extended, body)
            )
            lost.update(extended.lost)
        return [each for each in messages if each.id in lost]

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
        to = SeekTo(partition=partition, offset=offset, time_ms=timestamp)
        async with self._settled(drop_prefetched=True):
            sought = await self._session.retrying(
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
        try:
            await _stop(self._fetching)
            await self._drop_prefetched()
            await self.flush()
        finally:
            await _stop(self._beating)
            # A broker that does not hear this misses the heartbeats instead.
            with contextlib.suppress(TierlogError):
                query, topic_id = {"failed": failed or None}, self._topic_id
                await self._session.request("DELETE", self._consumer, query, topic_id=topic_id)

    async def _let_go(
        self, action: str, messages: tuple[Message, ...], body: Callable[[list[str]], Struct]
    ) -> None:
        self._check_open()
        groups = _ids(messages)
        self._arrivals.settle(messages)
        # Where order counts, the prefetched messages must not overtake these.
        async with self._settled(drop_prefetched=self._summary.type != "shared"):
            for ids in groups:
                await self._post(action, body(ids))

    async def _fetch(self, limit: int, wait_seconds: float) -> None:
        async def attempt() -> None:
            if not (self._prefetch and await self._await_prefetched(limit, wait_seconds)):
                await self._poll(limit, wait_seconds)
                self._prefetch = 0

        await self._session.retrying(attempt)

    async def _poll(self, limit: int, wait_seconds: float) -> None:
        path, seconds = f"{self._consumer}/receive", ATTEMPT_SECONDS + wait_seconds
        wanted = Receive(limit=limit, wait_ms=math.ceil(wait_seconds * 1000), epoch=self._epoch)
        try:
            received = await self._call("POST", path, Received, wanted, seconds)
        except (OutcomeUnknown, Forbidden, Unauthenticated):
            # A grant that goes during the request also costs the reply.
            self._epoch += 1
            raise
        self._arrived += map(self._arrivals.add, received.messages)

    async def _await_prefetched(self, limit: int, wait_seconds: float) -> bool:
        """False if the socket is refused. A poll then tells why, or takes its place for good."""
        async with self._replacing:
            if self._prefetcher and not self._prefetcher.open:
                await self._drop_prefetched()
            if (prefetcher := self._prefetcher) is None:
                self._epoch += 1
                path, query = f"{self._consumer}/socket", {"epoch": self._epoch}
                if (socket := await self._session.socket(path, query, self._topic_id)) is None:
                    return False
                # Half, so that the broker hears of a try well before it gives the message away.
                hold_seconds = self._summary.ack_timeout_ms / 2000
                prefetcher = self._prefetcher = Prefetcher(
                    socket, self._prefetch, hold_seconds, self._unawaited.add
                )
        await prefetcher.wait(limit, wait_seconds)
        if prefetcher.problem:
            raise prefetcher.problem
        return True

    async def _drop_prefetched(self) -> None:
        """It stays in its place until it has ended, so that `flush` cannot miss it."""
        if prefetcher := self._prefetcher:
            await prefetcher.close()
            self._prefetcher = None

    @contextlib.asynccontextmanager
    async def _settled(self, drop_prefetched: bool) -> AsyncIterator[None]:
        """The block begins once the broker knows what was acknowledged, and what was tried."""
        async with self._replacing if self._prefetch else contextlib.nullcontext():
            if drop_prefetched:
                await self._drop_prefetched()
            await self.flush()
            yield

    async def _post_ack(self, ids: list[str], cumulative: bool) -> None:
        try:
            await self._post("ack", Acknowledge(ids=ids, cumulative=cumulative))
        except Unavailable as error:
            if self._prefetch:  # They may have gone on the socket before.
                raise OutcomeUnknown(str(error)) from error
            raise

    async def _post(self, action: str, body: Struct) -> None:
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


async def _stop(task: asyncio.Task[None] | None) -> None:
    if task:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def _ids(messages: tuple[Message, ...]) -> list[list[str]]:
    if not all(isinstance(message, Message) for message in messages):
        raise TypeError("give messages one by one, as in ack(message) or ack(*messages)")
    ids, step = [message.id for message in messages], RECORDS_PER_REQUEST_MAX
    return [ids[at : at + step] for at in range(0, len(ids), step)]
