"""What the metadata knows of each manifest, so that a lost or rolled-back one is noticed.

A summary is written after its manifest, and before anything is deleted on that manifest's word.
So read the summary first, or else read the manifest again before calling it old.
"""

from typing import NamedTuple

from metadata.store import Item, Store
from metadata.topics.partitions import (
    Loaded,
    LostRecord,
    PartitionRecord,
    decode_unless_lost,
    partition_key,
    used_key,
)
from tierlog import formats
from tierlog.cold.reached import Reached
from tierlog.names import PartitionId

SUMMARIES = "manifests/"


class Summary(formats.Stored, frozen=True, kw_only=True, gc=False):
    version: int = -1
    tag: str = ""
    """The store's version of that object, by which a look at it needs no download."""
    end_offset: int = 0
    rows: int = 0
    names_crc32c: int = 0
    """Of its files."""
    reached_offset: int = 0
    """The highest end so far. A rebuilt manifest ends earlier, until offload has caught up."""
    copy_crc32c: int = 0
    """Of the fields that appending files does not change, which the manifest's copy shares."""


class LoadedSummary(NamedTuple):
    record: Summary
    revision: int


def summary_key(partition: PartitionId) -> str:
    return f"{SUMMARIES}{partition}"


def decode_summary(item: Item | None) -> LoadedSummary:
    if item is None:
        return LoadedSummary(Summary(), 0)
    return LoadedSummary(formats.decode(item.value, Summary, item.key), item.revision)


async def load_summary(store: Store, partition: PartitionId) -> LoadedSummary:
    return decode_summary(await store.get(summary_key(partition)))


async def load_with_summary(store: Store, partition: PartitionId) -> tuple[Loaded, LoadedSummary]:
    """The partition's record and its summary, in one request."""
    keys = [partition_key(partition), used_key(partition), summary_key(partition)]
    item, used, summary = await store.get_many(keys)
    return decode_unless_lost(partition, item, used), decode_summary(summary)


def outdated_record(partition: object) -> LostRecord:
    """For a record that ends before its summary's `reached_offset`, and was not read before it."""
    return LostRecord(
        f"the record of partition {partition} is older than its files in the store. Put the key "
        "back as it last was, or run `tierlog restore` into an empty etcd"
    )


def least_manifest(record: PartitionRecord, summary: Summary) -> Reached:
    return Reached(summary.version, max(record.hot_offset, summary.end_offset))
