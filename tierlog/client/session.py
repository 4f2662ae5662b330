"""asyncio calls to the HTTP API of any of several brokers."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import SplitResult

import aiohttp
import msgspec
from yarl import URL

from tierlog.client import wire
from tierlog.client.wire import Query
from tierlog.errors import Invalid, OutcomeUnknown, TierlogError, Unavailable

T = TypeVar("T")

ATTEMPT_SECONDS = 15
"""After this long a broker counts as frozen."""
_CONNECT_SECONDS_MAX = 5
_PAUSE_SECONDS_MIN = 0.05
_PAUSE_SECONDS_MAX = 1.0
_NOT_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes


class Session:
    """For any number of tasks on one event loop."""

    def __init__(self, brokers: wire.Brokers, retry_seconds: float) -> None:
        self.brokers = brokers
        self.retry_seconds = retry_seconds
        self._tls = any(broker.scheme == "https" for broker in brokers.all) and brokers.tls()
        self._pool: aiohttp.ClientSession | None = None
        self._closed = False

    async def close(self) -> None:
        self._closed = True
        if self._pool:
            await self._pool.close()

    async def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: bytes | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        seconds: float = ATTEMPT_SECONDS,
        accept: tuple[int, ...] = (),
        topic_id: str | None = None,
    ) -> Reply:
        """Send once, to the first broker that can be reached.

        Raises the reply's error, unless its status is one to `accept`.
        """
        sent = self.brokers.headers(None if body is None else wire.JSON, topic_id)
        sent.update(headers or {})
        timeout = aiohttp.ClientTimeout(seconds, sock_connect=_CONNECT_SECONDS_MAX)

        async def send(pool: aiohttp.ClientSession, broker: SplitResult) -> Reply:
            url = self._url(broker, path, query)
            async with pool.request(
                method, url, data=body, headers=sent, timeout=timeout, allow_redirects=False
            ) as reply:
                content = await reply.read()
            if reply.status >= 300 and reply.status not in accept:
                raise wire.error_of(method, broker, reply.status, content)
            return Reply(reply.status, reply.headers, content)

        return await self._on_a_broker(method, send)

    async def call(
        self,
        method: str,
        path: str,
        reply: type[T],
        query: Query | None = None,
        body: msgspec.Struct | None = None,
        seconds: float = ATTEMPT_SECONDS,
        topic_id: str | None = None,
        retry: bool = False,
    ) -> T:
        """`request` with JSON both ways."""
        encoded = wire.encode(body)

        def attempt() -> Awaitable[Reply]:
            return self.request(method, path, query, encoded, seconds=seconds, topic_id=topic_id)

        answer = await (self.retrying(attempt) if retry else attempt())
        return self.brokers.decode(answer.content, reply)

    async def get(
        self,
        path: str,
        reply: type[T],
        query: Query | None = None,
        wait_seconds: float = 0,
        topic_id: str | None = None,
    ) -> T:
        """With retries. `wait_seconds` is how long the broker is asked to hold the request."""
        seconds = ATTEMPT_SECONDS + wait_seconds
        return await self.call("GET", path, reply, query, None, seconds, topic_id, retry=True)

    async def socket(
        self, path: str, query: Query, topic_id: str | None
    ) -> aiohttp.ClientWebSocketResponse | None:
        """None if the broker refuses it for good. A handshake's reply does not tell why."""

        async def connect(
            pool: aiohttp.ClientSession, broker: SplitResult
        ) -> aiohttp.ClientWebSocketResponse | None:
            url, headers = self._url(broker, path, query), self.brokers.headers(None, topic_id)
            try:
                async with asyncio.timeout(ATTEMPT_SECONDS):
                    return await pool.ws_connect(
                        url, headers=headers, heartbeat=ATTEMPT_SECONDS / 1.5, max_msg_size=0
                    )
            except aiohttp.WSServerHandshakeError as error:
                if error.status < 500:
                    return None
                raise Unavailable(
                    f"{broker.geturl()} answered HTTP {error.status} to a socket: it may have too "
                    "many, or not reach the topic"
                ) from None

        return await self._on_a_broker("GET", connect)

    async def retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat a call that is safe to repeat, turning to the next broker each time.

        If it fails in the end, and any attempt may have had an effect, it raises OutcomeUnknown.
        """
        deadline = time.perf_counter() + self.retry_seconds
        pause_seconds, in_doubt = _PAUSE_SECONDS_MIN, False
        while True:
            broker = self.brokers.current
            try:
                return await attempt()
            except TierlogError as error:
                in_doubt = in_doubt or isinstance(error, OutcomeUnknown)
                may_pass = isinstance(error, Unavailable | OutcomeUnknown)
                if not may_pass or time.perf_counter() + pause_seconds > deadline:
                    if in_doubt:
                        raise OutcomeUnknown(str(error)) from error
                    raise
            self.brokers.turn_from(broker)
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, _PAUSE_SECONDS_MAX)

    async def _on_a_broker(
        self, method: str, send: Callable[[aiohttp.ClientSession, SplitResult], Awaitable[T]]
    ) -> T:
        for broker in list(self.brokers.all):
            try:
                return await send(self._open_pool(), broker)
            except (aiohttp.ClientError, OSError) as error:
                self.brokers.turn_from(broker)
                if not isinstance(error, _NOT_SENT):
                    raise wire.no_reply(method, broker, error) from error
                refused = isinstance(getattr(error, "os_error", None), ConnectionError)
                cause = os.strerror(error.errno) if refused and error.errno else str(error)
        raise self.brokers.unreachable(cause)

    def _open_pool(self) -> aiohttp.ClientSession:
        if self._closed:
            raise Invalid("the client is closed")
        if self._pool is None:
            # With a limit on connections, long polls could keep writes waiting.
            connector = aiohttp.TCPConnector(limit=0, ssl=self._tls or True)
            self._pool = aiohttp.ClientSession(connector=connector, middlewares=[_send_once])
        return self._pool

    def _url(self, broker: SplitResult, path: str, query: Query | None) -> URL:
        target = self.brokers.target(broker, path, query)
        return URL(f"{broker.scheme}://{broker.netloc}{target}", encoded=True)


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """After these errors aiohttp repeats a PUT or a DELETE, and hides that it may have acted."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if request.method == "GET" or isinstance(error, _NOT_SENT):
            raise
        raise aiohttp.ClientConnectionError(wire.cause_of(error)) from error
