"""Up to what time the bucket is complete. One object says it for a whole namespace.

A partition is complete up to a time if its manifest covers every record acknowledged before that
time. Times are those of the servers' clocks. An idle partition is simply not listed, so it keeps
up without a write of its own.
"""

import msgspec

from tierlog import formats
from tierlog.cold.manifest import Manifest
from tierlog.names import PartitionId


class HotPartition(msgspec.Struct, frozen=True, gc=False):
    oldest_ms: int
    """When its oldest hot segment was opened."""
    sealed_offset: int
    sealed_ms: int
    """Whatever was acknowledged before this time lies before `sealed_offset`."""


class Progress(formats.Stored, frozen=True, kw_only=True):
    cluster_id: str
    as_of_ms: int
    names_revision: int
    """The names records are current up to this revision of the cluster's metadata."""
    hot: dict[str, HotPartition]
    """By "<uuid>/<partition>": every partition that had hot segments at `as_of_ms`."""


def complete_ms(
    progress: Progress | None, partition: PartitionId, manifest: Manifest | None
) -> int:
    """The time up to which `manifest` is complete, or 0.

    Read `progress` first, then the names record, then the manifest: it vouches only for what was
    in the bucket when it was written.
    """
    own_ms = manifest.complete_ms if manifest else 0
    if progress is None:
        return own_ms
    hot = progress.hot.get(str(partition))
    if hot is None:
        return max(own_ms, progress.as_of_ms)
    covered = (manifest.end_offset if manifest else 0) >= hot.sealed_offset
    return max(own_ms, hot.sealed_ms if covered else hot.oldest_ms)
