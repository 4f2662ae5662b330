"""Seeing erasures through: first the bucket, then every bookie and broker.

All of a partition's erasures share each step, so a thousand keys cost one rewrite of a file.
"""

import contextlib
from collections.abc import Awaitable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from bookies import protocol
from bookies.client.pool import BookiePool
from metadata.cluster.nodes import Nodes
from metadata.jobs import erasures
from metadata.jobs.erasure_copies import update_copies
from metadata.jobs.erasures import MARKS, Erasure, Mark, Notice, Pending, decode_mark
from metadata.jobs.sealed_keys import destroy_keys
from metadata.store import Delete, Put, Unchanged
from metadata.topics.lost_partitions import PURGED
from metadata.topics.partitions import partition_key
from metadata.topics.subscriptions import cursor_log
from metadata.topics.topic import Topic
from offloader.agenda import NOW
from offloader.context import Context, Superseded
from offloader.erasure.bucket import count_rows, destroy_deleted, erase_rows
from offloader.erasure.search import search_on
from offloader.files.catching_up import OPEN_TRANSACTION, WAIT_MS, ask_for_seal, offload_towards
from offloader.files.offload_schedule import Mover
from offloader.view import View
from tierlog import formats
from tierlog.cold.layout import ColdPartition
from tierlog.errors import TierlogError, Unavailable
from tierlog.names import PartitionId
from tierlog.runtime.rpc import Method
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import gather

Q = TypeVar("Q")
T = TypeVar("T")
KEPT_MS = erasures.KEPT_DAYS * 86_400_000
_PROBLEM_CHARS_MAX = 300
_WHOLE_LOG = 2**62


