"""Fetch: a long poll over many partitions, in which no partition waits for another."""

import asyncio
from collections.abc import Callable
from functools import partial

from brokers.log.partition import Offsets, Partition, Read
from brokers.memory.pool import NoRoom
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import READ_CODES, Code, error_code
from brokers.protocols.kafka.fetch_response import Share, encode_response
from brokers.protocols.kafka.gaps import final_gap, gap_end, read_past_gaps, with_records
from brokers.protocols.kafka.slow_reads import FetchPoint
from metadata.topics.topic import Topic, UnknownTopic
from tierlog.api.errors import Throttled
from tierlog.errors import Invalid, NotOwner, TierlogError
from tierlog.runtime.network import Buffer
from tierlog.runtime.tasks import Signal

REPLY_BYTES_MAX = 8 << 20
SLOW_READ_BYTES_MIN = 64 << 10
WAIT_SECONDS_MAX = 30
GAP_WAIT_SECONDS_MAX = 1
"""A gap at the end is not told at once, since some clients cross it one offset for each Fetch."""
THROTTLED_SECONDS = 1
READ_COMMITTED = 1


async def handle(call: Call, request: Message) -> list[Buffer]:
    # Sessions are declined: every reply has session id 0, and every request must be whole.
    if request.session_epoch > 0:
        return encode_response(call.version, [], Code.FETCH_SESSION_ID_NOT_FOUND)
    tenants, namespace = call.broker.tenants, call.metered
    try:
        await tenants.admit_read(namespace)
    except Throttled:
        return encode_response(call.version, [], throttle_ms=call.throttle(THROTTLED_SECONDS))
    bytes_max = tenants.read_bytes_max(namespace, min(request.max_bytes, REPLY_BYTES_MAX))
    shares = await _Fetch(call, request, bytes_max).run()
    try:
        await call.reply.grow(sum(share.size for share in shares) - call.reply.size_bytes)
    except NoRoom:
        return encode_response(call.version, [])
    if call.broker.access.on:
        for share in shares:
            if not call.may(share.topic):  # The grant may have gone during the wait.
                share.error_code, share.size = Code.TOPIC_AUTHORIZATION_FAILED, 0
    owed = tenants.consumed(namespace, sum(share.size for share in shares))
    return encode_response(call.version, shares, throttle_ms=call.throttle(owed))


class _Want:
    def __init__(self, share: Share, topic: Topic, position: FetchPoint, bytes_max: int) -> None:
        self.share = share
        self.topic = topic
        self.position = position
        self.bytes_max = bytes_max
        self.partition: Partition | None = None

    def end_of(self, offsets: Offsets) -> int:
        return offsets.stable if self.position.committed_only else offsets.end


