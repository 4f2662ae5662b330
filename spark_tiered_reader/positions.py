"""A stream's position, as Spark keeps it in a checkpoint, and how far one batch moves it."""

from collections.abc import Mapping
from typing import Any

import msgspec

from tierlog import formats


class StreamOffsets(formats.Stored, frozen=True, kw_only=True):
    topic_id: str
    offsets: dict[int, int]
    """The next offset to read. A partition that is not named is new, and starts at 0."""
    initial: bool = False
    origin: dict[int, int] | None = None
    """Where the first batch began, kept in its end. Spark stores only the ends of batches, and
    after a crash in the first would ask anew where "latest" or "earliest" lies."""

    def to_spark(self) -> dict[str, Any]:
        return dict(msgspec.json.decode(formats.encode(self)))

    @staticmethod
    def from_spark(stored: Mapping[str, Any]) -> "StreamOffsets":
        return formats.decode(msgspec.json.encode(stored), StreamOffsets, "the stream's checkpoint")


def share(backlogs: Mapping[int, int], limit: int | None) -> dict[int, int]:
    """Divide at most `limit` offsets in proportion, so that partitions catch up together."""
    total = sum(backlogs.values())
    if limit is None or total <= limit:
        return dict(backlogs)
    shares = {}
    # Small backlogs go first and are rounded up, so that a huge one does not starve them.
    for number in sorted(backlogs, key=backlogs.__getitem__):
        backlog = backlogs[number]
        shares[number] = -(-limit * backlog // total)
        limit -= shares[number]
        total -= backlog
    return shares
