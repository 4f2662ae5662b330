"""The Kafka listener of a broker."""

import itertools

from brokers.broker import Broker
from brokers.listeners.connections import Connections
from brokers.listeners.pipeline import Pipeline
from brokers.listeners.server import FramedServer
from brokers.protocols.kafka.call import Call
from brokers.protocols.kafka.connection import Connection
from brokers.protocols.kafka.sign_in import SaslSignIn
from brokers.protocols.kafka.stale_requests import StaleRequests
from tierlog.runtime.network import Link


class KafkaServer(FramedServer):
    def __init__(self, broker: Broker) -> None:
        super().__init__(broker.core.listening, "Kafka")
        self._broker = broker
        self._stale_requests = StaleRequests()
        self._numbers = itertools.count()

    def connect(self, connections: Connections, link: Link) -> Connection:
        return Connection(connections, link, self._new_call)

    def _new_call(self, pipeline: Pipeline, sign_in: SaslSignIn, link: Link) -> Call:
        broker = self._broker
        return Call(
            broker,
            sign_in,
            link.peer_host,
            pipeline.mute,
            broker.core.publisher.session(pipeline.mute),
            broker.core.reader.session(pipeline.reply),
            self._stale_requests,
            next(self._numbers),
        )
