"""Many small requests, a few at a time."""

from collections.abc import Awaitable, Iterable

from tierlog.runtime.tasks import gather

AT_ONCE = 8


async def in_parallel(work: Iterable[Awaitable[object]]) -> None:
    """`work` must be lazy. After a failure nothing more is begun, and the error is raised."""
    rest, failed = iter(work), False

    async def worker() -> None:
        nonlocal failed
        try:
            while not failed and (step := next(rest, None)) is not None:
                await step
        except BaseException:
            failed = True
            raise

    await gather(worker() for _ in range(AT_ONCE))
