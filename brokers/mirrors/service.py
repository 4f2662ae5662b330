"""Running a cluster's mirrors on this broker."""

import asyncio
from functools import partial

from brokers.mirrors.parts import Parts
from brokers.mirrors.progress import PROGRESS
from brokers.mirrors.promotion import CLOSE, SHOWS_OPEN, close_partition, shows_open
from brokers.mirrors.runner import Runner
from metadata.jobs.mirrors import MIRRORS, Mirror
from metadata.store.watch_cache import WatchCache, stored
from metadata.topics.topic import Topic
from tierlog.api.mirrors import MirroredPartition
from tierlog.monitoring.families import Family, gauge
from tierlog.runtime.tasks import Signal, gather


class MirrorService:
    """A broker works without it."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._changed = Signal()
        self._mirrors = WatchCache(
            parts.context.store, MIRRORS, stored(Mirror), lambda *_: self._changed.set()
        )
        self._running: dict[str, tuple[Runner, asyncio.Task[None]]] = {}
        parts.calls.serve(PROGRESS, self._progress)
        parts.calls.serve(CLOSE, partial(close_partition, parts))
        parts.calls.serve(SHOWS_OPEN, partial(shows_open, parts))

    async def start(self) -> None:
        """Once the broker has started."""
        tasks = self._parts.context.tasks
        await gather(cache.start(tasks) for cache in (self._mirrors, self._parts.tracks))
        self._parts.topics.cache.listeners.append(self._topic_changed)
        tasks.spawn(self._keep_running())

    async def metrics(self) -> list[Family]:
        """Of the mirrors that this broker reports on."""
        now_ms = self._parts.context.runtime.clock.now_ms()
        runners = (runner for runner, _ in self._running.values())
        reports = {each.mirror.name: (each.mirror, each.report) for each in runners if each.report}
        lags, ages, problems = {}, {}, {}
        for name, (mirror, report) in reports.items():
            lags[name,], problems[name,] = report.lag, len(report.problems)
            ages[name,] = max(0, now_ms - (report.current_ms or mirror.created_ms)) / 1000
        return [
            gauge("tierlog_mirror_lag", "Offsets that a mirror has yet to copy.", lags, "mirror"),
            gauge(
                "tierlog_mirror_behind_seconds",
                "How long ago the source had nothing that a mirror lacks now.",
                ages,
                "mirror",
            ),
            gauge("tierlog_mirror_problems", "What `tierlog status` lists.", problems, "mirror"),
        ]

    async def _keep_running(self) -> None:
        while True:
            for name, (runner, task) in list(self._running.items()):
                if self._mirrors.values.get(name) != runner.mirror:
                    del self._running[name]
                    task.cancel()
                    await asyncio.wait([task])
            for name in self._mirrors.values.keys() - self._running.keys():
                runner = Runner(self._parts, self._mirrors.values[name])
                self._running[name] = runner, self._parts.context.tasks.spawn(runner.run())
            await self._changed.wait()

    def _topic_changed(self, _: str, old: Topic | None, new: Topic | None) -> None:
        if new and (running := self._running.get(new.mirror)) and (copier := running[0].copier):
            copier.wake.set()

    async def _progress(self, mirror_id: str) -> list[MirroredPartition]:
        for runner, _ in self._running.values():
            if runner.mirror.id == mirror_id and runner.copier:
                return runner.copier.progress()
        return []
