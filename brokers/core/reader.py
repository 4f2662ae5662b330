"""The one way out of the log, for every protocol. It forwards to the owner of a partition.

Offsets need any grant on the topic. Records need the grant to consume, both before and after a
wait, and count against the namespace's quota and in the reader's memory.
"""

from collections.abc import Sequence
from functools import partial

import msgspec
import pyarrow as pa

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.core.read_session import ReadSession
from brokers.log.committed import committed_batches, read_bytes
from brokers.log.context import LogContext
from brokers.log.keyed import History
from brokers.log.partition import Offsets, Read
from brokers.memory.pool import NoRoom, Reservation
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Owners
from brokers.ownership.routing import Logs
from brokers.tenants.service import Tenants
from metadata.topics.topic import Topic, load_topic
from tierlog.cold.layout import ColdPartition
from tierlog.records.batch import split
from tierlog.records.plain import record_bytes
from tierlog.runtime.tasks import each_of, gather

__all__ = ["History", "Read", "Reader", "committed_batches"]

_WAIT_SECONDS = 20


class Reader:
    def __init__(
        self, context: LogContext, topics: Catalog, owners: Owners, logs: Logs, tenants: Tenants
    ) -> None:
        self._store = context.store
        self._cold = context.cold
        self._logs = logs
        self._tenants = tenants
        self._new_session = partial(ReadSession, context, topics, owners, tenants)

    def session(self, reply: Reservation) -> ReadSession:
        return self._new_session(reply)

    async def offsets(self, caller: Caller, topic: Topic, number: int) -> Offsets:
        caller.require(Needs.DESCRIBE, topic.namespace, topic.name)
        return await self._logs.offsets(topic, number)

    async def topic_offsets(
        self, caller: Caller, namespace: str, name: str
    ) -> tuple[Topic, list[Offsets]]:
        caller.require(Needs.DESCRIBE, namespace, name)
        # From the store: this broker's copy may not know of partitions added through another.
        topic = (await load_topic(self._store, namespace, name)).topic
        offsets = partial(self._logs.offsets, topic)
        return topic, await each_of(range(topic.partitions), offsets, gather)

    async def find_time(
        self, caller: Caller, topic: Topic, number: int, timestamp_ms: int
    ) -> tuple[int, int] | None:
        """The offset and time of the first record with that time or a later one."""
        caller.require(Needs.DESCRIBE, topic.namespace, topic.name)
        return await self._logs.find_time(topic, number, timestamp_ms)

    async def offset_at(self, caller: Caller, topic: Topic, number: int, timestamp_ms: int) -> int:
        """Where to start reading for that time."""
        caller.require(Needs.DESCRIBE, topic.namespace, topic.name)
        return await self._logs.offset_at(topic, number, timestamp_ms)

    async def find_arrival(
        self, caller: Caller, topic: Topic, number: int, start: int, time_ms: int
    ) -> int | None:
        """The first offset from `start` on that arrived then or later, or else the end.

        None if the search meets records that have left the hot tier.
        """
        _require_consume(caller, topic)
        low, high = start, (await self._logs.offsets(topic, number)).end
        while low < high:
            read = await self._logs.read(topic, number, (low + high) // 2, 1)
            if not read.entries:
                return None
            entry = read.entries[0]
            if entry.arrival_ms < time_ms:
                low = entry.end_offset
            else:
                high = entry.first_offset
        return low

    async def wait_for(self, caller: Caller, topic: Topic, number: int, offset: int) -> None:
        """Until something at `offset` is committed. Nothing is held or charged."""
        if offset >= (await self.offsets(caller, topic, number)).stable:
            read = partial(self._logs.read, topic, number, offset, 1, True, _WAIT_SECONDS)
            while not (await read()).batches:
                pass

    async def read(
        self,
        caller: Caller,
        memory: Reservation,
        topic: Topic,
        number: int,
        offset: int,
        bytes_max: int,
        wait_seconds: float = 0,
    ) -> Read:
        """Up to the first open transaction. `committed_batches` leaves out the aborted ones."""
        _require_consume(caller, topic)
        await self._tenants.admit_read(topic.namespace)
        bytes_max = self._tenants.read_bytes_max(topic.namespace, bytes_max)
        again = partial(self._logs.read, topic, number, offset, bytes_max, True)
        read = await memory.load(partial(again, wait_seconds), read_bytes, again)
        self._tenants.consumed(topic.namespace, read_bytes(read))
        _require_consume(caller, topic)
        return read

    async def arrivals(
        self, caller: Caller, topic: Topic, number: int, read: Read
    ) -> Sequence[int] | pa.Table:
        """A time for each of a hot read's `batches`. For a cold one, `offset` and `arrival`."""
        _require_consume(caller, topic)
        if read.entries or not read.batches:
            return [entry.arrival_ms for entry in read.entries]
        headers = [header for data in read.batches for header, _ in split(data)]
        if not (headers := [header for header in headers if header.record_count]):
            return [0] * len(read.batches)
        offsets = range(headers[0].base_offset, headers[-1].base_offset + headers[-1].span)
        return await self._cold.arrivals(ColdPartition(topic.namespace, topic.id, number), offsets)

    async def history(
        self,
        caller: Caller,
        memory: Reservation,
        topic: Topic,
        key: bytes,
        from_version: int,
        limit: int,
        latest: bool,
        before_version: int | None = None,
    ) -> History:
        """With `before_version`, the newest first."""
        _require_consume(caller, topic)
        await memory.room()
        await self._tenants.admit_read(topic.namespace)
        if before_version is None:
            found = await self._logs.history(topic, key, from_version, limit, latest)
        else:
            versions = range(from_version, before_version)
            found = await self._logs.history_backwards(topic, key, versions, limit)
        self._tenants.consumed(topic.namespace, len(msgspec.msgpack.encode(found)))
        if not memory.try_grow(sum(map(record_bytes, found.records))):
            raise NoRoom("this tenant's readers have their share of it")
        _require_consume(caller, topic)
        return found


def _require_consume(caller: Caller, topic: Topic) -> None:
    caller.require(Needs.CONSUME, topic.namespace, topic.name)
