"""Doing the jobs that brokers ask for."""

import contextlib

from msgspec.structs import replace

from metadata.jobs.requests import JOBS, Job, job_partition
from metadata.store import Delete, Put, Unchanged
from metadata.topics.topic import Topic, UnknownTopic
from offloader.agenda import NOW, is_passing
from offloader.catalog.publisher import Publisher
from offloader.catalog.store_stamps import StoreStamps
from offloader.context import Context
from offloader.files.offload_schedule import Mover
from offloader.scheduling.upkeep import tend
from offloader.view import View
from tierlog import formats
from tierlog.errors import TierlogError
from tierlog.names import PartitionId

_WAIT_MS = 250
_OPEN_TRANSACTION = "a transaction is still open, or its end is not sealed yet"


class JobRunner:
    def __init__(
        self, context: Context, view: View, mover: Mover, publisher: Publisher, stamps: StoreStamps
    ) -> None:
        self._stamps = stamps
        self._context = context
        self._view = view
        self._mover = mover
        self._publisher = publisher

    async def visit(self, name: str) -> int | None:
        """Do one step of the job, so that a long one shares the workers."""
        store, key = self._context.store, JOBS + name
        item = await store.get(key)
        if item is None:
            return None
        job = formats.decode(item.value, Job, key)

        async def report(problem: str, error_code: str = "") -> None:
            new = replace(job, problem=problem, error_code=error_code)
            if new != job:
                with contextlib.suppress(TierlogError):
                    put = Put(key, formats.encode(new))
                    await store.transact([Unchanged(key, item.revision)], [put])

        due_ms = None
        if job.expires_ms > self._context.now_ms():
            if job.error_code:
                return job.expires_ms
            try:
                await self._view.reach(item.revision)
                due_ms = await self._step(job, job_partition(name))
            except TierlogError as error:
                await report(str(error), "" if is_passing(error) else error.code)
                raise
        if due_ms is None:
            await store.transact([], [Delete(key)])
        elif due_ms != NOW:
            await report(_OPEN_TRANSACTION)
        return due_ms

    async def _step(self, job: Job, partition: PartitionId) -> int | None:
        context, mover = self._context, self._mover
        live = self._view.topics.get(partition.topic_id)
        if live is None:
            raise UnknownTopic("the topic has been deleted")
        if job.kind == "publish":
            await self._publish(live.topic)
            return None
        await mover.check(live.topic, partition)
        if mover.end_offset(partition) < job.end_offset:
            more = await mover.visit(partition) == NOW
            if mover.end_offset(partition) < job.end_offset:
                return NOW if more else context.now_ms() + _WAIT_MS
        if job.evict:
            await mover.evict(live.topic, partition, mover.end_offset(partition))
        if job.kind == "compact" and job.end_offset:
            return (
                NOW if await tend(context, self._view, partition, job.end_offset) == NOW else None
            )
        return None

    async def _publish(self, topic: Topic) -> None:
        typing, tables = self._context.typing, self._context.tables
        await self._publisher.publish(topic.namespace)
        await self._stamps.stamp()
        # The records are safe without these, and each reports its own trouble and is tried again.
        with contextlib.suppress(TierlogError):
            await self._mover.copy_group_logs()
        with contextlib.suppress(TierlogError):
            if typing:
                await typing.converter(topic)
            if tables:
                used = filter(self._view.partition, topic.partition_ids())
                await tables.publish(topic, [partition.number for partition in used])
