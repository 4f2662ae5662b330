"""Beginning an erasure, and telling how far it is. The offloader does the rest."""

import asyncio
import contextlib
import logging
from functools import partial

from msgspec.structs import replace

from brokers.admin.dead_letter_copies import Holder, find_holders, find_letters, names_of
from brokers.admin.replicas import Replicas
from brokers.log.context import LogContext
from brokers.ownership.catalog import Catalog
from brokers.ownership.routing import Logs
from brokers.subscriptions.definitions import Definitions
from metadata.jobs.erasure_copies import ErasureCopy, copy_key
from metadata.jobs.erasures import (
    Erasure,
    begin_erasure,
    erasure_partition,
    load_erasure,
    new_erasure_id,
)
from metadata.topics.topic import Topic
from tierlog.api import erasures as api
from tierlog.api.partitioner import partition_for
from tierlog.cold.documents import encode_document
from tierlog.errors import NotFound, OutcomeUnknown, TierlogError, Unavailable

_COPY_SECONDS_MAX = 2.0
_NAMED_RECORDS_MAX = 64
_HISTORY_PAGE = 1000
log = logging.getLogger(__name__)


class Erasures:
    def __init__(
        self, context: LogContext, topics: Catalog, logs: Logs, definitions: Definitions
    ) -> None:
        self.load = partial(load_erasure, context.store)
        self.replicas = Replicas(context.store)
        self._context = context
        self._topics = topics
        self._logs = logs
        self._find_holders = partial(find_holders, context.store, topics, definitions)

    async def erase_key(
        self,
        topic: Topic,
        key: bytes,
        through_offset: int | None = None,
        origins: tuple[str, ...] = (),
    ) -> tuple[str, Erasure]:
        """The job and its id. It covers every record of the key that was acknowledged before.

        A mirror limits that to what its source has erased.
        """
        last_offset = await self._logs.version(topic, key)
        if through_offset is not None and last_offset > through_offset:
            last_offset = await self._last_through(topic, key, through_offset)
        holders = await self._find_holders(topic) if self._context.format.current >= 2 else []
        searchable = [each for each in holders if each.is_searchable]
        erasure_id, *letter_jobs = (
            new_erasure_id(
                self._context.runtime, each.partition(partition_for(key, each.partitions))
            )
            for each in (topic, *(holder.topic for holder in searchable))
        )
        erasure = replace(
            await self._sealed_job(topic, erasure_id, last_offset),
            origins=origins if last_offset >= 0 else (),
            letter_jobs=tuple(letter_jobs),
            not_covered=tuple([h.topic.name for h in holders if await self._misses(topic, h, key)]),
        )
        await self._begin(topic, key, erasure_id, erasure)
        try:
            await self._hand_over(topic, key, erasure_id, erasure, origins, through_offset)
            for holder, job_id in zip(searchable, letter_jobs, strict=True):
                await self._erase_letters(topic, holder, key, job_id)
            if self._context.format.current >= 2 and await self._find_holders(topic) != holders:
                raise Unavailable("they have just changed")
        except TierlogError as error:
            raise OutcomeUnknown(
                f"the erasure has begun, but not for all of its copies; ask again: {error}"
            ) from error
        return erasure_id, erasure

    async def describe(self, erasure_id: str, job: Erasure) -> api.Erasure:
        """Together with its jobs in dead-letter topics."""
        others = []
        for other_id in job.letter_jobs:
            # Only an old one is gone, or one of a request that failed, and gave nobody this id.
            with contextlib.suppress(NotFound):
                others.append(await self.load(job.namespace, other_id))
        jobs = [job, *others]
        failed = [each for each in jobs if each.stage == "failed"]
        running = [each for each in jobs if each.ended_ms is None]
        problem = next((each.problem for each in (*failed, *running) if each.problem), "")
        if running and not failed and not self._context.pool.nodes.offloaders:
            problem = "no offloader is running: start `tierlog offloader`"
        ids = () if failed or running else (erasure_id, *job.letter_jobs)
        awaited = [each for own in ids for each in await self.replicas.awaited(job.namespace, own)]
        problem = awaited[0].delay if awaited else problem
        is_running = bool(running or awaited) and not failed
        return api.Erasure(
            id=erasure_id,
            topic=job.topic,
            state="failed" if failed else "running" if is_running else "done",
            problem=problem,
            requested_ms=job.requested_ms,
            ended_ms=None if is_running else max(each.ended_ms or 0 for each in jobs),
            records=_removed([job]),
            dead_letters=_removed(others),
            not_covered=job.not_covered or await self._uncovered_before_upgrade(job),
        )

    async def _last_through(self, topic: Topic, key: bytes, through_offset: int) -> int:
        last_offset = -1
        while True:
            page = await self._logs.history(topic, key, last_offset + 1, _HISTORY_PAGE)
            offsets = [each.offset for each in page.records if each.offset <= through_offset]
            last_offset = max(offsets, default=last_offset)
            if not page.more or len(offsets) < len(page.records):
                return last_offset

    async def _uncovered_before_upgrade(self, job: Erasure) -> tuple[str, ...]:
        """In format 1 a job can neither cover dead letters, nor say so."""
        topic = self._topics.get(job.namespace, job.topic)
        if self._context.format.current >= 2 or topic is None:
            return ()
        return tuple(each.topic.name for each in await self._find_holders(topic))

    async def _misses(self, source: Topic, holder: Holder, key: bytes) -> bool:
        if not holder.is_searchable:
            return True
        return (
            bool(holder.feeders) and (await find_letters(self._logs, source, holder, key)).in_doubt
        )

    async def _erase_letters(self, source: Topic, holder: Holder, key: bytes, job_id: str) -> None:
        await self._logs.revoke_permits(holder.topic, erasure_partition(job_id).number)
        letters = await find_letters(self._logs, source, holder, key)
        job = await self._sealed_job(holder.topic, job_id, letters.last_offset)
        if letters.among_others and letters.last_offset >= 0:
            job = replace(job, origins=names_of(source))
        await self._begin(holder.topic, key, job_id, job)
        origins = job.origins if letters.last_offset >= 0 else names_of(source)
        await self._hand_over(holder.topic, key, job_id, job, origins)

    async def _hand_over(
        self,
        topic: Topic,
        key: bytes,
        job_id: str,
        job: Erasure,
        origins: tuple[str, ...],
        through_offset: int | None = None,
    ) -> None:
        if through_offset is None:
            # A mirror may keep records of the key that have expired here.
            through_offset = job.last_offset if job.last_offset >= 0 else job.end_offset - 1
        if self._context.format.current >= 2:
            await self.replicas.hand_over(topic, key, job_id, through_offset, origins)

    async def _sealed_job(self, topic: Topic, job_id: str, last_offset: int) -> Erasure:
        """The seal comes after the look-up, so the key's last record is in a segment to evict."""
        return Erasure(
            namespace=topic.namespace,
            topic=topic.name,
            last_offset=last_offset,
            end_offset=await self._logs.seal(topic, erasure_partition(job_id).number),
            requested_ms=self._context.runtime.clock.now_ms(),
        )

    async def _begin(self, topic: Topic, key: bytes, job_id: str, job: Erasure) -> None:
        await begin_erasure(self._context.store, job_id, job)
        try:
            async with asyncio.timeout(_COPY_SECONDS_MAX):
                await self._copy_to_bucket(topic, key, job_id, job)
        except (TierlogError, TimeoutError) as error:
            log.warning("erasure %s is left for the offloader to copy: %s", job_id, error)

    async def _copy_to_bucket(
        self, topic: Topic, key: bytes, erasure_id: str, erasure: Erasure
    ) -> None:
        """Retention spares the key's latest records, and its first is the first to be offloaded."""
        first = await self._logs.history(topic, key, 0, 1)
        latest = await self._logs.history(topic, key, 0, _NAMED_RECORDS_MAX, latest=True)
        offsets = sorted({record.offset for record in (*first.records, *latest.records)})
        copy = ErasureCopy(erasure=erasure, offsets=tuple(offsets))
        await self._context.cold.objects.put(copy_key(erasure_id), encode_document(copy))


def _removed(jobs: list[Erasure]) -> int | None:
    counts = [0 if job.last_offset < 0 else job.records for job in jobs]
    return None if None in counts else sum(filter(None, counts))
