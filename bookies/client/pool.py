"""The bookies as their clients see them: where each is, and which have been failing."""

import asyncio
from collections.abc import Sequence
from typing import TypeVar

from bookies.protocol import Request
from metadata.cluster.nodes import Nodes
from tierlog.errors import Unavailable
from tierlog.runtime import Runtime
from tierlog.runtime.network import Buffer
from tierlog.runtime.outcome import Outcome
from tierlog.runtime.rpc import CALL_SECONDS, Method, Reply
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import Tasks

SHUN_SECONDS = 10.0
R = TypeVar("R", bound=Request)


class BookiePool:
    def __init__(self, runtime: Runtime, tasks: Tasks, rpc: RpcClient, nodes: Nodes) -> None:
        self.runtime = runtime
        self.tasks = tasks
        self.nodes = nodes
        self._rpc = rpc
        self._shunned: dict[str, tuple[int, float]] = {}
        self._slow_until: dict[str, float] = {}

    def call(
        self,
        method: Method[R, Reply],
        request: R,
        payload: Sequence[Buffer] = (),
        seconds: float = CALL_SECONDS,
    ) -> asyncio.Future[Reply]:
        outcome: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.send(method, request, payload, outcome, seconds)
        return outcome

    def send(
        self,
        method: Method[R, Reply],
        request: R,
        payload: Sequence[Buffer],
        outcome: Outcome[Reply],
        seconds: float = CALL_SECONDS,
    ) -> None:
        """A bookie without a lease is still tried, at its last address: it may only lack etcd."""
        bookie = request.bookie
        known = self.nodes.live_bookies.get(bookie) or self.nodes.bookies.get(bookie)
        if known and not self.is_lost(bookie):
            self._rpc.send(known.address, method, request, seconds, payload, outcome)
        else:
            why = "was declared lost" if known else "is not known here yet"
            outcome.set_exception(Unavailable(f"bookie {bookie} {why}"))

    def is_lost(self, bookie: str) -> bool:
        return self.nodes.bookie_state(bookie) == "lost"

    def shun(self, bookie: str, boot: int) -> None:
        """Prefer the others for a while, or until this one has restarted."""
        self._shunned[bookie] = (boot, self.runtime.clock.monotonic() + SHUN_SECONDS)

    def is_suspect(self, bookie: str) -> bool:
        node = self.nodes.live_bookies.get(bookie)
        if node is None:
            return True
        boot, until = self._shunned.get(bookie, (0, 0.0))
        return boot >= node.boot and self.runtime.clock.monotonic() < until

    def note_slow_read(self, bookie: str) -> None:
        self._slow_until[bookie] = self.runtime.clock.monotonic() + SHUN_SECONDS

    def reads_slowly(self, bookie: str) -> bool:
        slow = self.runtime.clock.monotonic() < self._slow_until.get(bookie, 0.0)
        return slow or self.is_suspect(bookie)
