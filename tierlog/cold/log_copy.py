"""A copy of an internal log, from which a restore takes the consumers' positions."""

from tierlog import formats
from tierlog.cold.layout import LOGS_PREFIX
from tierlog.names import PartitionId


class LogCopy(formats.Stored, frozen=True, kw_only=True):
    as_of_ms: int
    """When it was taken."""
    batches: bytes
    """Kafka batches, from the log's start."""


def log_copy_key(partition: PartitionId) -> str:
    return f"{LOGS_PREFIX}{partition}"
