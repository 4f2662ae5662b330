"""Topics: their records, and the transactions that create, change and delete them."""

from collections.abc import Callable, Mapping
from typing import Annotated, NamedTuple

from msgspec import UNSET, UnsetType, field
from msgspec.structs import replace

from metadata.store import Delete, Item, Put, Store, Unchanged
from metadata.topics.settings import (
    MESSAGE_BYTES_MAX,
    TopicSettings,
    parse_settings,
)
from tierlog import formats
from tierlog.api.messages import KeyIndexState
from tierlog.cold.catalog import KeyIndexing
from tierlog.errors import Invalid, NotFound, OutcomeUnknown, Unavailable
from tierlog.names import PartitionId, check_name, check_namespace

TOPICS = "topics/"
DELETED = "deleted/"
PARTITIONS_MAX = 10_000
_INTERNAL = "internal-"
_ATTEMPTS_MAX = 8


class UnknownTopic(NotFound):
    code = "unknown_topic"

    @classmethod
    def named(cls, name: str) -> "UnknownTopic":
        return cls(f"there is no topic {name!r}")


class InvalidPartitions(Invalid):
    code = "invalid_partitions"


class Protected(Invalid):
    code = "protected"


class Mirrored(Protected):
    code = "mirrored"

    @classmethod
    def of(cls, topic: "Topic") -> "Mirrored":
        return cls(
            f"topic {topic.name!r} is written by mirror {topic.mirror!r} alone, until "
            f"`tierlog mirror promote {topic.mirror}`"
        )


class Terminated(Protected):
    code = "terminated"

    @classmethod
    def of(cls, topic: "Topic") -> "Terminated":
        return cls(f"topic {topic.name!r} has terminated=true, and takes no more records")


class Growth(NamedTuple):
    partitions_before: int
    at_ms: int


class Topic(formats.Stored, frozen=True, kw_only=True, gc=False):
    id: str
    namespace: str
    name: str
    partitions: int
    config: dict[str, str]
    """Only the settings that were given."""
    created_ms: int
    producer_floor: int = 0
    """Producers with a lower id may have written to an earlier life of this name, so their
    sequence numbers need not start at 0."""
    growth: Annotated[tuple[Growth, ...], formats.Since(2)] = ()
    """The last times that it got partitions. A write's retry must go where its first try went."""
    former_names: Annotated[tuple[str, ...], formats.Since(2)] = ()
    """Under which it was deleted, and which the bucket must stop listing it under."""
    mirror: Annotated[str, formats.Since(2)] = ""
    """The name of the mirror that is its only writer."""
    origins: Annotated[tuple[str, ...], formats.Since(2)] = ()
    """The ids of the topics whose offsets it has kept: its source's, and that one's in turn."""
    source_config: Annotated[dict[str, str], formats.Since(2)] = field(default_factory=dict)
    """As the mirror last saw it. Only changes follow, so a setting that is made here stays."""
    promoted_ms: Annotated[int, formats.Since(2)] = 0
    """All that arrived before then came from a mirror."""
    key_indexing: Annotated[KeyIndexing | None, formats.Since(2)] = None
    """None if `key.index` is off, or has been on from the start."""
    partitioned: Annotated[bool, formats.Since(2)] = False
    """Pulsar's clients see it as a partitioned topic even while it has only one partition."""
    # The next two only change what is shown. An older server may drop them, so they need no format.
    replication_factor: int | UnsetType = UNSET
    """As a Kafka client gave it. It has no effect on the number of copies."""
    inherited: tuple[str, ...] | UnsetType = UNSET
    """The names in `config` whose values were the namespace's or the tenant's defaults."""

    @property
    def is_partitioned(self) -> bool:
        return self.partitioned or self.partitions > 1

    def inherits(self, name: str) -> bool:
        return name in (self.inherited or ())

    def was_mirrored(self, arrival_ms: int) -> bool:
        return bool(self.mirror) or arrival_ms < self.promoted_ms

    def promoted(self, time_ms: int) -> "Topic":
        if not self.mirror:
            return self
        return replace(self, mirror="", source_config={}, promoted_ms=time_ms)

    @property
    def settings(self) -> TopicSettings:
        return parse_settings(self.config)

    @property
    def key_index(self) -> KeyIndexState:
        """The setting says what is wanted, and this what holds."""
        if self.key_indexing:
            return self.key_indexing.stage
        return "on" if self.settings.indexes_keys else "off"

    @property
    def key_rule(self) -> str | None:
        """None if owners take keys in any partition. An owner leaves when it changes."""
        if self.key_index in ("off", "checking", "refused"):
            return None
        return self.key_indexing.id if self.key_indexing else ""

    def partition(self, number: int) -> PartitionId:
        if not 0 <= number < self.partitions:
            raise UnknownTopic(f"topic {self.name!r} has no partition {number}")
        return PartitionId(self.id, number)

    def partition_ids(self) -> list[PartitionId]:
        return [PartitionId(self.id, number) for number in range(self.partitions)]


