"""Beginning an erasure, and telling how far it is. The offloader does the rest."""

import contextlib
from functools import partial

from msgspec.structs import replace

from brokers.admin.dead_letter_copies import Holder, find_holders, find_letters, names_of
from brokers.admin.erasure_jobs import ErasureJobs, Reach, Target
from brokers.admin.replicas import Replicas
from brokers.log.context import LogContext
from brokers.ownership.catalog import Catalog
from brokers.ownership.routing import Logs
from brokers.subscriptions.definitions import Definitions
from metadata.jobs.erasures import Erasure, load_erasure, load_parts
from metadata.topics.topic import Topic
from tierlog.api import erasures as api
from tierlog.api.events import check_key
from tierlog.errors import NotFound, OutcomeUnknown, TierlogError, Unavailable
from tierlog.runtime.tasks import in_parallel

_HISTORY_PAGE = 1000


class Erasures:
    def __init__(
        self, context: LogContext, topics: Catalog, logs: Logs, definitions: Definitions
    ) -> None:
        self.load = partial(load_erasure, context.store)
        self.replicas = Replicas(context.store)
        self._context = context
        self._topics = topics
        self._logs = logs
        self._jobs = ErasureJobs(context, logs)
        self._find_holders = partial(find_holders, context.store, topics, definitions)

    async def erase_key(
        self, topic: Topic, key: bytes, reach: Reach | None = None, origins: tuple[str, ...] = ()
    ) -> tuple[str, Erasure]:
        """The job and its id. It covers every record of the key that was acknowledged before.

        A mirror limits that to the `reach` of its source's erasure.
        """
        check_key(key)
        target = await self._jobs.target(topic, key)
        topic, last_offset = target.topic, await self._last_offset(target, reach)
        holders = await self._find_holders(topic) if self._context.format.current >= 2 else []
        live = [(h, await self._jobs.target(h.topic, key)) for h in holders if not h.is_deleted]
        missed = [each.topic.name for each in holders if each.is_deleted]
        missed += [h.topic.name for h, at in live if await self._is_in_doubt(topic, h, at)]
        draft = replace(
            self._jobs.draft(target, last_offset, origins),
            letter_jobs=tuple(at.id for _, at in live),
            not_covered=tuple(missed),
        )
        erasure, reach = await self._jobs.begin(target, draft, reach)
        try:
            await self._hand_over(target, reach, origins)
            for holder, at in live:
                await self._erase_letters(topic, holder, at)
            if self._context.format.current >= 2 and await self._find_holders(topic) != holders:
                raise Unavailable("they have just changed")
        except TierlogError as error:
            raise OutcomeUnknown(
                f"the erasure has begun, but not for all of its copies; ask again: {error}"
            ) from error
        return target.id, erasure

    async def describe(self, erasure_id: str, job: Erasure) -> api.Erasure:
        """Together with its jobs in other partitions, and in dead-letter topics."""
        own, others = await self._with_parts(erasure_id, job), []
        for other_id in job.letter_jobs:
            # Only an old one is gone, or one of a request that failed, and gave nobody this id.
            with contextlib.suppress(NotFound):
                others += await self._with_parts(other_id, await self.load(job.namespace, other_id))
        jobs = [*own, *others]
        failed = [each for each in jobs if each.stage == "failed"]
        running = [each for each in jobs if each.ended_ms is None]
        problem = next((each.problem for each in (*failed, *running) if each.problem), "")
        if running and not failed and not self._context.pool.nodes.offloaders:
            problem = "no offloader is running: start `tierlog offloader`"
        ids = () if failed or running else (erasure_id, *job.letter_jobs)
        awaited = [each for one in ids for each in await self.replicas.awaited(job.namespace, one)]
        problem = awaited[0].delay if awaited else problem
        is_running = bool(running or awaited) and not failed
        percents = [_percent(each) for each in jobs if each.search]
        doubtful = (each.topic for each in others if each.search and each.search.in_doubt)
        missed = tuple(dict.fromkeys((*job.not_covered, *doubtful)))
        return api.Erasure(
            id=erasure_id,
            topic=job.topic,
            state="failed" if failed else "running" if is_running else "done",
            problem=problem,
            requested_ms=job.requested_ms,
            ended_ms=None if is_running else max(each.ended_ms or 0 for each in jobs),
            records=_removed(own),
            dead_letters=_removed(others),
            not_covered=missed or await self._uncovered_before_upgrade(job),
            scanned_percent=sum(percents) // len(percents) if percents else None,
        )

    async def _with_parts(self, erasure_id: str, job: Erasure) -> list[Erasure]:
        return [job, *[part async for part in load_parts(self._context.store, erasure_id, job)]]

    async def _last_offset(self, target: Target, reach: Reach | None) -> int:
        if not target.by_index:
            return -1
        last_offset = await self._logs.version(target.topic, target.key)
        if reach and last_offset > (through_offset := reach.last_in(target, target.number)):
            return await self._last_through(target.topic, target.key, through_offset)
        return last_offset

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

    async def _is_in_doubt(self, source: Topic, holder: Holder, target: Target) -> bool:
        """A search tells later."""
        if not (target.by_index and holder.feeders):
            return False
        holder = holder._replace(topic=target.topic)
        return (await find_letters(self._logs, source, holder, target.key)).in_doubt

    async def _erase_letters(self, source: Topic, holder: Holder, target: Target) -> None:
        numbers = await self._jobs.used_partitions(target)
        await in_parallel(self._logs.revoke_permits(target.topic, number) for number in numbers)
        last_offset, origins = -1, names_of(source)
        if target.by_index:
            holder = holder._replace(topic=target.topic)
            letters = await find_letters(self._logs, source, holder, target.key)
            last_offset = letters.last_offset
            origins = origins if letters.among_others or last_offset < 0 else ()
        draft = self._jobs.draft(target, last_offset, origins)
        _, reach = await self._jobs.begin(target, draft, feeders=holder.feeders)
        await self._hand_over(target, reach, origins)

    async def _hand_over(self, target: Target, reach: Reach, origins: tuple[str, ...]) -> None:
        if self._context.format.current >= 2:
            await self.replicas.hand_over(target.topic, target.key, target.id, reach, origins)


def _removed(jobs: list[Erasure]) -> int | None:
    if any(job.is_searching for job in jobs):
        return None
    counts = [0 if job.last_offset < 0 else job.records for job in jobs]
    return None if None in counts else sum(filter(None, counts))


def _percent(job: Erasure) -> int:
    return job.search.percent if job.search and job.is_searching else 100
