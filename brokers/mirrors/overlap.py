"""Noticing that a source has lost records and written others in their place.

After any break in its fetches a mirror reads its last few offsets again, and compares them. That
needs no state, and works for every source, whatever became of its epochs.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from metadata.topics.settings import indexes_keys
from tierlog.records.plain import Record, iterate_records
from tierlog.runtime.network import Buffer

OVERLAP = 16
"""Offsets."""


class Removals(NamedTuple):
    """Whether compaction or an erasure may have taken a record out."""

    here: bool
    at_source: bool


def removes(config: Mapping[str, str]) -> bool:
    return "compact" in config.get("cleanup.policy", "") or indexes_keys(config)


def first_difference(
    own: Iterable[Buffer], theirs: Iterable[Buffer], offsets: range, removals: Removals
) -> int | None:
    """It blocks."""
    mine, others = _records(own, offsets), _records(theirs, offsets)
    for offset in offsets:
        one, other = mine.get(offset), others.get(offset)
        is_removed = removals.here if one is None else other is None and removals.at_source
        if one != other and not is_removed:
            return offset
    return None


def _records(batches: Iterable[Buffer], offsets: range) -> dict[int, Record]:
    found: dict[int, Record] = {}
    for data in batches:
        for record in iterate_records(data, offsets.start):
            if record.offset >= offsets.stop:
                return found
            found[record.offset] = record._replace(headers=tuple(record.headers))
    return found
