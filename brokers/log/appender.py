"""Giving batches their offsets, and acknowledging them in order."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from brokers.log.context import LogContext
from brokers.log.producers import OpenTransaction, Producers
from brokers.log.receipts import Receipts
from metadata.topics.partitions import PartitionRecord
from tierlog.errors import BrokenInvariant, OutcomeUnknown
from tierlog.records.batch import Batch, BatchHeader, is_commit
from tierlog.records.entry import Aborted, Committed, Decision, Entry, Kind, build_entry
from tierlog.runtime.network import Buffer
from tierlog.runtime.outcome import Outcome, fail

CHECKPOINT_BYTES = 32 << 10
"""About how much a takeover reads to learn the producers' state."""
SHARING_BYTES_MAX = 32 << 10
"""A longer batch has an entry of its own."""
SHARED_ENTRY_BYTES = 96 << 10
"""With so much, an entry takes no more batches."""
_DATA = Kind.DATA
_ENTRY_COST_BYTES = 512
_LOG_BYTES_PER_SNAPSHOT_BYTE = 32


class Appended(NamedTuple):
    offset: int
    append_time_ms: int
    """-1 unless the topic has LogAppendTime."""


class _Pending(msgspec.Struct):
    entry: Entry | None
    """None while it is a draft."""
    headers: list[BatchHeader]
    waiters: list[tuple[Outcome[Appended], Appended]]


class _Draft(msgspec.Struct):
    """The last entry, while more batches may join it."""

    first_offset: int
    arrival_ms: int
    kind: Kind
    note: bytes
    request_id: bytes
    batches: list[tuple[Buffer, int]]
    max_timestamp_ms: int
    size_bytes: int = 0


