"""Pages of receipts: the recent writes that a partition's own record has no room to remember."""

from metadata.store import OPERATIONS_MAX, Delete, Store
from tierlog import formats
from tierlog.names import PartitionId

RECEIPTS = "receipts/"


class ReceiptPage(formats.Stored, frozen=True, kw_only=True):
    owned_ms: int
    """When it was written, on a clock that runs only while the partition has an owner."""
    forgotten_through: int
    """No producer with a higher id had left the partition's record before this page."""
    receipts: bytes


def receipts_prefix(partition: PartitionId) -> str:
    return f"{RECEIPTS}{partition}/"


def page_key(partition: PartitionId, epoch: int, number: int) -> str:
    """Keys sort in the order of writing."""
    return f"{receipts_prefix(partition)}{epoch:012}.{number:012}"


def page_number(key: str) -> int:
    return int(key.rpartition(".")[2])


async def delete_pages(store: Store, keys: list[str]) -> None:
    for start in range(0, len(keys), OPERATIONS_MAX):
        await store.transact([], [Delete(key) for key in keys[start : start + OPERATIONS_MAX]])
