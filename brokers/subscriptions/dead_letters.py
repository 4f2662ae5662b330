"""Moving the messages that have failed too often to the dead-letter topic.

A message is acknowledged only once its copy is stored. A crash between the two copies it again.

No copy may slip past an erasure. A move notes its target, gets a permit there, and then looks for
erasures. An erasure stores its job, revokes the permits, and then looks for copies.

A redriven message is copied from its earlier letter, which lasts until that topic's own job is
done. So such a move notes itself after the permit, and then looks for that job. An erasure that
finds a new note after it has stored all its jobs must be asked for again.
"""

import contextlib
import itertools
import logging
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from pyroaring import BitMap64

from brokers.log.context import LogContext
from brokers.log.errors import TooLarge
from brokers.log.partition import Permit
from brokers.ownership.catalog import Catalog
from brokers.subscriptions import letters as names
from brokers.subscriptions.feed import Feed
from brokers.subscriptions.letters import LetterReader
from brokers.subscriptions.pages import PAGE_BYTES
from cursor.subscriptions.dispatch import REJECTED
from cursor.subscriptions.redriven import LetterAt
from cursor.subscriptions.routing import DELIVER_AT, deliver_at_ms
from metadata.jobs.erasures import load_pending
from metadata.topics.dead_letters import ORIGIN_HEADER, note_holder, note_second_letter
from metadata.topics.settings import MESSAGE_BYTES_MAX
from metadata.topics.topic import Topic, UnknownTopic
from tierlog.api.partitioner import partition_for
from tierlog.errors import AlreadyExists, Invalid, TierlogError, Unavailable
from tierlog.names import PartitionId
from tierlog.records.batch import Batch
from tierlog.records.headers import PackedHeaders, last_header
from tierlog.records.plain import Record, encode_batch, record_bytes, with_headers

LETTERS_AT_ONCE_MAX = 500
RETRY_SECONDS = 1.0
_INHERITED_SETTINGS = ("key.index", "min.insync.replicas")
"""So that a dead letter is as safe as its original, and is erased as quickly."""
_RETENTION_SETTINGS = ("retention.ms", "retention.bytes")
_LETTER_BYTES_MAX = MESSAGE_BYTES_MAX + (2 << 20)
"""In memory, where headers take more than in a batch."""
_encode = partial(encode_batch, headers_max=sys.maxsize)
"""A letter has more headers than its original, which may have had as many as are allowed."""
_BAD_TIME = f"{DELIVER_AT} holds no time in milliseconds"
log = logging.getLogger(__name__)

Copy = Callable[[Topic, int, Batch, Permit | None], Awaitable[None]]


async def dead_letter_topic(topics: Catalog, source: Topic, name: str) -> Topic:
    """Made if it is missing, with room for any record. Even a deleted one, or the queue stalls."""
    with contextlib.suppress(UnknownTopic):
        return await topics.find(source.namespace, name)
    inherited = (*_INHERITED_SETTINGS, *(_RETENTION_SETTINGS if source.settings.expires else ()))
    config = {key: source.config[key] for key in inherited if key in source.config}
    config["max.message.bytes"] = str(MESSAGE_BYTES_MAX)
    with contextlib.suppress(AlreadyExists):
        await topics.create(source.namespace, name, 1, config, inherit=False)
    return await topics.find(source.namespace, name)


