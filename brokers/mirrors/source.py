"""What a mirror asks of its source, be that Kafka or another tierlog."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol

from brokers.log.reading import Offsets
from brokers.memory.pool import Reservation
from brokers.mirrors.batches import Copy
from tierlog.errors import TierlogError

CALL_SECONDS = 30
CONNECT_SECONDS = 5


class SourceTopic(NamedTuple):
    name: str
    ids: tuple[str, ...]
    """Its own, and then its `origins`. Kafka before 2.8 has none."""
    partitions: int
    partitioned: bool = False


class Want(NamedTuple):
    topic: SourceTopic
    number: int
    offset: int
    epoch: int


class Page(NamedTuple):
    offsets: Offsets
    """The source's."""
    load: Callable[[], Copy] | None = None
    """It blocks, and raises InvalidBatch. None if there is nothing at the offset."""
    first_end: int = 0
    """Where the first of the source's batches ends, should it have to be skipped."""
    is_outside: bool = False
    """The source's log surely does not reach the offset."""


class GroupOffset(NamedTuple):
    topic: str
    number: int
    offset: int
    metadata: str


class Source(Protocol):
    """A failure is a TierlogError whose message holds no secret."""

    async def names(self) -> list[str]:
        """Of all topics that the source shows, but for its internal ones."""

    async def describe(self, names: Collection[str]) -> dict[str, SourceTopic | TierlogError]:
        """NotFound only for a topic that is not there, and not for one that is hidden."""

    async def settings(self, names: Collection[str]) -> Mapping[str, dict[str, str] | TierlogError]:
        """Those that do not have their defaults."""

    async def offsets(self, topics: Collection[SourceTopic]) -> dict[tuple[str, int], Offsets]:
        """By topic and partition, once `describe` has given the topics."""

    async def group_offsets(self) -> Mapping[str, list[GroupOffset] | TierlogError]: ...

    def lane_of(self, name: str, number: int) -> Hashable | None:
        """Partitions of one lane can share a `fetch`. None while one has no leader."""

    def epoch_of(self, name: str, number: int) -> int:
        """It changes with each election, which may have cut the log. A fetch then fails."""

    async def fetch(
        self, lane: Hashable, wants: Sequence[Want], memory: Reservation
    ) -> Mapping[Want, Page | TierlogError]:
        """It may leave some out, and waits a moment if there is nothing. One at a time per lane."""

    async def close(self) -> None: ...
