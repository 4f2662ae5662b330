"""One broker's share of a mirror: the partitions that it owns, fetched in a few lanes."""

import asyncio
from collections.abc import Hashable, Sequence

from brokers.mirrors.follower import RETRY_SECONDS, Follower
from brokers.mirrors.parts import Parts
from brokers.mirrors.source import Source, Want
from metadata.jobs.mirrors import Mirror, load_mirror
from metadata.topics.mirror_tracks import load_track
from metadata.topics.topic import Topic, load_topic
from tierlog.api.errors import Throttled
from tierlog.api.mirrors import MirroredPartition
from tierlog.errors import Fenced, NotOwner, TierlogError, Unavailable
from tierlog.names import PartitionId
from tierlog.runtime.tasks import Signal, Tasks, each_of, outcomes

REVIEW_SECONDS = 1.0
STORE_SECONDS = 2.0
"""How long a lane waits for its last records to be acknowledged, before it leaves those behind."""
TRICKLE_SECONDS = 0.02
"""The pause after a small fetch, so that a slow producer does not cost a request a record."""
_TRICKLE_BYTES = 256 << 10
_TRICKLE_WANTS = 100
"""A request for more partitions costs more, and is followed by a longer pause."""


class Copier:
    def __init__(self, parts: Parts, mirror: Mirror, source: Source, tasks: Tasks) -> None:
        self._parts = parts
        self._context = parts.context
        self._mirror = mirror
        self._source = source
        self._tasks = tasks
        self._followers: dict[PartitionId, Follower] = {}
        self._failures: dict[PartitionId, MirroredPartition] = {}
        """Of the partitions that could not be taken."""
        self._lanes: dict[Hashable, list[Follower]] = {}
        self._running: set[Hashable] = set()
        self.wake = Signal()

    def start(self) -> None:
        self._tasks.every(REVIEW_SECONDS, self._review, self.wake)

    def close(self) -> None:
        """Once its tasks are cancelled."""
        for partition_id in list(self._followers):
            self._drop(partition_id)

    def progress(self) -> list[MirroredPartition]:
        live = (each for each in self._followers.values() if not each.partition.closed)
        return [*self._failures.values(), *(each.progress() for each in live)]

    async def _review(self) -> None:
        owners = self._parts.owners
        led = {
            partition_id: topic
            for topic in self._parts.topics_of(self._mirror)
            for partition_id in topic.partition_ids()
            if (leader := owners.leader(partition_id)) and leader.id == owners.id
        }
        for partition_id, follower in list(self._followers.items()):
            if partition_id not in led or follower.partition.leaving:
                self._drop(partition_id)
        missing = [partition_id for partition_id in led if partition_id not in self._followers]
        taken = await each_of(missing, lambda each: self._follow(led[each], each), outcomes)
        self._failures = {
            each: MirroredPartition(topic=led[each].name, partition=each.number, problem=str(error))
            for each, error in zip(missing, taken, strict=True)
            if error and not isinstance(error, NotOwner | Fenced)
        }
        if self._followers:
            await self._look_at_source()
        self._share_out()

    async def _follow(self, topic: Topic, partition_id: PartitionId) -> None:
        """This broker's view may not show a promotion yet, after which others have written."""
        store = self._context.store
        partition = await self._parts.owners.take(topic, partition_id.number)
        mirror = await load_mirror(store, self._mirror.name)
        current = (await load_topic(store, topic.namespace, topic.name)).topic
        track = await load_track(store, partition_id)
        if mirror.state != "copying" or (current.id, current.mirror) != (topic.id, mirror.name):
            raise Fenced("the mirror has ended")
        partition.watch(_keep_in_use)
        erases = not mirror.is_kafka
        self._followers[partition_id] = Follower(self._context, partition, track, erases)

    def _drop(self, partition_id: PartitionId) -> None:
        follower = self._followers.pop(partition_id)
        follower.source_topic = None
        follower.partition.unwatch(_keep_in_use)

    async def _look_at_source(self) -> None:
        followers = list(self._followers.values())
        names = {each.partition.topic.name for each in followers}
        try:
            found = await self._source.describe(names)
        except TierlogError as error:
            found = dict.fromkeys(names, Unavailable(str(error)))
        unnamed = Unavailable("the source has not described the topic")
        for follower in followers:
            noted = self._parts.tracks.values.get(str(follower.partition.id))
            if noted and follower.is_stopped != bool(noted.stopped):
                await self._reload_track(follower)
            await follower.see(found.get(follower.partition.topic.name, unnamed))

    async def _reload_track(self, follower: Follower) -> None:
        """The view may also be from before the follower's own stop."""
        track = await load_track(self._context.store, follower.partition.id)
        if track and follower.is_stopped != bool(track.stopped):
            follower.heed(track)

    def _share_out(self) -> None:
        self._lanes = {}
        for follower in self._followers.values():
            if follower.source_topic is None:
                continue
            place = follower.source_topic.name, follower.partition.id.number
            follower.led_in(self._source.epoch_of(*place))
            if (lane := self._source.lane_of(*place)) is None:
                follower.fail(Unavailable("the partition has no leader at the source"))
            else:
                self._lanes.setdefault(lane, []).append(follower)
        for lane in self._lanes.keys() - self._running:
            self._running.add(lane)
            self._tasks.spawn(self._run(lane))

    async def _run(self, lane: Hashable) -> None:
        while followers := self._lanes.get(lane):
            # Those that have waited longest come first, since a full reply leaves out the rest.
            followers.sort(key=lambda each: each.served_at)
            wants = {want: each for each in followers if (want := each.want)}
            try:
                if wants:
                    await self._wait_for_room()
                    await self._fetch(lane, wants)
                else:
                    await asyncio.sleep(RETRY_SECONDS / 5)
            except TierlogError as error:
                for follower in wants.values():
                    follower.fail(error)
        self._running.remove(lane)

    async def _fetch(self, lane: Hashable, wants: dict[Want, Follower]) -> None:
        asked_ms, namespace = self._context.runtime.clock.now_ms(), self._mirror.namespace
        with self._context.budget.for_request(namespace) as memory:
            pages = await self._source.fetch(lane, list(wants), memory)
            size_bytes = memory.size_bytes
            await _stored(list(wants.values()))
            for want, page in pages.items():
                if isinstance(page, TierlogError):
                    wants[want].fail(page)
                else:
                    await wants[want].take(want, page, asked_ms, memory)
                    memory.resize(size_bytes)
        self._parts.tenants.produced(namespace, size_bytes)
        if size_bytes < _TRICKLE_BYTES:
            await asyncio.sleep(TRICKLE_SECONDS * max(1, len(wants) / _TRICKLE_WANTS))

    async def _wait_for_room(self) -> None:
        """Years of history come faster than they are offloaded, and must not fill the bookies."""
        bookies = self._context.pool.nodes.live_bookies.values()
        if sum(each.used_bytes - each.free_bytes for each in bookies) > 0:
            raise Unavailable("the bookies are half full, so it waits for the offloader")
        try:
            await asyncio.sleep(self._parts.tenants.check_write(self._mirror.namespace))
        except Throttled:
            await asyncio.sleep(RETRY_SECONDS)
        await self._context.budget.room_for_entry()


async def _stored(followers: Sequence[Follower]) -> None:
    if pending := [each.storing for each in followers if each.storing and not each.storing.done()]:
        await asyncio.wait(pending, timeout=STORE_SECONDS)


def _keep_in_use() -> None:
    """A partition that is watched keeps its owner."""
