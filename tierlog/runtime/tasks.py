"""Background tasks, each with an owner that sees it fail."""

import asyncio
import contextlib
import logging
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Sequence,
)
from typing import Any, TypeVar

from tierlog.errors import TierlogError

ITEMS_AT_ONCE_MAX = 64
T = TypeVar("T")
_AT_ONCE_MAX = 8
Item = TypeVar("Item")
Result = TypeVar("Result")
F = TypeVar("F", bound=asyncio.Future[Any])
log = logging.getLogger(__name__)


class Tasks:
    """A node's tasks. The first exception that escapes one is raised by `failure`."""

    def __init__(self) -> None:
        self._running: dict[asyncio.Future[Any], tuple[type[Exception], ...]] = {}
        self._error: BaseException | None = None
        self._failed = asyncio.Event()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self._own(asyncio.get_running_loop().create_task(work), expected=())

    def attempt(self, work: Awaitable[T]) -> asyncio.Future[T]:
        """Like `spawn`, but a TierlogError is an outcome, for whoever awaits the result."""
        return self._own(asyncio.ensure_future(work), expected=(TierlogError,))

    def every(
        self, seconds: float, step: Callable[[], Awaitable[object]], wake: "Signal | None" = None
    ) -> asyncio.Task[None]:
        """Run `step` now, and again after each pause or `wake`. A TierlogError is logged."""
        return self.spawn(_repeat(seconds, step, wake or Signal()))

    def fail(self, error: BaseException) -> None:
        if self._error is None:
            self._error = error
            self._failed.set()

    async def failure(self) -> None:
        await self._failed.wait()
        if self._error is not None:
            raise self._error

    async def cancel(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(list(self._running))

    def _own(self, task: F, expected: tuple[type[Exception], ...]) -> F:
        self._running[task] = expected
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Future[Any]) -> None:
        expected = self._running.pop(task)
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, expected):
            self.fail(error)


class Signal:
    """Wakes one waiting loop. A signal sent while the loop works is kept for its next wait."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, seconds: float | None = None) -> None:
        if seconds is None:
            await self._event.wait()
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._event.wait()
        self._event.clear()


async def gather(work: Iterable[Awaitable[T]]) -> list[T]:
    """Run all to their end, so that none is left running, and then raise the first error."""
    results: list[T] = []
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


async def outcomes(work: Iterable[Awaitable[T]]) -> list[T | TierlogError]:
    """Run all to their end, and return each one's result or TierlogError."""
    results: list[T | TierlogError] = []
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(outcome, BaseException) and not isinstance(outcome, TierlogError):
            raise outcome
        results.append(outcome)
    return results


async def in_parallel(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, a few at a time. `work` must be lazy: after a failure no more is begun."""
    rest, failed = enumerate(work), False
    results: dict[int, T] = {}

    async def worker() -> None:
        nonlocal failed
        try:
            while not failed and (step := next(rest, None)):
                results[step[0]] = await step[1]
        except BaseException:
            failed = True
            raise

    await gather(worker() for _ in range(_AT_ONCE_MAX))
    return [results[index] for index in range(len(results))]


async def each_of(
    items: Sequence[Item],
    work: Callable[[Item], Awaitable[T]],
    collect: Callable[[Iterable[Awaitable[T]]], Awaitable[list[Result]]],
) -> list[Result]:
    """`collect`, which is `gather` or `outcomes`, over a limited number of items at a time."""
    results: list[Result] = []
    for at in range(0, len(items), ITEMS_AT_ONCE_MAX):
        results += await collect(map(work, items[at : at + ITEMS_AT_ONCE_MAX]))
    return results


@contextlib.asynccontextmanager
async def ahead(items: AsyncGenerator[T, None]) -> AsyncIterator[AsyncIterator[T]]:
    """The same items, each made while the caller works on the one before. It closes `items`."""

    async def make() -> list[T]:
        async for item in items:
            return [item]
        return []

    coming = asyncio.ensure_future(make())

    async def take() -> AsyncGenerator[T, None]:
        nonlocal coming
        while made := await coming:
            coming = asyncio.ensure_future(make())
            yield made.pop()

    async with contextlib.aclosing(items), contextlib.aclosing(take()) as taken:
        try:
            yield taken
        finally:
            coming.cancel()
            await asyncio.gather(coming, return_exceptions=True)


async def _repeat(seconds: float, step: Callable[[], Awaitable[object]], wake: Signal) -> None:
    reported = ""
    while True:
        try:
            await step()
            reported = ""
        except TierlogError as error:
            if str(error) != reported:
                reported = str(error)
                log.warning("%s: %s", getattr(step, "__qualname__", "task"), error)
        await wake.wait(seconds)
