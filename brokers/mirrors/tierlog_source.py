"""Another tierlog as a mirror's source. All goes over HTTP, so one load balancer's URL will do."""

import asyncio
import ssl
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import aiohttp
import msgspec
import pyarrow as pa

from brokers.log.reading import Offsets
from brokers.memory.pool import Reservation
from brokers.mirrors.addresses import http_urls
from brokers.mirrors.batches import Copy, from_rows
from brokers.mirrors.source import (
    CALL_SECONDS,
    CONNECT_SECONDS,
    GroupOffset,
    Page,
    SourceTopic,
    Want,
)
from metadata.cluster.nodes import stable_hash
from metadata.jobs.mirrors import Mirror
from tierlog.api.groups import GroupDetail, GroupList
from tierlog.api.messages import Failure, TopicPage, TopicSummary
from tierlog.api.offsets import TopicOffsets
from tierlog.api.paths import partition_path, topic_path
from tierlog.errors import Forbidden, NotFound, TierlogError, Unauthenticated, Unavailable
from tierlog.records.row import SCHEMA
from tierlog.runtime import Clock
from tierlog.runtime.tasks import each_of, gather, outcomes

LANES = 4
PAGES_AT_ONCE = 4
"""In one lane."""
POLL_SECONDS_MIN, POLL_SECONDS_MAX = 0.05, 1.0
"""A topic with no news is asked less and less often."""
REPLY_BYTES_MAX = 128 << 20
_KINDS: dict[int, type[TierlogError]] = {401: Unauthenticated, 403: Forbidden, 404: NotFound}
_MESSAGE_CHARS_MAX = 300

T = TypeVar("T")


