"""The bounds that a topic's settings put on a batch."""

from brokers.log.errors import TooLarge
from metadata.topics.settings import TopicSettings
from tierlog.records.batch import NO_TIMESTAMP, Batch
from tierlog.records.errors import InvalidBatch, InvalidTimestamp


def check_bounds(batch: Batch, name: str, settings: TopicSettings, now_ms: int) -> None:
    """`name` is the topic's."""
    if batch.header.size > settings.max_message_bytes:
        raise TooLarge(
            f"a batch of {batch.header.size} bytes exceeds max.message.bytes, which is "
            f"{settings.max_message_bytes} for topic {name!r}"
        )
    if batch.header.codec and batch.largest_record_bytes > settings.max_decompressed_message_bytes:
        raise InvalidBatch(
            f"a record of {batch.largest_record_bytes} bytes exceeds "
            f"max.decompressed.message.bytes, which is {settings.max_decompressed_message_bytes} "
            f"for topic {name!r}"
        )
    if settings.timestamp_type == "CreateTime":
        _check_timestamps(batch, name, settings, now_ms)


def _check_timestamps(batch: Batch, name: str, settings: TopicSettings, now_ms: int) -> None:
    either_ms = settings.timestamp_difference_max_ms
    earliest_ms = now_ms - min(settings.timestamp_before_max_ms, either_ms)
    latest_ms = now_ms + min(settings.timestamp_after_max_ms, either_ms)
    for time_ms in (batch.min_timestamp_ms, batch.max_timestamp_ms):
        if time_ms != NO_TIMESTAMP and not earliest_ms <= time_ms <= latest_ms:
            side = "before" if time_ms < now_ms else "after"
            raise InvalidTimestamp(
                f"timestamp {time_ms} is {abs(time_ms - now_ms)} ms {side} the broker's time, "
                f"which the message.timestamp settings of topic {name!r} do not allow"
            )
