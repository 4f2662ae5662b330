"""The owner's side: the shards of this broker's partitions, and the calls that they answer."""

from pyroaring import BitMap64

from brokers.log.context import LogContext
from brokers.log.errors import BacklogFull, BacklogHeld
from brokers.ownership.owners import Owners
from brokers.ownership.router import Router
from brokers.state.shards import Shards
from brokers.state.state_log import StateLog
from brokers.subscriptions import calls
from brokers.subscriptions.calls import (
    Ack,
    AckSpans,
    Extension,
    Follow,
    Letters,
    Nack,
    Place,
    Poll,
    Polled,
    Seek,
    Standing,
    Tried,
    Visit,
)
from brokers.subscriptions.definitions import Definitions
from brokers.subscriptions.letters import LetterReader
from brokers.subscriptions.polling import Polling
from brokers.subscriptions.shard import NewMover, Shard
from cursor.subscriptions.changes import Change, LetterLog, pack, unpack
from cursor.subscriptions.redriven import Taken
from metadata.jobs.erasures import FORGET_QUOTES, FORGET_REASONS, Notice
from metadata.topics.settings import UNLIMITED
from metadata.topics.subscriptions import cursor_logs
from metadata.topics.topic import Topic
from tierlog.api.replicas import AckState
from tierlog.errors import Invalid, NotOwner, Unavailable
from tierlog.names import PartitionId
from tierlog.runtime.rpc_server import RpcServer

TEND_SECONDS = 1.0


