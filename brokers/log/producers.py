"""What a partition remembers of its producers: last batches, open transactions, request ids.

The state follows from the entries, less what the owner has moved to pages (see `receipts`).
"""

from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from brokers.log.errors import (
    OutOfOrderSequence,
    StaleProducerEpoch,
    TransactionOpen,
    UnknownProducer,
)
from tierlog.errors import Corrupt, Unavailable
from tierlog.formats import check_format
from tierlog.records.batch import BatchHeader
from tierlog.records.entry import Entry
from tierlog.records.named_producers import named_producer
from tierlog.runtime.network import Buffer

PRODUCERS_FORMAT = 1
PRODUCERS_MAX = 2000
NAMES_MAX = 4000
"""Producers' names. The one that has not written for longest is forgotten."""
TRANSACTIONS_MAX = 1000
RECEIPTS_MAX = 512
PRODUCER_IDLE_MS_MAX = 7 * 86_400_000
UNSAVED_MAX = 200_000
"""Request ids, with a producer counting as several, while no page can be saved."""
_SNAPSHOT_MAX = 24_000
"""Counted in the same way. So many fit in a partition's record."""
_IDS_PER_PRODUCER = 6
_PAGE_RECEIPTS_MAX, _PAGE_PRODUCERS_MAX = 2048, 256
_BATCHES_KEPT = 5
"""As many as a Kafka producer may have in flight."""
_SEQUENCES = 2**31


class OpenTransaction(NamedTuple):
    producer_id: int
    producer_epoch: int
    first_offset: int
    began_ms: int


class ActiveProducer(NamedTuple):
    id: int
    epoch: int
    last_sequence: int
    last_ms: int
    transaction_offset: int
    """Where its open transaction begins. This and the sequence are -1 if there is none."""


class Written(msgspec.Struct, frozen=True, array_like=True, gc=False):
    sequence: int
    span: int
    offset: int


class Standing(NamedTuple):
    epoch: int
    sequence: int
    """The one that comes next."""


class _Producer(msgspec.Struct, array_like=True, gc=False):
    id: int
    epoch: int
    last_ms: int
    batches: list[Written]

    @property
    def standing(self) -> Standing | None:
        if not self.batches:
            return None
        last = self.batches[-1]
        return Standing(self.epoch, (last.sequence + last.span) % _SEQUENCES)


class Overflow(NamedTuple):
    receipts: list[tuple[bytes, int]]
    producers: list[_Producer]


class _Snapshot(msgspec.Struct, array_like=True):
    forgotten_through: int
    producers: list[_Producer]
    transactions: list[OpenTransaction]
    receipts: dict[bytes, int] = {}
    names: dict[int, int] = {}


