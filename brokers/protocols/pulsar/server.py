"""The Pulsar listener of a broker."""

from brokers.core.services import Core
from brokers.listeners.connections import Connections
from brokers.listeners.server import FramedServer
from brokers.protocols.pulsar.connection import Connection
from tierlog.runtime.network import Link

SEEKS_MAX = 10_000
SEEK_SECONDS_MAX = 120


class PulsarServer(FramedServer):
    def __init__(self, core: Core) -> None:
        super().__init__(core.listening, "Pulsar")
        self._core = core
        self._seeks: dict[tuple[str, str], tuple[int, float]] = {}
        """After a seek a reader attaches again, on any connection, and need not say where."""

    def connect(self, connections: Connections, link: Link) -> Connection:
        return Connection(connections, link, self._core, self._notice_seek)

    def _notice_seek(self, reader: tuple[str, str], offset: int | None) -> int | None:
        now = self._core.runtime.clock.monotonic()
        before, noted_at = self._seeks.pop(reader, (None, now))
        if offset is not None:
            self._seeks[reader] = offset, now
        if len(self._seeks) > SEEKS_MAX:
            del self._seeks[next(iter(self._seeks))]
        return before if now - noted_at < SEEK_SECONDS_MAX else None
