"""All that follows the source beside the records. One broker does it for each mirror."""

import contextlib
import ssl
from collections.abc import AsyncIterator, Sequence

from brokers.mirrors.addresses import tls_context
from brokers.mirrors.erasures import ErasureFollower
from brokers.mirrors.kafka_source import KafkaSource
from brokers.mirrors.parts import Parts
from brokers.mirrors.positions import Reach, follow_groups, follow_subscriptions
from brokers.mirrors.schema_follower import SchemaFollower
from brokers.mirrors.source import Source
from brokers.mirrors.tierlog_source import TierlogSource
from brokers.mirrors.topics import Wanted, follow_topics, is_same, survey
from metadata.jobs.mirrors import Mirror
from tierlog.api.mirrors import MirroredPartition
from tierlog.errors import NotFound, TierlogError
from tierlog.names import PartitionId


class Following:
    def __init__(self, parts: Parts, mirror: Mirror, tls: ssl.SSLContext) -> None:
        runtime = parts.context.runtime
        self.source: Source
        self.erasures: ErasureFollower | None = None
        if mirror.is_kafka:
            self.source = KafkaSource(mirror, tls, runtime.blocking)
        else:
            self.source = TierlogSource(mirror, tls, runtime.clock)
            self.erasures = ErasureFollower(parts, mirror, self.source)
        self.schemas = SchemaFollower(parts, mirror, tls)
        self._parts = parts
        self._mirror = mirror

    async def aclose(self) -> None:
        await self.source.close()
        await self.schemas.close()

    async def topics(self, all_schemas: bool = False) -> Wanted:
        wanted = await survey(self._parts, self._mirror, self.source)
        await self.schemas.follow(wanted, all_schemas)
        if self.erasures:
            await self.erasures.enlist(wanted)
        await follow_topics(self._parts, self._mirror, wanted)
        return wanted

    async def positions(self, progress: Sequence[MirroredPartition]) -> list[str]:
        """Returns the problems. Positions in a topic that was made anew mean nothing here.

        It leaves out the partitions that have a problem in `progress`.
        """
        reaches = self._reaches(progress)
        found = await self.source.describe(reaches) if reaches else {}
        failures = (each for each in found.values() if isinstance(each, TierlogError))
        problems = [str(each) for each in failures if not isinstance(each, NotFound)]
        reaches = {
            name: reaches[name]
            for name, each in found.items()
            if not isinstance(each, TierlogError) and is_same(reaches[name].topic, each)
        }
        if not reaches:
            return problems
        problems += await follow_groups(self._parts, self.source, reaches)
        if isinstance(self.source, TierlogSource):
            problems += await follow_subscriptions(self._parts, self.source, reaches)
        return problems

    def _reaches(self, progress: Sequence[MirroredPartition]) -> dict[str, Reach]:
        """They go on after the promotion, for consumers that commit at the source once more."""
        parts, mirror = self._parts, self._mirror
        reaches = {topic.name: Reach(topic, {}) for topic in parts.topics_of(mirror)}
        for each in progress:
            if each.topic in reaches and each.end_offset is not None and not each.problem:
                reaches[each.topic].ends[each.partition] = each.end_offset
        for name, track in parts.tracks.values.items():
            if track.mirror == mirror.name and track.final_offset is not None:
                topic_id, number = PartitionId.parse(name)
                if topic := parts.topics.by_id.get(topic_id):
                    reaches.setdefault(topic.name, Reach(topic, {})).ends[number] = (
                        track.final_offset
                    )
        return reaches


@contextlib.asynccontextmanager
async def following(parts: Parts, mirror: Mirror) -> AsyncIterator[Following]:
    tls = await parts.context.runtime.blocking(tls_context, mirror.access)
    async with contextlib.aclosing(Following(parts, mirror, tls)) as opened:
        yield opened
