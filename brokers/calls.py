"""Calls between brokers. One that a broker makes to itself does not touch the network."""

from collections.abc import Awaitable, Callable
from typing import Any

from metadata.cluster.membership import Membership
from metadata.cluster.nodes import BrokerNode, Nodes
from tierlog.errors import TierlogError
from tierlog.runtime.network import Buffer
from tierlog.runtime.rpc import CALL_SECONDS, Method, Reply, Request
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.rpc_server import RpcServer
from tierlog.runtime.tasks import outcomes


class Calls:
    def __init__(
        self, server: RpcServer, peers: RpcClient, nodes: Nodes, membership: Membership[BrokerNode]
    ) -> None:
        self.brokers = nodes.brokers
        self._server = server
        self._peers = peers
        self._membership = membership
        self._handlers: dict[bytes, Callable[[Any, Buffer], Awaitable[Any]]] = {}

    @property
    def id(self) -> int:
        """This broker's."""
        return self._membership.record.id

    def others(self) -> list[BrokerNode]:
        return [node for node in self.brokers.values() if node.id != self.id]

    def serve(
        self, method: Method[Request, Reply], handler: Callable[[Request], Awaitable[Reply]]
    ) -> None:
        self.serve_bulk(method, lambda request, _: handler(request))

    def serve_bulk(
        self, method: Method[Request, Reply], handler: Callable[[Request, Buffer], Awaitable[Reply]]
    ) -> None:
        self._handlers[method.name] = handler
        self._server.handle_bulk(method, handler)

    def ask(
        self,
        node: BrokerNode,
        method: Method[Request, Reply],
        request: Request,
        seconds: float = CALL_SECONDS,
        payload: Buffer = b"",
    ) -> Awaitable[Reply]:
        if node.id == self.id:
            return self._handlers[method.name](request, payload)
        parts = [payload] if payload else []
        return self._peers.call(node.rpc_address, method, request, seconds, parts)

    async def ask_all(
        self, method: Method[Request, Reply], request: Request, seconds: float = CALL_SECONDS
    ) -> tuple[list[Reply], int]:
        """The replies, with this broker's first, and how many brokers gave none."""
        nodes = [self._membership.record, *self.others()]
        answers = await outcomes(self.ask(node, method, request, seconds) for node in nodes)
        replies = [answer for answer in answers if not isinstance(answer, TierlogError)]
        return replies, len(answers) - len(replies)
