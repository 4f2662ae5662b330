"""How far a time from another server's clock can be trusted."""

TOLERANCE_MS = 2000
"""Clocks that differ by less agree."""


def surely_reached_ms(dated_ms: int, now_ms: int) -> int:
    """A time that had come at an event. One that is dated in the future may have been at any."""
    return min(dated_ms, now_ms) if dated_ms <= now_ms + TOLERANCE_MS else 0
