"""What an operator does with mirrors."""

import asyncio
import contextlib
import logging
import re
from collections.abc import Iterable

from msgspec.structs import asdict, replace

from brokers.admin.replicas import new_private_key
from brokers.mirrors import promotion
from brokers.mirrors.addresses import http_urls
from brokers.mirrors.following import following
from brokers.mirrors.parts import Parts
from brokers.mirrors.progress import gather_progress
from brokers.mirrors.topics import survey
from metadata.cluster.identity import avoid_foreign_producer_ids
from metadata.jobs import mirrors
from metadata.jobs.mirrors import MIRRORS, MIRRORS_MAX, REPORTS, Mirror, Report, UnknownMirror
from metadata.store import Delete, list_items, update_record
from metadata.store.watch_cache import stored
from metadata.tenancy.admission import admit_topic
from metadata.topics.mirror_tracks import TRACKS, Track, load_track, update_track
from metadata.topics.partitions import OFFSET_GAP
from tierlog import formats
from tierlog.api.mirrors import (
    MirrorDetail,
    MirroredPartition,
    MirrorSummary,
    NewMirror,
    Promotion,
)
from tierlog.errors import AlreadyExists, Invalid, TierlogError
from tierlog.names import PartitionId, check_name, check_namespace
from tierlog.runtime.tasks import each_of, gather

LAST_LOOK_SECONDS = 5
"""How long a source that may be dead gets to answer."""
log = logging.getLogger(__name__)


