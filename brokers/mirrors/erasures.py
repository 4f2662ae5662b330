"""Erasing here what the source has erased. `brokers.admin.replicas` is the source's side."""

import contextlib
from collections.abc import Collection, Sequence

from brokers.admin.replicas import open_key, public_key_of
from brokers.mirrors.parts import Parts
from brokers.mirrors.tierlog_source import TierlogSource
from brokers.mirrors.topics import Wanted
from metadata.jobs.mirrors import Mirror
from metadata.topics.topic import Topic
from tierlog.api.erasures import erasure_path
from tierlog.api.mirrors import MirroredPartition
from tierlog.api.replicas import HandedErasure, Replica, ReplicaState
from tierlog.errors import NotFound, TierlogError, Unavailable


class ErasureFollower:
    """What it remembers only saves work: erasing a key twice is harmless."""

    def __init__(self, parts: Parts, mirror: Mirror, source: TierlogSource) -> None:
        self.pending: list[HandedErasure] = []
        self._parts = parts
        self._mirror = mirror
        self._source = source
        self._path = f"/v1/replicas/{mirror.id}"
        self._seen_ms: dict[str, int] = {}
        self._jobs: dict[str, str] = {}

    async def enlist(self, wanted: Wanted) -> None:
        """Before a topic's first record is copied, or an erasure could miss the copy."""
        own = {topic.name: topic for topic in self._erasable()}
        new = {
            name: found.ids[0]
            for name, found in wanted.topics.items()
            if name not in own and wanted.configs[name].get("key.index", "").lower() == "true"
        }
        ids = tuple(sorted({*new.values(), *(topic.origins[0] for topic in own.values())}))
        if not ids:
            return
        try:
            state = await self._state_with(ids)
        except TierlogError as error:
            problem = f"its erasures cannot be followed: {error}"
            wanted.leave_out(dict.fromkeys([*own, *new], problem))
            return
        self.pending = state.erasures
        waiting = [name for name, topic_id in new.items() if topic_id in state.erasing]
        wanted.leave_out(dict.fromkeys(waiting, "it waits for an erasure at the source to end"))

    async def follow(self, progress: Sequence[MirroredPartition]) -> list[str]:
        """Returns the problems."""
        now_ms = self._parts.context.runtime.clock.now_ms()
        self._seen_ms = {each.id: self._seen_ms.get(each.id, now_ms) for each in self.pending}
        topics = {topic.origins[0]: topic for topic in self._erasable()}
        current_ms = _current_ms(progress, {topic.name for topic in topics.values()}, now_ms)
        problems = []
        for erasure in self.pending:
            try:
                # Records that were fetched before the erasure must have landed, dead letters too.
                if current_ms > self._seen_ms[erasure.id]:
                    await self._advance(erasure, topics.get(erasure.topic_id))
            except TierlogError as error:
                problems.append(f"the source's erasure {erasure.id}: {error}")
        return problems

    async def withdraw(self) -> None:
        """Not while an erasure waits, which would then pass for done."""
        with contextlib.suppress(NotFound):
            if (await self._source.get(self._path, ReplicaState)).erasures:
                raise Unavailable("it has erasures that were not made here")
            await self._source.request("DELETE", self._path)

    def _erasable(self) -> list[Topic]:
        topics = self._parts.topics_of(self._mirror)
        return [topic for topic in topics if topic.settings.indexes_keys and topic.origins]

    async def _state_with(self, topic_ids: tuple[str, ...]) -> ReplicaState:
        with contextlib.suppress(NotFound):
            if (state := await self._source.get(self._path, ReplicaState)).topic_ids == topic_ids:
                return state
        key = public_key_of(self._mirror.private_key)
        replica = Replica(name=self._mirror.name, public_key=key, topic_ids=topic_ids)
        await self._source.request("PUT", self._path, body=replica)
        return await self._source.get(self._path, ReplicaState)

    async def _advance(self, handed: HandedErasure, topic: Topic | None) -> None:
        erasures = self._parts.erasures
        if topic and handed.id not in self._jobs:
            key = open_key(self._mirror.private_key, handed.sealed_key)
            self._jobs[handed.id], _ = await erasures.erase_key(topic, key, handed.last_offset)
        if topic:
            job_id = self._jobs.pop(handed.id)
            job = await erasures.describe(job_id, await erasures.load(topic.namespace, job_id))
            if job.state == "running":
                self._jobs[handed.id] = job_id
            if job.state != "done":
                return
        await self._source.request(
            "DELETE", self._path + erasure_path(handed.id).removeprefix("/v1")
        )


def _current_ms(progress: Sequence[MirroredPartition], names: Collection[str], now_ms: int) -> int:
    times = (each.current_ms or 0 for each in progress if each.topic in names and not each.stopped)
    return min(times, default=now_ms + 1)
