"""One subscription in one partition: its consumers, and each message from reading to its end.

A message is pending from when it is read until it is acknowledged. Meanwhile it is ready, held by
one consumer, or waiting: for its time, for a back-off, or for the dead-letter topic. Who holds what
is not stored, so after a takeover every pending message is ready again.

A redriven message goes through the same states. It is not in `pending`, and holds no floor back.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pyroaring import BitMap64

from cursor.groups.members import Now
from cursor.subscriptions.acks import Cursor
from cursor.subscriptions.changes import (
    Acked,
    Attached,
    Change,
    LetterLog,
    Redone,
    Redriven,
    Split,
    pack,
)
from cursor.subscriptions.definition import Settings
from cursor.subscriptions.errors import ConsumerClosed, StaleEpoch, SubscriptionBusy
from cursor.subscriptions.orders import order_for
from cursor.subscriptions.redriven import REDRIVEN_MAX, Taken
from cursor.subscriptions.routing import Filter, deliver_at_ms
from cursor.subscriptions.timers import Alarms, Leases
from tierlog.records.headers import Headers, last_header
from tierlog.records.pulsar_headers import ORDERING_KEY

CONSUMERS_MAX = 1000
REJECTED = 1 << 31
"""The count of failures that stands for a rejection. It is past any limit."""
_CLOSED_KEPT_MAX = 1000
_SKIP_KEPT_MAX = 1 << 20
"""A wider run of offsets without a message is read again after a takeover, and not stored."""


class Readable(Protocol):
    @property
    def offset(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


@dataclass(slots=True)
class Consumer:
    seen_ms: int
    epoch: int = 0
    prefetches: bool = False
    """In this epoch."""
    in_session: bool = False
    """It need give no sign of life, since the end of its session or connection removes it."""
    timed: bool = True
    """If not, it may hold a message for as long as it stays."""
    held: BitMap64 = field(default_factory=BitMap64)
    untried: BitMap64 = field(default_factory=BitMap64)
    """Those held that were prefetched, and that its program has not got yet. They cannot fail."""

    def let_go(self, offsets: BitMap64) -> None:
        self.held -= offsets
        self.untried -= offsets


class Dispatcher:
    """`emit` gets each change that the cursor's log must keep.

    `keeps_reasons` tells whether the cluster's format can store why a delivery has failed.
    """

    def __init__(
        self,
        cursor: Cursor,
        emit: Callable[[Change], None],
        now: Now,
        keeps_reasons: Callable[[], bool] = lambda: True,
    ) -> None:
        self.cursor = cursor
        self.consumers = {name: Consumer(now.steady_ms) for name in cursor.consumers}
        self.pending = BitMap64()
        self.doomed = BitMap64()
        """Waiting for the dead-letter topic."""
        self.unread_redriven = cursor.redriven.offsets.copy()
        self.bad_time_offset: int | None = None
        """The last message whose time of delivery could not be read."""
        self.read_offset = cursor.acks.next_missing(0)
        self.order = order_for(self.settings.type)
        self.order.regroup(cursor.consumers)
        self._emit = emit
        self._keeps_reasons = keeps_reasons
        self._filter = Filter(self.settings)
        self._leases, self._alarms = Leases(), Alarms()
        self._closed: dict[str, None] = {}
        self._unsaved = BitMap64()
        self._saved_floor = cursor.acks.floor

    @property
    def settings(self) -> Settings:
        return self.cursor.definition.settings

    @property
    def room(self) -> int:
        return self.order.pending_max - len(self.pending)

    @property
    def due_ms(self) -> int | None:
        times_ms = (self._leases.due_ms, self._alarms.due_ms)
        return min((ms for ms in times_ms if ms is not None), default=None)

    def backlog(self, end_offset: int) -> int:
        """An offset that has not been read yet counts as a message."""
        unread = self.cursor.acks.missing_between(self.read_offset, end_offset)
        return len(self.pending) + unread + len(self.cursor.redriven.offsets)

    def attach(self, name: str, now: Now, in_session: bool = False) -> bool:
        """Also a sign of life. Returns whether the consumer is new."""
        if consumer := self.consumers.get(name):
            consumer.seen_ms = now.steady_ms
            return False
        if name in self._closed:
            raise ConsumerClosed(f"consumer {name!r} has left: use a new name")
        if len(self.consumers) >= (1 if self.settings.type == "exclusive" else CONSUMERS_MAX):
            raise SubscriptionBusy(
                f"the {self.settings.type} subscription {self.cursor.definition.name!r} takes no "
                f"more consumers: it has {len(self.consumers)}"
            )
        self.consumers[name] = Consumer(now.steady_ms, in_session=in_session)
        self._regroup()
        return True

    def attach_session(self, name: str, now: Now, timed: bool = True) -> None:
        self.attach(name, now, in_session=True)
        self.consumers[name].in_session, self.consumers[name].timed = True, timed

    def put_first(self, name: str) -> None:
        """In a failover subscription it then gets all, also what the former first one holds."""
        if (first := next(iter(self.consumers))) != name:
            self._send_again(self.consumers[first], self.consumers[first].held.copy())
            self.consumers = {name: self.consumers[name], **self.consumers}
            self._regroup()

    def detach(self, name: str, now: Now, failed: bool = False) -> None:
        """What it holds counts as a failure only if it has `failed`.

        The name is remembered, or a request that was still on its way would attach it again.
        """
        self._closed[name] = None
        if len(self._closed) > _CLOSED_KEPT_MAX:
            del self._closed[next(iter(self._closed))]
        self.remove(name, now, failed)

    def remove(self, name: str, now: Now, failed: bool) -> None:
        """Like `detach`, for one that may come back under its name."""
        if consumer := self.consumers.get(name):
            if not failed:
                self._send_again(consumer, consumer.held.copy())
            self._remove_consumer(name, now, 0, "its consumer ended with a failure")

    def enter_epoch(self, name: str, epoch: int, prefetches: bool = False) -> bool:
        """A consumer raises its epoch when a reply was lost. All that it holds then comes again,
        uncounted, or later messages would overtake the lost ones. One that has prefetched has told
        what it got, and keeps that. Returns whether the epoch is new."""
        consumer = self.consumers[name]
        if epoch < consumer.epoch:
            raise StaleEpoch(
                f"consumer {name!r} has gone on from epoch {epoch} to {consumer.epoch}"
            )
        if epoch == consumer.epoch:
            return False
        missed = consumer.untried if consumer.prefetches else consumer.held
        self._send_again(consumer, missed.copy())
        consumer.epoch, consumer.prefetches = epoch, prefetches
        return True

    def maybe_missed(self, name: str) -> BitMap64:
        """What a consumer holds that would not say if a reply was lost, which is one in
        epoch 0. It matters only where acknowledgements can be cumulative."""
        consumer = self.consumers[name]
        if consumer.epoch or self.settings.type not in ("exclusive", "failover"):
            return BitMap64()
        return consumer.held

    def admit(self, records: Iterable[Readable], end_offset: int, now: Now) -> None:
        """All the records from `read_offset` to `end_offset`."""
        acks, failures, limit = self.cursor.acks, self.cursor.failures, self._failures_max
        buries = bool(self.settings.max_deliveries and self.settings.dead_letter_topic)
        by_key = self.settings.type == "key_shared"
        for record in records:
            offset = record.offset
            if offset in acks or not self._filter.takes(record.headers):
                continue
            due_ms = deliver_at_ms(record.headers, now.wall_ms) if record.headers else 0
            if due_ms is None:
                self.bad_time_offset = offset
            doomed = (buries and due_ms is None) or failures.of(offset) >= limit
            delay_ms = due_ms - now.wall_ms if due_ms else 0
            self.pending.add(offset)
            key = _ordering_key(record) if by_key else None
            self.order.admit(offset, key, wait=doomed or delay_ms > 0)
            if doomed:
                self.doomed.add(offset)
            elif delay_ms > 0:
                self._alarms.set((offset,), now.steady_ms + delay_ms)
        self._read_up_to(end_offset)

    def admit_all(self, offsets: BitMap64, end_offset: int) -> None:
        """Like `admit`, in a shared subscription, for records that it takes without delay."""
        offsets = offsets - self.cursor.acks.beyond
        self.pending |= offsets
        for times, some in self.cursor.failures.split(offsets):
            self.order.take_back(some, wait=times >= self._failures_max)
            if times >= self._failures_max:
                self.doomed |= some
        self._read_up_to(end_offset)

    def redrive(self, log: LetterLog, letters: Sequence[tuple[int, int]], end: int) -> Taken:
        """`letters` has this cursor's before the offset `end` of `log`, in order, as a message's
        offset and its letter's. Those that were taken before are passed over."""
        redriven, first = self.cursor.redriven, self.cursor.redriven.next_letter(log)
        taken: dict[int, int] = {}
        skipped, full = 0, False
        for offset, letter_offset in (each for each in letters if each[1] >= first):
            if full := len(redriven.offsets) + len(taken) >= REDRIVEN_MAX:
                end = letter_offset
                break
            if offset in taken or not self._has_ended(offset):
                skipped += 1
            else:
                taken[offset] = letter_offset
        if end > first:
            # A crash may have come between a letter and its message's acknowledgement.
            self.ack(BitMap64(taken))
            redriven.add(change := Redriven(self.cursor.id, log, end, [*taken.items()]))
            self.unread_redriven.update(taken)
            self._emit(change)
        return Taken(len(taken), skipped, full)

    def admit_redriven(self, records: Iterable[Readable]) -> None:
        """Some of `unread_redriven`. They were due and passed the filter when they first came."""
        for record in records:
            doomed = self.cursor.failures.of(record.offset) >= self._failures_max
            self.unread_redriven.remove(record.offset)
            self.order.admit(record.offset, _ordering_key(record), wait=doomed)
            if doomed:
                self.doomed.add(record.offset)

    def deliver(self, name: str, offsets: BitMap64, now: Now) -> None:
        """They are a prefix of what `order.choose` has just given."""
        if self.settings.ack_on_delivery:
            self.ack(offsets)
            return
        self.order.hand(name, offsets)
        consumer = self.consumers[name]
        consumer.held |= offsets
        if consumer.prefetches:
            consumer.untried |= offsets
        if consumer.timed:
            self._leases.start(offsets, now.steady_ms, self.settings.ack_timeout_ms)

    def split(self, offsets: BitMap64) -> None:
        """The batches that hold them go to Pulsar's consumers only as lone messages from now on."""
        if offsets and (new := offsets - self.cursor.split):
            self.cursor.add_split(new)
            for packed in pack(new):
                self._emit(Split(self.cursor.id, packed))

    def give_back(self, name: str, offsets: BitMap64) -> None:
        """Those that the consumer holds were never sent, and come again uncounted."""
        if consumer := self.consumers.get(name):
            self._send_again(consumer, consumer.held & offsets)

    def release(self, name: str, offsets: BitMap64, now: Now, delay_ms: int = 0) -> None:
        """Those that the consumer holds come again after the delay, and no failure is counted."""
        if (consumer := self.consumers.get(name)) and (released := consumer.held & offsets):
            self._send_again(consumer, released, wait=delay_ms > 0)
            if delay_ms > 0:
                self._alarms.set(released, now.steady_ms + delay_ms)

    def extend(self, name: str, offsets: BitMap64, now: Now, hold_ms: int | None) -> BitMap64:
        """Renews those that the consumer is working on, and returns the others. A sign of life."""
        if (consumer := self.consumers.get(name)) is None:
            return offsets
        consumer.seen_ms = now.steady_ms
        if hold_ms:  # Rounded up by an eighth at most, or each hold could have its own deadline.
            hold_ms += -hold_ms % (1 << (hold_ms // 16).bit_length())
        held = (consumer.held & offsets) - consumer.untried
        self.renew(held, now, hold_ms)
        return offsets - held

    def renew(self, offsets: BitMap64, now: Now, hold_ms: int | None = None) -> None:
        """They are held. The time to acknowledge them starts anew."""
        if offsets:
            self._leases.end(offsets)
            self._leases.start(offsets, now.steady_ms, hold_ms or self.settings.ack_timeout_ms)

    def mark_tried(self, name: str, epoch: int, offsets: BitMap64, now: Now) -> None:
        """The time to acknowledge them starts anew. An earlier epoch means earlier deliveries."""
        consumer = self.consumers.get(name)
        if consumer and consumer.epoch == epoch and (tried := consumer.untried & offsets):
            consumer.untried -= tried
            self.renew(tried, now)

    def ack(self, offsets: BitMap64, floor: int = 0, saves: bool = True) -> None:
        """These and all below `floor`, whoever holds them, and even if they were not read yet.

        The floor covers no redriven message, which may have come after later ones.
        """
        done = self.pending & offsets
        if self.pending and self.pending.min() < floor:
            below = self.pending.copy()
            below.remove_range(floor, max(floor, self.read_offset))
            done |= below
        if self.cursor.redriven.offsets:
            done |= self._end_redriven(self.cursor.redriven.offsets & offsets)
        self.pending -= done
        self.doomed -= done
        self.order.remove(done)
        self._leases.end(done)
        for consumer in self.consumers.values():
            if consumer.held.intersect(done):
                consumer.let_go(done)
        self._settle(offsets, floor)
        if saves:
            self.save()

    def ack_spans(self, spans: Sequence[tuple[int, int]]) -> None:
        """From each first offset to its last. What is held before them was in another reply,
        which may have been lost, so it comes again."""
        done = BitMap64()
        for first, last in spans:
            done.add_range(max(first, last - _SKIP_KEPT_MAX), last + 1)
        done -= self.cursor.redriven.offsets - BitMap64(last for _, last in spans)
        self.ack(done, max((last + 1 for first, last in spans if not first), default=0))
        end_offset = done.max()
        for consumer in self.consumers.values():
            skipped = consumer.held.copy()
            skipped.remove_range(end_offset, max(end_offset, self.read_offset))
            self._send_again(consumer, skipped)

    def nack(
        self,
        name: str,
        offsets: BitMap64,
        now: Now,
        wait_ms: int | None = None,
        reason: str = "",
        is_joint: bool = False,
    ) -> None:
        """Only what the consumer holds. Without `wait_ms` the back-off applies."""
        if (consumer := self.consumers.get(name)) is None:
            return
        self._send_again(consumer, consumer.untried & offsets)
        failed = consumer.held & offsets
        consumer.let_go(failed)
        self._leases.end(failed)
        for before, some in self.cursor.failures.split(failed):
            times = before + 1
            delay_ms = self.settings.wait_ms(times) if wait_ms is None else wait_ms
            self._fail(some, times, now, delay_ms, reason, is_joint)

    def reject(self, name: str, offsets: BitMap64, now: Now) -> None:
        """Those that the consumer holds never come again, as if they had failed too often."""
        if (consumer := self.consumers.get(name)) and (rejected := consumer.held & offsets):
            consumer.let_go(rejected)
            self._leases.end(rejected)
            self._fail(rejected, REJECTED, now, 0, "its consumer rejected it")

    def tick(self, now: Now) -> bool:
        """Returns whether anything happened."""
        oldest_ms = now.steady_ms - self.settings.consumer_timeout_ms
        lost = [
            name
            for name, consumer in self.consumers.items()
            if consumer.seen_ms < oldest_ms and not consumer.in_session
        ]
        for name in lost:
            self._remove_consumer(name, now, None, "its consumer fell silent")
        if expired := self._leases.expired(now.steady_ms):
            for name in self.consumers:
                self.nack(name, expired, now, reason="it was not acknowledged in time")
        if due := self._alarms.ring(now.steady_ms):
            self.order.resume(due)
        self._alarms.prune(self.order.waiting)
        return bool(lost or expired or due)

    def shed(self, limit: int, end_offset: int) -> None:
        """Drop the oldest messages over the limit. Unread ones count only if none can be read."""
        if self.room > 0:
            excess = len(self.pending) - limit
        else:
            backlog = self.backlog(end_offset) - len(self.cursor.redriven.offsets)
            excess = min(backlog - limit, len(self.pending))
        if excess > 0:
            self.ack(BitMap64(), self.pending[excess - 1] + 1)

    def save(self) -> None:
        """Emit what is settled. What was only skipped can wait for the next call."""
        floor, unsaved = self.cursor.acks.floor, self._unsaved
        unsaved.remove_range(0, floor)
        if unsaved or floor > self._saved_floor:
            self._unsaved, self._saved_floor = BitMap64(), floor
            for packed in [*pack(unsaved)] or [b""]:
                self._emit(Acked(self.cursor.id, floor, packed))

    @property
    def _failures_max(self) -> int:
        return self.settings.max_deliveries or REJECTED

    def _has_ended(self, offset: int) -> bool:
        """Whether it is acknowledged, or would only become a dead letter once more."""
        cursor = self.cursor
        if offset in self.doomed or cursor.failures.of(offset) >= self._failures_max:
            return True
        return offset in cursor.acks and offset not in cursor.redriven.offsets

    def _end_redriven(self, offsets: BitMap64) -> BitMap64:
        """Returns those that were admitted."""
        admitted = offsets - self.unread_redriven
        self.unread_redriven -= offsets
        self.cursor.acknowledge_redriven(offsets)
        for packed in pack(offsets):
            self._emit(Redone(self.cursor.id, packed))
        return admitted

    def _fail(
        self,
        offsets: BitMap64,
        times: int,
        now: Now,
        delay_ms: int,
        reason: str,
        is_joint: bool = False,
    ) -> None:
        reason = reason if self._keeps_reasons() else ""
        self.cursor.failures.set(offsets, times, reason, is_joint)
        for change in self.cursor.failed(offsets, times, reason):
            self._emit(change)
        doomed = times >= self._failures_max
        self.order.take_back(offsets, wait=doomed or delay_ms > 0)
        if doomed:
            self.doomed |= offsets
        elif delay_ms:
            self._alarms.set(offsets, now.steady_ms + delay_ms)

    def _read_up_to(self, end_offset: int) -> None:
        skipped = BitMap64()
        if end_offset - self.read_offset <= _SKIP_KEPT_MAX:
            skipped.add_range(self.read_offset, end_offset)
        self.read_offset = end_offset
        self._settle(skipped - self.pending, 0)

    def _settle(self, offsets: BitMap64, floor: int) -> None:
        cursor = self.cursor
        cursor.acknowledge(offsets, floor)
        self._unsaved |= offsets
        self.read_offset = cursor.acks.next_missing(self.read_offset)
        cursor.acknowledge(BitMap64(), self.pending.min() if self.pending else self.read_offset)

    def _send_again(self, consumer: Consumer, offsets: BitMap64, wait: bool = False) -> None:
        consumer.let_go(offsets)
        self._leases.end(offsets)
        self.order.take_back(offsets, wait)

    def _remove_consumer(self, name: str, now: Now, wait_ms: int | None, reason: str) -> None:
        self.nack(name, self.consumers[name].held, now, wait_ms, reason)
        del self.consumers[name]
        self._regroup()

    def _regroup(self) -> None:
        """The next owner must know who is first, and who has which keys. A session ends here."""
        self.order.regroup(list(self.consumers))
        lasting = [name for name, consumer in self.consumers.items() if not consumer.in_session]
        if self.settings.type != "shared" and (lasting or self.cursor.consumers):
            self.cursor.consumers = lasting
            self._emit(Attached(self.cursor.id, self.cursor.consumers))


def _ordering_key(record: Readable) -> bytes | None:
    return (last_header(record.headers, ORDERING_KEY) if record.headers else None) or record.key