class Mirrors:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._store = parts.context.store
        self._runtime = parts.context.runtime

    async def create(self, namespace: str, new: NewMirror) -> MirrorSummary:
        """It tries the source first, so that a wrong address or password is refused at once."""
        await self._check(namespace, new)
        mirror = Mirror(
            id=self._runtime.new_id(),
            name=new.name,
            namespace=namespace,
            source=new.source,
            source_namespace=new.source_namespace,
            pattern=new.topics,
            registry=new.registry,
            config=new.config,
            access=new.access,
            private_key=new_private_key(),
            created_ms=self._runtime.clock.now_ms(),
        )

        def put(old: Mirror | None) -> Mirror:
            if old and not new.replace:
                raise AlreadyExists(f"mirror {new.name!r} already exists: --replace changes it")
            if old and (old.state, old.namespace) != ("copying", namespace):
                raise Invalid(f"mirror {new.name!r} is {old.state} into {old.namespace}")
            kept = ("id", "private_key", "created_ms") if old else ()
            return replace(mirror, **{name: getattr(old, name) for name in kept})

        with contextlib.suppress(UnknownMirror):
            put(await mirrors.load_mirror(self._store, new.name))
        topics = await self._try_source(mirror)
        await avoid_foreign_producer_ids(self._store)
        await self._parts.schemas.registrar.leave_low_ids(namespace)
        created, _ = await update_record(self._store, MIRRORS + new.name, Mirror, put)
        return replace(mirrors.summarize(created, None), topics=topics)

    async def all(self) -> list[MirrorSummary]:
        return await mirrors.list_summaries(self._store)

    async def describe(self, name: str) -> MirrorDetail:
        mirror = await mirrors.load_mirror(self._store, name)
        summary = mirrors.summarize(mirror, await self._report(name))
        states = await gather_progress(self._parts, mirror) or await self._as_closed(name, [])
        return MirrorDetail(**asdict(summary), registry=mirror.registry, partition_states=states)

    async def delete(self, name: str) -> None:
        """Topics that were not promoted stay closed, and a new mirror of this name goes on."""
        mirror = await mirrors.load_mirror(self._store, name)
        if mirror.state == "promoting":
            await promotion.finish(self._parts, mirror)
        await self._store.transact([], [Delete(MIRRORS + name), Delete(REPORTS + name)])
        for partition, _ in await self._closed_tracks(name):
            await self._store.transact([], [Delete(f"{TRACKS}{partition}")])
        await self._withdraw(mirror)

    async def resume(self, name: str, topic_name: str) -> int:
        """Accept why the topic's partitions have stopped. Returns how many had."""
        mirror = await mirrors.load_mirror(self._store, name)
        topic = await self._parts.topics.find(mirror.namespace, topic_name)
        if topic.mirror != name:
            raise Invalid(f"mirror {name!r} does not write topic {topic_name!r}")

        async def resume(partition: PartitionId) -> bool:
            if not ((track := await load_track(self._store, partition)) and track.stopped):
                return False
            await update_track(self._store, partition, lambda t: replace(t or track, stopped=""))
            return True

        return sum(await each_of(topic.partition_ids(), resume, gather))

    async def promote(self, namespace: str, name: str, now: bool) -> Promotion:
        try:
            mirror = await mirrors.load_mirror(self._store, name)
        except UnknownMirror:
            return await self._promote_deleted(namespace, name, now)
        doubtful: list[MirroredPartition] = []
        if mirror.state == "copying":
            if now:
                doubtful = await self._doubtful(mirror)
            elif waits_for := await self._behind(mirror):
                return Promotion(done=False, waits_for=waits_for)

            def begun(old: Mirror) -> Mirror:
                if old.state != "copying":
                    return old
                return replace(old, state="promoting", in_doubt=bool(doubtful))

            mirror, _ = await mirrors.update_mirror(self._store, name, begun)
        await promotion.finish(self._parts, mirror)
        await self._withdraw(mirror)
        doubtful = await self._as_closed(name, doubtful) if mirror.in_doubt else []
        return Promotion(done=True, doubtful=doubtful, gap=OFFSET_GAP * mirror.in_doubt)

    async def _check(self, namespace: str, new: NewMirror) -> None:
        check_name(new.name, "mirror")
        formats.require(2, self._parts.context.format.current, "a mirror")
        try:
            re.compile(new.topics)
        except (re.error, RecursionError, OverflowError) as error:
            raise Invalid(f"--topics takes a regular expression, such as '.*': {error}") from None
        if new.source_namespace is not None:
            check_namespace(new.source_namespace)
        if new.registry is not None:
            http_urls(new.registry)
        if ":" in new.access.registry_username:
            raise Invalid("a registry's user name has no colon")
        if not (new.access.token.isascii() and new.access.token.isprintable()):
            raise Invalid("a token is printable ASCII, without line breaks")
        if "key.index" in new.config:
            raise Invalid("key.index follows the source, whose keys may lie in any partition")
        await self._parts.topics.check_settings(new.config)
        if not self._parts.topics.founds:
            await admit_topic(self._store, namespace)
        names = [item.key.removeprefix(MIRRORS) for item in await list_items(self._store, MIRRORS)]
        if len(names) >= MIRRORS_MAX and new.name not in names:
            raise Invalid(f"a cluster may have {MIRRORS_MAX} mirrors")

    async def _try_source(self, mirror: Mirror) -> int:
        """Returns how many topics match."""
        try:
            async with following(self._parts, mirror) as opened:
                if opened.erasures:
                    await opened.erasures.check_grant()
                wanted = await survey(self._parts, mirror, opened.source)
                self._check_names(mirror, wanted.topics)
                clashes = await opened.schemas.clashes(wanted)
        except AlreadyExists:
            raise
        except TierlogError as error:
            # The source's refusal must not read as one of the caller's own credentials.
            raise Invalid(f"the source cannot be used: {error}") from None
        for name, why in clashes.items():
            raise Invalid(f"topic {name!r} needs another namespace, since {why}")
        return len(wanted.topics)

    def _check_names(self, mirror: Mirror, names: Iterable[str]) -> None:
        for name in names:
            own = self._parts.topics.get(mirror.namespace, name)
            if own and own.mirror != mirror.name:
                raise AlreadyExists(
                    f"topic {name!r} exists here already: delete it, leave it out of --topics, or "
                    "mirror into another namespace"
                )

    async def _behind(self, mirror: Mirror) -> str:
        try:
            async with following(self._parts, mirror) as opened:
                return await promotion.what_is_behind(self._parts, mirror, opened)
        except TierlogError as error:
            return f"{error}. If the source is gone for good, use --now"

    async def _doubtful(self, mirror: Mirror) -> list[MirroredPartition]:
        progress, report = (
            await gather_progress(self._parts, mirror),
            await self._report(mirror.name),
        )
        with contextlib.suppress(TierlogError, TimeoutError):
            async with asyncio.timeout(LAST_LOOK_SECONDS), following(self._parts, mirror) as opened:
                wanted = await survey(self._parts, mirror, opened.source)
                ends = await opened.source.offsets(wanted.topics.values())
                await opened.positions(progress)
                return promotion.lacking(progress, ends, wanted.problems)
        reported_ms = report.current_ms if report and report.mirror_id == mirror.id else None
        return [replace(each, current_ms=each.current_ms or reported_ms) for each in progress]

    async def _as_closed(self, name: str, seen: list[MirroredPartition]) -> list[MirroredPartition]:
        """With their final ends. If an earlier request saw which are doubtful, it gives all."""
        closed = {
            (topic.name, partition.number): track.final_offset
            for partition, track in await self._closed_tracks(name)
            if (topic := self._parts.topics.by_id.get(partition.topic_id))
        }
        every = [MirroredPartition(topic=topic, partition=n) for topic, n in sorted(closed)]
        return [
            replace(at, end_offset=closed.get((at.topic, at.partition))) for at in seen or every
        ]

    async def _closed_tracks(self, name: str) -> list[tuple[PartitionId, Track]]:
        tracks = (
            (PartitionId.parse(item.key.removeprefix(TRACKS)), stored(Track)(item))
            for item in await list_items(self._store, TRACKS)
        )
        return [(at, t) for at, t in tracks if t.mirror == name and t.final_offset is not None]

    async def _promote_deleted(self, namespace: str, name: str, now: bool) -> Promotion:
        topics = [topic for topic in self._parts.topics.all(namespace) if topic.mirror == name]
        if not topics:
            raise UnknownMirror.named(name)
        if not now:
            raise Invalid(f"mirror {name!r} was deleted, so only --now can open its topics")
        await promotion.open_topics(self._parts, namespace, name, in_doubt=True)
        doubtful = await self._as_closed(name, [])
        return Promotion(done=True, doubtful=doubtful, gap=OFFSET_GAP)

    async def _withdraw(self, mirror: Mirror) -> None:
        """So that the source's erasures no longer wait for it."""
        try:
            async with asyncio.timeout(LAST_LOOK_SECONDS), following(self._parts, mirror) as opened:
                if opened.erasures:
                    await opened.erasures.withdraw()
        except (TierlogError, TimeoutError) as error:
            log.info("the source may still count on mirror %r: %s", mirror.name, error)

    async def _report(self, name: str) -> Report | None:
        item = await self._store.get(REPORTS + name)
        return formats.decode(item.value, Report, item.key) if item else None
