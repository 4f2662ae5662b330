"""Turning a topic's key index on or off, and how far each of its partitions is with that.

No key is stored here, since no erasure could reach it. A misplaced record is named by its offset.
"""

from typing import NamedTuple

from msgspec.structs import replace

from metadata.store import Item, Store, list_items
from metadata.topics.settings import InvalidSetting
from metadata.topics.topic import Topic
from tierlog import formats
from tierlog.cold.catalog import KeyIndexing
from tierlog.errors import Unavailable
from tierlog.names import PartitionId

KEY_CHECKS = "key-checks/"


class KeyCheck(formats.Stored, frozen=True, kw_only=True):
    """A broker sets the first three fields at each stage, and the offloader does the rest."""

    format: int = 2
    indexing: KeyIndexing
    partitions: int
    end_offset: int
    """Where the partition's owner sealed it, once it knew of that stage."""
    checked_offset: int = 0
    indexed_offset: int = 0
    percent: int = 0
    is_done: bool = False
    misplaced_records: int = 0
    misplaced_offsets: tuple[int, ...] = ()
    """Of some of the first."""
    last_misplaced_offset: int = -1
    problem: str = ""


class LoadedCheck(NamedTuple):
    check: KeyCheck
    revision: int


def check_key_of(partition: PartitionId) -> str:
    return f"{KEY_CHECKS}{partition}"


def decode_check(item: Item) -> LoadedCheck:
    return LoadedCheck(formats.decode(item.value, KeyCheck, item.key), item.revision)


async def load_checks(store: Store, topic: Topic) -> dict[int, LoadedCheck]:
    """By partition. Some may be of an earlier attempt."""
    return {
        PartitionId.parse(item.key.removeprefix(KEY_CHECKS)).number: decode_check(item)
        for item in await list_items(store, f"{KEY_CHECKS}{topic.id}/")
    }


def with_indexing_begun(old: Topic, new: Topic, new_id: str, cluster_format: int) -> Topic:
    """For a change of `key.index`, which takes effect in stages."""
    formats.require(2, cluster_format, "changing key.index", InvalidSetting)
    if old.key_index == "ending":
        raise Unavailable(f"the key index of topic {old.name!r} is being turned off; try again")
    if new.settings.indexes_keys:
        return replace(new, key_indexing=KeyIndexing(new_id, "checking"))
    ending = KeyIndexing(old.key_rule or "", "ending")
    return replace(new, key_indexing=ending if old.key_index == "on" else None)
