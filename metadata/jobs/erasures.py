"""Erasures: the durable jobs that remove one key's records, and their marks on partitions.

Nothing here is made from the key, not even a hash, since the store's history and its backups
outlive the job. A job names the key by the offset of its last record. Where no index can tell that,
it searches for the key, which `sealed_keys` holds meanwhile.

A job is for one partition. If a key may be in any, the job of partition 0 is the **head**: its id
stands for the jobs of all partitions, which are its **parts**, and it ends after them.
"""

import re
from collections.abc import AsyncGenerator, Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from metadata.store import (
    OPERATIONS_MAX,
    PAGE_ITEMS_MAX,
    Delete,
    Item,
    Operation,
    Put,
    Store,
    Unchanged,
    list_items,
)
from metadata.tenancy import audit
from metadata.topics.topic import Topic
from tierlog import formats
from tierlog.errors import NotFound, Unavailable
from tierlog.names import PartitionId
from tierlog.runtime import Runtime
from tierlog.runtime.rpc import Method

ERASING = "erasing/"
ERASED = "erased/"
"""Where an erasure moves when it has ended."""
MARKS = "erasure-marks/"
KEPT_DAYS = 30
"""An ended erasure, and a mark that none has renewed."""
PENDING_MAX = PAGE_ITEMS_MAX
"""For one partition."""
_ID = re.compile(r"[0-9a-f-]{36}\.[0-9]{1,9}\.[0-9a-f]{8}")


