"""What a mirror notes of one partition. How far it has come is simply the partition's end."""

from collections.abc import Callable
from typing import Literal

from metadata.store import Store, update_record
from tierlog import formats
from tierlog.names import PartitionId

TRACKS = "mirror-tracks/"

Loss = Literal["expired", "truncated", "unfit", "deleted", "other"]


class Track(formats.Stored, frozen=True, kw_only=True):
    format: int = 2
    mirror: str
    first_offset: int = 0
    """Where the source started when the mirror first saw it."""
    stopped: str = ""
    """Why it copies no more, until the operator accepts that."""
    stop_offset: int = -1
    """The partition's end at the last stop."""
    loss: Loss = "other"
    """Once the stop is accepted, a loss of this kind at that offset is passed over."""
    final_offset: int | None = None
    """Its end at the promotion. Later offsets are not the source's."""


async def load_track(store: Store, partition: PartitionId) -> Track | None:
    item = await store.get(f"{TRACKS}{partition}")
    return formats.decode(item.value, Track, item.key) if item else None


async def update_track(
    store: Store, partition: PartitionId, change: Callable[[Track | None], Track]
) -> Track:
    return (await update_record(store, f"{TRACKS}{partition}", Track, change))[0]
