import pytest

from metadata.topics.settings import InvalidSetting, parse_settings

COMPACTED = {"cleanup.policy": "compact"}
QUEUE = {"queue.delete.acknowledged": "true"}


def test_harmless_kafka_settings_change_nothing():
    config = {"compression.type": "lz4", "min.cleanable.dirty.ratio": "0.01", "preallocate": "TRUE"}
    assert parse_settings(config) == parse_settings({})


def test_values_past_tierlogs_own_limits_count_as_those():
    given = {"max.message.bytes": "52428800", "local.retention.ms": "-2"}
    assert parse_settings(given) == parse_settings({"max.message.bytes": str(16 << 20)})


@pytest.mark.parametrize(
    ("config", "roll_ms"),
    [
        ({"max.compaction.lag.ms": "5000"}, 300_000),
        (COMPACTED | {"max.compaction.lag.ms": "5000", "retention.ms": "2000"}, 5000),
        (COMPACTED | {"max.compaction.lag.ms": "1"}, 1000),
        ({"retention.ms": "2000"}, 2000),
        ({"retention.ms": "2000", "segment.ms": "5"}, 5),
    ],
)
def test_a_short_limit_that_applies_seals_segments_sooner(config, roll_ms):
    assert parse_settings(config).roll_ms == roll_ms


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("retention.ms", "-2"),
        ("retention.ms", "1e3"),
        ("retention.ms", str(2**63)),
        ("retention.ms", "9" * 5000),
        ("segment.bytes", ""),
        ("cleanup.policy", "delete,"),
        ("min.cleanable.dirty.ratio", "nan"),
        ("min.cleanable.dirty.ratio", "1.5"),
        ("message.timestamp.after.max.ms", "-1"),
        ("max.compaction.lag.ms", "0"),
        ("remote.log.copy.disable", "true"),
        ("no.such.setting", "1"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_setting_is_refused_by_name(name, text):
    with pytest.raises(InvalidSetting, match=name):
        parse_settings({name: text})


@pytest.mark.parametrize(
    ("old", "new", "keeps_less"),
    [
        ({}, {"retention.ms": "5"}, True),
        ({"retention.bytes": "5"}, {"retention.bytes": "4"}, True),
        ({"retention.ms": "5"}, {"retention.ms": "-1"}, False),
        ({}, {"cleanup.policy": "compact"}, True),
        (
            {"cleanup.policy": "compact", "retention.ms": "5"},
            {"cleanup.policy": "compact,delete", "retention.ms": "5"},
            True,
        ),
        ({}, {"segment.ms": "5"}, False),
        (COMPACTED | {"min.compaction.lag.ms": "5"}, COMPACTED, True),
        (COMPACTED, COMPACTED | {"delete.retention.ms": "5"}, True),
        (COMPACTED | {"min.compaction.lag.ms": "5"}, {}, False),
        (QUEUE, QUEUE | {"queue.backlog.records": "5", "queue.overflow": "drop-oldest"}, True),
        (QUEUE, QUEUE | {"queue.backlog.records": "5"}, False),
    ],
)
def test_which_changes_keep_less(old, new, keeps_less):
    assert parse_settings(new).keeps_less_than(parse_settings(old)) == keeps_less
