"""The JSON body of the route that shows a topic's offsets."""

from msgspec import Struct


class StableRange(Struct, frozen=True):
    """A broker of format 1 leaves out `end`."""

    start: int
    stable: int
    end: int = -1


class TopicOffsets(Struct, frozen=True):
    """For each partition in order: its first offset, the end of its committed records, and its
    end."""

    topic_id: str
    partitions: list[StableRange]
    origins: tuple[str, ...] = ()