class DeadLetterMover:
    """Goes round one feed's doomed messages, so that a refused one holds up no other."""

    def __init__(
        self, context: LogContext, topics: Catalog, reader: LetterReader, copy: Copy, feed: Feed
    ) -> None:
        self.feed = feed
        self.problem = ""
        self.moving = BitMap64()
        """Those whose letters are being written."""
        self._remark = ""
        """The problem to show while no dead letter has one."""
        self._context = context
        self._topics = topics
        self._copy = copy
        self._reader = reader
        self._logs = reader.logs
        self._next_offset = 0
        self._retry_at = 0.0
        self._noted_id = ""

    def attend(self) -> None:
        doomed = self.feed.dispatcher.doomed
        if (offset := self.feed.dispatcher.bad_time_offset) is not None:
            self._remark_on_time(offset)
        if doomed and not self.feed.dispatcher.settings.dead_letter_topic:
            self._give_up(doomed.copy())
        if not doomed:
            self.problem = self._remark
        if self.moving or not doomed or self._context.runtime.clock.monotonic() < self._retry_at:
            return
        if self._next_offset > doomed.max():
            self._next_offset = 0
        some = itertools.islice(doomed.iter_equal_or_larger(self._next_offset), LETTERS_AT_ONCE_MAX)
        try:
            records, _ = self.feed.fetch(list(some), PAGE_BYTES)
        except TierlogError as error:
            self._failed(error)
            return
        if records:
            self.moving = BitMap64(record.offset for record in records)
            earlier = filter(None, map(self.feed.dispatcher.cursor.redriven.letter, self.moving))
            self._context.tasks.spawn(self._bury(records, list(earlier)))

    async def _bury(self, records: list[Record], earlier: list[LetterAt]) -> None:
        """`earlier` are the letters from which some of the records were read."""
        source, number = self.feed.partition.topic, self.feed.partition.id.number
        try:
            name = self.feed.dispatcher.settings.dead_letter_topic
            topic, shares = await dead_letter_topic(self._topics, source, name), defaultdict(list)
            for record in records:
                at = number if record.key is None else partition_for(record.key, topic.partitions)
                shares[at % topic.partitions].append(self._letter(record))
            permits = {at: await self._permit(topic, at, shares[at][0].offset) for at in shares}
            if earlier:
                await self._check_earlier(earlier)
            for at, letters in shares.items():
                await self._write(topic, at, letters, permits[at])
            self._next_offset = records[-1].offset + 1
        except TierlogError as error:
            self._failed(error)
        self.moving = BitMap64()
        self.feed.wake()

    async def _permit(self, holder: Topic, number: int, first_offset: int) -> Permit | None:
        context, store, partition = self._context, self._context.store, self.feed.partition
        if self._noted_id != holder.id:
            await note_holder(store, partition.topic, holder)
            self._noted_id = holder.id
        permit = await self._logs.permit(holder, number) if context.format.current >= 2 else None
        pending = await load_pending(store, partition.id)
        if any(job.erasure.may_cover(first_offset) for job in pending):
            raise Unavailable("an erasure is under way, which may cover it")
        # One that has just ended has taken the partition from this owner.
        await partition.confirmed_offsets()
        return permit

    async def _check_earlier(self, earlier: list[LetterAt]) -> None:
        store, source = self._context.store, self.feed.partition.topic

        async def check_erasures() -> None:
            for at in sorted({PartitionId(each.log.topic_id, each.log.number) for each in earlier}):
                if await load_pending(store, at):
                    raise Unavailable("an erasure is under way, which may cover its earlier letter")

        await check_erasures()  # Only so that a move which must wait disturbs no erasure.
        await note_second_letter(store, source)
        await check_erasures()
        await self._reader.check_kept(source.namespace, earlier)

    async def _write(
        self, topic: Topic, number: int, letters: Sequence[Record], permit: Permit | None
    ) -> None:
        try:
            if any(record_bytes(letter) > _LETTER_BYTES_MAX for letter in letters):
                raise TooLarge("a message inflates to more than any topic takes in one batch")
            batch = await self._context.runtime.blocking(_encode, letters)
            await self._copy(topic, number, batch, permit)
        except Invalid as refusal:
            if len(letters) == 1:
                self._failed(refusal)
            else:
                await self._write(topic, number, letters[: len(letters) // 2], permit)
                await self._write(topic, number, letters[len(letters) // 2 :], permit)
            return
        if not self.feed.retired:
            self.feed.dispatcher.ack(BitMap64([letter.offset for letter in letters]))

    def _letter(self, record: Record) -> Record:
        partition, cursor = self.feed.partition, self.feed.dispatcher.cursor
        origin = {
            ORIGIN_HEADER: partition.topic.name,
            names.TOPIC_ID: partition.topic.id,
            names.SUBSCRIPTION: cursor.definition.name,
            names.PARTITION: str(partition.id.number),
            names.OFFSET: str(record.offset),
        }
        if reason := cursor.failures.lasting_reason(record.offset):
            origin[names.REASON] = reason
        elif deliver_at_ms(record.headers, self._context.runtime.clock.now_ms()) is None:
            given = last_header(record.headers, DELIVER_AT) or b""
            origin[names.REASON] = f"{_BAD_TIME}: {given[:100].decode(errors='replace')}"
        added = [(name, text.encode()) for name, text in origin.items()]
        if isinstance(record.headers, PackedHeaders):
            return record._replace(headers=with_headers(record.headers, added))
        # The topics that it came through before stay named, so that an erasure there finds it.
        replaced = {DELIVER_AT, *names.OWN_HEADERS}
        kept = [each for each in record.headers if each[0] not in replaced and each not in added]
        return record._replace(headers=kept + added)

    def _give_up(self, offsets: BitMap64) -> None:
        """Only a share group's subscription has a limit and no dead-letter topic."""
        cursor, logged = self.feed.dispatcher.cursor, bool(self._remark)
        counted = cursor.failures.split(offsets)
        if failed := [some.max() for times, some in counted if times < REJECTED]:
            self._remark = f"offset {max(failed)} failed too often, and no dead-letter topic is set"
            if not logged:
                log.warning("in subscription %r, %s", cursor.definition.name, self._remark)
        self.feed.dispatcher.ack(offsets)

    def _remark_on_time(self, offset: int) -> None:
        """It quotes no header, since no erasure would reach it."""
        definition, logged = self.feed.dispatcher.cursor.definition, bool(self._remark)
        buries = definition.settings.max_deliveries and definition.settings.dead_letter_topic
        fate = "is a dead letter" if buries else "is not delayed"
        self._remark = f"offset {offset} {fate}: its {_BAD_TIME}"
        if not logged:
            log.warning("in subscription %r, %s", definition.name, self._remark)

    def _failed(self, error: TierlogError) -> None:
        if not self.problem:
            name = self.feed.dispatcher.cursor.definition.name
            # A refusal may quote the record, and no erasure reaches a log.
            cause = error.code if isinstance(error, Invalid) else error
            log.warning("subscription %r cannot move a dead letter: %s", name, cause)
        self.problem = f"cannot move a dead letter: {error}"
        self._retry_at = self._context.runtime.clock.monotonic() + RETRY_SECONDS