class Host:
    def __init__(
        self,
        context: LogContext,
        owners: Owners,
        definitions: Definitions,
        new_mover: NewMover,
        letters: LetterReader,
    ) -> None:
        self.shards = Shards(context.tasks, self._load)
        self._context = context
        self._owners = owners
        self.definitions = definitions
        self._new_mover = new_mover
        self._letters = letters

    async def start(self, router: Router, server: RpcServer) -> None:
        await self.definitions.cache.start(self._context.tasks)
        router.serve(calls.ATTACH, self._attach)
        router.serve(calls.DETACH, self._detach)
        router.serve(calls.DETACH_FAILED, lambda visit: self._detach(visit, failed=True))
        router.serve(calls.POLL, self._poll)
        router.serve(calls.PREFETCH, lambda poll: self._poll(poll, prefetches=True))
        router.serve(calls.TRIED, self._mark_tried)
        router.serve(calls.ACK, self._ack)
        router.serve(calls.ACK_SPANS, self._ack_spans)
        router.serve(calls.NACK, self._nack)
        router.serve(calls.NACK_WITH_REASON, lambda explained: self._nack(*explained))
        router.serve(calls.RELEASE, self._release)
        router.serve(calls.EXTEND, self._extend)
        router.serve(calls.LETTER_MARKS, self._letter_marks)
        router.serve(calls.REDRIVE, self._redrive)
        router.serve(calls.ACKS, self._acks)
        router.serve(calls.FOLLOW, self._follow)
        router.serve(calls.SEEK, self._seek)
        router.serve(calls.DESCRIBE, self._describe)
        router.serve(calls.SYNC, self._sync)
        server.handle(FORGET_QUOTES, self._forget_quotes)
        server.handle(FORGET_REASONS, self._forget_reasons)
        self._context.tasks.every(TEND_SECONDS, self._tend)

    def check_backlog(self, topic: Topic, number: int, end_offset: int) -> None:
        """Raises unless the partition, which has accepted up to `end_offset`, may take a batch."""
        if not self.definitions.known(topic.id):
            return
        if (shard := self.shards.loaded(topic.partition(number))) is None:
            self.shards.start_loading(topic, number)
            raise Unavailable(
                f"the backlog of partition {number} of {topic.name!r} is not known yet"
            )
        settings, limit = topic.settings, shard.partition.backlog_limit
        if limit != UNLIMITED and (backlog := shard.backlog(end_offset)) >= limit:
            rule = f"queue.backlog.bytes is {settings.backlog_bytes}"
            if limit == settings.backlog_records:
                rule = f"queue.backlog.records is {limit}"
            raise (BacklogHeld if settings.overflow == "hold" else BacklogFull)(
                f"partition {number} of {topic.name!r} has a backlog of {backlog} records, and "
                + rule
            )

    async def _load(self, topic: Topic, number: int) -> Shard:
        context = self._context
        partition = await self._owners.take(topic, number)
        beside = await self._owners.take(cursor_logs(topic), number)
        log: StateLog[Change] = StateLog(beside, context.runtime.clock, context.tasks)
        return await Shard.load(
            context, self.definitions, self._new_mover, self._letters, partition, log
        )

    async def _tend(self) -> None:
        """A queue's rules hold without any consumer."""
        self.shards.drop_closed()
        for partition in self._owners.all_owned():
            topic = partition.topic
            if self.definitions.known(topic.id) and not self.shards.loaded(partition.id):
                settings = topic.settings
                if settings.deletes_acknowledged or settings.limits_backlog:
                    self.shards.start_loading(topic, partition.id.number)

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

    async def _poll(self, poll: Poll, prefetches: bool = False) -> Polled:
        context = self._context
        return await Polling(context.runtime, context.tasks, self.shards, poll, prefetches).run()

    async def _mark_tried(self, tried: Tried) -> None:
        shard = await self._shard_of(tried.place)
        dispatcher = (await shard.feed(tried.place)).dispatcher
        if dispatcher.cursor.generation == tried.generation:
            dispatcher.mark_tried(tried.consumer, tried.epoch, BitMap64(tried.offsets), shard.now)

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

    async def _nack(self, nack: Nack, reason: str = "", is_joint: bool = False) -> None:
        shard = await self._shard_of(nack.place)
        async with shard.changing(nack.place) as feed:
            if feed.dispatcher.cursor.generation == nack.generation:
                offsets = BitMap64(nack.offsets)
                feed.dispatcher.nack(
                    nack.consumer, offsets, shard.now, nack.delay_ms, reason, is_joint
                )

    async def _release(self, nack: Nack) -> None:
        shard = await self._shard_of(nack.place)
        async with shard.changing(nack.place) as feed:
            if feed.dispatcher.cursor.generation == nack.generation:
                offsets = BitMap64(nack.offsets)
                feed.dispatcher.release(nack.consumer, offsets, shard.now, nack.delay_ms or 0)

    async def _extend(self, asked: Extension) -> list[int]:
        """Returns the offsets that are lost. A deposed owner must not say that none is."""
        shard = await self._shard_of(asked.place)
        feed = await shard.feed(asked.place)
        if feed.dispatcher.cursor.generation != asked.generation:
            return asked.offsets
        offsets = BitMap64(asked.offsets)
        lost = feed.dispatcher.extend(asked.consumer, offsets, shard.now, asked.hold_ms)
        shard.schedule(feed)
        await shard.confirm()
        return list(lost)

    async def _letter_marks(self, place: Place) -> list[tuple[LetterLog, int]]:
        shard = await self._shard_of(place)
        async with shard.log.answering():
            return [*(await shard.feed(place)).dispatcher.cursor.redriven.next_letters.items()]

    async def _redrive(self, asked: Letters) -> Taken:
        shard = await self._shard_of(asked.place)
        async with shard.changing(asked.place) as feed:
            return shard.redrive(feed, asked)

    async def _seek(self, seek: Seek) -> int:
        shard = await self._shard_of(seek.place)
        async with shard.changing(seek.place) as feed:
            return shard.seek(feed, seek.offset)

    async def _acks(self, place: Place) -> AckState:
        shard = await self._shard_of(place)
        async with shard.log.answering():
            cursor = (await shard.feed(place)).dispatcher.cursor
            # The lowest, if they are very many.
            beyond, split = (next(pack(each), b"") for each in (cursor.acks.beyond, cursor.split))
            return AckState(
                generation=cursor.generation, floor=cursor.acks.floor, beyond=beyond, split=split
            )

    async def _follow(self, follow: Follow) -> None:
        """Acknowledgements add up. A seek at the source counts only while the topic is mirrored."""
        place, acks, end_offset = follow
        shard, floor, beyond = await self._shard_of(place), acks.floor, unpack(acks.beyond)
        beyond.remove_range(end_offset, 2**63)
        async with shard.changing(place) as feed:
            if feed.dispatcher.cursor.generation != acks.generation:
                if not shard.partition.topic.mirror:
                    return
                shard.seek(feed, min(floor, end_offset), acks.generation)
            dispatcher = shard.feeds[place.id].dispatcher
            dispatcher.split(unpack(acks.split))
            own, floor = dispatcher.cursor.acks, min(floor, end_offset)
            beyond.remove_range(0, own.floor)
            if floor > own.floor or not beyond.issubset(own.beyond):
                dispatcher.ack(beyond, floor)

    async def _describe(self, place: Place) -> Standing:
        shard = await self._shard_of(place)
        await shard.log.confirm()
        return shard.standing(await shard.feed(place))

    async def _sync(self, place: Place) -> None:
        shard = await self._shard_of(place)
        await shard.sync()
        await shard.log.flush()

    async def _forget_quotes(self, notice: Notice) -> bool:
        erased = PartitionId(*notice.partition)
        for shard in self.shards.all_loaded():
            shard.forget_joint_reasons(erased.topic_id)
            shard.forget_letters(erased)
        self.shards.drop_closed()
        return True

    async def _forget_reasons(self, asked: tuple[Topic, int]) -> int:
        try:
            return await (await self.shards.get(*asked)).forget_reasons()
        except NotOwner:
            return -1

    async def _shard_of(self, place: Place) -> Shard:
        return await self.shards.get(place.topic, place.number)


def _check_written(shard: Shard, offset: int) -> None:
    if offset >= shard.partition.offsets.stable:
        raise Invalid(
            f"partition {shard.partition.id.number} has no message at offset {offset} yet"
        )
