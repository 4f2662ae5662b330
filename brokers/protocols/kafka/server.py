"""The Kafka listener of a broker."""

import itertools

from brokers.core.services import Core
from brokers.listeners.connections import Connections
from brokers.listeners.pipeline import Pipeline
from brokers.listeners.server import FramedServer
from brokers.protocols.kafka.call import Call
from brokers.protocols.kafka.connection import Connection
from brokers.protocols.kafka.sign_in import SaslSignIn
from brokers.protocols.kafka.stale_requests import StaleRequests
from tierlog.runtime.network import Link


class KafkaServer(FramedServer):
    def __init__(self, core: Core) -> None:
        super().__init__(core.listening, "Kafka")
        self._core = core
        self._stale_requests = StaleRequests()
        self._numbers = itertools.count()

    def connect(self, connections: Connections, link: Link) -> Connection:
        return Connection(connections, link, self._new_call)

    def _new_call(self, pipeline: Pipeline, sign_in: SaslSignIn, link: Link) -> Call:
        return Call(
            self._core,
            sign_in,
            link.peer_host,
            pipeline.mute,
            self._core.publisher.session(pipeline.mute),
            self._core.reader.session(pipeline.reply),
            self._core.share_consumers.link(pipeline.reply, lambda: not pipeline.open),
            self._stale_requests,
            next(self._numbers),
        )
