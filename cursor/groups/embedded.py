"""The subscriptions and assignments that classic consumers embed in their requests."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

_OWNED_FROM = 1
_NEWEST = 3
_NO_USER_DATA = struct.pack(">i", -1)
_UNREADABLE = (struct.error, UnicodeDecodeError)


class Subscription(NamedTuple):
    version: int
    topics: list[str]
    owned: dict[str, list[int]]
    """What a cooperative member goes on reading while it joins."""


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def take(self, layout: str) -> list[int]:
        values = struct.unpack_from(layout, self._data, self._at)
        self._at += struct.calcsize(layout)
        return list(values)

    def blob(self, length_layout: str) -> bytes:
        length = max(0, *self.take(length_layout))
        (data,) = struct.unpack_from(f"{length}s", self._data, self._at)
        self._at += length
        return bytes(data)

    def topics(self) -> list[str]:
        return [self.blob(">H").decode() for _ in range(*self.take(">i"))]

    def partitions(self) -> dict[str, list[int]]:
        return {
            self.blob(">H").decode(): self.take(f">{self.take('>I')[0]}i")
            for _ in range(*self.take(">i"))
        }


def subscribed_topics(metadata: bytes) -> list[str] | None:
    """The topics in a consumer's metadata, or None if they cannot be read."""
    reader = _Reader(metadata)
    try:
        reader.take(">h")
        return reader.topics()
    except _UNREADABLE:
        return None


def read_subscription(metadata: bytes) -> Subscription | None:
    reader = _Reader(metadata)
    try:
        [version], topics = reader.take(">h"), reader.topics()
        if version < _OWNED_FROM:
            return Subscription(version, topics, {})
        reader.blob(">i")
        return Subscription(version, topics, reader.partitions())
    except _UNREADABLE:
        return None


def assigned_partitions(assignment: bytes) -> dict[str, list[int]]:
    """The partitions in a consumer's assignment, or none if it cannot be read."""
    reader = _Reader(assignment)
    try:
        reader.take(">h")
        return reader.partitions()
    except _UNREADABLE:
        return {}


def is_plain(assignment: bytes) -> bool:
    """Whether an assignment has partitions only, and no data of its assignor's own."""
    reader = _Reader(assignment)
    try:
        reader.take(">h")
        reader.partitions()
        return not reader.blob(">i")
    except _UNREADABLE:
        return not assignment


def write_subscription(topics: Sequence[str]) -> bytes:
    return b"".join([struct.pack(">hi", 0, len(topics)), *map(_text, topics), _NO_USER_DATA])


def write_assignment(partitions: Mapping[str, Iterable[int]], version: int = 0) -> bytes:
    """Every version has the same layout."""
    parts = [struct.pack(">hi", min(max(version, 0), _NEWEST), len(partitions))]
    for topic, numbers in partitions.items():
        ordered = sorted(numbers)
        parts += _text(topic), struct.pack(f">i{len(ordered)}i", len(ordered), *ordered)
    return b"".join([*parts, _NO_USER_DATA])


def _text(text: str) -> bytes:
    data = text.encode()
    return struct.pack(">H", len(data)) + data