class DeletedTopic(formats.Stored, frozen=True, kw_only=True):
    """Kept until the grace period has passed and the topic's data is gone."""

    topic: Topic
    deleted_ms: int
    purging: bool = False
    """Set before any data is removed. From then on the topic cannot be brought back."""


class LoadedTopic(NamedTuple):
    topic: Topic
    revision: int


def internal_topic(name: str, partitions: int) -> Topic:
    """Logs of the brokers' own state. They are in no catalog, and never become Parquet."""
    return Topic(
        id=_INTERNAL + name,
        namespace="tierlog/internal",
        name=name,
        partitions=partitions,
        config={"max.message.bytes": str(MESSAGE_BYTES_MAX)},
        created_ms=0,
    )


def is_internal(partition: PartitionId) -> bool:
    return partition.topic_id.startswith(_INTERNAL)


def internal_topic_of(partition: PartitionId) -> Topic:
    """Enough of the topic to own this partition of it."""
    return internal_topic(partition.topic_id.removeprefix(_INTERNAL), partition.number + 1)


def topic_key(namespace: str, name: str) -> str:
    return f"{TOPICS}{namespace}/{name}"


def deleted_prefix(namespace: str, name: str) -> str:
    return f"{DELETED}{namespace}/{name}/"


def deleted_key(topic: Topic) -> str:
    return deleted_prefix(topic.namespace, topic.name) + topic.id


def decode_topic(item: Item) -> Topic:
    return formats.decode(item.value, Topic, item.key)


def check_topic(topic: Topic) -> None:
    check_namespace(topic.namespace)
    check_name(topic.name)
    if not 1 <= topic.partitions <= PARTITIONS_MAX:
        raise InvalidPartitions(
            f"a topic has 1 to {PARTITIONS_MAX} partitions, not {topic.partitions}"
        )
    parse_settings(topic.config)


async def load_topic(store: Store, namespace: str, name: str) -> LoadedTopic:
    check_name(name)
    item = await store.get(topic_key(namespace, name))
    if item is None:
        raise UnknownTopic.named(name)
    return LoadedTopic(decode_topic(item), item.revision)


async def update_topic(
    store: Store, namespace: str, name: str, change: Callable[[Topic], Topic]
) -> LoadedTopic:
    key = topic_key(namespace, name)
    for _ in range(_ATTEMPTS_MAX):
        old = await load_topic(store, namespace, name)
        new = change(old.topic)
        check_change(old.topic, new)
        put = Put(key, formats.encode(new))
        if revision := await store.transact([Unchanged(key, old.revision)], [put]):
            return LoadedTopic(new, revision)
    raise Unavailable(f"topic {name!r} keeps changing; try again")


def with_config(
    topic: Topic, changes: Mapping[str, str | None], defaults: Mapping[str, str] | None = None
) -> Topic:
    """None takes a setting back to its value in `defaults`, or else to the built-in one."""
    config, inherited = dict(topic.config), set(topic.inherited or ()) - changes.keys()
    for name, text in changes.items():
        if text is not None:
            config[name] = text
        elif defaults and name in defaults:
            config[name] = defaults[name]
            inherited.add(name)
        else:
            config.pop(name, None)
    return replace(topic, config=config, inherited=tuple(sorted(inherited)) or UNSET)


def check_change(old: Topic, new: Topic) -> None:
    check_topic(new)
    if new.partitions < old.partitions:
        raise InvalidPartitions(f"topic {old.name!r} cannot lose partitions")
    if new.partitions > old.partitions and old.key_index not in ("off", "refused"):
        raise InvalidPartitions(
            f"topic {old.name!r} has key.index=true, and more partitions would split its keys"
        )
    if new.settings.keeps_less_than(old.settings):
        check_unprotected(old, "given a shorter retention")


def check_unprotected(topic: Topic, action: str) -> None:
    if topic.settings.protected:
        raise Protected(
            f"topic {topic.name!r} is protected and cannot be {action}: "
            "set deletion.protection=false first"
        )


async def delete_topic(
    store: Store, namespace: str, name: str, now_ms: int, topic_id: str = ""
) -> LoadedTopic:
    """Free the name. The data stays until the offloader purges it."""
    key = topic_key(namespace, name)
    for _ in range(_ATTEMPTS_MAX):
        topic, revision = await load_topic(store, namespace, name)
        if topic_id not in ("", topic.id):
            raise UnknownTopic(f"topic {name!r} was deleted and made anew meanwhile")
        check_unprotected(topic, "deleted")
        deleted = Put(
            deleted_key(topic), formats.encode(DeletedTopic(topic=topic, deleted_ms=now_ms))
        )
        try:
            if done := await store.transact([Unchanged(key, revision)], [Delete(key), deleted]):
                return LoadedTopic(topic, done)
        except OutcomeUnknown:
            if item := await store.get(deleted.key):
                return LoadedTopic(topic, item.revision)
            raise
    raise Unavailable(f"topic {name!r} keeps changing; try again")
