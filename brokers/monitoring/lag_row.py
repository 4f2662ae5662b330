"""One line of a list of lags. The commands import it, so it loads nothing large."""

from typing import Literal

import msgspec


class Lag(msgspec.Struct, kw_only=True, gc=False):
    """`records` is the sum over `partitions`, and lacks the `unknown` ones, which are out of reach.

    In its `uncommitted` partitions a group has no position, so they count from their start.
    """

    kind: Literal["group", "subscription"]
    namespace: str
    name: str
    topic: str
    records: int = 0
    consumers: int = 0
    partitions: int = 0
    unknown: int = 0
    uncommitted: int = 0
