"""Errors of writes and reads that a client has to tell apart."""

from collections.abc import Sequence

from tierlog.api.messages import Position
from tierlog.errors import Invalid, OutcomeUnknown, Unavailable


class PartlyStored(OutcomeUnknown):
    """`positions` has a position for each record that is known to be stored, and else None.

    `__cause__` is what stopped the others. Unless it is an OutcomeUnknown, they are not stored.
    """

    code = "partly_stored"
    positions: Sequence[Position | None] = ()


class QuotaExceeded(Invalid):
    """A quota of storage or topics is used up. Nothing was changed."""

    code = "quota_exceeded"


class Throttled(Unavailable):
    """A byte rate is so far over its quota that waiting here would take too long."""

    code = "throttled"
