"""Keeping a mirror's topics in step with the source's: new ones, partitions and settings."""

import re
from collections.abc import Collection, Mapping
from functools import partial

from msgspec.structs import replace

from brokers.mirrors.parts import Parts
from brokers.mirrors.source import Source, SourceTopic
from metadata.cluster.identity import next_producer_id
from metadata.jobs.mirrors import Mirror
from metadata.topics.settings import IGNORED, SETTINGS, InvalidSetting
from metadata.topics.topic import Topic, with_config
from tierlog.api.replicas import TOPICS_MAX
from tierlog.errors import AlreadyExists, Invalid, NotFound, TierlogError

NOT_FOLLOWED = (
    "local.retention.ms",
    "queue.backlog.bytes",
    "queue.backlog.records",
    "queue.delete.acknowledged",
    "queue.overflow",
    "retention.bytes",
    "retention.ms",
)
"""The mirror is the archive, and these would delete its records."""
_ORIGINS_MAX = 8


class Wanted:
    """What the source has, of the topics that match or are mirrored already."""

    def __init__(self) -> None:
        self.topics: dict[str, SourceTopic] = {}
        self.configs: dict[str, dict[str, str]] = {}
        self.problems: dict[str, str] = {}

    def leave_out(self, problems: Mapping[str, str]) -> None:
        self.problems |= problems
        for name in problems:
            self.topics.pop(name, None)


async def survey(parts: Parts, mirror: Mirror, source: Source) -> Wanted:
    pattern, wanted = re.compile(mirror.pattern), Wanted()
    known = {topic.name: topic for topic in parts.topics_of(mirror)}
    new = sorted(name for name in await source.names() if pattern.fullmatch(name))
    names = [*known, *(name for name in new if name not in known)]
    wanted.leave_out(dict.fromkeys(names[TOPICS_MAX:], f"a mirror has {TOPICS_MAX} topics at most"))
    if not (names := names[:TOPICS_MAX]):
        return wanted
    for name, found in (await source.describe(names)).items():
        # The partitions of a topic that was deleted or made anew say so themselves.
        if isinstance(found, SourceTopic) and is_same(known.get(name), found):
            wanted.topics[name] = found
        elif isinstance(found, TierlogError) and not isinstance(found, NotFound):
            wanted.problems[name] = str(found)
    for name, config in (await source.settings(wanted.topics) if wanted.topics else {}).items():
        if isinstance(config, TierlogError):
            wanted.leave_out({name: f"its settings cannot be read: {config}"})
        else:
            wanted.configs[name] = {key: text for key, text in config.items() if _follows(key)}
    return wanted


def is_same(topic: Topic | None, found: SourceTopic) -> bool:
    return not (topic and topic.origins and found.ids) or topic.origins[0] == found.ids[0]


async def follow_topics(parts: Parts, mirror: Mirror, wanted: Wanted) -> None:
    """What cannot be done is added to `wanted.problems`."""
    for name, found in wanted.topics.items():
        try:
            await _follow(parts, mirror, found, wanted.configs.get(name, {}))
        except TierlogError as error:
            wanted.problems[name] = str(error)


async def _follow(parts: Parts, mirror: Mirror, found: SourceTopic, config: dict[str, str]) -> None:
    topic = parts.topics.get(mirror.namespace, found.name)
    if topic and topic.mirror != mirror.name:
        raise AlreadyExists("a topic of this name is here already, and is not this mirror's")
    if topic and topic.source_config == config and topic.partitions >= found.partitions:
        return
    usable = await _usable(parts, config, mirror.config)
    if topic:
        change = partial(_changed, mirror, found, config, usable)
        await parts.topics.update(mirror.namespace, found.name, change)
        return
    runtime = parts.context.runtime
    new = Topic(
        id=runtime.new_id(),
        namespace=mirror.namespace,
        name=found.name,
        partitions=found.partitions,
        partitioned=found.partitioned,
        config=usable | mirror.config,
        created_ms=runtime.clock.now_ms(),
        producer_floor=await next_producer_id(parts.context.store),
        mirror=mirror.name,
        origins=found.ids[:_ORIGINS_MAX],
        source_config=config,
    )
    # The namespace's defaults might expire the history, or index keys that lie anywhere.
    await parts.topics.add(new, inherit=False)


def _changed(
    mirror: Mirror, found: SourceTopic, config: dict[str, str], usable: dict[str, str], old: Topic
) -> Topic:
    if old.mirror != mirror.name or not is_same(old, found):
        raise Invalid("the topic is no longer this mirror's")
    partitions = max(old.partitions, found.partitions)
    if partitions > old.partitions and old.key_index not in ("off", "refused"):
        # The source's index was off in between, however briefly. All else follows once ours is.
        seen = {key: text for key, text in old.source_config.items() if key != "key.index"}
        return replace(with_config(old, {"key.index": None}), source_config=seen)
    changes = {
        key: usable.get(key)
        for key in {*config, *old.source_config} - mirror.config.keys()
        if config.get(key) != old.source_config.get(key)
    }
    return replace(with_config(old, changes), partitions=partitions, source_config=config)


async def _usable(parts: Parts, config: Mapping[str, str], own: Collection[str]) -> dict[str, str]:
    """Without what this cluster would refuse, such as more copies than it keeps."""
    usable = {}
    for key in config.keys() - set(own):
        try:
            await parts.topics.check_settings({key: config[key]})
        except InvalidSetting:
            continue
        usable[key] = config[key]
    return dict(sorted(usable.items()))


def _follows(key: str) -> bool:
    return (key in SETTINGS or key in IGNORED) and key not in NOT_FOLLOWED
