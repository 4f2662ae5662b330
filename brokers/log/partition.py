"""One partition, as its owner serves it."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from brokers.log.appender import Appended, Appender
from brokers.log.bounds import check_bounds
from brokers.log.context import LogContext
from brokers.log.errors import OutOfOrderSequence, TransactionOpen
from brokers.log.flow import Flow
from brokers.log.keyed import KeyedLog
from brokers.log.owned_record import OwnedRecord
from brokers.log.producers import ActiveProducer, OpenTransaction
from brokers.log.reading import Offsets, Read, Reading
from brokers.log.receipts import Receipts
from brokers.log.roller import Roller
from brokers.log.sequences import Sequences
from metadata.topics.partitions import PartitionRecord
from metadata.topics.settings import UNLIMITED, TopicSettings
from metadata.topics.topic import Mirrored, Terminated, Topic, deleted_key, is_internal
from tierlog.errors import Fenced, NotOwner, OffsetOutOfRange, TierlogError, Unavailable
from tierlog.records.batch import (
    Batch,
    BatchHeader,
    marker_batch,
    read_header,
    stamp_append_time,
)
from tierlog.records.entry import Decision, Entry
from tierlog.records.keys import WrongPartition, with_key_hashes
from tierlog.runtime.outcome import Outcome, pass_on
from tierlog.runtime.tasks import gather

__all__ = ["Appended", "Offsets", "OpenTransaction", "Partition", "Permit", "Read"]

HANDOVER_SECONDS_MAX = 1.0
"""How long a handover waits for pending writes."""
T = TypeVar("T")
log = logging.getLogger(__name__)


class Permit(NamedTuple):
    """A write that shows one is taken only if no takeover or revocation has come between."""

    epoch: int
    revocations: int


class Partition:
    def __init__(
        self, context: LogContext, topic: Topic, owned_record: OwnedRecord, receipts: Receipts
    ) -> None:
        self.id = owned_record.partition
        self.topic = topic
        self.epoch = owned_record.epoch
        self.permit = Permit(owned_record.epoch, 0)
        self.owned_record = owned_record
        self.closed = False
        self.leaving = False
        """It takes no more writes."""
        self.takes_copies = True
        """Until the promotion of its mirror."""
        self.flow = Flow()
        self.before_handover: dict[Callable[[], Awaitable[None]], None] = {}
        """What must still be written before it leaves in good order."""
        self._context = context
        self._clock = context.runtime.clock
        self._read_at = self._clock.monotonic()
        self._appender = Appender(
            context, owned_record.record, receipts, self._send, self._acknowledged
        )
        self._sequences = Sequences(self._clock, self._appender.accepted, receipts)
        self._reading = Reading(context, owned_record, self._appender, topic.namespace)
        self._roller = Roller(
            context, owned_record, self._appender, topic.settings, self._progressed, self.close
        )
        self.keys = (
            KeyedLog(context, self._reading, self._appender, self.append, self.confirmed_offsets)
            if topic.key_rule is not None
            else None
        )
        self._warned_of_keys = False
        self._watchers: dict[Callable[[], None], None] = {}
        self._close_callbacks: list[Callable[[], None]] = []
        owned_record.changed = self._reading.record_changed
        owned_record.ended = self._deposed

    @property
    def offsets(self) -> Offsets:
        """As known here. A deposed owner that has not noticed yet knows too little."""
        return self._reading.offsets

    @property
    def next_offset(self) -> int:
        """Counting what is still pending."""
        return self._appender.next_offset

    @property
    def problem(self) -> str:
        return self._roller.problem

    @property
    def open_bytes(self) -> int:
        """The size of the open segment."""
        return self._roller.open_bytes

    @property
    def settings(self) -> TopicSettings:
        return self._roller.settings

    @property
    def is_terminated(self) -> bool:
        return self._roller.settings.terminated

    @property
    def backlog_limit(self) -> int:
        """In records, or -1. One in bytes goes by the mean size of those in the hot tier."""
        settings, record = self._roller.settings, self.owned_record.record
        if settings.backlog_bytes == UNLIMITED:
            return settings.backlog_records
        size_bytes = self.open_bytes + sum(each.size_bytes for each in record.sealed_segments)
        if not (size_bytes and (records := self.offsets.end - record.hot_offset) > 0):
            return settings.backlog_records
        fitting = -(-settings.backlog_bytes * records // size_bytes)
        is_limited = settings.backlog_records != UNLIMITED
        return min(fitting, settings.backlog_records) if is_limited else fitting

    @property
    def idle_seconds(self) -> float:
        """Pages of receipts keep it busy, since only an owner deletes them."""
        appender = self._appender
        if (
            self._watchers
            or self._roller.writer
            or appender.accepted.transactions
            or appender.saved
        ):
            return 0.0
        return self._clock.monotonic() - max(self._read_at, self._roller.written_at)

    def append(self, batch: Batch, request_id: bytes = b"") -> asyncio.Future[Appended]:
        """The order of calls is the order in the log. A retry gets the offset of its first try."""
        outcome: asyncio.Future[Appended] = asyncio.get_running_loop().create_future()
        self.write(batch, outcome, request_id)
        return outcome

    def write(
        self,
        batch: Batch,
        outcome: Outcome[Appended],
        request_id: bytes,
        connection: int = 0,
        may_share: bool = False,
    ) -> None:
        """The same. `connection` numbers that of a client which has made the batch itself.

        With `may_share`, a plain batch may have one entry with those that follow it at once.
        """
        self._check_writable()
        topic, header, settings = self.topic, batch.header, self._roller.settings
        if topic.mirror:
            raise Mirrored.of(topic)
        if (now_ms := self._clock.now_ms()) < topic.promoted_ms:
            now_ms = topic.promoted_ms  # An earlier arrival would mark the records as mirrored.
        is_remembered = request_id or header.producer_id >= 0
        if is_remembered and (first_try := self._first_try(header, request_id)):
            self._appender.tell(outcome, first_try)
            return
        if settings.terminated:
            raise Terminated.of(topic)
        check_bounds(batch, self.topic.name, settings, now_ms)
        append_time_ms = self._append_time_ms(now_ms)
        if self.keys and batch.key_hashes is None:
            batch = self.check_keys(batch)
        if header.producer_id >= 0:
            try:
                self._sequences.check(batch, connection, self.topic.producer_floor)
            except (OutOfOrderSequence, TransactionOpen) as refusal:
                refused = self._context.tasks.attempt(self._refuse(refusal))
                refused.add_done_callback(partial(pass_on, outcome))
                return
        elif header.producer_id < -1 and self._appender.accepted.repeats(header):
            self._appender.tell(outcome, Appended(self.next_offset - 1, -1))
            return
        if is_remembered:
            self._appender.saved.check_room(self._appender.accepted, header, request_id)
        if append_time_ms >= 0:
            batch = Batch(header, stamp_append_time(batch.data, now_ms), now_ms, batch.key_hashes)
        # Readers tell a transaction by an entry's first batch, and inflate an entry in one step.
        is_plain = not (header.attributes or request_id or self.keys) and append_time_ms < 0
        # A broker of format 1 would begin a Fetch with the batches before its offset.
        may_share = may_share and is_plain and self._context.format.current >= 2
        offset = self._add(batch, now_ms, request_id, None, may_share)
        self._appender.tell(outcome, Appended(offset, append_time_ms))

    def copy(self, batches: Iterable[Batch]) -> asyncio.Future[Appended]:
        """A mirror's write. The batches have no producer, and go on from `next_offset`.

        They keep their offsets, so some may hold fewer records than they span, or none.
        """
        self._check_writable()
        self._roller.check_writable()
        now_ms = self._clock.now_ms()
        for batch in batches:
            header = batch.header
            if header.base_offset != self.next_offset or not self.topic.mirror:
                raise Fenced(f"partition {self.id.number} of {self.topic.name!r} has moved on")
            is_plain = header.record_count > 0 and not (header.attributes or self.keys)
            self._appender.add(batch, now_ms, may_share=is_plain)
            if self.keys:
                self.keys.pages.skip(header.span)
        return self._appender.outcome(Appended(self.next_offset - 1, -1))

    async def find_first_try(self, header: BatchHeader, request_id: bytes = b"") -> Appended | None:
        """For a write that would be refused now. A deposed owner may have missed its first try."""
        await self.confirmed_offsets()
        first_try = self._first_try(header, request_id)
        return await self._appender.outcome(first_try) if first_try else None

    def knows_name(self, hashed_name: int) -> bool:
        return hashed_name in self._appender.accepted.names

    async def last_sequence(self, hashed_name: int) -> int:
        """Of a named producer, or -1. What it has had accepted so far is stored by then."""
        await self._as_owner(self._appender.drained())
        await self.confirmed_offsets()
        return self._appender.settled.names.get(hashed_name, -1)

    def check_backlog(self) -> None:
        """Raises BacklogFull if a batch would be refused now."""
        if self._roller.settings.refuses_overflow:
            self._context.check_backlog(self.topic, self.id.number, self.next_offset)

    def check_keys(self, batch: Batch) -> Batch:
        """`append` does it if nobody has. It inflates the batch, and may run in a thread."""
        try:
            return with_key_hashes(batch, self.id.number, self.topic.partitions)
        except WrongPartition as error:
            # confluent-kafka shows its user the error's code, and never its message.
            if not self._warned_of_keys:
                self._warned_of_keys = True
                log.warning("refusing a batch for %r: %s", self.topic.name, error)
            raise

    def append_marker(
        self, producer_id: int, producer_epoch: int, commit: bool, decision: Decision | None = None
    ) -> asyncio.Future[Appended]:
        self._check_writable()
        if self.topic.mirror:
            # The transaction could write nothing here, and a marker would take the source's offset.
            return self._appender.outcome(Appended(-1, -1))
        self._appender.accepted.check_epoch(producer_id, producer_epoch)
        now_ms = self._clock.now_ms()
        marker = marker_batch(producer_id, producer_epoch, commit, now_ms)
        offset = self._add(Batch(read_header(marker), marker, -1), now_ms, decision=decision)
        return self._appender.outcome(Appended(offset, -1))

    def open_transactions(self) -> list[OpenTransaction]:
        """Counting the batches and markers that are still pending."""
        return list(self._appender.accepted.transactions.values())

    def producers(self, idle_max: int) -> list[ActiveProducer]:
        """Likewise."""
        return self._appender.accepted.describe(idle_max)

    def in_transaction(self, producer_id: int, producer_epoch: int) -> bool:
        begun = self._appender.accepted.transactions.get(producer_id)
        return begun is not None and begun.producer_epoch == producer_epoch

    def is_hot(self, offset: int) -> bool:
        """If not, what the hot tier gave for it may since have been deleted or erased."""
        return offset >= max(
            self.owned_record.record.hot_offset, self.owned_record.record.start_offset
        )

    def sure_offsets(self) -> Offsets | None:
        return self.offsets if not self.closed and self._context.lease_is_sure() else None

    async def confirmed_offsets(self) -> Offsets:
        """Never behind anything that any owner had acknowledged when this was called."""
        self._check_open()
        self._read_at = self._clock.monotonic()
        writer = self._roller.writer
        if writer is None or not await writer.confirm():
            await self._as_owner(self.owned_record.refresh())
        return self.offsets

    def read_memory(self, offset: int, bytes_max: int, committed_only: bool) -> Read | None:
        """What `fetch` would give, if that takes no waiting."""
        if self.closed or not self._context.lease_is_sure():
            return None
        self._read_at = self._clock.monotonic()
        read = self._reading.from_memory(offset, bytes_max, committed_only)
        if read and not committed_only:
            read = self._reading.screened(read)
        return read and self.flow.consumed(offset, read)

    async def read(self, offset: int, bytes_max: int, committed_only: bool = False) -> Read:
        """From the batch that holds `offset`, which comes whole whatever its size."""
        await self._begin_read(offset)
        read = await self._as_owner(self._reading.read(offset, bytes_max, committed_only))
        return self.flow.consumed(offset, read)

    async def fetch(self, offset: int, bytes_max: int, committed_only: bool) -> Read:
        """The same for a consumer, which gets no uncommitted record of an atomic append."""
        if committed_only:
            return await self.read(offset, bytes_max, committed_only)
        await self._begin_read(offset)
        read = await self._as_owner(self._reading.read_screened(offset, bytes_max))
        return self.flow.consumed(offset, read)

    async def find_time(self, timestamp_ms: int) -> tuple[int, int] | None:
        """The offset and time of the first record with that time or a later one."""
        await self.confirmed_offsets()
        return await self._as_owner(self._reading.find_time(timestamp_ms))

    async def find_latest(self, committed_only: bool) -> tuple[int, int] | None:
        """The offset and time of the first of the records with the largest time."""
        _, stable, end = await self.confirmed_offsets()
        return await self._as_owner(self._reading.find_latest(stable if committed_only else end))

    async def seal(self) -> int:
        """The offset up to which the log now lies in sealed segments."""
        self._check_writable()
        await self._as_owner(asyncio.shield(self._context.tasks.attempt(self._roller.seal(True))))
        return self.owned_record.record.next_offset

    async def revoke_permits(self) -> None:
        """Once it returns, a write with an earlier permit can be read, or will never be stored."""
        self.permit = Permit(self.epoch, self.permit.revocations + 1)
        await self._as_owner(self._appender.drained())
        await self.confirmed_offsets()

    async def trim(self, offset: int) -> None:
        """Make `offset` the start of the log. The offloader then removes the earlier records."""
        end = (await self.confirmed_offsets()).end
        if not 0 <= offset <= end:
            raise OffsetOutOfRange(f"offset {offset} is outside the log, which ends at {end}")
        if offset > self.owned_record.record.next_offset:
            await self.seal()

        def trimmed(record: PartitionRecord) -> PartitionRecord:
            if is_internal(self.id):
                record = record.without_segments_before(offset)
            return replace(record, start_offset=max(offset, record.start_offset))

        await self._as_owner(self.owned_record.update(trimmed))

    def watch(self, callback: Callable[[], None]) -> None:
        """Until `unwatch`, call back when the end moves, or the partition closes."""
        self._watchers[callback] = None

    def unwatch(self, callback: Callable[[], None]) -> None:
        self._watchers.pop(callback, None)

    def on_close(self, callback: Callable[[], None]) -> None:
        self._close_callbacks.append(callback)

    def configure(self, topic: Topic) -> None:
        self.topic = topic
        self._roller.settings = topic.settings

    def expect_writes(self) -> None:
        """Open a segment now. A client has few writes in flight, and each would wait for a swap."""
        self._roller.open_ahead()

    def review(self) -> None:
        """Time has passed, or the bookies have changed."""
        self._roller.review()
        self._appender.review()

    async def hand_over(self) -> None:
        """Finish the pending writes and close the segment, so the next owner recovers nothing."""
        if self.before_handover:
            with contextlib.suppress(TierlogError, TimeoutError):
                async with asyncio.timeout(HANDOVER_SECONDS_MAX):
                    await gather([finish() for finish in self.before_handover])
        self.leaving = True
        with contextlib.suppress(TierlogError, TimeoutError):
            async with asyncio.timeout(HANDOVER_SECONDS_MAX):
                await self._appender.drained()
            await self._roller.seal(reopen=False)
        self.close("")

    def close(self, reason: str) -> None:
        if self.closed:
            return
        if reason:
            self._warn(reason)
        self.closed = self.leaving = True
        self._roller.stop()
        self._appender.abandon(reason or "the partition has moved")
        self._reading.close()
        if self.keys:
            self.keys.close()
        for callback in (*self._close_callbacks, *self._watchers):
            callback()

    async def _begin_read(self, offset: int) -> None:
        self._check_open()
        self._read_at = self._clock.monotonic()
        # A consumer that is told "out of range" gives up its position, so that must be true.
        if offset > self.offsets.end or not self._context.lease_is_sure():
            await self.confirmed_offsets()

    def _deposed(self) -> None:
        if not self.closed:
            self.close("")
            self._context.tasks.attempt(self._warn_unless_deleted())

    async def _warn_unless_deleted(self) -> None:
        """Deletion fences the owner too, perhaps before this broker's catalog shows it."""
        with contextlib.suppress(Unavailable):
            if await self._context.store.get(deleted_key(self.topic)):
                return
        self._warn("it has a later owner")

    def _warn(self, reason: str) -> None:
        log.warning("giving up partition %d of %r: %s", self.id.number, self.topic.name, reason)

    def _first_try(self, header: BatchHeader, request_id: bytes) -> Appended | None:
        if (offset := self._appender.first_try(header, request_id)) is None:
            return None
        return Appended(offset, self._append_time_ms(self._clock.now_ms()))

    def _append_time_ms(self, now_ms: int) -> int:
        return now_ms if self._roller.settings.timestamp_type == "LogAppendTime" else -1

    def _add(
        self,
        batch: Batch,
        now_ms: int,
        request_id: bytes = b"",
        decision: Decision | None = None,
        may_share: bool = False,
    ) -> int:
        """Returns its offset. No answer comes before the next turn of the loop."""
        self._roller.check_writable()
        if self._roller.settings.refuses_overflow:
            self._check_backlog(batch.header)
        offset = self._appender.add(batch, now_ms, request_id, decision, may_share)
        if self.keys:
            self.keys.pages.add(batch.key_hashes)
        return offset

    def _send(self, entry: Entry) -> None:
        self._roller.send(entry)

    def _check_backlog(self, header: BatchHeader) -> None:
        """A transaction that has begun may end, since nobody can consume its records before."""
        begun = self.in_transaction(header.producer_id, header.producer_epoch)
        if not header.control and not begun:
            self._context.check_backlog(self.topic, self.id.number, self._appender.next_offset)

    async def _refuse(self, refusal: TierlogError) -> Appended:
        """To a producer this is fatal, and a deposed owner may just have missed its batches."""
        await self.confirmed_offsets()
        raise refusal

    def _progressed(self, end_offset: int) -> None:
        self._appender.acknowledge(end_offset)
        for callback in [*self._watchers]:
            callback()

    def _acknowledged(self, entry: Entry) -> None:
        self._reading.add(entry)
        self._roller.count(entry)
        self.flow.produced(entry)

    async def _as_owner(self, work: Awaitable[T]) -> T:
        with contextlib.suppress(Fenced):
            result = await work
            if not self.closed:
                return result
        raise self._moved()

    def _check_open(self) -> None:
        if self.closed:
            raise self._moved()

    def _check_writable(self) -> None:
        if self.leaving:
            raise self._moved()

    def _moved(self) -> NotOwner:
        return NotOwner(f"partition {self.id.number} of {self.topic.name!r} has left this broker")
