"""Blocking calls to the HTTP API of any of several brokers."""

import http.client
import select
import time
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from tierlog.client import wire
from tierlog.client.wire import DEFAULT_URL, JSON, Query
from tierlog.errors import TierlogError

T = TypeVar("T")


class Connection:
    """For one thread at a time. A copy or a pickle has the settings, and connects afresh."""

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
        self._link: http.client.HTTPConnection | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.url, self.namespace, self._brokers.token, self._brokers.ca_file)

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: bytes | None = None,
        content_type: str = JSON,
        seconds: float = 60,
        topic_id: str | None = None,
    ) -> bytes:
        """Send once, to the first broker that can be reached. Raises the reply's error."""
        headers = self._brokers.headers(None if body is None else content_type, topic_id)
        link, broker = self._connect(), self._brokers.current
        try:
            link.sock.settimeout(seconds)
            link.request(method, self._brokers.target(broker, path, query), body, headers)
            reply = link.getresponse()
            content = reply.read()
        except (OSError, http.client.HTTPException) as error:
            self._turn_to_next()
            raise wire.no_reply(method, broker, error) from error
        except BaseException:
            self.close()
            raise
        if reply.status >= 300:
            raise wire.error_of(method, broker, reply.status, content)
        return content

    def call(
        self,
        method: str,
        path: str,
        reply: type[T],
        query: Query | None = None,
        body: msgspec.Struct | None = None,
        seconds: float = 60,
        topic_id: str | None = None,
    ) -> T:
        """`request` with JSON both ways."""
        content = self.request(
            method, path, query, wire.encode(body), seconds=seconds, topic_id=topic_id
        )
        return self._brokers.decode(content, reply)

    def retrying(self, attempt: Callable[[], T], seconds: float = 30) -> T:
        """Repeat a call that is safe to repeat, turning to the next broker each time.

        If it fails in the end, and any attempt may have had an effect, it raises OutcomeUnknown.
        """
        retries = wire.Retries(seconds)
        while True:
            broker = self._brokers.current
            try:
                return attempt()
            except TierlogError as error:
                pause_seconds = retries.pause_after(error)
            if broker is self._brokers.current:
                self._turn_to_next()
            time.sleep(pause_seconds)

    def _connect(self) -> http.client.HTTPConnection:
        if self._link and _is_idle(self._link):
            return self._link
        self.close()
        for _ in range(len(self._brokers.all)):
            link = self._link = self._new_link()
            try:
                link.connect()
            except OSError as error:
                cause = wire.cause_of(error)
                self._turn_to_next()
            else:
                return link
        raise self._brokers.unreachable(cause)

    def _new_link(self) -> http.client.HTTPConnection:
        broker, seconds = self._brokers.current, wire.CONNECT_SECONDS_MAX
        if broker.scheme == "http":
            return http.client.HTTPConnection(broker.netloc, timeout=seconds)
        tls = self._brokers.tls()
        return http.client.HTTPSConnection(broker.netloc, timeout=seconds, context=tls)

    def _turn_to_next(self) -> None:
        self.close()
        self._brokers.turn_from(self._brokers.current)


def _is_idle(link: http.client.HTTPConnection) -> bool:
    """A kept connection with something to read has been closed by the broker."""
    if link.sock is None:
        return False
    poll = select.poll()
    poll.register(link.sock, select.POLLIN)
    return not poll.poll(0)
