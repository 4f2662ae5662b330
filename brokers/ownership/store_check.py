"""Making sure that a broker replays from the cluster's own store, and from current manifests."""

import asyncio
import logging

from msgspec.structs import replace

from metadata.cluster.bucket import attach_bucket, is_attached
from metadata.cluster.identity import join_cluster
from metadata.cluster.nodes import OFFLOADERS
from metadata.cluster.store_location import (
    Sighting,
    Standing,
    add_location,
    behind,
    elsewhere,
    inspect_place,
    update_place,
)
from metadata.store import Store, WentBack
from metadata.topics.manifest_summaries import load_summary
from tierlog.cold.backend import UnusableStore
from tierlog.cold.claim import StoreClaim
from tierlog.cold.layout import ColdPartition, probe_key
from tierlog.cold.objects import ObjectStore
from tierlog.cold.reached import Reached
from tierlog.errors import OutcomeUnknown, TierlogError, Unavailable
from tierlog.runtime import Runtime
from tierlog.runtime.tasks import Tasks

OFFLOADER_WAIT_SECONDS = 5.0
"""At a new location, for an offloader that starts at the same time."""
_STAMP_WAIT_SECONDS = 15.0
_START_SECONDS_MAX = 5.0
_SUMMARY_SECONDS_MAX = 1.0
_LOOK_SECONDS = 15.0
_POLL_SECONDS = 0.1
log = logging.getLogger(__name__)


class StoreCheck:
    def __init__(self, runtime: Runtime, store: Store, objects: ObjectStore) -> None:
        self.problem = ""
        self._runtime = runtime
        self._store = store
        self._objects = objects
        self._claim: StoreClaim | None = None
        self._is_known = False

    async def start(self, tasks: Tasks) -> None:
        """A store that has worked before may be down: writes and the tail do not need it."""
        seconds = _START_SECONDS_MAX if await is_attached(self._store) else None
        try:
            async with asyncio.timeout(seconds):
                standing = await self._inspect()
        except (Unavailable, OutcomeUnknown, TimeoutError) as error:
            if seconds is None:
                raise
            log.warning("starting without the cold tier: %s", str(error) or "it does not answer")
        else:
            await self._judge(standing)
        tasks.spawn(self._follow())

    async def reached(self, partition: ColdPartition) -> Reached | None:
        """None while the metadata does not answer: replay goes on without it."""
        try:
            async with asyncio.timeout(_SUMMARY_SECONDS_MAX):
                summary = (await load_summary(self._store, partition.id)).record
        except (Unavailable, TimeoutError):
            return None
        return Reached(summary.version, summary.end_offset)

    async def _follow(self) -> None:
        """A broker that runs goes on serving the hot tier, unless the metadata has gone back."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            try:
                await self._judge(await self._inspect())
            except UnusableStore as error:
                self.problem = str(error)
            except WentBack:
                raise
            except TierlogError as error:
                log.debug("cannot check the store: %s", error)

    async def _inspect(self) -> Standing:
        store, objects = self._store, self._objects
        if self._claim is None:
            cluster = await join_cluster(store, self._runtime)
            self._claim = await attach_bucket(store, objects, cluster.id, self._runtime.new_id())
        return await inspect_place(store, objects, self._claim)

    async def _judge(self, standing: Standing) -> None:
        self._is_known = standing.is_known
        if not standing.is_known:
            if standing.is_behind or not await self._sees_next_stamp():
                raise elsewhere(self._objects, standing.place.locations)
            await add_location(self._store, self._objects.location)
            self._is_known = True
        self.problem = str(behind(self._objects)) if standing.is_behind else ""

    async def _sees_next_stamp(self) -> bool:
        """A broker may not write to the store, so it has an offloader do that."""
        store, clock = self._store, self._runtime.clock
        wanted = (await update_place(store, lambda old: replace(old, wanted=old.issued + 1))).wanted
        began = clock.monotonic()
        while (standing := await self._inspect()).place.stored < wanted:
            attended = (await store.range(OFFLOADERS, limit=1)).items
            if clock.monotonic() - began > (
                _STAMP_WAIT_SECONDS if attended else OFFLOADER_WAIT_SECONDS
            ):
                return False
            await asyncio.sleep(_POLL_SECONDS)
        return not standing.is_behind

    async def find_probe(self, probe: str) -> Sighting:
        found = await self._objects.get(probe_key(probe))
        return Sighting(found is not None, self._objects.location, self._is_known)
