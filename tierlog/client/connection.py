"""A Session for code that blocks: the commands, and Spark's driver and executors."""

import os
import weakref
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Self, TypeVar

import msgspec

from tierlog.client import wire
from tierlog.client.loop_thread import LoopThread
from tierlog.client.wire import DEFAULT_URL, Query

if TYPE_CHECKING:
    from tierlog.client.session import Session

T = TypeVar("T")

REPLY_SECONDS = 60
RETRY_SECONDS = 30


class Connection:
    """For one thread at a time. A copy, a pickle or a forked process connects afresh."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        namespace: str | None = None,
        token: str | None = None,
        ca_file: str | None = None,
    ) -> None:
        """`url` may list several brokers, with commas."""
        self.url, self.namespace = url, namespace
        self._brokers = wire.Brokers(url, namespace, token, ca_file)
        self._open: dict[int, tuple[Session, LoopThread]] = {}
        """By process id."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.url, self.namespace, self._brokers.token, self._brokers.ca_file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if opened := self._open.pop(os.getpid(), None):
            opened[1].close()

    def run(
        self,
        work: "Callable[[Session], Coroutine[Any, Any, T]]",
        retry_seconds: float = RETRY_SECONDS,
    ) -> T:
        session, thread = self._open.get(os.getpid()) or self._start()
        session.retry_seconds = retry_seconds
        return thread.run(work(session))

    def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: bytes | None = None,
        content_type: str = wire.JSON,
        seconds: float = REPLY_SECONDS,
        topic_id: str | None = None,
        retry_seconds: float = 0,
    ) -> bytes:
        """Raises the reply's error. Give `retry_seconds` only if it is safe to repeat."""

        async def send(session: "Session") -> bytes:
            async def attempt() -> bytes:
                headers = None if body is None else {"Content-Type": content_type}
                reply = await session.request(
                    method, path, query, body, headers=headers, seconds=seconds, topic_id=topic_id
                )
                return reply.content

            return await (session.retrying(attempt) if retry_seconds else attempt())

        return self.run(send, retry_seconds)

    def call(
        self,
        method: str,
        path: str,
        reply: type[T],
        query: Query | None = None,
        body: msgspec.Struct | None = None,
        **options: Any,
    ) -> T:
        """`request` with JSON both ways."""
        content = self.request(method, path, query, wire.encode(body), **options)
        return self._brokers.decode(content, reply)

    def get(self, path: str, reply: type[T], query: Query | None = None, **options: Any) -> T:
        """With retries."""
        return self.call("GET", path, reply, query, retry_seconds=RETRY_SECONDS, **options)

    def _start(self) -> "tuple[Session, LoopThread]":
        # Bookies and Spark's cold reads import this module too, and need no aiohttp.
        from tierlog.client.session import Session

        session = Session(self._brokers, RETRY_SECONDS)
        thread = LoopThread(session.close)
        weakref.finalize(self, thread.close, wait=False)
        self._open[os.getpid()] = session, thread
        return session, thread
