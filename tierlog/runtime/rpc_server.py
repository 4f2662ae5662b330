"""The side of the RPC that answers calls."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from tierlog.errors import Invalid, OutcomeUnknown, TierlogError, Unavailable
from tierlog.runtime import Runtime, rpc, secret
from tierlog.runtime.network import Buffer, Link, Listener
from tierlog.runtime.rpc import Message, Method, Pieces, Reply, Request
from tierlog.runtime.tasks import Tasks

_MSGPACK_BINARY = b"\xc6"
Answer = Callable[[object], None]
"""Takes a call's reply, or its TierlogError."""
_Handler = Callable[[Any, memoryview, Answer], None]


class RpcServer:
    def __init__(self, runtime: Runtime, tasks: Tasks) -> None:
        self._runtime = runtime
        self._tasks = tasks
        self._methods: dict[bytes, tuple[Method[Any, Any], _Handler]] = {}
        self._listener: Listener | None = None

    def handle(
        self,
        method: Method[Request, Reply],
        handler: Callable[[Request], Awaitable[Reply | Pieces]],
    ) -> None:
        self.handle_bulk(method, lambda request, _: handler(request))

    def handle_bulk(
        self,
        method: Method[Request, Reply],
        handler: Callable[[Request, memoryview], Awaitable[Reply | Pieces]],
    ) -> None:
        """A handler that returns a future, and is no coroutine, costs no task."""

        def start(request: Request, payload: memoryview, answer: Answer) -> None:
            work = handler(request, payload)
            outcome = work if isinstance(work, asyncio.Future) else self._tasks.attempt(work)
            outcome.add_done_callback(partial(self._finished, answer))

        self.handle_direct(method, start)

    def handle_direct(
        self, method: Method[Request, Any], handler: Callable[[Request, memoryview, Answer], None]
    ) -> None:
        """The handler raises, or answers once. That costs not even a turn of the event loop."""
        self._methods[method.name] = (method, handler)

    async def listen(self, host: str, port: int) -> int:
        accept = partial(_Served, self._runtime, self._methods, self._tasks, lambda: port)
        self._listener = await self._runtime.network.listen(host, port, accept, rpc.FRAME_BYTES_MAX)
        port = self._listener.port
        return port

    def close(self) -> None:
        if self._listener:
            self._listener.close()

    def _finished(self, answer: Answer, outcome: asyncio.Future[Any]) -> None:
        if outcome.cancelled():
            answer(OutcomeUnknown("the server is stopping"))
        elif (error := outcome.exception()) is None:
            answer(outcome.result())
        elif isinstance(error, TierlogError):
            answer(error)
        else:
            self._tasks.fail(error)


class _Served:
    def __init__(
        self,
        runtime: Runtime,
        methods: dict[bytes, tuple[Method[Any, Any], _Handler]],
        tasks: Tasks,
        port: Callable[[], int],
        link: Link,
    ) -> None:
        self._methods = methods
        self._tasks = tasks
        self._link = link
        self._calls = 0
        self._random, self._secret, self._port = runtime.random, runtime.secret, port
        self._challenge = self._answer = b""
        self._is_known = False
        if self._secret.value:
            link.limit_frames(secret.STRANGER_FRAME_BYTES_MAX)

    def frame_received(self, frame: memoryview) -> None:
        message = rpc.parse_frame(frame)
        if message is None or self._link.unsent_bytes > rpc.UNSENT_BYTES_MAX:
            self._link.close()
            return
        if not self._is_known and not self._lets_in(message):
            return
        self._calls += 1
        answer = partial(self._finish, message.call_id)
        try:
            self._start(message, answer)
        except TierlogError as error:
            answer(error)
        except Exception as bug:
            self._tasks.fail(bug)

    def link_lost(self, reason: str) -> None:
        """Calls in progress run to their end, and their replies are dropped."""

    def _lets_in(self, message: Message) -> bool:
        """The caller may have learned of the secret first, so its answer is kept for later."""
        if message.name == secret.CHALLENGE:
            self._challenge = self._random.randbytes(secret.CHALLENGE_BYTES)
            self._link.send(
                [rpc.frame_head(message.call_id, b"", len(self._challenge)), self._challenge]
            )
            return False
        if message.name == secret.ANSWER:
            self._answer = bytes(message.body)
        if self._secret.value and self._challenge:
            expected = self._secret.answer(self._challenge, self._port())
            if hmac.compare_digest(self._answer, expected):
                self._is_known = True
                self._link.limit_frames(rpc.FRAME_BYTES_MAX)
        if message.name == secret.ANSWER:
            return False
        if self._secret.value and not self._is_known:
            self._reply(message.call_id, Unavailable("this port is for the cluster's own servers"))
            return False
        return True

    def _start(self, message: Message, answer: Answer) -> None:
        if self._calls > rpc.CALLS_PER_LINK_MAX:
            raise Unavailable("too many calls are in progress")
        if message.name not in self._methods:
            # It may still be starting, or be an older release that is about to be replaced.
            raise Unavailable(f"this server has no method {message.name!r}")
        method, handler = self._methods[message.name]
        try:
            request = method.decode_request(message.body)
        except msgspec.DecodeError as error:
            raise Invalid(f"a malformed call of {message.name!r}: {error}") from error
        handler(request, message.payload, answer)

    def _finish(self, call_id: int, reply: object) -> None:
        self._calls -= 1
        self._reply(call_id, reply)

    def _reply(self, call_id: int, reply: object) -> None:
        name = b""
        body: list[Buffer]
        if isinstance(reply, TierlogError):
            name, body = reply.code.encode(), [str(reply).encode(errors="replace")]
        elif isinstance(reply, Pieces):
            body = [_MSGPACK_BINARY + sum(map(len, reply)).to_bytes(4), *reply]
        else:
            body = [rpc.encode(reply)]
        if rpc.fits(name, body_bytes := sum(map(len, body))):
            self._link.send([rpc.frame_head(call_id, name, body_bytes), *body])
        else:
            self._reply(call_id, OutcomeUnknown(f"a reply exceeds {rpc.FRAME_BYTES_MAX} bytes"))
