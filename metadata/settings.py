"""Topic settings, under Kafka's names: what each one accepts, and its default."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tierlog.errors import Invalid

UNLIMITED = -1
MESSAGE_BYTES_MAX = 16 << 20
_INT64_MAX = 2**63 - 1
_TEXT_CHARS_MAX = 200


class InvalidSetting(Invalid):
    code = "invalid_setting"


@dataclass(frozen=True, slots=True)
class TopicSettings:
    retention_ms: int
    retention_bytes: int
    local_retention_ms: int
    segment_bytes: int
    segment_ms: int
    cleanup_policy: frozenset[str]
    delete_retention_ms: int
    min_compaction_lag_ms: int
    max_message_bytes: int
    min_insync_replicas: int
    """0 leaves it to the broker."""
    timestamp_type: str
    protected: bool
    indexes_keys: bool
    validates_values: bool
    value_subjects: tuple[str, ...]
    """Subjects of the topic's values, besides those named after it."""
    deletes_acknowledged: bool
    backlog_records: int
    overflow: str

    @property
    def drops_oldest(self) -> bool:
        return self.backlog_records != UNLIMITED and self.overflow == "drop-oldest"

    @property
    def refuses_overflow(self) -> bool:
        return self.backlog_records != UNLIMITED and self.overflow == "refuse"

    @property
    def compacts(self) -> bool:
        return "compact" in self.cleanup_policy

    @property
    def expires(self) -> bool:
        return "delete" in self.cleanup_policy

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


def _policies(text: str) -> frozenset[str]:
    return frozenset(_one_of("delete", "compact")(part.strip()) for part in text.split(","))


class Setting(NamedTuple):
    field: str
    default: str
    parse: Callable[[str], Any]


SETTINGS = {
    "retention.ms": Setting("retention_ms", "-1", _number(UNLIMITED)),
    "retention.bytes": Setting("retention_bytes", "-1", _number(UNLIMITED)),
    "local.retention.ms": Setting("local_retention_ms", "60000", _number(0)),
    "segment.bytes": Setting("segment_bytes", str(128 << 20), _number(1024)),
    "segment.ms": Setting("segment_ms", "300000", _number(1)),
    "cleanup.policy": Setting("cleanup_policy", "delete", _policies),
    "delete.retention.ms": Setting("delete_retention_ms", "86400000", _number(0)),
    "min.compaction.lag.ms": Setting("min_compaction_lag_ms", "0", _number(0)),
    "max.message.bytes": Setting("max_message_bytes", "1048588", _number(0, MESSAGE_BYTES_MAX)),
    "min.insync.replicas": Setting("min_insync_replicas", "0", _number(0, 9)),
    "message.timestamp.type": Setting(
        "timestamp_type", "CreateTime", _one_of("CreateTime", "LogAppendTime")
    ),
    "deletion.protection": Setting("protected", "false", _flag),
    "key.index": Setting("indexes_keys", "false", _flag),
    "value.schema.validation": Setting("validates_values", "false", _flag),
    "value.schema.subjects": Setting(
        "value_subjects", "", lambda text: tuple(text.replace(",", " ").split())
    ),
    "queue.delete.acknowledged": Setting("deletes_acknowledged", "false", _flag),
    "queue.backlog.records": Setting("backlog_records", "-1", _limit),
    "queue.overflow": Setting("overflow", "refuse", _one_of("refuse", "drop-oldest")),
}

_ANY_TEXT = str
_NO_LIMIT = _one_of(str(_INT64_MAX))

IGNORED: dict[str, Callable[[str], object]] = {
    # These tune Kafka's disks and replicas, and no client can tell what they are set to.
    "compression.type": _one_of("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
    "compression.gzip.level": _number(-1, 9),
    "compression.lz4.level": _number(1, 17),
    "compression.zstd.level": _number(-131072, 22),
    "file.delete.delay.ms": _number(0),
    "flush.messages": _number(1),
    "flush.ms": _number(0),
    "follower.replication.throttled.replicas": _ANY_TEXT,
    "index.interval.bytes": _number(0),
    "leader.replication.throttled.replicas": _ANY_TEXT,
    "local.retention.bytes": _number(-2),
    "message.downconversion.enable": _flag,
    "message.format.version": _ANY_TEXT,
    "min.cleanable.dirty.ratio": _ratio,
    "preallocate": _flag,
    "remote.log.delete.on.disable": _flag,
    "remote.storage.enable": _flag,
    "segment.index.bytes": _number(4),
    "segment.jitter.ms": _number(0),
    "unclean.leader.election.enable": _flag,
    # These promise something that tierlog does not do, so they take only the value for "off".
    "max.compaction.lag.ms": _NO_LIMIT,
    "message.timestamp.after.max.ms": _NO_LIMIT,
    "message.timestamp.before.max.ms": _NO_LIMIT,
    "message.timestamp.difference.max.ms": _NO_LIMIT,
    "remote.log.copy.disable": _one_of("false"),
}
"""Kafka's settings that are checked, stored and shown, and have no effect."""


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
                IGNORED[name](text.strip())
        except ValueError as error:
            raise InvalidSetting(f"{name} takes {error}, not {text[:_TEXT_CHARS_MAX]!r}") from None
    return TopicSettings(**values)
