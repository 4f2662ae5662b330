"""The time-outs that producers may have."""

from brokers.transactions.errors import InvalidTransactionTimeout
from metadata.cluster.identity import ClusterFormat
from metadata.cluster.transaction_timeouts import note_timeout
from metadata.store import Store
from tierlog import formats
from tierlog.cold.transactions import USUAL_TIMEOUT_MS


class Timeouts:
    def __init__(self, store: Store, cluster_format: ClusterFormat, timeout_ms_max: int) -> None:
        self._store = store
        self._format = cluster_format
        self._timeout_ms_max = timeout_ms_max
        self._noted_ms = USUAL_TIMEOUT_MS

    async def grant(self, timeout_ms: int) -> None:
        if not 0 < timeout_ms <= self._timeout_ms_max:
            raise InvalidTransactionTimeout(
                f"transaction.timeout.ms takes 1 to {self._timeout_ms_max}"
            )
        if timeout_ms > USUAL_TIMEOUT_MS:
            # A restore by the earlier release would not allow for it.
            what = f"a transaction.timeout.ms above {USUAL_TIMEOUT_MS}"
            formats.require(2, self._format.current, what, InvalidTransactionTimeout)
        await self.note(timeout_ms)

    async def note(self, timeout_ms: int) -> None:
        """Before a transaction can begin with it."""
        if timeout_ms > self._noted_ms:
            noted_ms = await note_timeout(self._store, timeout_ms)
            self._noted_ms = max(self._noted_ms, noted_ms)
