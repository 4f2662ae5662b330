"""Whether a server reaches the metadata store now. One that does not asks the others."""

import asyncio
from types import NoneType

from metadata.cluster.identity import CLUSTER_KEY
from metadata.store import Store
from tierlog.errors import TierlogError
from tierlog.runtime.rpc import Method

REACHES_METADATA = Method("server.reaches_metadata", NoneType, bool)
_READ_SECONDS_MAX = 1.0


async def reaches_metadata(store: Store, _: None = None) -> bool:
    try:
        async with asyncio.timeout(_READ_SECONDS_MAX):
            await store.get(CLUSTER_KEY)
    except (TierlogError, TimeoutError):
        return False
    return True
