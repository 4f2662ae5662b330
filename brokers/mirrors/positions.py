"""Bringing over the positions of the source's consumer groups and subscriptions."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import convert

from brokers.mirrors.parts import Parts
from brokers.mirrors.source import GroupOffset, Source
from brokers.mirrors.tierlog_source import TierlogSource
from cursor.groups.changes import CommittedOffset, GroupKey
from cursor.groups.positions import METADATA_CHARS_MAX
from cursor.subscriptions.definition import Settings
from metadata.topics.topic import Topic
from tierlog.api.paths import topic_path
from tierlog.api.replicas import TopicAcks
from tierlog.errors import TierlogError
from tierlog.runtime.tasks import each_of, outcomes


class Reach(NamedTuple):
    """A topic, and how far its partitions hold the source's offsets. No position goes further."""

    topic: Topic
    ends: dict[int, int]


async def follow_groups(parts: Parts, source: Source, reaches: Mapping[str, Reach]) -> list[str]:
    """Returns the problems."""
    found, now_ms = await source.group_offsets(), parts.context.runtime.clock.now_ms()

    def position(at: GroupOffset) -> CommittedOffset | None:
        if (reach := reaches.get(at.topic)) is None or at.number not in reach.ends:
            return None
        offset, metadata = min(at.offset, reach.ends[at.number]), at.metadata[:METADATA_CHARS_MAX]
        return CommittedOffset(at.topic, reach.topic.id, at.number, offset, now_ms, metadata)

    async def follow(group: str) -> None:
        if isinstance(offsets := found[group], TierlogError):
            raise offsets
        if positions := list(filter(None, map(position, offsets))):
            namespace = reaches[positions[0].topic].topic.namespace
            await parts.groups.follow(GroupKey(namespace, group), positions)

    done = zip(found, await each_of(list(found), follow, outcomes), strict=True)
    return [f"group {group[:200]!r}: {error}" for group, error in done if error]


async def follow_subscriptions(
    parts: Parts, source: TierlogSource, reaches: Mapping[str, Reach]
) -> list[str]:
    """Returns the problems."""

    async def follow(name: str) -> None:
        topic, ends = reaches[name]
        found = await source.get(f"{topic_path(name)}/acks", TopicAcks, topic_id=topic.origins[0])
        for each in found.subscriptions:
            settings = convert(each.subscription, Settings, from_attributes=True)
            acks = {n: (state, ends[n]) for n, state in enumerate(each.partitions) if n in ends}
            await parts.subscriptions.follow(topic, each.subscription.name, settings, acks)

    names = [name for name, reach in reaches.items() if reach.topic.origins]
    done = zip(names, await each_of(names, follow, outcomes), strict=True)
    return [f"the subscriptions of {name!r}: {error}" for name, error in done if error]
