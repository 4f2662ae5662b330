"""A manifest's replaced objects. When they are many, the earlier ones are listed in an object."""

from collections.abc import Sequence

from tierlog import formats
from tierlog.cold.layout import REPLACED_SUFFIX, ColdPartition
from tierlog.cold.manifest import Replaced
from tierlog.cold.objects import ObjectStore
from tierlog.cold.pages import fetch_named


class ReplacedList(formats.Stored, frozen=True, kw_only=True):
    """It counts as replaced when the last of them was."""

    format: int = 2
    replaced: tuple[Replaced, ...]


async def still_kept(
    objects: ObjectStore, partition: ColdPartition, replaced: Sequence[Replaced], over_ms: int
) -> list[Replaced]:
    """All that were replaced after that time, with those in lists."""
    kept, rest = [], list(replaced)
    while rest:
        if (each := rest.pop()).replaced_ms > over_ms:
            kept.append(each)
            if each.name.endswith(REPLACED_SUFFIX):
                rest += (await fetch_named(objects, partition, each.name, ReplacedList)).replaced
    return kept
