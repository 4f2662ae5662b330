"""For a job that needs a partition's records in the bucket, up to where a broker sealed it."""

from metadata.cluster.nodes import Nodes
from metadata.jobs.erasures import SEAL_DECIDED, Notice
from offloader.agenda import NOW
from offloader.files.offload_schedule import Mover
from tierlog.names import PartitionId
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import outcomes

OPEN_TRANSACTION = "a transaction on the partition is still open"
WAIT_MS = 500


async def offload_towards(mover: Mover, partition: PartitionId, end_offset: int) -> int:
    """As far as open transactions allow. Returns how far that is."""
    more = True
    while more and mover.end_offset(partition) < end_offset:
        more = await mover.visit(partition) == NOW
    return mover.end_offset(partition)


async def ask_for_seal(nodes: Nodes, rpc: RpcClient, partition: PartitionId) -> None:
    """A transaction's end counts only once it is in a sealed segment."""
    notice = Notice(partition)
    await outcomes(rpc.call(b.rpc_address, SEAL_DECIDED, notice) for b in nodes.brokers.values())
