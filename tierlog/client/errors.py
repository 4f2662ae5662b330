"""Errors that only the client raises."""

from collections.abc import Sequence

from tierlog.client.messages import Position
from tierlog.errors import OutcomeUnknown


class PartlyStored(OutcomeUnknown):
    """`positions` has a position for each record that is known to be stored, and else None.

    `__cause__` is what stopped the others. Unless it is an OutcomeUnknown, they are not stored.
    """

    code = "partly_stored"
    positions: Sequence[Position | None] = ()
