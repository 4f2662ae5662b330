"""The JSON body of the route that shows a topic's offsets."""

from msgspec import Struct


class StableRange(Struct, frozen=True):
    start: int
    stable: int
    end: int


class TopicOffsets(Struct, frozen=True):
    """For each partition in order: its first offset, the end of its committed records, and its
    end."""

    topic_id: str
    partitions: list[StableRange]
    origins: tuple[str, ...] = ()