class Producers:
    def __init__(self, snapshot: Buffer = b"") -> None:
        state = _decode(snapshot)
        self.forgotten_through = state.forgotten_through
        """No producer with a higher id has been dropped."""
        self._latest_ms = 0
        self._producers = {producer.id: producer for producer in state.producers}
        """The longest idle first."""
        self.transactions = {open_.producer_id: open_ for open_ in state.transactions}
        """The oldest first."""
        self.receipts = state.receipts
        """The latest writes with a request id, the oldest first: the id and the first offset."""
        self.names = state.names
        """The last sequence number of each named producer, by its hash, the longest idle first."""

    def __contains__(self, producer_id: int) -> bool:
        return producer_id in self._producers

    @property
    def overflows(self) -> bool:
        """By enough to be worth a page, or by a producer that has been idle for too long."""
        if len(self.receipts) >= 2 * RECEIPTS_MAX:
            return True
        if len(self._producers) > PRODUCERS_MAX + PRODUCERS_MAX // 20:
            return True
        for idlest in self._producers.values():
            if idlest.id not in self.transactions:
                return self._is_idle(idlest)
        return False

    @property
    def has_overflowed(self) -> bool:
        """If not, no page was ever needed."""
        crowded = len(self.receipts) >= RECEIPTS_MAX or len(self._producers) > PRODUCERS_MAX
        return crowded or self.forgotten_through >= 0

    @property
    def is_oversize(self) -> bool:
        return self._size > _SNAPSHOT_MAX

    @property
    def is_full(self) -> bool:
        return self._size >= UNSAVED_MAX

    @property
    def receipts_offset(self) -> int:
        """From here on, every write with a request id has its receipt."""
        return next(iter(self.receipts.values())) if len(self.receipts) >= RECEIPTS_MAX else 0

    def snapshot(self) -> bytes:
        if not (self._producers or self.receipts or self.names) and self.forgotten_through < 0:
            return b""
        producers, transactions = [*self._producers.values()], [*self.transactions.values()]
        state = [self.forgotten_through, producers, transactions]
        rest = [self.receipts, self.names][: 2 if self.names else bool(self.receipts)]
        return bytes([PRODUCERS_FORMAT]) + msgspec.msgpack.encode([*state, *rest])

    def stable_offset(self, end_offset: int) -> int:
        for oldest in self.transactions.values():
            return oldest.first_offset
        return end_offset

    def open_around(self, header: BatchHeader) -> OpenTransaction | None:
        """The open transaction that a batch of the log belongs to."""
        begun = self.transactions.get(header.producer_id)
        return begun if begun and begun.first_offset <= header.base_offset else None

    def describe(self, idle_max: int) -> list[ActiveProducer]:
        """All that have a transaction open, and the latest of the others."""
        idle = (who for who in reversed(self._producers) if who not in self.transactions)
        return [self._describe(who) for who in (*self.transactions, *islice(idle, idle_max))]

    def offset_of(self, header: BatchHeader) -> int | None:
        """Where the batch is, if it is one of its producer's last."""
        known = self._producers.get(header.producer_id)
        if known and known.epoch == header.producer_epoch:
            for written in known.batches:
                if written.sequence == header.base_sequence and written.span == header.span:
                    return written.offset
        return None

    def repeats(self, header: BatchHeader) -> bool:
        """Of a named producer's batch."""
        name, sequence = named_producer(header)
        return sequence <= self.names.get(name, -1)

    def check_next(
        self, header: BatchHeader, saved: Standing | None = None, may_resume: bool = False
    ) -> None:
        """With `may_resume`, a producer of which no batch is known may start at any sequence."""
        who, epoch, sequence = header.producer_id, header.producer_epoch, header.base_sequence
        self.check_epoch(who, epoch)
        known = self._producers.get(who)
        standing = (known and known.standing) or saved
        if standing and epoch < standing.epoch:
            raise _stale(who, standing.epoch, epoch)
        self._check_transaction(header)
        if standing is None and may_resume and (known is None or known.epoch == epoch):
            return
        # A new producer, or a new epoch, must not skip a first batch that failed.
        expected = standing.sequence if standing and standing.epoch == epoch else 0
        if sequence != expected:
            raise (OutOfOrderSequence if known or saved else UnknownProducer)(
                f"producer {who} sent sequence number {sequence}, and {expected} comes next"
            )

    def check_epoch(self, producer_id: int, epoch: int) -> None:
        known = self._producers.get(producer_id)
        if known and epoch < known.epoch:
            raise _stale(producer_id, known.epoch, epoch)

    def apply(self, header: BatchHeader, offset: int, arrival_ms: int) -> None:
        who, epoch = header.producer_id, header.producer_epoch
        if who < 0:
            if who < -1:
                self._remember(*named_producer(header))
            return
        producer = self._producers.pop(who, None)
        if producer is None or epoch > producer.epoch:
            producer = _Producer(who, epoch, arrival_ms, [])
        producer.last_ms = self._latest_ms = arrival_ms
        self._producers[who] = producer
        if header.control:
            self.transactions.pop(who, None)
        else:
            producer.batches.append(Written(header.base_sequence, header.span, offset))
            del producer.batches[:-_BATCHES_KEPT]
            if header.transactional and who not in self.transactions:
                self.transactions[who] = OpenTransaction(who, epoch, offset, arrival_ms)

    def keep_receipt(self, entry: Entry) -> None:
        if entry.request_id:
            self.receipts.update(entry.receipts())

    def overflow(self) -> Overflow:
        """A page's worth of the oldest, as they are now."""
        spare = min(max(len(self.receipts) - RECEIPTS_MAX, 0), _PAGE_RECEIPTS_MAX)
        idlest = (each for each in self._producers.values() if each.id not in self.transactions)
        producers = [
            replace(each, batches=each.batches.copy())
            for count, each in enumerate(islice(idlest, _PAGE_PRODUCERS_MAX))
            if len(self._producers) - count > PRODUCERS_MAX or self._is_idle(each)
        ]
        return Overflow(list(islice(self.receipts.items(), spare)), producers)

    def drop(self, overflow: Overflow) -> None:
        """Once it is saved. A producer that has written since then stays."""
        for request_id, _ in overflow.receipts:
            del self.receipts[request_id]
        for each in overflow.producers:
            self.forgotten_through = max(self.forgotten_through, each.id)
            if self._producers.get(each.id) == each:
                del self._producers[each.id]

    @property
    def _size(self) -> int:
        return len(self.receipts) + len(self.names) + _IDS_PER_PRODUCER * len(self._producers)

    def _remember(self, name: int, sequence: int) -> None:
        self.names[name] = max(sequence, self.names.pop(name, -1))
        if len(self.names) > NAMES_MAX:
            del self.names[next(iter(self.names))]

    def _describe(self, producer_id: int) -> ActiveProducer:
        producer, begun = self._producers[producer_id], self.transactions.get(producer_id)
        sequence = (producer.standing.sequence - 1) % _SEQUENCES if producer.standing else -1
        first_offset = begun.first_offset if begun else -1
        return ActiveProducer(producer_id, producer.epoch, sequence, producer.last_ms, first_offset)

    def _is_idle(self, producer: _Producer) -> bool:
        return self._latest_ms - producer.last_ms > PRODUCER_IDLE_MS_MAX

    def _check_transaction(self, header: BatchHeader) -> None:
        begun = self.transactions.get(header.producer_id)
        if begun and (not header.transactional or begun.producer_epoch != header.producer_epoch):
            raise TransactionOpen(f"producer {header.producer_id} has a transaction open here")
        if header.transactional and not begun and len(self.transactions) >= TRANSACTIONS_MAX:
            raise Unavailable(f"a partition takes {TRANSACTIONS_MAX} open transactions at most")


def _stale(producer_id: int, current: int, epoch: int) -> StaleProducerEpoch:
    return StaleProducerEpoch(f"producer {producer_id} has epoch {current} by now, not {epoch}")


def _decode(snapshot: Buffer) -> _Snapshot:
    if not snapshot:
        return _Snapshot(-1, [], [])
    check_format(snapshot[0], PRODUCERS_FORMAT, "a partition's snapshot of its producers")
    try:
        return msgspec.msgpack.decode(snapshot[1:], type=_Snapshot)
    except msgspec.DecodeError as error:
        raise Corrupt(f"a partition's snapshot of its producers is damaged: {error}") from error
