"""A producer that is attached to one of this broker's partitions, under a name of its own.

Its writes are stored in order. After one that must be sent again, it takes no later one, which
would overtake it. On a topic with `deduplication`, a write is stored only if its sequence number
is above the last of that name.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.core.admission import Admission
from brokers.core.lanes import Lanes
from brokers.core.publish_session import INLINE_INFLATED_BYTES_MAX
from brokers.log.partition import Appended, Partition
from metadata.topics.topic import Mirrored, Terminated, Topic, UnknownTopic
from tierlog.errors import AlreadyExists, Invalid, NotOwner, TierlogError
from tierlog.names import PartitionId
from tierlog.records.batch import NO_PRODUCER, Batch
from tierlog.records.named_producers import SEQUENCE_MAX, name_hash, producer_fields
from tierlog.records.pulsar.incoming import Incoming
from tierlog.records.pulsar_headers import salt_of

__all__ = ["Appended", "NamedProducer", "NamedProducers", "ProducerBusy", "Sending"]

NAME_BYTES_MAX = 256
_PRODUCE = Needs.PRODUCE


class ProducerBusy(AlreadyExists):
    code = "producer_busy"


class Sending(Protocol):
    """One write, and where its outcome goes. A repeat is told an offset below `next_offset`."""

    entry: Incoming
    last_sequence: int
    next_offset: int

    def done(self) -> bool: ...

    def set_result(self, result: Appended, /) -> None: ...

    def set_exception(self, error: Exception, /) -> None: ...


class NamedProducer:
    """It does not keep its partition from going idle, and learns of a move at its next write."""

    def __init__(
        self,
        admission: Admission,
        caller: Caller,
        topic: Topic,
        number: int,
        name: bytes,
        lanes: Lanes,
        pause: Callable[[float], None],
        detached: Callable[["NamedProducer"], None],
    ) -> None:
        self.topic = topic
        self.partition = topic.partition(number)
        self.name = name
        self.closed = False
        self.try_number = 0
        """How often its client has attached it before."""
        self._admission = admission
        self._caller = caller
        self._lanes = lanes
        self._lane = (topic.id, number)
        self._pause = pause
        self._detached = detached
        self._hash = name_hash(name)
        self._salt = salt_of(topic.id, number)

    async def last_sequence(self) -> int:
        """Raises what would stop its first write. -1 if the partition knows none."""
        admission, number = self._admission, self.partition.number
        admission.tenants.check_write(self.topic.namespace)
        partition = await admission.owners.take(self.topic, number)
        if partition.topic.mirror:
            raise Mirrored.of(partition.topic)
        if partition.is_terminated:
            raise Terminated.of(partition.topic)
        partition.check_backlog()
        # Had it begun anew with the setting off, its writes would later pass for repeats.
        if not (partition.topic.settings.deduplicates or partition.knows_name(self._hash)):
            return -1
        return await partition.last_sequence(self._hash)

    def publish(self, sending: Sending) -> None:
        admission, entry, topic = self._admission, sending.entry, self.topic
        try:
            self._caller.require(_PRODUCE, topic.namespace, topic.name)
            admission.tenants.check_write(topic.namespace)
            size_bytes = len(entry.metadata) + len(entry.payload)
            if seconds := admission.tenants.produced(topic.namespace, size_bytes):
                self._pause(seconds)
            entry.check()
            partition = admission.owners.owned(self.partition)
            is_quick = entry.inflated_bytes <= INLINE_INFLATED_BYTES_MAX
            is_quick = is_quick and self._lanes.is_clear(self._lane)
            if partition and is_quick and not partition.settings.validates_values:
                entry.inflate()
                self._append(partition, sending)
            else:
                self._lanes.enqueue(self._lane, partial(self._append_later, sending))
        except TierlogError as error:
            sending.set_exception(error)

    async def settled(self) -> None:
        """Until the writes that wait for their turn have had it."""
        await self._lanes.cleared(self._lane)

    def close(self) -> None:
        self.closed = True
        self._detached(self)

    async def _append_later(self, sending: Sending) -> None:
        admission, entry = self._admission, sending.entry
        try:
            if (topic := admission.topics.by_id.get(self.topic.id)) is None:
                raise UnknownTopic.named(self.topic.name)
            partition = await admission.owners.take(topic, self.partition.number)
            with admission.budget.for_request(topic.namespace) as memory:
                if entry.codec:
                    await memory.grow(2 * entry.inflated_bytes, finishing=True)
                    await admission.runtime.blocking(entry.inflate)
                if topic.settings.validates_values:
                    await admission.check(topic, entry.to_batch(self._salt, 0), memory)
                self._append(partition, sending)
        except TierlogError as error:
            sending.set_exception(error)

    def _append(self, partition: Partition, sending: Sending) -> None:
        if self.closed:
            raise NotOwner("an earlier write must be sent again first")
        self.topic, sending.next_offset = partition.topic, partition.next_offset
        partition.write(self._batch(partition, sending), sending, b"", 0, True)

    def _batch(self, partition: Partition, sending: Sending) -> Batch:
        producer = NO_PRODUCER
        if partition.settings.deduplicates:
            if not 0 <= sending.last_sequence <= SEQUENCE_MAX:
                raise Invalid(f"with deduplication, a sequence id is from 0 to {SEQUENCE_MAX}")
            producer = producer_fields(self._hash, sending.last_sequence)
        return sending.entry.to_batch(self._salt, sending.next_offset, producer)


class NamedProducers:
    """Those of one broker. A name has one at a time in each partition."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._attached: dict[PartitionId, dict[bytes, NamedProducer]] = {}

    def new_lanes(self) -> Lanes:
        """For the producers of one connection."""
        return Lanes(self._admission.tasks)

    def attach(
        self,
        caller: Caller,
        topic: Topic,
        number: int,
        name: bytes,
        try_number: int | None,
        lanes: Lanes,
        pause: Callable[[float], None],
    ) -> NamedProducer:
        """A name that a broker has made comes with a `try_number`, and a later try takes over."""
        caller.require(_PRODUCE, topic.namespace, topic.name)
        if len(name) > NAME_BYTES_MAX:
            raise Invalid(f"a producer's name may have {NAME_BYTES_MAX} bytes at most")
        new = NamedProducer(
            self._admission, caller, topic, number, name, lanes, pause, self._forget
        )
        if old := self._attached.get(new.partition, {}).get(name):
            if try_number is None or try_number <= old.try_number:
                shown = name.decode(errors="replace")
                raise ProducerBusy(f"a producer with the name {shown!r} is already connected")
            old.close()
        new.try_number = try_number or 0
        self._attached.setdefault(new.partition, {})[name] = new
        return new

    def _forget(self, producer: NamedProducer) -> None:
        by_name = self._attached.get(producer.partition, {})
        if by_name.get(producer.name) is producer:
            del by_name[producer.name]
            if not by_name:
                del self._attached[producer.partition]
