"""A topic's backfills: the one that is under way, and the receipts of the published ones.

    open -> checking -> checked -> holding -> committed -> published -> done
      `--------`-----------`----------`-> aborting -> aborted

The swap to `committed` is the commit. No step ever goes back.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from metadata.store import Condition, Delete, Item, Keys, Operation, Put, Unchanged
from tierlog import formats
from tierlog.cold.backfills import Receipt
from tierlog.errors import Unavailable

BACKFILLS = "backfills/"
HOLDS = "backfill-holds/"
"""While a topic has a key here, no broker may take its partitions."""
BACKFILLS_KEPT = 256
_ATTEMPTS_MAX = 8

Stage = Literal[
    "open",
    "checking",
    "checked",
    "holding",
    "committed",
    "published",
    "done",
    "aborting",
    "aborted",
]
UNDECIDED: tuple[Stage, ...] = ("open", "checking", "checked", "holding")
ENDED: tuple[Stage, ...] = ("done", "aborted")
_HELD: tuple[Stage, ...] = ("holding", "committed")


class Backfill(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    stage: Stage
    first_offsets: tuple[int, ...]
    """Where each partition ended when it began."""
    began_ms: int
    heard_ms: int
    """When its driver was last heard of."""
    records: tuple[int, ...] = ()
    """For each partition. This and the next two come with the request to commit."""
    fingerprint: str = ""
    unknown_schema_ids: tuple[int, ...] = ()
    problem: str = ""

    @property
    def needs_files(self) -> bool:
        """Some manifest may yet come to name files of it."""
        return self.stage in (*UNDECIDED, "committed")

    def offsets(self) -> dict[int, range]:
        """Of each partition that gets records."""
        pairs = enumerate(zip(self.first_offsets, self.records, strict=True))
        return {number: range(first, first + count) for number, (first, count) in pairs if count}


class Backfills(formats.Stored, frozen=True, kw_only=True):
    format: int = 2
    latest: Backfill | None = None
    receipts: tuple[Receipt, ...] = ()
    """The last that were published, oldest first."""

    @property
    def serial(self) -> int:
        return self.receipts[-1].serial if self.receipts else 0

    @property
    def holds(self) -> bool:
        return self.latest is not None and self.latest.stage in _HELD

    def receipt(self, backfill_id: str | None) -> Receipt | None:
        return next((each for each in self.receipts if each.id == backfill_id), None)


class LoadedBackfills(NamedTuple):
    record: Backfills
    unchanged: Unchanged


def hold_key(topic_id: str) -> str:
    return HOLDS + topic_id


def decode_backfills(item: Item | None) -> Backfills:
    return formats.decode(item.value, Backfills, item.key) if item else Backfills()


async def load_backfills(store: Keys, topic_id: str) -> LoadedBackfills:
    (item,) = await store.get_many([key := BACKFILLS + topic_id])
    return LoadedBackfills(decode_backfills(item), Unchanged(key, item.revision if item else 0))


async def swap_backfills(
    store: Keys, old: LoadedBackfills, new: Backfills, conditions: Sequence[Condition] = ()
) -> bool:
    key = old.unchanged.key
    writes: list[Operation] = [Put(key, formats.encode(new))]
    if new.holds != old.record.holds:
        hold = hold_key(key.removeprefix(BACKFILLS))
        writes.append(Put(hold, formats.encode(formats.Stored())) if new.holds else Delete(hold))
    return await store.transact([old.unchanged, *conditions], writes) is not None


async def update_backfill(
    store: Keys,
    topic_id: str,
    backfill_id: str,
    stages: Collection[Stage],
    change: Callable[[Backfill], Backfill],
) -> Backfills:
    """Only if that backfill is at one of these stages. Returns the record either way."""
    for _ in range(_ATTEMPTS_MAX):
        old = await load_backfills(store, topic_id)
        latest = old.record.latest
        if latest is None or latest.id != backfill_id or latest.stage not in stages:
            return old.record
        new = replace(old.record, latest=change(latest))
        if await swap_backfills(store, old, new):
            return new
    raise Unavailable("the topic's backfill keeps changing; try again")


async def advance_backfill(
    store: Keys, topic_id: str, backfill: Backfill, stage: Stage
) -> Backfills:
    """Unless it has left the stage at which it was read."""
    stages = [backfill.stage]
    return await update_backfill(
        store, topic_id, backfill.id, stages, lambda old: replace(old, stage=stage)
    )


async def abort_backfill(store: Keys, topic_id: str, backfill_id: str, problem: str) -> Backfills:
    """It does nothing to one that is committed."""

    def aborted(old: Backfill) -> Backfill:
        return replace(old, stage="aborting", problem=problem)

    return await update_backfill(store, topic_id, backfill_id, UNDECIDED, aborted)


async def forget_backfills(store: Keys, topic_id: str) -> None:
    await store.transact([], [Delete(BACKFILLS + topic_id), Delete(hold_key(topic_id))])
