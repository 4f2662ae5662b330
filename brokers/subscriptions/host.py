"""The owner's side: the shards of this broker's partitions, and the calls that they answer."""

import asyncio
from typing import TYPE_CHECKING

from pyroaring import BitMap64

from brokers.log.errors import BacklogFull
from brokers.state.state_log import StateLog, replaying
from brokers.subscriptions import calls
from brokers.subscriptions.calls import (
    Ack,
    AckSpans,
    Nack,
    Place,
    Poll,
    Polled,
    Seek,
    Standing,
    Visit,
)
from brokers.subscriptions.definitions import Definitions
from brokers.subscriptions.polling import Polling
from brokers.subscriptions.shard import Shard
from brokers.transactions.calls import Calls
from cursor.subscriptions.changes import Change
from metadata.topics.settings import UNLIMITED
from metadata.topics.subscriptions import cursor_logs
from metadata.topics.topic import Topic
from tierlog.errors import Invalid, Unavailable
from tierlog.names import PartitionId

if TYPE_CHECKING:
    from brokers.broker import Broker

TEND_SECONDS = 1.0


class Host:
    def __init__(self, broker: "Broker", definitions: Definitions) -> None:
        self._broker = broker
        self._definitions = definitions
        self._shards: dict[PartitionId, Shard] = {}
        self._loading: dict[PartitionId, asyncio.Future[Shard]] = {}

    def start(self, served: Calls) -> None:
        served.serve(calls.ATTACH, self._attach)
        served.serve(calls.DETACH, self._detach)
        served.serve(calls.DETACH_FAILED, lambda visit: self._detach(visit, failed=True))
        served.serve(calls.POLL, self._poll)
        served.serve(calls.ACK, self._ack)
        served.serve(calls.ACK_SPANS, self._ack_spans)
        served.serve(calls.NACK, self._nack)
        served.serve(calls.SEEK, self._seek)
        served.serve(calls.DESCRIBE, self._describe)
        served.serve(calls.SYNC, self._sync)
        self._broker.tasks.every(TEND_SECONDS, self._tend)

    def loaded(self, partition: PartitionId) -> Shard | None:
        shard = self._shards.get(partition)
        return shard if shard and not shard.closed else None

    async def shard(self, topic: Topic, number: int) -> Shard:
        """Takes the partition and its log on first use. Raises NotOwner if they are another's."""
        shard = self.loaded(topic.partition(number))
        return shard or await asyncio.shield(self._start_loading(topic, number))

    def check_backlog(self, topic: Topic, number: int, end_offset: int) -> None:
        """Raises unless the partition, which has accepted up to `end_offset`, may take a batch."""
        if not self._definitions.known(topic.id):
            return
        if (shard := self.loaded(topic.partition(number))) is None:
            self._start_loading(topic, number)
            raise Unavailable(
                f"the backlog of partition {number} of {topic.name!r} is not known yet"
            )
        if (backlog := shard.backlog(end_offset)) >= topic.settings.backlog_records:
            raise BacklogFull(
                f"partition {number} of {topic.name!r} has a backlog of {backlog} records, and "
                f"queue.backlog.records is {topic.settings.backlog_records}"
            )

    def _start_loading(self, topic: Topic, number: int) -> asyncio.Future[Shard]:
        partition = topic.partition(number)
        if partition not in self._loading:
            self._loading[partition] = self._broker.tasks.attempt(self._load(topic, number))
        return self._loading[partition]

    async def _load(self, topic: Topic, number: int) -> Shard:
        broker, partition_id = self._broker, topic.partition(number)
        try:
            self._retire(partition_id)
            with replaying():
                partition = await broker.owners.take(topic, number)
                beside = await broker.owners.take(cursor_logs(topic), number)
                log: StateLog[Change] = StateLog(beside, broker.runtime.clock, broker.tasks)
                shard = await Shard.load(broker, self._definitions, partition, log)
        finally:
            del self._loading[partition_id]
        self._shards[partition_id] = shard
        broker.tasks.spawn(shard.run())
        return shard

    def _retire(self, partition: PartitionId) -> None:
        """A shard whose partition has closed may still have writes queued. They must not land
        behind the next shard's replay."""
        if old := self._shards.pop(partition, None):
            old.log.close("its partition has left this broker")

    async def _tend(self) -> None:
        """A queue's rules hold without any consumer."""
        for partition_id in [at for at, shard in self._shards.items() if shard.closed]:
            self._retire(partition_id)
        for partition in self._broker.owners.all_owned():
            topic = partition.topic
            if self._definitions.known(topic.id) and not self.loaded(partition.id):
                settings = topic.settings
                if settings.deletes_acknowledged or settings.backlog_records != UNLIMITED:
                    self._start_loading(topic, partition.id.number)

    async def _attach(self, visit: Visit) -> None:
        shard = await self._shard_of(visit.place)
        await shard.log.confirm()
        feed = await shard.feed(visit.place)
        if feed.dispatcher.attach(visit.consumer, shard.now):
            shard.notify()
            await shard.log.flush()

    async def _detach(self, visit: Visit, failed: bool = False) -> None:
        shard = await self._shard_of(visit.place)
        async with shard.changing(visit.place) as feed:
            feed.dispatcher.detach(visit.consumer, shard.now, failed)

    async def _poll(self, poll: Poll) -> Polled:
        return await Polling(self._broker, self, poll).run()

    async def _ack(self, ack: Ack) -> None:
        """A message from before a seek is to come again, so its acknowledgement is void."""
        shard = await self._shard_of(ack.place)
        async with shard.changing(ack.place) as feed:
            if feed.dispatcher.cursor.generation != ack.generation:
                return
            _check_written(shard, last := max(ack.offsets))
            feed.dispatcher.ack(BitMap64(ack.offsets), last + 1 if ack.cumulative else 0)

    async def _ack_spans(self, ack: AckSpans) -> None:
        shard = await self._shard_of(ack.place)
        async with shard.changing(ack.place) as feed:
            if feed.dispatcher.cursor.generation == ack.generation:
                _check_written(shard, max(last for _, last in ack.spans))
                feed.dispatcher.ack_spans(ack.spans)

    async def _nack(self, nack: Nack) -> None:
        shard = await self._shard_of(nack.place)
        async with shard.changing(nack.place) as feed:
            if feed.dispatcher.cursor.generation == nack.generation:
                offsets = BitMap64(nack.offsets)
                feed.dispatcher.nack(nack.consumer, offsets, shard.now, nack.delay_ms)

    async def _seek(self, seek: Seek) -> int:
        shard = await self._shard_of(seek.place)
        async with shard.changing(seek.place) as feed:
            return shard.seek(feed, seek.offset)

    async def _describe(self, place: Place) -> Standing:
        shard = await self._shard_of(place)
        await shard.log.confirm()
        return shard.standing(await shard.feed(place))

    async def _sync(self, place: Place) -> None:
        shard = await self._shard_of(place)
        await shard.sync()
        await shard.log.flush()

    async def _shard_of(self, place: Place) -> Shard:
        return await self.shard(place.topic, place.number)


def _check_written(shard: Shard, offset: int) -> None:
    if offset >= shard.partition.offsets.stable:
        raise Invalid(
            f"partition {shard.partition.id.number} has no message at offset {offset} yet"
        )
