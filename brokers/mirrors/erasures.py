"""Erasing here what the source has erased. `brokers.admin.replicas` is the source's side."""

import contextlib
from collections.abc import Collection, Sequence
from urllib.parse import quote

from brokers.admin.erasure_jobs import Reach
from brokers.admin.replicas import open_key, public_key_of
from brokers.mirrors.parts import Parts
from brokers.mirrors.tierlog_source import TierlogSource
from brokers.mirrors.topics import Wanted
from metadata.jobs.mirrors import Mirror
from metadata.store import list_records
from metadata.topics.topic import DELETED, DeletedTopic, Topic, topic_key
from tierlog.api.mirrors import MirroredPartition
from tierlog.api.replicas import HandedErasure, Replica, ReplicaState
from tierlog.errors import Forbidden, NotFound, TierlogError, Unavailable

RETRY_MS = 60_000


class ErasureFollower:
    """What it remembers only saves work: erasing a key twice is harmless."""

    def __init__(self, parts: Parts, mirror: Mirror, source: TierlogSource) -> None:
        self.under_way = 0
        self._pending: list[HandedErasure] = []
        self._store = parts.context.store
        self._parts = parts
        self._mirror = mirror
        self._source = source
        self._path = f"/v1/replicas/{mirror.id}"
        self._seen_ms: dict[str, int] = {}
        self._jobs: dict[tuple[str, str], str] = {}
        """By the source's id for the erasure, and the id of the topic here."""

    async def check_grant(self) -> None:
        try:
            with contextlib.suppress(NotFound):
                await self._source.get(self._path, ReplicaState)
        except Forbidden:
            raise Forbidden(
                f"the token needs `admin` on its namespace {self._source.namespace}, because a "
                "mirror learns the erased keys, and holds their erasures up"
            ) from None

    async def enlist(self, wanted: Wanted) -> None:
        """Before a topic's first record is copied, or an erasure could miss the copy."""
        own = {topic.name: topic for topic in self._copies()}
        new = {name: found.ids[0] for name, found in wanted.topics.items() if name not in own}
        ids = tuple(sorted({*new.values(), *(topic.origins[0] for topic in own.values())}))
        if not ids:
            return
        try:
            state = await self._state_with(ids)
        except TierlogError as error:
            problem = f"its erasures cannot be followed: {error}"
            wanted.leave_out(dict.fromkeys([*own, *new], problem))
            return
        self._pending, self.under_way = state.erasures, state.under_way
        waiting = [name for name, topic_id in new.items() if topic_id in state.erasing]
        wanted.leave_out(dict.fromkeys(waiting, "it waits for an erasure at the source to end"))

    async def follow(self, progress: Sequence[MirroredPartition]) -> list[str]:
        """Returns the problems."""
        now_ms = self._parts.context.runtime.clock.now_ms()
        self._seen_ms = {each.id: self._seen_ms.get(each.id, now_ms) for each in self._pending}
        self._jobs = {key: job for key, job in self._jobs.items() if key[0] in self._seen_ms}
        current_ms = _current_ms(progress, {topic.name for topic in self._copies()}, now_ms)
        problems = []
        for erasure in self._pending:
            try:
                # Records that were fetched before the erasure must have landed, dead letters too.
                if current_ms > self._seen_ms[erasure.id]:
                    await self._advance(erasure)
            except TierlogError as error:
                problems.append(f"the source's erasure {erasure.id}: {error}")
        return problems

    async def withdraw(self) -> None:
        """Not while an erasure waits, which would then pass for done."""
        with contextlib.suppress(NotFound):
            if (await self._source.get(self._path, ReplicaState)).under_way:
                raise Unavailable("it has erasures that were not made here")
            await self._source.request("DELETE", self._path)

    def _copies(self) -> list[Topic]:
        """Also those that were brought back under another name."""
        return [
            topic
            for topic in self._parts.topics.all(self._mirror.namespace)
            if topic.origins and (topic.mirror == self._mirror.name or topic.former_names)
        ]

    async def _state_with(self, topic_ids: tuple[str, ...]) -> ReplicaState:
        with contextlib.suppress(NotFound):
            if (state := await self._source.get(self._path, ReplicaState)).topic_ids == topic_ids:
                return state
        key = public_key_of(self._mirror.private_key)
        replica = Replica(name=self._mirror.name, public_key=key, topic_ids=topic_ids)
        await self._source.request("PUT", self._path, body=replica)
        return await self._source.get(self._path, ReplicaState)

    async def _advance(self, handed: HandedErasure) -> None:
        # From the store, and the deleted ones on both sides, so that none slips between the two.
        deleted = await self._deleted(handed.topic_id)
        live = await list_records(self._store, topic_key(self._mirror.namespace, ""), Topic)
        deleted += await self._deleted(handed.topic_id)
        copies = [topic for topic in live if topic.origins[:1] == (handed.topic_id,)]
        are_erased = [await self._is_erased(topic, handed) for topic in copies]
        if deleted:
            raise Unavailable(f"the deleted topic {deleted[0]!r} holds the key: purge it")
        if all(are_erased):
            await self._source.request("DELETE", f"{self._path}/erasures/{quote(handed.id, '')}")

    async def _deleted(self, origin: str) -> list[str]:
        found = await list_records(self._store, f"{DELETED}{self._mirror.namespace}/", DeletedTopic)
        return [each.topic.name for each in found if each.topic.origins[:1] == (origin,)]

    async def _is_erased(self, topic: Topic, handed: HandedErasure) -> bool:
        erasures, which = self._parts.erasures, (handed.id, topic.id)
        if which not in self._jobs:
            key = open_key(self._mirror.private_key, handed.sealed_key)
            reach = Reach(handed.last_offset, handed.last_offsets)
            begun = await erasures.erase_key(topic, key, reach, handed.origins)
            self._jobs[which] = begun[0]
        job_id = self._jobs[which]
        job = await erasures.describe(job_id, await erasures.load(topic.namespace, job_id))
        if job.state == "failed":
            if self._parts.context.runtime.clock.now_ms() > job.requested_ms + RETRY_MS:
                del self._jobs[which]
            raise Unavailable(f"it has failed here, and is tried again: {job.problem}")
        return job.state == "done"


def _current_ms(progress: Sequence[MirroredPartition], names: Collection[str], now_ms: int) -> int:
    times = (each.current_ms or 0 for each in progress if each.topic in names and not each.stopped)
    return min(times, default=now_ms + 1)
