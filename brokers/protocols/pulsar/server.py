"""The Pulsar listener of a broker."""

from brokers.core.services import Core
from brokers.listeners.connections import Connections
from brokers.listeners.server import FramedServer
from brokers.protocols.pulsar.connection import Connection
from tierlog.runtime.network import Link


class PulsarServer(FramedServer):
    def __init__(self, core: Core) -> None:
        super().__init__(core.listening, "Pulsar")
        self._core = core

    def connect(self, connections: Connections, link: Link) -> Connection:
        return Connection(connections, link, self._core)
