"""The JSON bodies of the erasure routes, and how a client follows an erasure."""

from typing import Literal
from urllib.parse import quote

from msgspec import Struct

from tierlog.api.messages import Binary, Request


class NewErasure(Request, frozen=True, kw_only=True):
    """The key is in the body, since URLs end up in logs."""

    key: str | Binary


class Erasure(Struct, frozen=True, kw_only=True):
    """`state` is done only when no copy is left. `problem` says what it waits for, or why it
    failed. `records` and `dead_letters` say how many it removes, and are null until that is known.
    `not_covered` names the dead-letter topics where copies may stay. `scanned_percent` says how far
    it has read the topics that have no key index, and is null if it has none to read."""

    id: str
    topic: str
    state: Literal["running", "done", "failed"]
    problem: str
    requested_ms: int
    ended_ms: int | None
    records: int | None = None
    dead_letters: int | None = None
    not_covered: tuple[str, ...] = ()
    scanned_percent: int | None = None


def erasure_path(erasure_id: str) -> str:
    return f"/v1/erasures/{quote(erasure_id, safe='', errors='replace')}"


def poll_seconds(waited_seconds: float) -> float:
    return min(max(waited_seconds / 10, 0.05), 2)
