"""A group's committed positions, and those that wait for a transaction to end."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from cursor.groups.changes import (
    Committed,
    CommittedOffset,
    Forgotten,
    GroupKey,
    PositionChange,
    Slot,
    Staged,
    Unstaged,
)
from cursor.groups.errors import MetadataTooLarge

METADATA_CHARS_MAX = 4096
_POSITIONS_PER_CHANGE_MAX = 256
_RENEWAL_MS = 3_600_000
"""A mirrored position that stands still is stored again after this, so as not to expire."""

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Stage:
    """One transaction's positions. A later transaction of the producer gets another object."""

    producer_epoch: int
    positions: dict[Slot, CommittedOffset] = field(default_factory=dict)


class Positions:
    def __init__(self, group: GroupKey, store: Callable[[PositionChange], None]) -> None:
        self.committed: dict[Slot, CommittedOffset] = {}
        self.stages: dict[int, Stage] = {}
        self._mirrored: set[Slot] = set()
        self._group = group
        self._store = store

    def commit(self, positions: Sequence[CommittedOffset]) -> None:
        self._make(Committed(self._group, part) for part in _parts(positions))
        # The later of two commits wins, even if the earlier one's transaction ends after it.
        for producer_id, stage in self.stages.items():
            overtaken = [each for each in positions if each.slot in stage.positions]
            self.stage(producer_id, stage.producer_epoch, overtaken)

    def follow(self, positions: Sequence[CommittedOffset]) -> None:
        """Another cluster's. They never replace one that was committed here."""
        moved = [each for each in positions if self._may_follow(each)]
        self._make(Committed(self._group, part, mirrored=True) for part in _parts(moved))

    def stage(
        self, producer_id: int, producer_epoch: int, positions: Sequence[CommittedOffset]
    ) -> None:
        self._make(
            Staged(self._group, producer_id, producer_epoch, part) for part in _parts(positions)
        )

    def decide(self, producer_id: int, commit: bool) -> None:
        if stage := self.stages.get(producer_id):
            # In this order, a crash in between leaves the transaction to be decided again.
            kept = list(stage.positions.values()) if commit else []
            self._make(Committed(self._group, part) for part in _parts(kept))
            self._make([Unstaged(self._group, producer_id)])

    def forget(self, slots: Iterable[Slot]) -> None:
        known = [slot for slot in slots if slot in self.committed]
        self._make(Forgotten(self._group, part) for part in _parts(known))

    def undecided(self) -> set[Slot]:
        return {slot for stage in self.stages.values() for slot in stage.positions}

    def apply(self, change: PositionChange) -> None:
        match change:
            case Committed():
                self.committed.update((each.slot, each) for each in change.positions)
                if change.mirrored:
                    self._mirrored.update(each.slot for each in change.positions)
                elif self._mirrored:
                    self._mirrored.difference_update(each.slot for each in change.positions)
            case Forgotten():
                self._mirrored.difference_update(change.slots)
                for slot in change.slots:
                    self.committed.pop(slot, None)
            case Staged():
                stage = self.stages.setdefault(change.producer_id, Stage(change.producer_epoch))
                stage.positions.update((each.slot, each) for each in change.positions)
            case Unstaged():
                self.stages.pop(change.producer_id, None)

    def snapshot(self) -> Iterator[PositionChange]:
        for mirrored in (False, True):
            own = [
                at for slot, at in self.committed.items() if (slot in self._mirrored) == mirrored
            ]
            yield from (Committed(self._group, part, mirrored) for part in _parts(own))
        for producer_id, stage in self.stages.items():
            for part in _parts(list(stage.positions.values())):
                yield Staged(self._group, producer_id, stage.producer_epoch, part)

    def _may_follow(self, new: CommittedOffset) -> bool:
        old = self.committed.get(new.slot)
        if old is None or old.topic_id != new.topic_id:
            return True
        is_same = (old.offset, old.metadata) == (new.offset, new.metadata)
        is_fresh = new.committed_ms - old.committed_ms < _RENEWAL_MS
        return new.slot in self._mirrored and not (is_same and is_fresh)

    def _make(self, changes: Iterable[PositionChange]) -> None:
        for change in changes:
            self.apply(change)
            self._store(change)


def check_metadata(metadata: str) -> None:
    if len(metadata) > METADATA_CHARS_MAX:
        raise MetadataTooLarge(f"an offset's metadata has at most {METADATA_CHARS_MAX} characters")


def _parts(items: Sequence[T]) -> Iterator[tuple[T, ...]]:
    for at in range(0, len(items), _POSITIONS_PER_CHANGE_MAX):
        yield tuple(items[at : at + _POSITIONS_PER_CHANGE_MAX])
