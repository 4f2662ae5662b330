"""The offloaders' deadlines. Kept here, so that an idle partition costs no request to the store."""

from typing import Annotated

from tierlog import formats

UPKEEP = "upkeep/"
SWEEPS = "sweeps/"
RESERVATIONS = "reservations/"
BARRIER_KEY = "barrier"
"""An offloader writes it, and knows its view to be current once it sees that write."""


class Upkeep(formats.Stored, frozen=True, kw_only=True, gc=False):
    """What a partition's last retention, merge and compaction saw. They are due if it changes."""

    topic_revision: int
    start_offset: int
    end_offset: int
    due_ms: int | None
    """When they are due even if nothing changes."""
    cold_bytes: int = 0
    """The size of the files that the manifest lists, for storage quotas."""


class Sweep(formats.Stored, frozen=True, kw_only=True, gc=False):
    """There while the partition's folder may hold something that has to be deleted."""

    namespace: str
    due_ms: int
    ranges: Annotated[tuple[tuple[int, int], ...], formats.Since(2)] = ()
    """The offsets with which the names of those objects begin. If empty, they may be any."""


class Reservation(formats.Stored, frozen=True, kw_only=True, gc=False):
    """What offloads of a partition have begun, whether or not they have ended."""

    name_offset: int | None = None
    """Of the last name that one of them was given."""
    end_offset: int = 0
    """No name before it is given out any more."""
