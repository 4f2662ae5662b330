"""Replies that clients have not read yet, and their share of the broker's memory."""

import asyncio
import contextlib
from collections.abc import Awaitable

from brokers.budget import MemoryBudget
from tierlog.runtime.network import Link

FREE_BYTES = 64 << 10
"""So much may stay unsent on a connection without being counted."""
STALL_SECONDS = 2


class Unsent:
    """Keeps readers to a quarter of the budget, so that they never hold up producers."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._share_bytes = budget.limit_bytes // 4
        self._held_bytes = 0

    @property
    def reply_bytes_max(self) -> int:
        """Replies shrink as the share fills."""
        return max(0, self._share_bytes - self._held_bytes) // 4

    def hold(self, link: Link) -> Awaitable[bool] | None:
        """Count what the link has not sent, if that is much. The result must then be awaited:
        it is True once the link has drained, and False if the link should be closed."""
        if (size := link.unsent_bytes) <= FREE_BYTES:
            return None
        self._held_bytes += size
        self._budget.take(size)
        return self._drain(link, size)

    async def _drain(self, link: Link, size: int) -> bool:
        try:
            while True:
                before = link.unsent_bytes
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(STALL_SECONDS):
                        await link.drained()
                        return True
                if link.unsent_bytes >= before and self._held_bytes > self._share_bytes // 2:
                    return False
        finally:
            self._held_bytes -= size
            self._budget.give(size)