class _Fetch:
    def __init__(self, call: Call, request: Message, bytes_max: int) -> None:
        self._call = call
        self._slow = call.slow_reads
        self._wait_seconds = min(request.max_wait_ms / 1000, WAIT_SECONDS_MAX)
        room_bytes = call.broker.budget.room_bytes(call.reply.account)
        self._bytes_max = max(1, min(bytes_max, room_bytes // 4))
        self._bytes_min = min(request.min_bytes, self._bytes_max)
        self._bytes = 0
        self._full = False
        self._urgent = False
        self._wake = Signal()
        self._watches: list[tuple[Partition, Callable[[], None]]] = []
        self._shares: dict[tuple[str, int], Share] = {}
        self._due: dict[_Want, None] = {}
        """Those to look at in the next round."""
        self._lagging: dict[FetchPoint, _Want] = {}
        """Those that memory cannot serve."""
        self._gaps: dict[_Want, int] = {}
        """Those that began in a gap, with the offset that they asked for."""
        for topic in request.topics:
            for asked in topic.partitions:
                if (topic.topic, asked.partition) not in self._shares:
                    self._add(topic.topic, asked, request.isolation_level == READ_COMMITTED)

    def _add(self, name: str, asked: Message, committed_only: bool) -> None:
        share = self._shares[name, asked.partition] = Share(name, asked.partition)
        try:
            topic = self._call.broker.topics.get(self._call.namespace(name), name)
            if topic is None:
                raise UnknownTopic.named(name)
            position = FetchPoint(
                topic.partition(asked.partition), asked.fetch_offset, committed_only
            )
            self._due[_Want(share, topic, position, asked.partition_max_bytes)] = None
        except TierlogError as error:
            self._fail(share, error)

    async def run(self) -> list[Share]:
        loop = asyncio.get_running_loop()
        began = loop.time()
        self._slow.listen({want.position for want in self._due}, self._read_ended)
        try:
            while True:
                self._round()
                enough = self._bytes >= max(self._bytes_min, bool(self._lagging))
                deadline = began + self._wait_seconds
                if enough or self._full or self._urgent or loop.time() >= deadline:
                    self._add_final_gaps()
                    return list(self._shares.values())
                if self._call.reply.size_bytes:
                    self._call.reply.watch(lambda: 0, self._hurry)
                await self._wake.wait(deadline - loop.time())
        finally:
            self._call.reply.unwatch()
            self._slow.stop_listening()
            for partition, moved in self._watches:
                partition.unwatch(moved)
            self._watches.clear()  # They refer to this, which would keep the records alive.

    def _round(self) -> None:
        due, self._due = self._due, {}
        # Slow reads come first, or a busy tail could fill every reply before them.
        for want in sorted(due, key=lambda want: want.position not in self._slow):
            self._lagging.pop(want.position, None)
            try:
                if not want.share.error_code and not self._serve(want):
                    self._lagging[want.position] = want
            except TierlogError as error:
                self._fail(want.share, error)
        for position, want in self._lagging.items():
            if self._slow.full:
                break
            self._begin_read(want, position, len(self._lagging))

    def _begin_read(self, want: _Want, position: FetchPoint, sharers: int) -> None:
        if position not in self._slow:
            bytes_max = min(want.bytes_max, max(self._bytes_max // sharers, SLOW_READ_BYTES_MIN))
            work = partial(_read, self._call, want.topic, position, bytes_max)
            self._slow.begin(position, work)

    def _serve(self, want: _Want) -> bool:
        """Add what can be had without waiting. False if a slow read is needed."""
        share, position = want.share, want.position
        partition = self._call.broker.owners.owned(position.partition)
        if partition and partition is not want.partition:
            want.partition = partition
            self._watches.append((partition, moved := partial(self._moved, want)))
            partition.watch(moved)
        share.offsets = (partition and partition.sure_offsets()) or share.offsets
        if self._full:
            return True
        finished = self._slow.collect(position)
        read = slow = finished.result() if finished else None
        if read and read.entries:
            first_offset = max(position.offset, read.entries[0].first_offset)
            read = read if partition and partition.is_hot(first_offset) else None
        if partition and not (read and read.batches) and position not in self._slow:
            # An empty result may be older than records that have come since.
            room = min(want.bytes_max - share.size, self._bytes_max - self._bytes)
            still_empty = read if read and read.offsets == partition.offsets else None
            read = still_empty or partition.read_memory(
                position.offset, room, position.committed_only
            )
        if read is None:
            return False
        share.offsets = share.offsets or read.offsets
        if (end := gap_end(read)) is not None:
            self._gaps.setdefault(want, position.offset)
            self._wait_seconds = min(self._wait_seconds, GAP_WAIT_SECONDS_MAX)
            want.position = position._replace(offset=end)
            return self._serve(want)
        if read.batches:
            self._accept(want, read)
        if read is slow and read.entries and not self._full:
            self._read_ahead(want, read)
        return True

    def _read_ahead(self, want: _Want, read: Read) -> None:
        """From the bookies, while the consumer works on this reply. The cold tier has its own."""
        offset = read.entries[-1].end_offset
        if offset < read.offsets.stable and not self._slow.full:
            self._begin_read(want, want.position._replace(offset=offset), len(self._shares))

    def _accept(self, want: _Want, read: Read) -> None:
        share = want.share
        for batches in with_records(read):
            # The first batch is sent whatever its size, so that the consumer can move on.
            if self._bytes and self._bytes + len(batches) > self._bytes_max:
                self._full = True
                break
            share.batches.append(batches)
            share.size += len(batches)
            self._bytes += len(batches)
        if share.batches:
            share.aborted.update(dict.fromkeys(read.aborted))
        end = want.end_of(read.offsets)
        if read.entries and read.entries[-1].end_offset >= end and share.size < want.bytes_max:
            want.position = want.position._replace(offset=read.entries[-1].end_offset)
        else:
            self._urgent = True  # Waiting for `min_bytes` would hold back a consumer that lags.

    def _add_final_gaps(self) -> None:
        for want, offset in self._gaps.items():
            share, end = want.share, want.position.offset
            if share.offsets and not share.batches and end == want.end_of(share.offsets):
                share.batches.append(batches := final_gap(offset, end))
                share.size = len(batches)

    def _read_ended(self, position: FetchPoint) -> None:
        if want := self._lagging.get(position):
            self._due[want] = None
        self._wake.set()

    def _hurry(self) -> None:
        """Another reader needs the memory that this holds while it waits for `min_bytes`."""
        self._urgent = True
        self._wake.set()

    def _moved(self, want: _Want) -> None:
        self._due[want] = None
        self._wake.set()

    def _fail(self, share: Share, error: TierlogError) -> None:
        self._call.broker.monitor.meters.failed("kafka", "Fetch", error.code)
        share.error_code = error_code(error, READ_CODES)
        # The client can act on these. For the others it would only ask again at once.
        self._urgent |= isinstance(error, Invalid | NotOwner)


async def _read(call: Call, topic: Topic, position: FetchPoint, bytes_max: int) -> Read:
    partition = await call.broker.owners.take(topic, position.partition.number)
    return await read_past_gaps(partition, position.offset, bytes_max, position.committed_only)
