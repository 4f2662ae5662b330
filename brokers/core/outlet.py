"""Where one consumer's messages leave a partition that this broker owns, without being asked for.

Whoever pushes them waits for `news` until it `may_offer`, and then for `clear`. An offer is good
until the next `await`. What is counted as `sent` leaves only after `storing`.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from pyroaring import BitMap64

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.core.sent_batches import Acknowledged, SentBatches
from brokers.log.partition import Partition
from brokers.subscriptions.entry_pages import EntryPages
from brokers.tenants.service import Tenants
from cursor.subscriptions.offset_sets import between, lowest
from metadata.topics.topic import Topic
from tierlog.errors import Invalid, NotOwner
from tierlog.records.pulsar.page import Entry, EntryPage, Written
from tierlog.runtime.tasks import Signal

OFFERED_BYTES_MAX = 1 << 20


class Undeliverable(Invalid):
    code = "undeliverable"

    def __init__(self, offset: int, cause: str) -> None:
        super().__init__(f"the record at offset {offset} cannot be delivered: {cause}")
        self.offset = offset


class Offer(NamedTuple):
    page: EntryPage
    offsets: BitMap64
    """All that the consumer may have of their entries."""
    unsettled: BitMap64
    """The others in those entries that are yet to be acknowledged."""
    failures: int = 0


class Seat(NamedTuple):
    """What every outlet has. `leave` gives up the share in the pages."""

    caller: Caller
    partition: Partition
    pages: EntryPages
    tenants: Tenants
    news: Signal
    leave: Callable[[], None]


class Outlet(ABC):
    def __init__(self, seat: Seat) -> None:
        self.news = seat.news
        self.number = seat.partition.id.number
        self.closed = False
        self.is_sent_away = False
        """It was the broker that closed it, and so its client will attach again."""
        self._seat = seat
        self._partition = seat.partition
        self._pages = seat.pages

    @property
    def topic(self) -> Topic:
        return self._partition.topic

    @property
    def end_offset(self) -> int:
        return self._partition.offsets.stable

    @property
    def has_ended(self) -> bool:
        """Nothing more will come, not even a write that is pending or in an open transaction."""
        partition = self._partition
        is_terminated = partition.is_terminated and not self.topic.mirror
        return is_terminated and partition.offsets.stable == partition.next_offset

    @property
    def bytes_max(self) -> int:
        return self._seat.tenants.read_bytes_max(self.topic.namespace, OFFERED_BYTES_MAX)

    @property
    @abstractmethod
    def position(self) -> int:
        """Every offset below it is done with."""

    @property
    @abstractmethod
    def backlog(self) -> int: ...

    @abstractmethod
    def may_offer(self) -> bool:
        """Cheap, and a guess. After a no, or after an `offer` of nothing, there will be news."""

    @abstractmethod
    def offer(self, limit: int) -> Offer | None:
        """About `limit` messages at most, since an entry is not cut."""

    @abstractmethod
    def storing(self, written: Written) -> Awaitable[None] | None:
        """What these must wait for before they leave. If it fails, the consumer attaches again."""

    @abstractmethod
    def set_aside(self, problem: Undeliverable) -> bool:
        """For the first message of an offer. Returns whether that is out of the way."""

    @abstractmethod
    def take_apart(self, written: Written) -> None:
        """Its one batch did not leave after all, and is to come as lone messages."""

    def check(self) -> None:
        """Raises if the consumer must attach again."""
        self._seat.caller.require(Needs.CONSUME, self.topic.namespace, self.topic.name)
        if self.closed or self._partition.closed:
            raise NotOwner(f"partition {self.number} of {self.topic.name!r} has left this broker")

    async def clear(self) -> None:
        """Wait until messages may leave."""
        await self._seat.tenants.admit_read(self.topic.namespace)

    def sent(self, offer: Offer, written: Written) -> float:
        """Returns the seconds for which the quota stops further messages."""
        page = offer.page
        if not page.offsets.range_cardinality(written.offsets.max() + 1, page.end_offset):
            self._pages.passed(page)
        return self._seat.tenants.consumed(self.topic.namespace, len(written.frames))

    async def last_record(self) -> tuple[int, Entry] | None:
        self.check()
        return await self._pages.last_record()

    def send_away(self) -> None:
        self.is_sent_away = True
        self.close()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.is_sent_away |= self._partition.closed
            self._seat.leave()
            self.news.set()


class Follower(Outlet):
    """It reads on from an offset, and nothing of it is stored.

    With `splits_first`, the rest of an entry in which it begins comes as lone messages.
    """

    def __init__(self, seat: Seat, offset: int, splits_first: bool) -> None:
        super().__init__(seat)
        self.ended = Signal()
        self._start = self._offset = self._reached = offset
        self._unacknowledged, self._batches = BitMap64(), SentBatches()
        self._split = BitMap64([offset - 1] if splits_first and offset else [])

    @property
    def position(self) -> int:
        return max(self._start, self._partition.offsets.start)

    @property
    def backlog(self) -> int:
        return max(0, self._partition.offsets.stable - self._offset)

    @property
    def has_sent(self) -> bool:
        return self._reached > self._start

    def may_offer(self) -> bool:
        start, stable, _ = self._partition.offsets
        self._offset = max(self._offset, start)
        return self._offset < stable and self._pages.get(self._offset) is not None

    def offer(self, limit: int) -> Offer | None:
        start, stable, _ = self._partition.offsets
        self._offset = max(self._offset, start)
        while self._offset < stable and (page := self._pages.get(self._offset)):
            self._pages.load_next(page)
            rest = between(page.offsets, self._offset, page.end_offset)
            if self._offset < self._reached:
                rest -= between(rest, 0, self._reached) - self._unacknowledged
            if rest:
                end = page.entry_of(lowest(rest, limit).max()).end
                return Offer(page, between(rest, 0, end), self._split)
            self._offset = page.end_offset
        return None

    async def clear(self) -> None:
        await super().clear()
        if self._partition.sure_offsets() is None:
            await self._partition.confirmed_offsets()

    def sent(self, offer: Offer, written: Written) -> float:
        self._offset = written.offsets.max() + 1
        self._reached = max(self._reached, self._offset)
        self._unacknowledged |= written.offsets
        self._batches.add(written)
        return super().sent(offer, written)

    def storing(self, written: Written) -> None:
        """Nothing of a follower is stored."""

    def set_aside(self, problem: Undeliverable) -> bool:
        return False

    def take_apart(self, written: Written) -> None:
        self._split.update(written.firsts)
        self._batches.forget(Entry(written.firsts[0], written.lasts[0] + 1, True))
        self._offset = min(self._offset, written.offsets.min())

    def ack(self, acks: Iterable[Acknowledged], cumulative: bool) -> None:
        """A batch counts only as a whole."""
        for offset, mask in acks:
            if offset < 0:
                continue
            if cumulative:
                self._unacknowledged.remove_range(0, offset)
                self._batches.forget_below(offset)
            if mask is None:
                entry = self._batches.find(offset) or Entry(offset, offset + 1, False)
                self._unacknowledged.remove_range(entry.first, entry.end)
                self._batches.forget(entry)

    def close(self) -> None:
        super().close()
        self.ended.set()

    def rewind(self) -> None:
        """All that is not acknowledged comes again."""
        if self._unacknowledged:
            self._offset = min(self._offset, self._unacknowledged.min())
            self.news.set()