class Eraser:
    def __init__(
        self, context: Context, view: View, mover: Mover, pool: BookiePool, rpc: RpcClient
    ) -> None:
        self._context = context
        self._store = context.store
        self._view = view
        self._mover = mover
        self._pool = pool
        self._rpc = rpc

    async def visit(self, partition: PartitionId) -> int | None:
        """Trouble at one stage does not hold up the erasures at the other."""
        times_ms, failure = [], None
        await self._update_copies(partition)
        for stage, step in (("bucket", self._clean_bucket), ("servers", self._end)):
            pending = await erasures.load_pending(self._store, partition)
            if jobs := [job for job in pending if job.erasure.stage == stage]:
                try:
                    times_ms.append(await step(partition, jobs))
                except TierlogError as error:
                    failure = error
                    await self._report(jobs, str(error))
        if failure:
            raise failure
        await self._update_copies(partition)
        return min((each for each in times_ms if each is not None), default=None)

    async def _update_copies(self, partition: PartitionId) -> None:
        """They matter only to a restore, so a bucket that is down must not hold up the servers."""
        with contextlib.suppress(TierlogError):
            await update_copies(self._store, self._context.objects, partition)

    async def expire(self, key: str) -> int | None:
        """Drop an ended erasure or a mark once it has been kept long enough."""
        now_ms, item = self._context.now_ms(), await self._store.get(key)
        if item is None:
            return None
        is_mark = key.startswith(MARKS)
        due_ms = expiry_ms(
            decode_mark(item)[0] if is_mark else formats.decode(item.value, Erasure, key)
        )
        if due_ms > now_ms:
            return due_ms
        if is_mark:
            partition = PartitionId.parse(key.removeprefix(MARKS))
            if await erasures.load_pending(self._store, partition):
                return now_ms + KEPT_MS
        await self._store.transact([Unchanged(key, item.revision)], [Delete(key)])
        return None

    async def _clean_bucket(self, partition: PartitionId, jobs: Sequence[Pending]) -> int | None:
        context, view = self._context, self._view
        await view.reach(max(job.revision for job in jobs))
        if (topic := view.topic(partition.topic_id)) is None:
            if partition.topic_id in view.deleted:
                raise Unavailable("the topic is being purged")
            if view.partition(partition):
                raise Unavailable("the topic's record cannot be read")
            await self._leave_bucket(None, partition, jobs)
            return None
        offloaded = await offload_towards(self._mover, partition, _end_offset(jobs))
        waiting = [job for job in jobs if job.erasure.end_offset > offloaded]
        jobs = [job for job in jobs if job.erasure.end_offset <= offloaded]
        if _end_offset(jobs):
            await self._mover.evict(topic, partition, _end_offset(jobs))
        if found := [job for job in jobs if not job.erasure.is_searching]:
            await self._leave_bucket(topic, partition, found)
        if waiting:
            await self._report(waiting, OPEN_TRANSACTION)
            await ask_for_seal(self._pool.nodes, self._rpc, partition)
        searching = [job for job in jobs if job.erasure.is_searching]
        # A search among dead letters could take the record by which another job names its key.
        if searching and all(job.erasure.search for job in waiting):
            await search_on(context, topic, partition.number, searching)
            return NOW
        return context.now_ms() + WAIT_MS if waiting else None

    async def _leave_bucket(
        self, topic: Topic | None, partition: PartitionId, jobs: Sequence[Pending]
    ) -> None:
        context, end_offset = self._context, _end_offset(jobs)
        if topic and end_offset:
            jobs = await self._counted(topic, partition, jobs)
            await erase_rows(context, topic, partition.number, [job.erasure for job in jobs])
        await destroy_deleted(context, ColdPartition(jobs[0].erasure.namespace, *partition))
        await destroy_keys(context.objects, [job.id for job in jobs if job.erasure.search])
        revision = await self._mark(partition, end_offset)
        await erasures.update_pending(
            self._store,
            jobs,
            stage="servers",
            mark_revision=revision,
            has_log_mark=False,
            problem="",
        )

    async def _counted(
        self, topic: Topic, partition: PartitionId, jobs: Sequence[Pending]
    ) -> Sequence[Pending]:
        """Before the first rewrite, since a job that is repeated would find fewer rows."""
        new = [job for job in jobs if job.erasure.records is None and job.erasure.last_offset >= 0]
        if not new or self._context.format.current < 2:
            return jobs
        counts = await count_rows(self._context, topic, partition.number, [j.erasure for j in new])
        await erasures.save_counts(self._store, new, counts)
        ids = {job.id for job in jobs}
        pending = await erasures.load_pending(self._store, partition)
        same = [job for job in pending if job.id in ids and job.erasure.stage == "bucket"]
        if len(same) < len(jobs):
            raise Superseded("another server has changed an erasure")
        return same

    async def _mark(self, partition: PartitionId, end_offset: int) -> int:
        key = f"{MARKS}{partition}"
        if old := await self._store.get(key):
            end_offset = max(end_offset, decode_mark(old)[0].end_offset)
        mark = Mark(end_offset=end_offset, marked_ms=self._context.latest_ms())
        unchanged = Unchanged(key, old.revision if old else 0)
        if revision := await self._store.transact([unchanged], [Put(key, formats.encode(mark))]):
            return revision
        raise Superseded("another offloader has marked the partition")

    async def _end(self, partition: PartitionId, jobs: Sequence[Pending]) -> int | None:
        """A head ends last, so a restore or a mirror knows of it for as long as a part runs."""
        ready, has_waiting = [], False
        for job in jobs:
            if (part := await self._unfinished_part(job)) is None:
                ready.append(job)
            elif part.stage == "failed":
                now_ms = self._context.latest_ms()
                await erasures.fail_pending(self._store, [job], part.problem, now_ms)
            else:
                has_waiting = True
        due_ms = await self._clean_servers(partition, ready) if ready else None
        return due_ms or (self._context.now_ms() + WAIT_MS if has_waiting else None)

    async def _unfinished_part(self, job: Pending) -> Erasure | None:
        parts = erasures.load_parts(self._store, job.id, job.erasure)
        async with contextlib.aclosing(parts):
            async for part in parts:
                if part.stage != "done":
                    return part
        return None

    async def _clean_servers(self, partition: PartitionId, jobs: Sequence[Pending]) -> int | None:
        """Any bookie may once have held the partition. A server that joins later reads the mark."""
        nodes = Nodes(self._store)
        await nodes.load()
        if self._context.format.current >= 2:
            jobs = await self._clean_subscriptions(partition, jobs, nodes)
        revision = min(job.erasure.mark_revision for job in jobs)
        bookies = [bookie for bookie in nodes.bookies.values() if bookie.state != "lost"]
        clean_revision = min(
            await gather(self._erase(bookie.id, revision, nodes) for bookie in bookies),
            default=revision,
        )
        done = [job for job in jobs if job.erasure.mark_revision <= clean_revision]
        revision = max(job.erasure.mark_revision for job in done)
        await self._ask_brokers(nodes, erasures.FORGET, Notice(partition, revision))
        if any(job.erasure.has_log_mark for job in done):
            await self._ask_brokers(nodes, erasures.FORGET, Notice(cursor_log(partition), revision))
        now_ms = self._context.latest_ms()
        await erasures.update_pending(self._store, done, stage="done", problem="", ended_ms=now_ms)
        return self._context.now_ms() if len(done) < len(jobs) else None

    async def _clean_subscriptions(
        self, partition: PartitionId, jobs: Sequence[Pending], nodes: Nodes
    ) -> Sequence[Pending]:
        """Once for each job, or the bookies would never catch up with the marks."""
        new = [job for job in jobs if not job.erasure.has_log_mark]
        if not new:
            return jobs
        # In this order: then no consumer holds an erased message, so none can give a reason for it.
        notice = Notice(partition, max(job.erasure.mark_revision for job in new))
        await self._ask_brokers(nodes, erasures.FORGET, notice)
        await self._ask_brokers(nodes, erasures.FORGET_QUOTES, notice)
        if (end_offset := await self._forget_reasons(partition, nodes)) is None:
            return jobs
        revision = await self._mark(cursor_log(partition), end_offset)
        marked = [(j, replace(j.erasure, mark_revision=revision, has_log_mark=True)) for j in new]
        earlier = [job for job in jobs if job.erasure.has_log_mark]
        return [*earlier, *await erasures.swap_pending(self._store, marked)]

    async def _forget_reasons(self, partition: PartitionId, nodes: Nodes) -> int | None:
        """The offset before which its cursors' log has been dropped. None if it never had one."""
        keys = [partition_key(cursor_log(partition)), PURGED + partition.topic_id]
        record, purged = await self._store.get_many(keys)
        if record is None:
            return _WHOLE_LOG if purged else None
        if (live := self._view.topics.get(partition.topic_id)) is None:
            raise Unavailable("its subscriptions may quote the key: purge the deleted topic")
        asked = live.topic, partition.number
        for answer in await self._ask_brokers(nodes, erasures.FORGET_REASONS, asked):
            if answer >= 0:
                return answer
        raise Unavailable("no broker has taken the partition, to clean its subscriptions")

    async def _erase(self, bookie: str, revision: int, nodes: Nodes) -> int:
        if bookie not in nodes.live_bookies:
            raise Unavailable(
                f"bookie {bookie} is down and may hold a copy: start it, or destroy its disk and "
                "run `tierlog node declare-lost`"
            )
        call = self._pool.call(protocol.ERASE, protocol.EraseRequest(bookie, revision))
        return await _from(f"bookie {bookie}", call)

    async def _ask_brokers(self, nodes: Nodes, method: Method[Q, T], request: Q) -> list[T]:
        return await gather(
            _from(f"broker {broker.id}", self._rpc.call(broker.rpc_address, method, request))
            for broker in nodes.brokers.values()
        )

    async def _report(self, jobs: Sequence[Pending], problem: str) -> None:
        with contextlib.suppress(TierlogError):
            await erasures.update_pending(self._store, jobs, problem=problem[:_PROBLEM_CHARS_MAX])


def _end_offset(jobs: Sequence[Pending]) -> int:
    return max((job.erasure.end_offset for job in jobs), default=0)


def expiry_ms(record: Erasure | Mark) -> int:
    return (record.marked_ms if isinstance(record, Mark) else record.ended_ms or 0) + KEPT_MS


async def _from(server: str, call: Awaitable[T]) -> T:
    try:
        return await call
    except TierlogError as error:
        raise Unavailable(f"waiting for {server}: {error}") from error
