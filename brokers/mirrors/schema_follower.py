"""Holding a mirror's topics to the source's schemas: one whose ids clash is not copied."""

import ssl
from functools import partial

from aiohttp import BasicAuth
from msgspec.structs import replace

from brokers.mirrors.addresses import http_urls
from brokers.mirrors.parts import Parts
from brokers.mirrors.schemas import SchemaCopier
from brokers.mirrors.tierlog_source import open_session
from brokers.mirrors.topics import Wanted
from metadata.jobs.mirrors import Mirror
from metadata.topics.mirror_tracks import Track, update_track
from metadata.topics.topic import Topic
from tierlog.errors import TierlogError, Unavailable


class SchemaFollower:
    def __init__(self, parts: Parts, mirror: Mirror, tls: ssl.SSLContext) -> None:
        self._parts = parts
        self._mirror = mirror
        urls, authorization = _registry_of(mirror)
        self._session = open_session(tls, authorization)
        self._copiers = [SchemaCopier(parts.schemas, self._session, u, mirror.name) for u in urls]

    async def close(self) -> None:
        await self._session.close()

    async def clashes(self, wanted: Wanted, everything: bool = False) -> dict[str, str]:
        """It copies what does not clash."""
        if not (self._copiers and wanted.topics):
            return {}
        try:
            return await self._copiers[0].copy(self._mirror.namespace, [*wanted.topics], everything)
        except Unavailable:
            self._copiers.append(self._copiers.pop(0))
            raise

    async def follow(self, wanted: Wanted, everything: bool) -> None:
        """Without the registry, records go on coming, but no topic begins."""
        own = {topic.name: topic for topic in self._parts.topics_of(self._mirror)}
        try:
            clashes = await self.clashes(wanted, everything)
        except TierlogError as error:
            wanted.leave_out(dict.fromkeys(wanted.topics.keys() - own.keys(), str(error)))
            wanted.problems |= dict.fromkeys(wanted.topics, str(error))
            return
        wanted.leave_out({name: why for name, why in clashes.items() if name not in own})
        for name in clashes.keys() & own.keys():
            await self._stop(own[name], clashes[name])

    async def _stop(self, topic: Topic, why: str) -> None:
        """A consumer that asks this registry would get the wrong schema."""
        for partition in topic.partition_ids():
            track = self._parts.tracks.values.get(str(partition))
            if not (track and track.stopped):
                stop = partial(_stopped, topic.mirror, why)
                await update_track(self._parts.context.store, partition, stop)


def _stopped(mirror: str, why: str, old: Track | None) -> Track:
    track = old or Track(mirror=mirror)
    return track if track.stopped else replace(track, stopped=why, loss="other")


def _registry_of(mirror: Mirror) -> tuple[list[str], str]:
    """Its URLs, and the header that signs in. A tierlog's token goes to that tierlog alone."""
    access = mirror.access
    if mirror.registry:
        login = BasicAuth(access.registry_username, access.registry_password, "utf-8")
        return http_urls(mirror.registry), login.encode() if access.registry_username else ""
    if mirror.is_kafka:
        return [], ""
    path = f"/registry/namespaces/{mirror.source_namespace or mirror.namespace}"
    return [
        url + path for url in http_urls(mirror.source)
    ], access.token and f"Bearer {access.token}"
