"""Topic settings, under Kafka's names: what each one accepts, and its default."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tierlog import formats
from tierlog.errors import Invalid

UNLIMITED = -1
MESSAGE_BYTES_MAX = 16 << 20
_INT64_MAX = 2**63 - 1
_NEVER = str(_INT64_MAX)
_JAVA_ARRAY_BYTES_MAX = 2**31 - 9
_LOCAL_RETENTION_MS = 60_000
_DAY_MS = 86_400_000
_CENTURY_MS = 36_525 * _DAY_MS
_TEXT_CHARS_MAX = 200


class InvalidSetting(Invalid):
    code = "invalid_setting"


@dataclass(frozen=True, slots=True)
class TopicSettings:
    retention_ms: int
    """Records expire this long after they arrived, and mirrored ones by timestamp. -1 is never."""
    retention_bytes: int
    """The oldest records expire once a partition's Parquet files hold more. -1 is no limit."""
    local_retention_ms: int
    """How long after its seal an offloaded segment stays hot. -1 and -2 mean the default."""
    segment_bytes: int
    """A segment is sealed at this size, and can then be offloaded. It is at least 1024."""
    segment_ms: int
    """A segment is sealed at this age, or sooner if retention or compaction is due sooner."""
    cleanup_policy: frozenset[str]
    """`delete` applies retention and `compact` keeps each key's last record. Both may be listed."""
    delete_retention_ms: int
    """How long compaction keeps a tombstone, which is a record with a null value."""
    min_compaction_lag_ms: int
    """Younger records are not compacted."""
    max_compaction_lag_ms: int
    """A record is due for compaction this long after it arrived, at the latest."""
    max_message_bytes: int
    """The largest batch, as it is sent. A value above 16 MiB counts as 16 MiB."""
    max_decompressed_message_bytes: int
    """The largest record in a compressed batch, once it is decompressed."""
    min_insync_replicas: int
    """Raises the ack quorum above a majority of the copies. 0 leaves it at the majority."""
    timestamp_type: str
    """With `LogAppendTime`, the broker's time replaces the producer's."""
    timestamp_before_max_ms: int
    """With `CreateTime`, a timestamp that is further behind the broker's clock is refused."""
    timestamp_after_max_ms: int
    """With `CreateTime`, a timestamp that is further ahead of the broker's clock is refused."""
    timestamp_difference_max_ms: int
    """Kafka 3's setting for both of these bounds at once."""
    protected: bool
    """Refuses to delete the topic or its records, and any change that would keep less."""
    indexes_keys: bool
    """Allows conditional appends and a key's history, and spares an erasure its scan."""
    validates_values: bool
    """Refuses records that do not fit the topic's schema."""
    value_subjects: tuple[str, ...]
    """Registry subjects of the topic's values, besides those that are named after the topic."""
    deduplicates: bool
    """Stores a Pulsar message only if its sequence id is above the last of its producer's name."""
    deletes_acknowledged: bool
    """Deletes the records that every subscription has acknowledged."""
    backlog_records: int
    """How many unacknowledged records a subscription may have in a partition. -1 is no limit."""
    backlog_bytes: int
    """The same in bytes, estimated from the mean size of the hot records. -1 is no limit."""
    overflow: str
    """At either limit, `refuse` producers or `drop-oldest` messages. `hold` refuses too, but has
    Pulsar's producers wait."""
    terminated: bool
    """Refuses all further records, and tells Pulsar's consumers when they have had the last."""
    snapshot_retention_ms: int
    """How far back the Iceberg table can be read. It is at least the offloader's grace period."""
    commit_interval_ms: int
    """While a topic keeps changing, its Iceberg table is committed once in this time."""
    bounded_text: tuple[str, ...]
    """Text fields, such as `data.city`, by which Iceberg's readers can skip later files."""

    @property
    def limits_backlog(self) -> bool:
        return self.backlog_records != UNLIMITED or self.backlog_bytes != UNLIMITED

    @property
    def drops_oldest(self) -> bool:
        return self.limits_backlog and self.overflow == "drop-oldest"

    @property
    def refuses_overflow(self) -> bool:
        return self.limits_backlog and self.overflow != "drop-oldest"

    @property
    def compacts(self) -> bool:
        return "compact" in self.cleanup_policy

    @property
    def expires(self) -> bool:
        return "delete" in self.cleanup_policy

    @property
    def roll_ms(self) -> int:
        """Only sealed segments are expired and compacted, so short limits seal them sooner."""
        limits_ms = [self.max_compaction_lag_ms] if self.compacts else []
        if self.expires and self.retention_ms != UNLIMITED:
            limits_ms.append(self.retention_ms)
        return min(self.segment_ms, max(min(limits_ms, default=self.segment_ms), 1000))

    def keeps_less_than(self, other: "TopicSettings") -> bool:
        if self.deletes_acknowledged and not other.deletes_acknowledged:
            return True
        return (self.compacts and not other.compacts) or any(
            mine < theirs for mine, theirs in zip(self._limits(), other._limits(), strict=True)
        )

    def _limits(self) -> list[int]:
        limits = [
            (self.retention_ms, self.expires),
            (self.retention_bytes, self.expires),
            (self.min_compaction_lag_ms, self.compacts),
            (self.delete_retention_ms, self.compacts),
            (self.backlog_records, self.deletes_acknowledged and self.drops_oldest),
            (self.backlog_bytes, self.deletes_acknowledged and self.drops_oldest),
        ]
        return [limit if holds and limit != UNLIMITED else _INT64_MAX for limit, holds in limits]


