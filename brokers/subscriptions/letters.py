"""What a dead letter's headers say of its message, and reading letters from any broker."""

import contextlib
import re
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import NamedTuple

from brokers.log.committed import read_bytes
from brokers.log.context import LogContext
from brokers.log.partition import Offsets, Read
from brokers.memory.decoding import decode
from brokers.ownership.catalog import Catalog
from brokers.ownership.routing import Logs
from brokers.subscriptions.pages import KEPT_SECONDS, PAGE_BYTES, DecodedPage, Pages, decode_page
from cursor.subscriptions.changes import LetterLog
from cursor.subscriptions.redriven import LetterAt
from metadata.topics.dead_letters import ORIGIN_HEADER
from metadata.topics.topic import Topic
from tierlog.errors import OffsetOutOfRange, Unavailable
from tierlog.names import PartitionId
from tierlog.records.headers import PackedHeaders, last_header
from tierlog.records.plain import Record

TOPIC_ID = "dead-letter-topic-id"
SUBSCRIPTION = "dead-letter-subscription"
PARTITION = "dead-letter-partition"
OFFSET = "dead-letter-offset"
REASON = "dead-letter-reason"
OWN_HEADERS = frozenset((TOPIC_ID, SUBSCRIPTION, PARTITION, OFFSET, REASON))
"""They tell of the last failure alone. ORIGIN_HEADER is there for each topic on a letter's way."""

_NUMBER = re.compile(rb"[0-9]{1,18}")
_NO_PAGE = DecodedPage(0, 0, [], 0)


class Origin(NamedTuple):
    partition: int
    offset: int


def origin_of(letter: Record, topic: Topic, subscription: str) -> Origin | None:
    """None unless it is that subscription's. The previous release wrote no topic id."""
    name, topic_id, of, partition, offset = (
        last_header(letter.headers, each) or b""
        for each in (ORIGIN_HEADER, TOPIC_ID, SUBSCRIPTION, PARTITION, OFFSET)
    )
    known = (topic.id, *topic.origins) if topic_id else (topic.name, *topic.former_names)
    if of != subscription.encode() or (topic_id or name) not in map(str.encode, known):
        return None
    if _NUMBER.fullmatch(partition) and _NUMBER.fullmatch(offset):
        return Origin(int(partition), int(offset)) if int(partition) < topic.partitions else None
    return None


def message_of(letter: Record, offset: int) -> Record:
    """As it was before it became a letter, but without a time of delivery."""
    if isinstance(letter.headers, PackedHeaders):
        return letter._replace(offset=offset)  # Too many to go through.
    headers = [each for each in letter.headers if each[0] not in OWN_HEADERS]
    origins = [at for at, (name, _) in enumerate(headers) if name == ORIGIN_HEADER]
    if origins:
        del headers[origins[-1]]
    return letter._replace(headers=headers, offset=offset)


class LetterReader:
    def __init__(self, context: LogContext, topics: Catalog, logs: Logs) -> None:
        self.context = context
        self.logs = logs
        self._topics = topics

    async def topic(self, namespace: str, log: LetterLog) -> Topic | None:
        """None only if it is surely deleted."""
        known = self._topics.by_id.get(log.topic_id)
        return known or await self._topics.live(namespace, log.topic, log.topic_id)

    @contextlib.asynccontextmanager
    async def page(self, topic: Topic, number: int, offset: int) -> AsyncIterator[DecodedPage]:
        """From the partition's owner, now."""
        with self.context.budget.for_read(topic.namespace) as memory:
            await memory.room()
            reading = partial(self.logs.read, topic, number, offset, PAGE_BYTES, True)
            read = await memory.load(reading, read_bytes)
            if not read.batches:
                raise Unavailable(f"partition {number} of {topic.name!r} ends before {offset}")
            yield await decode(self.context.runtime.blocking, memory, decode_page, read, offset)

    async def check_kept(self, namespace: str, letters: Iterable[LetterAt]) -> None:
        """Raises unless all of them are still there."""
        seen: set[LetterAt] = set()
        for letter in sorted(letters):
            if letter not in seen and (topic := await self.topic(namespace, letter.log)):
                async with self.page(topic, letter.log.number, letter.offset) as page:
                    seen = {LetterAt(letter.log, each.offset) for each in page.records}
            if letter not in seen:
                raise Unavailable("its earlier letter has just been removed")


class LetterPages:
    """For one partition's subscriptions, as its own `Pages` are. No caller waits."""

    def __init__(self, reader: LetterReader, source: Topic, loaded: Callable[[], None]) -> None:
        self._reader = reader
        self._source = source
        self._loaded = loaded
        self._pages: dict[LetterLog, tuple[_Remote, Pages[DecodedPage]]] = {}
        self._expire_at = 0.0

    def get(self, letter: LetterAt) -> DecodedPage | None:
        """None while it is being read. A page without the letter means that it has gone."""
        context = self._reader.context
        self.expire()
        if letter.log not in self._pages:
            remote = _Remote(self._reader, self._source, letter.log)
            reading = (context.runtime, context.tasks, context.budget, self._loaded, decode_page)
            self._pages[letter.log] = remote, Pages(remote, *reading)
        remote, pages = self._pages[letter.log]
        return _NO_PAGE if letter.offset < remote.offsets.start else pages.get(letter.offset)

    def has_read(self, partition: PartitionId) -> bool:
        return any(remote.id == partition for remote, _ in self._pages.values())

    def expire(self) -> None:
        if (now := self._reader.context.runtime.clock.monotonic()) >= self._expire_at:
            self._expire_at = now + KEPT_SECONDS
            for _, pages in self._pages.values():
                pages.expire()

    def close(self) -> None:
        for _, pages in self._pages.values():
            pages.close()


class _Remote:
    """A partition of a dead-letter topic. Of its offsets it knows only a start that it has met."""

    def __init__(self, reader: LetterReader, source: Topic, log: LetterLog) -> None:
        self.id = PartitionId(log.topic_id, log.number)
        self.topic = source
        """It is in the same namespace, which pays for the memory."""
        self.offsets = Offsets(0, 0, 0)
        self._reader = reader
        self._log = log

    async def read(self, offset: int, bytes_max: int, committed_only: bool) -> Read:
        logs, number = self._reader.logs, self.id.number
        if (topic := await self._reader.topic(self.topic.namespace, self._log)) is None:
            self.offsets = Offsets(*[2**63 - 1] * 3)
            raise OffsetOutOfRange(f"topic {self._log.topic!r} was deleted")
        try:
            return await logs.read(topic, number, offset, bytes_max, committed_only)
        except OffsetOutOfRange:
            self.offsets = await logs.offsets(topic, number)
            raise
