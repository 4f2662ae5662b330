"""Wait for a condition instead of sleeping."""

import asyncio
import inspect
import time

POLL_SECONDS = 0.02


def eventually(check, seconds=30, ignoring=(AssertionError,)):
    """Call `check` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            outcome = check()
            if outcome:
                return outcome
        except ignoring as error:
            outcome = error
        _check_deadline(deadline, seconds, check, outcome)
        time.sleep(POLL_SECONDS)


async def soon(check, seconds=30, ignoring=(AssertionError,)):
    """`eventually` for async tests. `check` may be plain or async."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            outcome = check()
            if inspect.isawaitable(outcome):
                outcome = await outcome
            if outcome:
                return outcome
        except ignoring as error:
            outcome = error
        _check_deadline(deadline, seconds, check, outcome)
        await asyncio.sleep(POLL_SECONDS)


def _check_deadline(deadline, seconds, check, outcome):
    if time.monotonic() > deadline:
        cause = outcome if isinstance(outcome, BaseException) else None
        name = getattr(check, "__qualname__", check)
        raise AssertionError(f"{name} still gave {outcome!r} after {seconds} s") from cause
