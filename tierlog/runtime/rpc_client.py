"""The side of the RPC that makes calls, over one link to each address."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from tierlog.errors import Invalid, OutcomeUnknown, TierlogError, Unavailable
from tierlog.runtime import Runtime, rpc, secret
from tierlog.runtime.deadlines import Deadlines
from tierlog.runtime.network import Buffer, Link, split_address
from tierlog.runtime.outcome import Outcome, fail
from tierlog.runtime.rpc import Method, Reply, Request
from tierlog.runtime.secret import Secret
from tierlog.runtime.tasks import Tasks


class RpcClient:
    def __init__(self, runtime: Runtime, tasks: Tasks) -> None:
        self._network = runtime.network
        self._secret = runtime.secret
        self._tasks = tasks
        self._peers: dict[str, _Peer] = {}

    def call(
        self,
        address: str,
        method: Method[Request, Reply],
        request: Request,
        seconds: float = rpc.CALL_SECONDS,
        payload: Sequence[Buffer] = (),
    ) -> asyncio.Future[Reply]:
        """Fails with the server's error, Unavailable if nothing was sent, or OutcomeUnknown."""
        outcome: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.send(address, method, request, seconds, payload, outcome)
        return outcome

    def send(
        self,
        address: str,
        method: Method[Request, Reply],
        request: Request,
        seconds: float,
        payload: Sequence[Buffer],
        outcome: Outcome[Reply],
    ) -> None:
        peer = self._peers.get(address)
        if peer and not peer.secret and self._secret.value:
            peer.close(Unavailable("the cluster's servers have begun to ask for their secret"))
        if peer is None or peer.closed:
            self._peers = {at: other for at, other in self._peers.items() if not other.closed}
            peer = self._peers[address] = _Peer(
                address, self._secret if self._secret.value else None
            )
            self._tasks.spawn(self._connect(peer))
        peer.send(method, request, seconds, payload, outcome)

    def close(self) -> None:
        for peer in self._peers.values():
            peer.close(Unavailable("this node is stopping"))

    async def _connect(self, peer: "_Peer") -> None:
        try:
            await self._network.connect(peer.address, peer.connected, rpc.FRAME_BYTES_MAX)
        except Unavailable as error:
            peer.close(error)


class _Call(msgspec.Struct, frozen=True):
    outcome: Outcome[Any]
    decode: Callable[[memoryview], Any]
    replies_before: int


class _Peer:
    """One link's life. Once it is closed, the client makes a new peer."""

    def __init__(self, address: str, known: Secret | None) -> None:
        self.address = address
        self.secret = known
        self.closed = False
        self._link: Link | None = None
        self._challenged: Link | None = None
        """The link, until the server has sent its challenge."""
        self._unsent: list[Sequence[Buffer]] = []
        """Until the link is made."""
        self._unsent_bytes = 0
        self._calls: dict[int, _Call] = {}
        self._deadlines = Deadlines(self._expired)
        self._now = asyncio.get_running_loop().time
        self._last_id = 0
        self._replies = 0

    def send(
        self,
        method: Method[Any, Any],
        request: object,
        seconds: float,
        payload: Sequence[Buffer],
        outcome: Outcome[Any],
    ) -> None:
        backlog_bytes = self._link.unsent_bytes if self._link else self._unsent_bytes
        if len(self._calls) >= rpc.CALLS_PER_LINK_MAX or backlog_bytes > rpc.UNSENT_BYTES_MAX:
            outcome.set_exception(Unavailable(f"{self.address} is too far behind"))
            return
        body = rpc.encode(request)
        size_bytes = len(body) + sum(map(len, payload))
        if not rpc.fits(method.name, size_bytes):
            outcome.set_exception(Invalid(f"a call exceeds {rpc.FRAME_BYTES_MAX} bytes"))
            return
        call_id = self._last_id = (self._last_id + 1) & 0xFFFF_FFFF
        self._deadlines.add(call_id, self._now() + seconds)
        self._calls[call_id] = _Call(outcome, method.decode_reply, self._replies)
        parts = [rpc.frame_head(call_id, method.name, len(body)), body, *payload]
        if self._link:
            self._link.send(parts)
        else:
            self._unsent.append(parts)
            self._unsent_bytes += size_bytes

    def connected(self, link: Link) -> "_Peer":
        if self.secret and not self.closed:
            self._challenged = link
            link.send([rpc.frame_head(0, secret.CHALLENGE, 0)])
        else:
            self._use(link)
        return self

    def frame_received(self, frame: memoryview) -> None:
        self._replies += 1
        message = rpc.parse_frame(frame)
        if message is None:
            self.close(Unavailable(f"{self.address} is no tierlog server of this version"))
            return
        if self._challenged and self.secret:
            link, self._challenged = self._challenged, None
            answer = self.secret.answer(bytes(message.body), split_address(self.address)[1])
            link.send([rpc.frame_head(0, secret.ANSWER, len(answer)), answer])
            self._use(link)
            return
        call = self._calls.pop(message.call_id, None)
        if call is None:
            return
        self._deadlines.discard(message.call_id)
        if message.name:
            code, text = (str(part, "utf-8", "replace") for part in (message.name, message.body))
            fail(call.outcome, TierlogError.from_code(code, text))
        elif not call.outcome.done():
            try:
                reply = call.decode(message.body)
            except msgspec.DecodeError as error:
                fail(
                    call.outcome, OutcomeUnknown(f"a malformed reply from {self.address}: {error}")
                )
            else:
                call.outcome.set_result(reply)

    def link_lost(self, reason: str) -> None:
        self.close(Unavailable(f"lost the link to {self.address}: {reason}"))

    def close(self, cause: Unavailable) -> None:
        if self.closed:
            return
        self.closed = True
        self._unsent.clear()
        kind = OutcomeUnknown if self._link else type(cause)
        calls, self._calls = self._calls, {}
        self._deadlines.clear()
        for call in calls.values():
            fail(call.outcome, kind(str(cause)))
        if link := self._link or self._challenged:
            link.close()

    def _use(self, link: Link) -> None:
        self._link = link
        if self.closed:
            link.close()
        for parts in self._unsent:
            link.send(parts)
        self._unsent.clear()

    def _expired(self, call_id: int) -> None:
        silence = f"{self.address} did not answer in time"
        if self._replies == self._calls[call_id].replies_before:
            # A vanished host sends no reset, so only a new link finds out whether it is back.
            self.close(Unavailable(silence))
        else:
            fail(self._calls.pop(call_id).outcome, OutcomeUnknown(silence))
