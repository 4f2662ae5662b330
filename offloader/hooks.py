"""Where typed columns and Iceberg tables join the offloader. It runs without either."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from metadata.topics.topic import Topic
from tierlog.cold.bounds import ColumnBounds
from tierlog.cold.encoder import TypedColumns
from tierlog.cold.manifest import Listed, Manifest


class Converted(Protocol):
    @property
    def version(self) -> int: ...

    @property
    def unknown_ids(self) -> frozenset[int]:
        """The schemas that its rows have named, and that the topic lacked."""


class Conversion(TypedColumns, Converted, Protocol):
    def is_current(self, file: Listed) -> bool:
        """Otherwise the file is to be written again."""


class Typing(Protocol):
    async def converter(self, topic: Topic) -> Conversion | None:
        """Called for each write of files, after its inputs are chosen."""

    async def note_written(self, topic: Topic, conversion: Converted) -> None:
        """Called for each write of files, before they are committed."""

    async def forget(self, topic: Topic) -> None:
        """The topic is being purged."""


class Tables(Protocol):
    def changed(self, topic: Topic, number: int, manifest: Manifest | None = None) -> None:
        """The partition's files may have changed: to those of `manifest`, if that is known."""

    def note_bounds(self, key: str, bounds: Sequence[ColumnBounds]) -> None:
        """Of a file that is about to be committed. It saves reading them from the footer."""

    def problems(self) -> list[str]: ...

    def shown_version(self, topic: Topic, number: int) -> int:
        """The table has no more use for the changes of that manifest, or of earlier ones."""

    async def publish(self, topic: Topic, numbers: Iterable[int]) -> None:
        """Bring the table up to date with these partitions before returning."""

    async def mend(self, topic: Topic) -> None:
        """Write the table anew if it has an earlier format, or the store has moved."""

    async def release(
        self, topic: Topic, number: int, manifest: Manifest, over_ms: int | None
    ) -> None:
        """Show `manifest`, and end each snapshot with a file that was replaced by that time.

        None is for an erasure: no replaced file stays, and nothing that was said about one.
        An error stops the sweep.
        """

    async def remove(self, topic: Topic) -> None:
        """The topic is being purged, and its files are about to go."""
