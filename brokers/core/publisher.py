"""The one way into the log, for every protocol.

A write needs the grant. Then a retry gets the answer of its first try, whatever would refuse it
now. Only a new write is held to the quotas, the topic's limits and its schema.
"""

import itertools
from collections.abc import Callable

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.core.admission import Admission
from brokers.core.publication import Publication
from brokers.core.publish_session import PublishSession
from brokers.log.partition import Permit
from brokers.memory.pool import Reservation
from metadata.cluster.identity import allocate_producer_ids
from metadata.store import Store
from metadata.topics.topic import Topic
from tierlog.records.batch import Batch


class Publisher:
    def __init__(self, admission: Admission, store: Store) -> None:
        self._admission = admission
        self._store = store
        self._numbers = itertools.count(1)

    async def new_producer_id(self, caller: Caller, namespace: str) -> int:
        """Higher than that of any producer which a partition has forgotten."""
        caller.require(Needs.PRODUCE, namespace)
        return (await allocate_producer_ids(self._store, 1))[0]

    def request(
        self,
        caller: Caller,
        topic: Topic,
        memory: Reservation,
        size_bytes: int,
        first_sent_ms: int | None = None,
    ) -> Publication:
        """For a client that may ask any broker. `size_bytes` counts against the quota."""
        caller.require(Needs.PRODUCE, topic.namespace, topic.name)
        return Publication(self._admission, topic, memory, size_bytes, first_sent_ms)

    def session(self, pause: Callable[[float], None]) -> PublishSession:
        """For a connection whose client finds the owner itself, and sends without waiting.

        Over a quota, `pause` gets the seconds for which the connection must start nothing.
        """
        return PublishSession(self._admission, next(self._numbers), pause)

    async def copy(self, topic: Topic, number: int, batch: Batch, permit: Permit | None) -> None:
        """The broker's own write of records that it has taken before, so no quota applies."""
        await self._admission.check(topic, batch)
        await self._admission.logs.append(topic, number, batch, permit=permit)
