"""Which internal log holds a group or a transaction. Stored data depends on all of this."""

import zlib

from metadata.topics.topic import internal_topic

LOGS = 16
GROUP_LOGS = internal_topic("groups", LOGS)
TRANSACTION_LOGS = internal_topic("transactions", LOGS)


def log_of(namespace: str, name: str) -> int:
    return zlib.crc32(f"{namespace}/{name}".encode(errors="replace")) % LOGS


def log_of_producer(producer_id: int) -> int:
    """A transactional producer's id names its log, since a batch carries nothing else."""
    return producer_id % LOGS
