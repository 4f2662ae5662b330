"""Refuses a transactional request that comes on a connection which its producer has left.

A producer keeps its epoch from one transaction to the next. So a request that it gave up on, and
that the network delivers later, would look like part of the next one: a late EndTxn would commit
half of it. But the producer sent its retry on a newer connection, and that gives the late one away.
"""

from collections import OrderedDict

from brokers.transactions.machine import Producer
from tierlog.errors import Invalid

PRODUCERS_MAX = 100_000


class StaleRequests:
    def __init__(self) -> None:
        self._newest: OrderedDict[int, int] = OrderedDict()

    def check(
        self, connection: int, login: str, producer: Producer, group: str | None = None
    ) -> None:
        """Connections are numbered as they are accepted. A group's coordinator gets its own one.

        The error must close the connection. A producer that still uses it then opens a newer one.
        """
        key = hash((login, producer, group))
        if connection < self._newest.get(key, connection):
            raise Invalid(f"producer {producer.id} has moved on to a newer connection")
        self._newest[key] = connection
        self._newest.move_to_end(key)
        if len(self._newest) > PRODUCERS_MAX:
            self._newest.popitem(last=False)
