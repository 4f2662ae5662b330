"""Where the result of some work goes, on paths too busy for a future and a turn of the loop."""

import asyncio
from typing import Protocol, TypeVar

from tierlog.errors import OutcomeUnknown

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)


class Outcome(Protocol[T_contra]):
    """A future is one. Any other is told in the midst of the work, perhaps before that returns."""

    def done(self) -> bool: ...

    def set_result(self, result: T_contra, /) -> None: ...

    def set_exception(self, error: Exception, /) -> None: ...


def fail(outcome: Outcome[T], error: Exception) -> None:
    if not outcome.done():
        outcome.set_exception(error)


def pass_on(outcome: Outcome[T], future: asyncio.Future[T]) -> None:
    """For `add_done_callback`."""
    if future.cancelled():
        fail(outcome, OutcomeUnknown("the server is stopping"))
    elif isinstance(error := future.exception(), Exception):
        fail(outcome, error)
    elif not outcome.done():
        outcome.set_result(future.result())
