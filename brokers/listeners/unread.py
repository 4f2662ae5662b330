"""A reply counts in the budget until its client has read it."""

from collections.abc import Callable

from brokers.memory.budget import MemoryBudget
from brokers.memory.pool import Reservation


def hold_until_read(
    budget: MemoryBudget,
    memory: Reservation,
    size_bytes: int,
    read_bytes: Callable[[], int],
    hang_up: Callable[[], None],
) -> bool:
    """A slow reader is cut off when others need the memory. False if that is so already."""
    memory.resize(size_bytes)
    if budget.is_far_over(memory):
        hang_up()
        return False
    memory.watch(read_bytes, hang_up)
    return True