class Appender:
    """Entries stay here until they are acknowledged, whichever segments they are sent to."""

    def __init__(
        self,
        context: LogContext,
        record: PartitionRecord,
        saved: Receipts,
        send: Callable[[Entry], None],
        acknowledged: Callable[[Entry], None],
    ) -> None:
        self.end_offset = record.next_offset
        """Of what is acknowledged."""
        self.accepted = Producers(record.producers)
        """The producers after every entry, pending ones too."""
        self.settled = Producers(record.producers)
        """The producers at `end_offset`."""
        self.saved = saved
        """What both have had to drop."""
        self._budget = context.budget
        self._linger = context.sender.linger
        self._send = send
        self._acknowledged = acknowledged
        self._next_offset = record.next_offset
        self._pending: deque[_Pending] = deque()
        self._draft: _Draft | None = None
        self._until_checkpoint_bytes = CHECKPOINT_BYTES
        self._settled_more = asyncio.Event()

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    def pending_entries(self) -> Iterator[Entry]:
        """Those that have been given to `send`."""
        return (pending.entry for pending in self._pending if pending.entry)

    def first_try(self, header: BatchHeader, request_id: bytes) -> int | None:
        """The offset that the same write already has, though it may be pending."""
        return self.saved.first_try(self.accepted, header, request_id)

    def review(self) -> None:
        self.saved.review(self.settled, self.accepted)

    def add(
        self,
        batch: Batch,
        now_ms: int,
        request_id: bytes = b"",
        decision: Decision | None = None,
        may_share: bool = False,
    ) -> int:
        """Returns its offset. Batches that `may_share` an entry do, until the next calls leave."""
        header, offset, size_bytes = batch.header, self._next_offset, len(batch.data)
        shares = may_share and size_bytes <= SHARING_BYTES_MAX
        draft = self._draft
        if not (draft and shares):
            if draft:
                self._send_draft()
            kind, note = self._note_for(batch, decision)
            draft = _Draft(offset, now_ms, kind, note, request_id, [], batch.max_timestamp_ms)
            self._draft = draft
            self._pending.append(_Pending(None, [], []))
            if shares:
                self._linger.then(self._send_draft)
        span = header.span
        draft.batches.append((batch.data, span))
        draft.size_bytes += size_bytes
        if batch.max_timestamp_ms > draft.max_timestamp_ms:
            draft.max_timestamp_ms = batch.max_timestamp_ms
        self._pending[-1].headers.append(header)
        if header.producer_id != -1:
            self.accepted.apply(header, offset, draft.arrival_ms)
        self._next_offset = offset + span
        self._until_checkpoint_bytes -= size_bytes + _ENTRY_COST_BYTES
        self._linger.batch_began()
        if not shares or draft.size_bytes >= SHARED_ENTRY_BYTES:
            self._send_draft()
        return offset

    def outcome(self, appended: Appended) -> asyncio.Future[Appended]:
        """Resolves once the entry at that offset is acknowledged."""
        future: asyncio.Future[Appended] = asyncio.get_running_loop().create_future()
        self.tell(future, appended)
        return future

    def tell(self, outcome: Outcome[Appended], appended: Appended) -> None:
        """The same, for whoever waits."""
        if appended.offset < self.end_offset:
            outcome.set_result(appended)
        elif not self._pending:
            outcome.set_exception(OutcomeUnknown("the partition has closed"))
        else:
            self._pending[-1].waiters.append((outcome, appended))

    async def drained(self) -> None:
        await self.outcome(Appended(self._next_offset - 1, -1))

    async def ended(self, begun: OpenTransaction) -> None:
        """Until its marker is acknowledged. That may be never, so the caller sets a limit."""
        while self.settled.transactions.get(begun.producer_id) == begun:
            self._settled_more.clear()
            await self._settled_more.wait()

    @property
    def next_offset(self) -> int:
        """Counting what is still pending."""
        return self._next_offset

    def acknowledge(self, end_offset: int) -> None:
        size_bytes, remembers_more = 0, False
        while self.end_offset < end_offset:
            pending = self._pending.popleft()
            entry, offset = pending.entry, self.end_offset
            if entry is None or entry.first_offset != offset:
                raise BrokenInvariant("entries are acknowledged in order, once they are sent")
            self.end_offset = entry.end_offset
            for header in pending.headers:
                if header.producer_id != -1:
                    remembers_more = True
                    self.settled.apply(header, offset, entry.arrival_ms)
                offset += header.span
            if entry.request_id:
                remembers_more = True
                self.settled.keep_receipt(entry)
            size_bytes += len(entry.encoded)
            self._linger.batches_ended(len(pending.headers))
            self._acknowledged(entry)
            for outcome, appended in pending.waiters:
                if not outcome.done():
                    outcome.set_result(appended)
        self._budget.give_entry(size_bytes)
        if remembers_more:
            self._settled_more.set()
            self.review()

    def abandon(self, reason: str) -> None:
        """A pending entry may be on a bookie, where the next owner may find it."""
        self._draft = None
        while self._pending:
            pending = self._pending.popleft()
            if pending.entry:
                self._budget.give_entry(len(pending.entry.encoded))
            self._linger.batches_ended(len(pending.headers))
            for outcome, _ in pending.waiters:
                fail(outcome, OutcomeUnknown(f"the write may be stored or not: {reason}"))

    def _send_draft(self) -> None:
        draft, self._draft = self._draft, None
        if draft is None:
            return
        entry = self._pending[-1].entry = build_entry(
            draft.batches,
            first_offset=draft.first_offset,
            arrival_ms=draft.arrival_ms,
            max_timestamp_ms=draft.max_timestamp_ms,
            kind=draft.kind,
            note=draft.note,
            request_id=draft.request_id,
        )
        if draft.request_id:
            self.accepted.keep_receipt(entry)
        self._budget.take_entry(len(entry.encoded))
        self._send(entry)

    def _note_for(self, batch: Batch, decision: Decision | None) -> tuple[Kind, bytes]:
        header = batch.header
        if header.control and (begun := self.accepted.transactions.get(header.producer_id)):
            if not is_commit(batch.data):
                aborted = Aborted(begun.producer_id, begun.first_offset, self._next_offset)
                return Kind.ABORT, aborted.to_note()
            if decision:
                return Kind.COMMIT, Committed(begun.first_offset, *decision).to_note()
        if self._until_checkpoint_bytes > 0:
            return _DATA, b""
        snapshot = self.accepted.snapshot()
        spacing_bytes = len(snapshot) * _LOG_BYTES_PER_SNAPSHOT_BYTE
        self._until_checkpoint_bytes = max(CHECKPOINT_BYTES, spacing_bytes)
        return Kind.CHECKPOINT, snapshot
