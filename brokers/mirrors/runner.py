"""One mirror on one broker. Every broker copies its own partitions, and the one that the mirror's
name hashes to also keeps the rest in step, and reports."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from brokers.mirrors.copier import Copier
from brokers.mirrors.following import Following, following
from brokers.mirrors.parts import Parts
from brokers.mirrors.progress import gather_progress, partition_problems, shortened, topic_problems
from brokers.mirrors.promotion import finish
from metadata.cluster.nodes import choose
from metadata.jobs.mirrors import MIRRORS, REPORTS, Mirror, Report
from metadata.store import CreatedAt, Put
from tierlog import formats
from tierlog.api.mirrors import MirroredPartition
from tierlog.errors import BrokenInvariant, TierlogError
from tierlog.runtime.tasks import Tasks

FOLLOW_SECONDS = 1.0
"""The least pause between two looks at the source's topics, or at its positions."""
RESTART_SECONDS = 5.0
_PAUSE_FACTOR = 4
"""A look that is slow is followed by a pause of so many times its length."""
_QUIET_REPORT_MS = 5000
log = logging.getLogger(__name__)


class Runner:
    def __init__(self, parts: Parts, mirror: Mirror) -> None:
        self.mirror = mirror
        self.copier: Copier | None = None
        self.report: Report | None = None
        """The last one, while this broker is the one that reports."""
        self._parts = parts
        self._clock = parts.context.runtime.clock
        self._progress: list[MirroredPartition] = []
        self._problems: dict[str, list[str]] = {}
        """By the step that met them."""
        self._failure, self._failed_at = "", 0.0

    @property
    def leads(self) -> bool:
        brokers = self._parts.calls.brokers
        staying = [name for name, node in brokers.items() if not node.draining]
        return choose(self.mirror.name, staying or brokers) == str(self._parts.calls.id)

    async def run(self) -> None:
        """Until it is cancelled. Whatever a source sends, it must not stop every broker."""
        while True:
            try:
                await self._run_once()
            except BrokenInvariant:
                raise
            except Exception as error:
                log.exception("mirror %r has failed, and starts again", self.mirror.name)
                self.copier = None
                self._failure = f"it has failed with {type(error).__name__}: see the brokers' logs"
                self._failed_at = self._clock.monotonic()
            if self.mirror.state == "copying":
                with contextlib.suppress(TierlogError):
                    await self._write_report()
            await asyncio.sleep(RESTART_SECONDS)

    async def _run_once(self) -> None:
        tasks = Tasks()
        async with contextlib.AsyncExitStack() as stack:
            try:
                source = await stack.enter_async_context(following(self._parts, self.mirror))
            except TierlogError as error:
                self._problems["start"] = [str(error)]
            else:
                self._start(tasks, source)
            if self.copier:
                stack.callback(self.copier.close)
            stack.push_async_callback(tasks.cancel)
            if self.mirror.state == "copying":
                tasks.every(FOLLOW_SECONDS, self._write_report)
            await tasks.failure()

    def _start(self, tasks: Tasks, source: Following) -> None:
        steps = {"positions": lambda: source.positions(self._progress)}
        if self.mirror.state == "copying":
            self.copier = Copier(self._parts, self.mirror, source.source, tasks)
            self.copier.start()
            steps["topics"] = partial(self._follow_topics, source)
        else:
            steps["promotion"] = self._finish_promotion
        for name, step in steps.items():
            tasks.spawn(self._repeat(name, step))

    async def _repeat(self, name: str, step: Callable[[], Awaitable[list[str]]]) -> None:
        while True:
            began, took = self._clock.monotonic(), 0.0
            try:
                self._problems[name] = await step() if self.leads else []
                took = self._clock.monotonic() - began
            except TierlogError as error:
                self._problems[name] = [str(error)]
            await asyncio.sleep(max(FOLLOW_SECONDS, _PAUSE_FACTOR * took))

    async def _follow_topics(self, source: Following) -> list[str]:
        problems = topic_problems((await source.topics()).problems)
        if source.erasures:
            problems += await source.erasures.follow(
                await gather_progress(self._parts, self.mirror)
            )
        return problems

    async def _finish_promotion(self) -> list[str]:
        """Also for a topic that a broker created just as the promotion began."""
        if self.mirror.state == "promoting" or self._parts.topics_of(self.mirror):
            await finish(self._parts, self.mirror)
        return []

    async def _write_report(self) -> None:
        if not self.leads:
            self.report = None
            return
        store, mirror, key = self._parts.context.store, self.mirror, REPORTS + self.mirror.name
        if self.report is None and (item := await store.get(key)):
            stored = formats.decode(item.value, Report, key)
            self.report = stored if stored.mirror_id == mirror.id else None
        self._progress = await gather_progress(self._parts, mirror)
        old, new = self.report, self._new_report()
        is_same = (
            old and replace(old, reported_ms=new.reported_ms, current_ms=new.current_ms) == new
        )
        is_same = is_same and old and (old.current_ms is None) == (new.current_ms is None)
        if old and is_same and new.reported_ms - old.reported_ms < _QUIET_REPORT_MS:
            return
        if item := await store.get(MIRRORS + mirror.name):
            await store.transact(
                [CreatedAt(item.key, item.created)], [Put(key, formats.encode(new))]
            )
            self.report = new

    def _new_report(self) -> Report:
        progress, old, now_ms = self._progress, self.report, self._clock.now_ms()
        steps = [problem for problems in self._problems.values() for problem in problems]
        if self._failure and self._clock.monotonic() < self._failed_at + 4 * RESTART_SECONDS:
            steps.append(self._failure)
        own = [each for each in progress if each.stopped or each.problem not in steps]
        is_surveyed = self._problems.get("topics") == []
        # A partition that has just moved knows nothing yet, and what was true of it stays so.
        times = [each.current_ms or (old and old.current_ms) or 0 for each in progress]
        current_ms = min(times, default=now_ms if is_surveyed else 0)
        lag = sum(each.lag or 0 for each in progress)
        return Report(
            mirror_id=self.mirror.id,
            reported_ms=now_ms,
            topics=len({each.topic for each in progress}),
            partitions=len(progress),
            lag=max(lag, old.lag) if old and any(p.lag is None for p in progress) else lag,
            current_ms=current_ms or None,
            problems=shortened([*partition_problems(own), *steps]),
        )
