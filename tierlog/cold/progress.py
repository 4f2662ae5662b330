"""Up to what time the bucket is complete. One object says it for a whole namespace.

A partition is complete up to a time if its manifest covers every record acknowledged before that
time. Times are those of the servers' clocks. An idle partition is simply not listed, so it keeps
up without a write of its own.

It also says how far each manifest has come, so that a reader can tell one that was lost or rolled
back from one that has little in it.
"""

from collections.abc import Callable, Mapping

import msgspec

from tierlog import formats
from tierlog.cold.backend import MissingObject
from tierlog.cold.catalog import ColdTopic
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest
from tierlog.cold.reached import Reached, check_reaches
from tierlog.cold.transactions import USUAL_TIMEOUT_MS
from tierlog.names import PartitionId

_LEAD_MS_MAX = 60_000
"""A manifest that claims more than this past the progress was dated by a wrong clock."""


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
    reached: dict[str, dict[int, Reached]] | msgspec.UnsetType = msgspec.UNSET
    """By UUID and partition. It needs no new format, as each write makes the whole object anew."""
    transaction_timeout_ms: int | msgspec.UnsetType = msgspec.UNSET
    """The longest that was granted by `as_of_ms`, if that is more than usual."""

    @property
    def overtime_ms(self) -> int:
        """How much longer than usual a transaction may have been open."""
        longest_ms = self.transaction_timeout_ms
        return 0 if longest_ms is msgspec.UNSET else longest_ms - USUAL_TIMEOUT_MS

    def reached_by(self, topic_id: str) -> Mapping[int, Reached]:
        return {} if self.reached is msgspec.UNSET else self.reached.get(topic_id, {})


def check_manifests(
    progress: Progress | None,
    topic: ColdTopic,
    manifests: Mapping[ColdPartition, Manifest | None],
    url_of: Callable[[str], str],
) -> None:
    """Raises MissingObject if any is older than `progress`, which was read first."""
    reached = progress.reached_by(topic.id) if progress else {}
    if (last := max(reached, default=0)) >= topic.partitions:
        raise MissingObject(
            f"the topic's record under names/ was rolled back: it lacks partition {last}. "
            "Run `tierlog store rebuild`"
        )
    for partition, manifest in manifests.items():
        if least := reached.get(partition.number):
            check_reaches(manifest, least, url_of(partition.manifest_key))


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
    least = progress.reached_by(partition.topic_id).get(partition.number)
    if least and not least.is_met_by(manifest):
        return 0
    if own_ms > progress.as_of_ms + _LEAD_MS_MAX:
        own_ms = 0
    hot = progress.hot.get(str(partition))
    if hot is None:
        return max(own_ms, progress.as_of_ms)
    end_offset = manifest.end_offset if manifest else 0
    if end_offset <= hot.sealed_offset and own_ms > hot.sealed_ms:
        own_ms = 0
    return max(own_ms, hot.sealed_ms if end_offset >= hot.sealed_offset else hot.oldest_ms)
