"""The longest time-out that any transaction of this cluster was ever given.

A restore must know for how long a transaction may have been open. So a coordinator notes an unusual
time-out before it grants that, and the offloader copies the note to the bucket.
"""

from metadata.store import Put, Store, Unchanged
from tierlog import formats
from tierlog.errors import Unavailable

TIMEOUTS = "transaction-timeouts/"
LONGEST_TIMEOUT_KEY = f"{TIMEOUTS}longest"
_ATTEMPTS_MAX = 16


class LongestTimeout(formats.Stored, frozen=True, kw_only=True):
    timeout_ms: int


async def note_timeout(store: Store, timeout_ms: int) -> int:
    """Returns the longest."""
    for _ in range(_ATTEMPTS_MAX):
        item = await store.get(LONGEST_TIMEOUT_KEY)
        noted_ms = formats.decode(item.value, LongestTimeout, item.key).timeout_ms if item else 0
        if noted_ms >= timeout_ms:
            return noted_ms
        put = Put(LONGEST_TIMEOUT_KEY, formats.encode(LongestTimeout(timeout_ms=timeout_ms)))
        if await store.transact([Unchanged(put.key, item.revision if item else 0)], [put]):
            return timeout_ms
    raise Unavailable("the longest time-out of a transaction keeps changing")
