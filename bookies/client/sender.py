"""Gathering the entries of all partitions into few calls to each bookie."""

import asyncio
import logging
from typing import Protocol
from weakref import WeakValueDictionary

import msgspec

from bookies import protocol
from bookies.client.linger import Linger
from bookies.client.pool import BookiePool
from bookies.protocol import Append, AppendOutcome, SegmentRef
from metadata.topics.partitions import Replica

CALL_BYTES_MAX = 4 << 20
HELD_BYTES_MAX = 256 << 10
"""With more, the time on the wire matters, and the cost of one more call does not."""
log = logging.getLogger(__name__)


class Writer(Protocol):
    def answered(self, replica: int, end_offset: int, verdict: AppendOutcome) -> None: ...


Awaited = tuple[Writer, int, int]
"""Whom to tell of an entry, with the replica's number and the entry's end. Only this waits for
the answer, so that a frozen bookie does not pin the entries."""


class Outbox:
    """For one boot of one bookie.

    While a call is out, small entries wait for its answer. They would wait for its sync on the
    bookie anyway, and here they share the next call.
    """

    def __init__(self, pool: BookiePool, linger: Linger, replica: Replica) -> None:
        self._pool = pool
        self._linger = linger
        self._replica = replica
        self._writes: list[tuple[SegmentRef, int]] = []
        self._entries: list[memoryview] = []
        self._awaited: list[Awaited] = []
        self._size_bytes = 0
        self._calls = 0
        self._flush_is_due = False

    def add(self, write: tuple[SegmentRef, int], entry: memoryview, awaited: Awaited) -> None:
        self._writes.append(write)
        self._entries.append(entry)
        self._awaited.append(awaited)
        self._size_bytes += len(entry)
        if self._size_bytes >= CALL_BYTES_MAX:
            self.flush()
        elif self._size_bytes >= HELD_BYTES_MAX:
            self._flush_soon()
            self._linger.hurry()
        elif not (self._calls or self._flush_is_due):
            self._flush_soon()

    def flush(self) -> None:
        if self._entries:
            request = Append(self._replica.bookie, self._replica.boot, self._writes)
            entries, call = self._entries, _Call(self, self._awaited)
            self._writes, self._entries, self._awaited, self._size_bytes = [], [], [], 0
            self._calls += 1
            self._pool.send(protocol.APPEND, request, entries, call)

    def answered(self, awaited: list[Awaited], verdicts: list[AppendOutcome]) -> None:
        self._calls -= 1
        try:
            for (writer, number, end_offset), verdict in zip(awaited, verdicts, strict=True):
                writer.answered(number, end_offset, verdict)
            if self._entries and not self._calls:
                self._flush_soon()
        except Exception as bug:
            self._pool.tasks.fail(bug)

    def failed(self, awaited: list[Awaited], error: Exception) -> None:
        pool, replica = self._pool, self._replica
        if not pool.is_suspect(replica.bookie):
            log.warning("bookie %s failed a write: %s", replica.bookie, error)
        pool.shun(replica.bookie, replica.boot)
        self.answered(awaited, [AppendOutcome.REFUSED] * len(awaited))

    def _flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self._linger.then(self._flush_due)

    def _flush_due(self) -> None:
        self._flush_is_due = False
        self.flush()


class _Call(msgspec.Struct, frozen=True):
    outbox: Outbox
    awaited: list[Awaited]

    def done(self) -> bool:
        return False

    def set_result(self, verdicts: list[AppendOutcome]) -> None:
        self.outbox.answered(self.awaited, verdicts)

    def set_exception(self, error: Exception) -> None:
        """It may come in the midst of a write or a roll, which must not see a replica fail."""
        asyncio.get_running_loop().call_soon(self.outbox.failed, self.awaited, error)


class Sender:
    def __init__(self, pool: BookiePool) -> None:
        self.pool = pool
        self.linger = Linger()
        self._outboxes: WeakValueDictionary[Replica, Outbox] = WeakValueDictionary()

    def outbox(self, replica: Replica) -> Outbox:
        """It lasts while a writer or a call has it."""
        return self._outboxes.setdefault(replica, Outbox(self.pool, self.linger, replica))
