"""The Kafka listener of a broker."""

import asyncio
import itertools
import ssl

from brokers.broker import Broker
from brokers.coordinators.service import Coordinators
from brokers.protocols.kafka.call import Call
from brokers.protocols.kafka.connection import Connection
from brokers.protocols.kafka.lanes import Lanes
from brokers.protocols.kafka.sign_in import FRAME_BYTES_MAX, STRANGER_FRAME_BYTES_MAX, SignIn
from brokers.protocols.kafka.slow_reads import SlowReads
from brokers.protocols.kafka.stale_requests import StaleRequests
from tierlog.runtime.complaints import Complaints
from tierlog.runtime.network import Link, Listener


class KafkaServer:
    """Its tasks are the broker's. Until the broker is ready, it closes every connection."""

    def __init__(self, broker: Broker, coordinators: Coordinators) -> None:
        self._broker = broker
        self._coordinators = coordinators
        self._stale_requests = StaleRequests()
        self._complaints = Complaints()
        self._numbers = itertools.count()
        self._connections: dict[Connection, None] = {}
        self._listener: Listener | None = None
        self._reaper: asyncio.Task[None] | None = None

    async def listen(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> int:
        """Returns the port, which is a free one if `port` is 0."""
        broker, config = self._broker, self._broker.config
        bytes_max = STRANGER_FRAME_BYTES_MAX if config.auth else FRAME_BYTES_MAX
        self._listener = await broker.runtime.network.listen(
            host, port, self.accept, bytes_max, tls
        )
        seconds = 1 if config.auth else config.idle_seconds / 10
        self._reaper = broker.tasks.every(seconds, self._review)
        return self._listener.port

    def close(self) -> None:
        if self._listener and self._reaper:
            self._listener.close()
            self._reaper.cancel()

    def accept(self, link: Link) -> Connection:
        broker = self._broker
        reply = broker.budget.for_read("")
        call = Call(
            broker,
            self._coordinators,
            SignIn(broker.access, broker.monitor.meters, self._complaints, link),
            link.peer_host,
            reply,
            Lanes(broker.tasks),
            SlowReads(broker.tasks, broker.budget, reply),
            self._stale_requests,
            next(self._numbers),
        )
        connection = Connection(call, link, self._connections.pop)
        self._connections[connection] = None
        if len(self._connections) > broker.config.connections_max:
            broker.monitor.meters.connection_refused("kafka")
            connection.refuse(
                f"the broker is at --connections-max, {broker.config.connections_max}"
            )
        return connection

    async def _review(self) -> None:
        now = self._broker.runtime.clock.monotonic()
        for connection in list(self._connections):
            connection.review(now)