def _number(least: int, most: int = _INT64_MAX) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"-?[0-9]+", text) or not least <= int(text) <= most:
            upward = "up" if most == _INT64_MAX else f"to {most}"
            raise ValueError(f"a whole number from {least} {upward}")
        return int(text)

    return parse


def _limit(text: str) -> int:
    """0 is refused, since it is easily meant as no limit."""
    if (limit := _number(UNLIMITED)(text)) == 0:
        raise ValueError("-1 for no limit, or a whole number from 1 up")
    return limit


def _local_retention(text: str) -> int:
    """Kafka's -2 and -1 would keep all records on the bookies, which are not sized for that."""
    return time_ms if (time_ms := _number(-2)(text)) >= 0 else _LOCAL_RETENTION_MS


def _message_bytes(text: str) -> int:
    """Kafka's range. Refusing a generous limit would cost a mirrored topic all its settings."""
    return min(_number(0, 2**31 - 1)(text), MESSAGE_BYTES_MAX)


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(" or ".join(choices))
        return text

    return parse


def _flag(text: str) -> bool:
    return _one_of("true", "false")(text.lower()) == "true"


def _ratio(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+([eE]-?[0-9]+)?", text) or float(text) > 1:
        raise ValueError("a number from 0 to 1")
    return float(text)


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def _policies(text: str) -> frozenset[str]:
    parts = text.split(",") if text else ()
    return frozenset(_one_of("delete", "compact")(part.strip()) for part in parts)


class Setting(NamedTuple):
    field: str
    default: str
    parse: Callable[[str], Any]


SETTINGS = {
    "retention.ms": Setting("retention_ms", "-1", _number(UNLIMITED)),
    "retention.bytes": Setting("retention_bytes", "-1", _number(UNLIMITED)),
    "local.retention.ms": Setting("local_retention_ms", str(_LOCAL_RETENTION_MS), _local_retention),
    "segment.bytes": Setting("segment_bytes", str(128 << 20), _number(1024)),
    "segment.ms": Setting("segment_ms", "300000", _number(1)),
    "cleanup.policy": Setting("cleanup_policy", "delete", _policies),
    "delete.retention.ms": Setting("delete_retention_ms", "86400000", _number(0)),
    "min.compaction.lag.ms": Setting("min_compaction_lag_ms", "0", _number(0)),
    "max.compaction.lag.ms": Setting("max_compaction_lag_ms", _NEVER, _number(1)),
    "max.message.bytes": Setting("max_message_bytes", "1048588", _message_bytes),
    "max.decompressed.message.bytes": Setting(
        "max_decompressed_message_bytes",
        str(_JAVA_ARRAY_BYTES_MAX),
        _number(1, _JAVA_ARRAY_BYTES_MAX),
    ),
    "min.insync.replicas": Setting("min_insync_replicas", "0", _number(0, 9)),
    "message.timestamp.type": Setting(
        "timestamp_type", "CreateTime", _one_of("CreateTime", "LogAppendTime")
    ),
    "message.timestamp.before.max.ms": Setting("timestamp_before_max_ms", _NEVER, _number(0)),
    "message.timestamp.after.max.ms": Setting("timestamp_after_max_ms", _NEVER, _number(0)),
    "message.timestamp.difference.max.ms": Setting(
        "timestamp_difference_max_ms", _NEVER, _number(0)
    ),
    "deletion.protection": Setting("protected", "false", _flag),
    "key.index": Setting("indexes_keys", "false", _flag),
    "value.schema.validation": Setting("validates_values", "false", _flag),
    "value.schema.subjects": Setting("value_subjects", "", _names),
    "deduplication": Setting("deduplicates", "false", _flag),
    "queue.delete.acknowledged": Setting("deletes_acknowledged", "false", _flag),
    "queue.backlog.records": Setting("backlog_records", "-1", _limit),
    "queue.backlog.bytes": Setting("backlog_bytes", "-1", _limit),
    "queue.overflow": Setting("overflow", "refuse", _one_of("refuse", "hold", "drop-oldest")),
    "terminated": Setting("terminated", "false", _flag),
    "iceberg.snapshot.retention.ms": Setting("snapshot_retention_ms", "0", _number(0, _CENTURY_MS)),
    "iceberg.commit.interval.ms": Setting("commit_interval_ms", "60000", _number(0, _DAY_MS)),
    "iceberg.bounds.fields": Setting("bounded_text", "", _names),
}


class Ignored(NamedTuple):
    default: str
    parse: Callable[[str], object] = str


IGNORED = {
    # These tune Kafka's disks, replicas and tiers, or a feature that tierlog lacks.
    "compression.type": Ignored(
        "producer", _one_of("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd")
    ),
    "compression.gzip.level": Ignored("-1", _number(-1, 9)),
    "compression.lz4.level": Ignored("9", _number(1, 17)),
    "compression.zstd.level": Ignored("3", _number(-131072, 22)),
    "errors.deadletterqueue.group.enable": Ignored("false", _flag),
    "file.delete.delay.ms": Ignored("60000", _number(0)),
    "flush.messages": Ignored(_NEVER, _number(1)),
    "flush.ms": Ignored(_NEVER, _number(0)),
    "follower.replication.throttled.replicas": Ignored(""),
    "index.interval.bytes": Ignored("4096", _number(0)),
    "internal.segment.bytes": Ignored("", _number(0)),
    "leader.replication.throttled.replicas": Ignored(""),
    "local.retention.bytes": Ignored("-2", _number(-2)),
    "message.downconversion.enable": Ignored("true", _flag),
    "message.format.version": Ignored(""),
    "min.cleanable.dirty.ratio": Ignored("0.5", _ratio),
    "preallocate": Ignored("false", _flag),
    "remote.copy.lag.bytes": Ignored("-1", _number(-1)),
    "remote.copy.lag.ms": Ignored("0", _number(-1)),
    "remote.log.delete.on.disable": Ignored("false", _flag),
    "remote.storage.enable": Ignored("false", _flag),
    "segment.index.bytes": Ignored("10485760", _number(4)),
    "segment.jitter.ms": Ignored("0", _number(0)),
    "unclean.leader.election.enable": Ignored("false", _flag),
    # This would promise that nothing goes to the bucket.
    "remote.log.copy.disable": Ignored("false", _one_of("false")),
}
"""Kafka's settings that are checked, stored and shown, and have no effect."""

_UNLISTED = (
    "internal.segment.bytes",
    "message.downconversion.enable",
    "message.format.version",
    "message.timestamp.difference.max.ms",
)
DEFAULTS = {
    name: setting.default
    for table in (SETTINGS, IGNORED)
    for name, setting in table.items()
    if name not in _UNLISTED
}
"""Without the settings that Kafka 4 has dropped or hides."""

_FORMAT_1_TAKES: dict[str, Callable[[str], bool]] = {
    "cleanup.policy": bool,
    "local.retention.ms": lambda text: int(text) >= 0,
    "max.message.bytes": lambda text: int(text) <= MESSAGE_BYTES_MAX,
    "queue.overflow": lambda text: text != "hold",
    **dict.fromkeys(
        (
            "max.compaction.lag.ms",
            "message.timestamp.after.max.ms",
            "message.timestamp.before.max.ms",
            "message.timestamp.difference.max.ms",
        ),
        lambda text: text == _NEVER,
    ),
    **dict.fromkeys(
        (
            "deduplication",
            "errors.deadletterqueue.group.enable",
            "iceberg.bounds.fields",
            "iceberg.commit.interval.ms",
            "iceberg.snapshot.retention.ms",
            "internal.segment.bytes",
            "max.decompressed.message.bytes",
            "queue.backlog.bytes",
            "remote.copy.lag.bytes",
            "remote.copy.lag.ms",
            "terminated",
        ),
        lambda text: False,
    ),
}
"""The settings of which a server of format 1 takes fewer values, or none."""


def check_storable(config: Mapping[str, str], cluster_format: int) -> None:
    """Of valid settings. A server cannot serve a topic that has one which it would have refused."""
    for name, text in config.items():
        takes = _FORMAT_1_TAKES.get(name)
        if cluster_format < 2 and takes and not takes(text.strip()):
            formats.require(2, cluster_format, f"{name}={text}", InvalidSetting)


def indexes_keys(config: Mapping[str, str]) -> bool:
    """Of another cluster's settings, which may not all be valid here."""
    return config.get("key.index", "").strip().lower() == "true"


def check_known(name: str) -> None:
    if name not in SETTINGS and name not in IGNORED:
        raise InvalidSetting(f"tierlog has no topic setting {name[:_TEXT_CHARS_MAX]!r}")


def parse_settings(config: Mapping[str, str]) -> TopicSettings:
    return _parse(tuple(config.items()))


@functools.lru_cache(maxsize=1024)
def _parse(config: tuple[tuple[str, str], ...]) -> TopicSettings:
    values = {setting.field: setting.parse(setting.default) for setting in SETTINGS.values()}
    for name, text in config:
        check_known(name)
        try:
            if len(text) > _TEXT_CHARS_MAX:
                raise ValueError(f"at most {_TEXT_CHARS_MAX} characters")
            if setting := SETTINGS.get(name):
                values[setting.field] = setting.parse(text.strip())
            else:
                IGNORED[name].parse(text.strip())
        except ValueError as error:
            raise InvalidSetting(f"{name} takes {error}, not {text[:_TEXT_CHARS_MAX]!r}") from None
    settings = TopicSettings(**values)
    if settings.min_compaction_lag_ms > settings.max_compaction_lag_ms:
        raise InvalidSetting("min.compaction.lag.ms is more than max.compaction.lag.ms")
    return settings