class TierlogSource:
    def __init__(self, mirror: Mirror, tls: ssl.SSLContext, clock: Clock) -> None:
        self.urls = http_urls(mirror.source)
        """The one that answered last comes first."""
        self.namespace = mirror.source_namespace or mirror.namespace
        token = mirror.access.token
        self._session = open_session(tls, f"Bearer {token}" if token else "")
        self._now = clock.monotonic
        self._polls: dict[tuple[Hashable, str], tuple[float, float]] = {}
        """When each topic of a lane is next asked, and the pause before that."""

    async def names(self) -> list[str]:
        return list(await self._topics())

    async def describe(self, names: Collection[str]) -> dict[str, SourceTopic | TierlogError]:
        return {
            name: SourceTopic(name, (found.id, *found.origins), found.partitions, found.partitioned)
            if isinstance(found, TopicSummary)
            else found
            for name, found in (await self._summaries(names)).items()
        }

    async def settings(self, names: Collection[str]) -> dict[str, dict[str, str] | TierlogError]:
        return {
            name: found.config if isinstance(found, TopicSummary) else found
            for name, found in (await self._summaries(names)).items()
        }

    async def offsets(self, topics: Collection[SourceTopic]) -> dict[tuple[str, int], Offsets]:
        found = zip(topics, await each_of(list(topics), self._offsets, gather), strict=True)
        return {(topic.name, n): each for topic, own in found for n, each in enumerate(own)}

    async def group_offsets(self) -> dict[str, list[GroupOffset] | TierlogError]:
        async def offsets_of(name: str) -> list[GroupOffset]:
            return [
                GroupOffset(each.topic, each.partition, each.offset, each.metadata)
                for each in (await self.get("/v1/group", GroupDetail, name=name)).positions
                if each.offset is not None
            ]

        names = [each.name for each in (await self.get("/v1/groups", GroupList)).groups]
        found = zip(names, await each_of(names, offsets_of, outcomes), strict=True)
        return {name: each for name, each in found if not isinstance(each, NotFound)}

    def lane_of(self, name: str, number: int) -> Hashable:
        return (stable_hash(name) + number // PAGES_AT_ONCE) % LANES

    def epoch_of(self, name: str, number: int) -> int:
        """A takeover never cuts a log. A restore may, but breaks the fetches first."""
        return -1

    async def fetch(
        self, lane: Hashable, wants: Sequence[Want], memory: Reservation
    ) -> Mapping[Want, Page | TierlogError]:
        topics = [t for t in dict.fromkeys(w.topic for w in wants) if self._is_due(lane, t)]
        found = dict(zip(topics, await each_of(topics, self._offsets, outcomes), strict=True))
        pages: dict[Want, Page | TierlogError] = {}
        behind: dict[Want, Offsets] = {}
        for want in wants:
            if isinstance(own := found.get(want.topic, []), TierlogError):
                pages[want] = own
            elif want.number < len(own) and own[want.number].start <= want.offset < (
                own[want.number].stable
            ):
                behind[want] = own[want.number]
            elif want.number < len(own):
                pages[want] = Page(own[want.number], is_outside=want.offset > own[want.number].end)
        busy = {want.topic for want in behind}
        for topic in topics:
            self._put_off(lane, topic, topic in busy)
        if not (chosen := list(behind)[:PAGES_AT_ONCE]):
            await asyncio.sleep(POLL_SECONDS_MIN)
        read = await outcomes(self._read(want, behind[want], memory) for want in chosen)
        return pages | dict(zip(chosen, read, strict=True))

    async def close(self) -> None:
        await self._session.close()

    async def get(self, path: str, kind: type[T], **query: str) -> T:
        try:
            return msgspec.json.decode(await self.request("GET", path, query), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise Unavailable(f"{self.urls[0]} does not answer as this release does") from None

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str | int] = {},
        body: msgspec.Struct | None = None,
        memory: Reservation | None = None,
    ) -> bytes:
        """Only for requests that may be repeated."""
        failures = []
        for url in list(self.urls):
            try:
                return await self._send(method, url + path, query, body, memory)
            except (aiohttp.ClientError, OSError) as error:
                failures.append(f"cannot reach {url}: {error or 'it does not answer in time'}")
                if self.urls[0] == url:
                    self.urls.append(self.urls.pop(0))
        raise Unavailable(failures[0])

    async def _send(
        self,
        method: str,
        url: str,
        query: Mapping[str, str | int],
        body: msgspec.Struct | None,
        memory: Reservation | None,
    ) -> bytes:
        async with self._session.request(
            method,
            url,
            params={"namespace": self.namespace, **query},
            data=None if body is None else msgspec.json.encode(body),
            headers=None if body is None else {"Content-Type": "application/json"},
            allow_redirects=False,
        ) as reply:
            parts, size_bytes = [], 0
            async for part in reply.content.iter_any():
                if (size_bytes := size_bytes + len(part)) > REPLY_BYTES_MAX:
                    raise Unavailable(f"a reply of the source is over {REPLY_BYTES_MAX} bytes")
                if memory:
                    await memory.grow(len(part), finishing=bool(memory.size_bytes))
                parts.append(part)
        if reply.status >= 300:
            raise _error(reply.status, b"".join(parts))
        return b"".join(parts)

    async def _topics(self) -> dict[str, TopicSummary]:
        found: dict[str, TopicSummary] = {}
        while True:
            page = await self.get("/v1/topics", TopicPage, after=next(reversed(found), ""))
            count = len(found)
            found |= {topic.name: topic for topic in page.topics}
            if not page.more or len(found) == count:
                return found

    async def _summaries(self, names: Collection[str]) -> dict[str, TopicSummary | TierlogError]:
        """The list leaves out what the token may not see, so those are asked for by name."""
        listed = await self._topics()
        others = [name for name in names if name not in listed]
        asked = await each_of(
            others, lambda name: self.get(f"{topic_path(name)}/summary", TopicSummary), outcomes
        )
        shown = {name: listed[name] for name in names if name in listed}
        return {**shown, **dict(zip(others, asked, strict=True))}

    async def _offsets(self, topic: SourceTopic) -> list[Offsets]:
        found = await self.get(f"{topic_path(topic.name)}/offsets", TopicOffsets)
        if found.topic_id != topic.ids[0]:
            raise Unavailable(f"the source's topic {topic.name!r} has just been made anew")
        return [Offsets(each.start, each.stable, each.end) for each in found.partitions]

    async def _read(self, want: Want, offsets: Offsets, memory: Reservation) -> Page:
        path = f"{partition_path(want.topic.name, want.number)}/arrow"
        query: dict[str, str | int] = {"start": want.offset, "end": offsets.stable}
        data = await self.request(
            "GET", path, query | {"topic_id": want.topic.ids[0]}, None, memory
        )
        return Page(offsets, partial(_load, data, want.offset), want.offset + 1)

    def _is_due(self, lane: Hashable, topic: SourceTopic) -> bool:
        return self._polls.get((lane, topic.name), (0, 0))[0] <= self._now()

    def _put_off(self, lane: Hashable, topic: SourceTopic, has_news: bool) -> None:
        _, last = self._polls.get((lane, topic.name), (0, 0))
        pause = 0 if has_news else min(max(1.5 * last, POLL_SECONDS_MIN), POLL_SECONDS_MAX)
        self._polls[lane, topic.name] = self._now() + pause, pause


def open_session(tls: ssl.SSLContext, authorization: str) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls, limit=32),
        headers={"Authorization": authorization} if authorization else None,
        timeout=aiohttp.ClientTimeout(2 * CALL_SECONDS, sock_connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def _error(status: int, body: bytes) -> TierlogError:
    """Only tierlog's own word counts: a proxy's 404 does not mean that a topic is gone."""
    try:
        message = msgspec.json.decode(body, type=Failure).error.message[:_MESSAGE_CHARS_MAX]
    except (msgspec.DecodeError, UnicodeDecodeError):
        return Unavailable(f"the source answers HTTP {status}, and not as tierlog does")
    return _KINDS.get(status, Unavailable)(f"the source answers: {message}")


def _load(data: bytes, offset: int) -> Copy:
    try:
        rows = pa.ipc.open_stream(data).read_all()
        rows.validate(full=True)
        end_offset = int(rows.schema.metadata[b"next_offset"])
        rows = rows.select(SCHEMA.names).cast(SCHEMA)
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise Unavailable(f"the source has sent no page of rows: {error}") from None
    return from_rows(rows, offset, end_offset)
