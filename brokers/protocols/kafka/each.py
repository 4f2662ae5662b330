"""For requests that name many things, each with an outcome of its own."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import TypeVar

from tierlog.errors import Invalid, TierlogError
from tierlog.runtime.tasks import gather

CONCURRENT_MAX = 32

Item = TypeVar("Item")
Result = TypeVar("Result")


async def each(
    items: Sequence[Item],
    work: Callable[[Item], Awaitable[Result]],
    identity: Callable[[Item], Hashable] | None = None,
) -> list[Result | TierlogError]:
    """The outcomes, in order. Items that share an `identity` are refused, as Kafka does."""
    counts = Counter(map(identity, items) if identity else ())
    outcomes: dict[int, Result | TierlogError] = {}
    todo = enumerate(items)

    async def worker() -> None:
        for index, item in todo:
            try:
                if identity and counts[identity(item)] > 1:
                    raise Invalid("the request names this more than once")
                outcomes[index] = await work(item)
            except TierlogError as error:
                outcomes[index] = error.with_traceback(None)
            if len(items) > CONCURRENT_MAX:
                await asyncio.sleep(0)  # The work may never wait, as when it is refused.

    await gather(worker() for _ in range(min(len(items), CONCURRENT_MAX)))
    return [outcomes[index] for index in range(len(items))]


def failure(outcome: object) -> TierlogError | None:
    return outcome if isinstance(outcome, TierlogError) else None
