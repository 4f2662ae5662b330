"""A starting bookie must not displace a live one. A copied folder has a lock of its own."""

import asyncio
import contextlib

from bookies.client.rollback_check import ping
from bookies.protocol import MEASURE
from metadata.cluster.nodes import LIVE_BOOKIES, BookieNode
from metadata.store import Store
from metadata.store.watch_cache import stored
from tierlog.errors import Invalid, TierlogError
from tierlog.runtime import Runtime
from tierlog.runtime.network import Refused, split_address
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import Tasks

_POLL_SECONDS = 0.25
_ANSWER_SECONDS_MAX = 1.0
_LEASES_WAITED = 3


async def outlast_predecessor(
    runtime: Runtime, store: Store, tasks: Tasks, bookie: str, host: str, lease_seconds: int
) -> None:
    """Returns once no process is registered as `bookie`. `host` is this one's advertised host."""
    deadline = runtime.clock.monotonic() + _LEASES_WAITED * lease_seconds
    with contextlib.closing(RpcClient(runtime, tasks)) as rpc:
        while item := await store.get(LIVE_BOOKIES + bookie):
            address, answered = stored(BookieNode)(item).address, False
            try:
                await rpc.call(address, MEASURE, ping(bookie), _ANSWER_SECONDS_MAX)
                answered = True
            except TierlogError as error:
                # From another machine, a refusal may be a firewall's.
                if isinstance(error, Refused) and split_address(address)[0] == host:
                    await store.revoke_lease(item.lease)
                    continue
            if answered or runtime.clock.monotonic() > deadline:
                raise Invalid(
                    f"bookie {bookie} is alive at {address}, so this data folder is a copy of its "
                    "folder. Start a new bookie with an empty folder"
                )
            await asyncio.sleep(_POLL_SECONDS)
