"""Where typed columns and Iceberg tables join the offloader. It runs without either."""

from collections.abc import Iterable
from typing import Protocol

from metadata.topics.topic import Topic
from tierlog.cold.encoder import TypedColumns
from tierlog.cold.manifest import ColdFile, Manifest


class Conversion(TypedColumns, Protocol):
    @property
    def unknown_ids(self) -> frozenset[int]:
        """The schemas that its rows have named, and that the topic lacked."""

    def is_current(self, file: ColdFile) -> bool:
        """Otherwise the file is to be written again."""


class Typing(Protocol):
    async def converter(self, topic: Topic) -> Conversion | None:
        """Called for each write of files, after its inputs are chosen."""

    async def note_written(self, topic: Topic, conversion: Conversion) -> None:
        """Called for each write of files, before they are committed."""

    async def forget(self, topic: Topic) -> None:
        """The topic is being purged."""


class Tables(Protocol):
    def changed(self, topic: Topic, number: int) -> None:
        """The partition's files may have changed."""

    async def publish(self, topic: Topic, numbers: Iterable[int]) -> None:
        """Bring the table up to date with these partitions before returning."""

    async def mend(self, topic: Topic) -> None:
        """Write the table anew if the first release wrote it last, or the store has moved."""

    async def release(self, topic: Topic, number: int, manifest: Manifest) -> None:
        """Name no file of the partition that `manifest` does not. An error stops the sweep."""

    async def remove(self, topic: Topic) -> None:
        """The topic is being purged, and its files are about to go."""
