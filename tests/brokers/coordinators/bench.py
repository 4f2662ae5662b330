"""An in-process node with the topic "t", the group "g" and the transactional id "w"."""

from brokers.transactions.machine import Target, TransactionKey
from cursor.groups.changes import CommittedOffset, GroupKey, Slot
from cursor.groups.members import Caller
from tests.harness.waiting import soon
from tierlog.errors import Unavailable
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.batch import split
from tierlog.records.plain import Record, decode_batches, encode_batch

GROUP = GroupKey(DEFAULT_NAMESPACE, "g")
WRITER = TransactionKey(DEFAULT_NAMESPACE, "w")


class Bench:
    def __init__(self, broker, topic):
        self.broker, self.topic = broker, topic

    async def groups(self):
        return await soon(lambda: self.broker.groups.of(GROUP), ignoring=Unavailable)

    async def transactions(self):
        return await soon(lambda: self.broker.transactions.of(WRITER), ignoring=Unavailable)

    async def partition(self, number=0):
        return await self.broker.owners.take(self.topic, number)

    def target(self, number=0):
        return Target(DEFAULT_NAMESPACE, "t", self.topic.id, number)

    def at(self, offset, number=0, metadata=""):
        return [
            CommittedOffset(
                "t", self.topic.id, number, offset, self.broker.runtime.clock.now_ms(), metadata
            )
        ]

    async def commit(self, offset, **others):
        await (await self.groups()).commit(GROUP, Caller(), self.at(offset, **others))

    async def committed(self, number=0):
        position = (await (await self.groups()).fetch(GROUP)).committed.get(Slot("t", number))
        return position and position.offset

    async def new_producer(self, timeout_ms=60_000):
        return await (await self.transactions()).begin_epoch(WRITER, timeout_ms, None)

    async def begin(self, producer):
        """With both partitions and the group."""
        targets = [self.target(0), self.target(1), Target(*GROUP)]
        await (await self.transactions()).add(WRITER, producer, targets)

    async def write(self, producer, value, sequence=0, number=0):
        return await self.broker.transactions.append(
            await self.partition(number), batch_of(producer, value, sequence)
        )

    async def end(self, producer, commit):
        await (await self.transactions()).end(WRITER, producer, commit)

    async def ended(self):
        async def done():
            return not (await (await self.transactions()).describe(WRITER)).targets

        await soon(done)

    async def visible(self, number=0):
        """What read_committed gives."""
        partition, values, offset = await self.partition(number), [], 0
        while (read := await partition.read(offset, 1 << 20, committed_only=True)).batches:
            for header, batch in split(b"".join(read.batches)):
                offset = header.base_offset + header.span
                if not any(
                    who == header.producer_id and first <= header.base_offset < marker
                    for who, first, marker in read.aborted
                ):
                    values += (record.value for record in decode_batches(batch))
        return values


def batch_of(producer, value, sequence):
    return encode_batch(
        [Record(value=value)],
        producer_id=producer.id,
        producer_epoch=producer.epoch,
        base_sequence=sequence,
        transactional=True,
    )
