"""How long a broker trusts its copy of the users while it cannot reach etcd.

Nobody can revoke anything while etcd is down for all, so then the copy stays good. A broker that
cannot show that must assume that it alone is cut off, and soon lets nobody in.
"""

import asyncio
import contextlib

from metadata.cluster.nodes import Nodes
from metadata.cluster.reachability import REACHES_METADATA
from metadata.store import Store, scan
from metadata.store.watch_cache import WatchCache
from metadata.tenancy.users import REALM_KEY, USERS, User, decode_user
from tierlog.errors import Corrupt, NewerFormat, TierlogError, Unavailable
from tierlog.runtime import Clock
from tierlog.runtime.network import Refused
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import outcomes

TRUSTED_SECONDS = 15
ROUND_SECONDS = 1.0
STALE = "this broker is cut off from etcd, and cannot tell what was revoked: ask another"
_ANSWER_SECONDS_MAX = 2.0


class Freshness:
    def __init__(self, clock: Clock, store: Store, users: WatchCache[User]) -> None:
        self._clock = clock
        self._store = store
        self._users = users
        self._good_at = clock.monotonic()
        self._was_away = False

    @property
    def stale(self) -> bool:
        return self._clock.monotonic() - self._good_at > TRUSTED_SECONDS

    def check(self) -> None:
        if self.stale:
            raise Unavailable(STALE)

    async def renew(self, nodes: Nodes, peers: RpcClient) -> None:
        began = self._clock.monotonic()
        try:
            async with asyncio.timeout(_ANSWER_SECONDS_MAX):
                await self._store.get(REALM_KEY)
        except (TierlogError, TimeoutError):
            self._was_away = True
            # A copy that has gone stale may have missed a change from before etcd went down.
            good = not self.stale and await _is_down_for_all(nodes, peers)
        else:
            good = not self._was_away or await self._has_caught_up()
            self._was_away = not good
        if good:
            self._good_at = began
        self.check()

    async def _has_caught_up(self) -> bool:
        """The watch may come back later than a read does."""
        copy, names = self._users.values, set()
        async for page in scan(self._store, USERS):
            for item in page.items:
                names.add(name := item.key.removeprefix(USERS))
                with contextlib.suppress(Corrupt, NewerFormat):
                    if decode_user(item) != copy.get(name):
                        return False
        return copy.keys() <= names


async def _is_down_for_all(nodes: Nodes, peers: RpcClient) -> bool:
    """A silent broker may be taking revocations. Bookies tell of an etcd that newer brokers use."""
    brokers = [node.rpc_address for node in nodes.brokers.values()]
    bookies = [node.address for node in nodes.live_bookies.values()]
    answers = await outcomes(
        peers.call(address, REACHES_METADATA, None, _ANSWER_SECONDS_MAX)
        for address in (*brokers, *bookies)
    )
    heard = all(each is False or isinstance(each, Refused) for each in answers[: len(brokers)])
    return heard and True not in answers
