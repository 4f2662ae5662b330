"""The record with the largest timestamp, found by the look-ups by time that both tiers have."""

from collections.abc import Awaitable, Callable, Iterable

from tierlog.records.kernel.decode import TIMESTAMP_MS_MAX

Found = tuple[int, int]
"""An offset and its record's time."""


async def find_latest(
    first_from: Callable[[int], Awaitable[Found | None]], guesses_ms: Iterable[int]
) -> Found | None:
    """The first of the records with the largest time.

    `first_from` finds the first record with a time or a later one. A right guess makes this two
    look-ups. Any others only make it slower: each round halves what is in doubt.
    """
    best, high_ms = None, TIMESTAMP_MS_MAX
    for guess_ms in sorted({0, *(each for each in guesses_ms if 0 < each <= high_ms)})[::-1]:
        if best := await first_from(guess_ms):
            break
        high_ms = guess_ms - 1
    while best and best[1] < high_ms and (later := await first_from(best[1] + 1)):
        best, middle_ms = later, (later[1] + high_ms + 1) // 2
        if found := await first_from(middle_ms):
            best = found
        else:
            high_ms = middle_ms - 1
    return best