class Search(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    secret: bytes
    """Opens the sealed key."""
    end_offset: int
    """The key's records before it are erased."""
    offset: int = 0
    """No file has one before it any more."""
    percent: int = 0
    feeders: tuple[str, ...] = ()
    in_doubt: bool = False
    """It has met a dead letter that names only one of the `feeders`, and so may be anyone's."""


class Erasure(formats.Stored, frozen=True, kw_only=True):
    namespace: str
    topic: str
    last_offset: int
    """Of the key's last record, or the last that a search has found. -1 if there is none: replaced
    files may still hold some."""
    end_offset: int
    """Where a segment was sealed after the request came. No hot copy before it may stay."""
    requested_ms: int
    stage: Literal["bucket", "servers", "done", "failed"] = "bucket"
    mark_revision: int = 0
    """Of the mark that was put when it left the bucket clean."""
    problem: str = ""
    ended_ms: int | None = None
    records: Annotated[int | None, formats.Since(2)] = None
    """How many it removes, once they are counted."""
    origins: Annotated[tuple[str, ...], formats.Since(2)] = ()
    """If there are any, it removes only the dead letters that came from these topics."""
    letter_jobs: Annotated[tuple[str, ...], formats.Since(2)] = ()
    """The ids of the erasures that follow it in dead-letter topics."""
    not_covered: Annotated[tuple[str, ...], formats.Since(2)] = ()
    """The dead-letter topics where none can."""
    search: Annotated[Search | None, formats.Since(2)] = None
    partitions: Annotated[int, formats.Since(2)] = 0
    """Of a head: how many the topic had. One that was never used has no part."""
    is_part: Annotated[bool, formats.Since(2)] = False
    has_log_mark: Annotated[bool, formats.Since(2)] = False
    """`mark_revision` is now that of a mark on the partition's cursor log, which held reasons."""

    @property
    def is_searching(self) -> bool:
        return self.search is not None and self.search.offset < self.search.end_offset

    def may_cover(self, offset: int) -> bool:
        return offset < self.search.end_offset if self.search else offset <= self.last_offset


class Mark(formats.Stored, frozen=True, kw_only=True):
    """Put each time an erasure has left a partition's bucket clean. The servers follow it."""

    end_offset: int
    """Bookies take no entry of a segment that starts before it."""
    marked_ms: int


class Pending(NamedTuple):
    id: str
    erasure: Erasure
    revision: int


class Notice(msgspec.Struct, frozen=True):
    partition: tuple[str, int]
    revision: int = 0
    """Of the partition's mark."""


SEAL_DECIDED = Method("erasure.seal_decided", Notice, bool)
"""Asks a broker to seal the partition, if it owns it and that lets more of it be offloaded."""
FORGET = Method("erasure.forget", Notice, bool)
"""A broker answers once it holds nothing of the partition from before the mark."""
FORGET_QUOTES = Method("erasure.forget_quotes", Notice, bool)
"""Then it drops the letters that its subscriptions have read from there, which nobody can serve it
again, and the topic's joint reasons."""
FORGET_REASONS = Method("erasure.forget_reasons", tuple[Topic, int], int)
"""The owner writes its cursors' log anew, and answers with the offset to mark. Others with -1."""


def erasure_partition(erasure_id: str) -> PartitionId:
    topic_id, number, _ = erasure_id.split(".")
    return PartitionId(topic_id, int(number))


def new_erasure_id(runtime: Runtime, partition: PartitionId) -> str:
    return _prefix(partition) + runtime.new_id()[:8]


def part_id(head_id: str, number: int) -> str:
    topic_id, _, unique = head_id.split(".")
    return _prefix(PartitionId(topic_id, number)) + unique


async def begin_erasure(store: Store, erasure_id: str, erasure: Erasure) -> None:
    partition = erasure_partition(erasure_id)
    items, _, more = await store.range(ERASING + _prefix(partition), limit=PENDING_MAX - 1)
    if more:
        raise Unavailable(
            f"partition {partition.number} already has {PENDING_MAX} erasures under way"
        )
    for other in () if erasure.search else map(_decode, items):
        # It would take the record that names this one's key, and leave others of that key.
        is_rival = other.origins not in ((), erasure.origins) and not other.search
        if is_rival and other.last_offset == erasure.last_offset:
            raise Unavailable("the key's last dead letter is being erased: ask again after that")
    unused = [Unchanged(kind + erasure_id, 0) for kind in (ERASING, ERASED)]
    if not await store.transact(unused, [Put(ERASING + erasure_id, formats.encode(erasure))]):
        raise Unavailable("the erasure's random id is taken")


async def load_erasure(store: Store, namespace: str, erasure_id: str) -> Erasure:
    if _ID.fullmatch(erasure_id):
        for item in await store.get_many([ERASING + erasure_id, ERASED + erasure_id]):
            if item and (erasure := _decode(item)).namespace == namespace:
                return erasure
    raise NotFound(
        f"there is no erasure {erasure_id[:100]!r} in namespace {namespace}: "
        f"one is kept for {KEPT_DAYS} days after its end, and not across a restore"
    )


async def load_parts(store: Store, head_id: str, head: Erasure) -> AsyncGenerator[Erasure, None]:
    for first in range(1, head.partitions, OPERATIONS_MAX // 2):
        numbers = range(first, min(first + OPERATIONS_MAX // 2, head.partitions))
        keys = [kind + part_id(head_id, n) for n in numbers for kind in (ERASING, ERASED)]
        for item in filter(None, await store.get_many(keys)):
            yield _decode(item)


async def load_pending(store: Store, partition: PartitionId) -> list[Pending]:
    return [
        Pending(item.key.removeprefix(ERASING), _decode(item), item.revision)
        for item in await list_items(store, ERASING + _prefix(partition))
    ]


async def load_all(store: Store, partition: PartitionId) -> dict[str, Erasure]:
    """By id: those that are under way, and the ended ones that are still kept."""
    return {
        item.key.removeprefix(kind): _decode(item)
        for kind in (ERASING, ERASED)
        for item in await list_items(store, kind + _prefix(partition))
    }


async def update_pending(store: Store, jobs: Sequence[Pending], **changes: object) -> None:
    await swap_pending(store, [(job, replace(job.erasure, **changes)) for job in jobs])


async def save_counts(store: Store, jobs: Sequence[Pending], counts: Sequence[int]) -> None:
    await swap_pending(
        store, [(job, replace(job.erasure, records=n)) for job, n in zip(jobs, counts, strict=True)]
    )


async def swap_pending(store: Store, pairs: Sequence[tuple[Pending, Erasure]]) -> list[Pending]:
    """Raises Unavailable if one has changed since it was read. Some may be updated by then."""
    changed = [(job, new) for job, new in pairs if new != job.erasure]
    swapped: dict[str, Pending] = {}
    for start in range(0, len(changed), OPERATIONS_MAX // 3):
        some = changed[start : start + OPERATIONS_MAX // 3]
        operations: list[Operation] = []
        for job, new in some:
            if new.ended_ms is None:
                operations.append(Put(ERASING + job.id, formats.encode(new)))
            else:
                operations += [Delete(ERASING + job.id), Put(ERASED + job.id, formats.encode(new))]
                if not new.is_part:
                    operations.append(_audit_end(job.id, new, new.ended_ms))
        unchanged = [Unchanged(ERASING + job.id, job.revision) for job, _ in some]
        if not (revision := await store.transact(unchanged, operations)):
            raise Unavailable("an erasure was changed by another server")
        swapped |= {job.id: Pending(job.id, new, revision) for job, new in some}
    return [swapped.get(job.id, job) for job, _ in pairs]


async def fail_pending(store: Store, jobs: Sequence[Pending], problem: str, now_ms: int) -> None:
    await update_pending(store, jobs, stage="failed", problem=problem, ended_ms=now_ms)


async def fail_erasures(store: Store, partition: PartitionId, lost: range, now_ms: int) -> None:
    """Before these offsets are given up. A job would take its key's absence there for success."""
    pending = await load_pending(store, partition)
    jobs = [j for j in pending if j.erasure.stage == "bucket" and j.erasure.last_offset in lost]
    problem = "the key's last record was lost with its bookies, and the job needs it: ask again"
    await fail_pending(store, jobs, problem, now_ms)


async def search_again(store: Store, partition: PartitionId) -> None:
    """After files have come back that the searches may have passed."""
    pairs = [
        (job, replace(job.erasure, search=replace(search, offset=0, percent=0)))
        for job in await load_pending(store, partition)
        if (search := job.erasure.search) and job.erasure.stage == "bucket"
    ]
    await swap_pending(store, pairs)


def decode_mark(item: Item) -> tuple[Mark, int]:
    """With its revision, which tells two marks at one offset apart."""
    return formats.decode(item.value, Mark, item.key), item.revision


def _audit_end(erasure_id: str, erasure: Erasure, ended_ms: int) -> Put:
    entry = audit.Entry(
        id=f"{audit.id_prefix(ended_ms)}-{erasure_id.rpartition('.')[2]}",
        time_ms=ended_ms,
        who=audit.SERVER,
        action="end_erasure",
        namespace=erasure.namespace,
        target=erasure.topic,
        detail=erasure_id,
        outcome=audit.OK if erasure.stage == "done" else erasure.stage,
    )
    return audit.put_entry(entry)


def _decode(item: Item) -> Erasure:
    return formats.decode(item.value, Erasure, item.key)


def _prefix(partition: PartitionId) -> str:
    return f"{partition.topic_id}.{partition.number}."
