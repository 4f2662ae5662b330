"""Work on a batch's records, which may take far more memory than the batch itself."""

import contextlib
from collections.abc import Callable

from brokers.memory.pool import Reservation
from tierlog.records.compression import INFLATED_BYTES_MAX, inflating_at_most
from tierlog.records.errors import InflatesTooFar
from tierlog.runtime import Args, Blocking, T

_USUAL_BYTES_MAX = 2 << 20
_LARGE_BYTES_MAX = 16 << 20
_COPIES = 2
"""The inflated records, and what is made of them."""


async def decode(
    blocking: Blocking, memory: Reservation, work: Callable[[*Args], T], *args: *Args
) -> T:
    """Run `work` on a thread. Raises NoRoom.

    A batch does not say what it inflates to, so the work is begun again with more room while
    that proves too little. `memory` then stays as large, for the caller to fit to the result.
    """
    before = memory.size_bytes

    async def attempt(bytes_max: int) -> T:
        await memory.grow(_COPIES * bytes_max, finishing=True)
        try:
            return await blocking(inflating_at_most, bytes_max, work, *args)
        except BaseException:
            memory.resize(before)
            raise

    with contextlib.suppress(InflatesTooFar):
        async with memory.turn:
            return await attempt(_USUAL_BYTES_MAX)
    # These take no turn: few fit at once, and their wait must not hold up the usual ones.
    with contextlib.suppress(InflatesTooFar):
        return await attempt(_LARGE_BYTES_MAX)
    return await attempt(INFLATED_BYTES_MAX)


async def inspect(
    blocking: Blocking, memory: Reservation, work: Callable[[*Args], T], *args: *Args
) -> T:
    """The same for work with a small result, after which `memory` is as it was."""
    before = memory.size_bytes
    try:
        return await decode(blocking, memory, work, *args)
    finally:
        memory.resize(before)
