"""Making sure that the offloader writes to the store that the brokers read, and stamping it."""

import asyncio
import contextlib

from metadata.cluster.bucket import attach_bucket
from metadata.cluster.nodes import Nodes
from metadata.cluster.store_location import (
    FIND_PROBE,
    Sighting,
    Standing,
    add_location,
    behind,
    elsewhere,
    inspect_place,
    load_not_moved,
    raise_stamp,
)
from metadata.store import WentBack
from offloader.context import Context
from tierlog.cold.backend import UnusableStore
from tierlog.cold.claim import StoreClaim, check_conditional_writes
from tierlog.cold.layout import probe_key
from tierlog.errors import TierlogError, Unavailable
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import Signal, Tasks, outcomes

PAUSE_SECONDS = 5.0
"""Between two stamps, unless a job asks for one."""
BROKER_WAIT_SECONDS = 5.0
"""At a new location, for a broker that starts at the same time."""
_ASK_SECONDS = 2.0
_POLL_SECONDS = 0.5


class StoreStamps:
    def __init__(self, context: Context, nodes: Nodes, rpc: RpcClient) -> None:
        self._context = context
        self._nodes = nodes
        self._rpc = rpc
        self._claim: StoreClaim | None = None
        self._is_confirmed = False
        """A broker has seen this offloader's probe."""
        self._changed_revision = 0
        self._stamped_at = float("-inf")
        self._wake = Signal()
        self._one_at_a_time = asyncio.Lock()

    async def admit(self) -> None:
        """Raises UnusableStore for another cluster's store, and for one that may be a copy."""
        context = self._context
        store, objects, clock = context.store, context.objects, context.runtime.clock
        claim = await attach_bucket(store, objects, context.cluster_id, context.runtime.new_id())
        await check_conditional_writes(objects, context.cluster_id)
        standing = await inspect_place(store, objects, claim)
        deadline = clock.monotonic() + BROKER_WAIT_SECONDS
        if not await self._ask_brokers() and standing.is_known and context.format.current >= 2:
            raise Unavailable("no broker says yet whether it reads this store")
        while not standing.is_known and not self._is_confirmed:
            if standing.is_behind or clock.monotonic() > deadline:
                raise elsewhere(objects, standing.place.locations)
            await asyncio.sleep(_POLL_SECONDS)
            await self._ask_brokers()
        if not standing.is_known:
            await add_location(store, objects.location)
        self._claim = claim
        self._judge(standing)

    def start(self, tasks: Tasks) -> None:
        async def look() -> None:
            try:
                await self._look()
            except (UnusableStore, WentBack) as error:
                tasks.fail(error)

        tasks.every(self._context.config.check_seconds, look, self._wake)

    def note_change(self, revision: int) -> None:
        """Offsets are being given out, or a manifest has changed. An idle store needs no stamp."""
        self._changed_revision = max(self._changed_revision, revision)
        if self._context.runtime.clock.monotonic() - self._stamped_at >= PAUSE_SECONDS:
            self._wake.set()

    def hurry(self) -> None:
        self._wake.set()

    async def stamp(self) -> None:
        """If one is due, and the store is as it was left."""
        store, objects = self._context.store, self._context.objects
        async with self._one_at_a_time:
            if self._claim is None:
                return
            standing = await inspect_place(store, objects, self._claim)
            self._judge(standing)
            place = standing.place
            is_asked = max(place.wanted, place.issued) > place.stored
            is_due = is_asked or self._changed_revision > standing.revision
            if is_due and not standing.is_behind:
                self._stamped_at = self._context.runtime.clock.monotonic()
                await raise_stamp(store, objects, self._claim, standing.tag)

    async def _look(self) -> None:
        context = self._context
        if await load_not_moved(context.store) != context.guard.not_moved:
            raise UnusableStore("`tierlog store move` has been run: start this offloader again")
        if not self._is_confirmed:
            await self._ask_brokers()
        await self.stamp()

    def _judge(self, standing: Standing) -> None:
        self._context.guard.problem = (
            str(behind(self._context.objects)) if standing.is_behind else ""
        )

    async def _ask_brokers(self) -> bool:
        """Only a write that shows up tells one store from two. False if all brokers are silent."""
        objects, brokers = self._context.objects, list(self._nodes.brokers.values())
        if not brokers:
            return True
        probe = self._context.runtime.new_id()
        await objects.put(probe_key(probe), b"")
        answers = await outcomes(
            self._rpc.call(broker.rpc_address, FIND_PROBE, probe, _ASK_SECONDS)
            for broker in brokers
        )
        with contextlib.suppress(TierlogError):
            await objects.delete([probe_key(probe)])
        seen = [(b.id, a) for b, a in zip(brokers, answers, strict=True) if isinstance(a, Sighting)]
        for broker, sighting in seen:
            if not sighting.found:
                raise UnusableStore(
                    f"broker {broker} reads {sighting.location}, and does not see what is written "
                    f"to {objects.location}, so one is a copy. Check --store and the endpoint or, "
                    "to move the store, run `tierlog store move`"
                )
        self._is_confirmed = any(sighting.is_known for _, sighting in seen)
        return bool(seen)
