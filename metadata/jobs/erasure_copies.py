"""The bucket's copy of each erasure that is under way, from which a restore finishes it.

Like the job itself, a copy holds nothing that is made from the key.
"""

from metadata.jobs.erasures import Erasure, erasure_partition, load_pending
from metadata.store import Store
from tierlog import formats
from tierlog.cold.documents import encode_document
from tierlog.cold.objects import ObjectStore
from tierlog.names import PartitionId

ERASURES_PREFIX = "@erasures/"


class ErasureCopy(formats.Stored, frozen=True, kw_only=True):
    erasure: Erasure
    offsets: tuple[int, ...] = ()
    """Of some other records of the key, which name it if its last one is lost with the bookies."""


def copy_key(erasure_id: str) -> str:
    return f"{ERASURES_PREFIX}{erasure_partition(erasure_id)}/{erasure_id}"


def erasure_id_of(key: str) -> str:
    return key.rpartition("/")[2]


async def update_copies(store: Store, objects: ObjectStore, partition: PartitionId) -> None:
    """Copy what the broker could not, and delete the copies of the erasures that have ended."""
    # In this order, since a job is stored before its copy.
    copied = set(await objects.list_keys(f"{ERASURES_PREFIX}{partition}/"))
    pending = {copy_key(job.id): job.erasure for job in await load_pending(store, partition)}
    for key in sorted(pending.keys() - copied):
        await objects.put_if(key, encode_document(ErasureCopy(erasure=pending[key])), None)
    if ended := sorted(copied - pending.keys()):
        await objects.delete(ended)
