"""The listener of a binary protocol, whose frames each begin with their length."""

import asyncio
import ssl
from abc import ABC, abstractmethod

from brokers.listeners.connections import Connections, Listening
from brokers.listeners.pipeline import Pipeline
from brokers.listeners.sign_in import FRAME_BYTES_MAX, STRANGER_FRAME_BYTES_MAX
from tierlog.runtime.network import Link, Listener


class FramedServer(ABC):
    """Its tasks are the broker's. Until the broker is ready, it closes every connection."""

    def __init__(self, listening: Listening, protocol: str) -> None:
        self._listening = listening
        self._connections = Connections(listening, protocol)
        self._listener: Listener | None = None
        self._reviewing: asyncio.Task[None] | None = None

    @abstractmethod
    def connect(self, connections: Connections, link: Link) -> Pipeline: ...

    async def listen(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> int:
        """Returns the port, which is a free one if `port` is 0."""
        listening, auth = self._listening, self._listening.access.on
        bytes_max = STRANGER_FRAME_BYTES_MAX if auth else FRAME_BYTES_MAX
        network = listening.runtime.network
        self._listener = await network.listen(host, port, self._accept, bytes_max, tls)
        self._reviewing = self._connections.review_every(1 if auth else listening.idle_seconds / 10)
        return self._listener.port

    def close(self) -> None:
        if self._listener and self._reviewing:
            self._listener.close()
            self._reviewing.cancel()

    def _accept(self, link: Link) -> Pipeline:
        pipeline = self.connect(self._connections, link)
        if not self._connections.add(pipeline):
            limit = self._listening.connections_max
            pipeline.refuse(f"the broker is at --connections-max, {limit}")
        return pipeline
