"""The dead letters that were sent back to a cursor.

Nothing is copied for that. A message comes again under its own offset, although that is
acknowledged, and is read from its letter. So no other reader sees it twice, an erasure has nothing
new to find, and the original may be long gone.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pyroaring import BitMap64

from cursor.subscriptions.changes import LetterLog, Redriven

REDRIVEN_MAX = 100_000
"""In one cursor, until they are acknowledged."""
_PER_CHANGE_MAX = 5000


class LetterAt(NamedTuple):
    log: LetterLog
    offset: int


class Taken(NamedTuple):
    sent: int
    skipped: int
    """Their messages are in the queue anyway."""
    full: bool


class RedrivenSet:
    def __init__(self) -> None:
        self.offsets = BitMap64()
        """Until each is acknowledged by its own offset. No floor covers them."""
        self.next_letters: dict[LetterLog, int] = {}
        """The letters before these offsets have been taken, so a repeat passes over them."""
        self._letters: dict[int, LetterAt] = {}
        self._letterless = BitMap64()

    def next_letter(self, log: LetterLog) -> int:
        return self.next_letters.get(log, 0)

    def letter(self, offset: int) -> LetterAt | None:
        """Where the message is to be read, unless that is its own partition."""
        return None if offset in self._letterless else self._letters.get(offset)

    def lose_letter(self, offset: int) -> None:
        """This is not stored, since the next owner finds it out too."""
        self._letterless.add(offset)

    def add(self, change: Redriven) -> None:
        self.next_letters[change.log] = max(change.next_letter, self.next_letter(change.log))
        for offset, letter_offset in change.messages:
            self.offsets.add(offset)
            self._letters[offset] = LetterAt(change.log, letter_offset)

    def remove(self, offsets: BitMap64) -> None:
        for offset in offsets & self.offsets:
            del self._letters[offset]
        self.offsets -= offsets
        self._letterless -= offsets

    def snapshot(self, subscription: str) -> Iterator[Redriven]:
        """The mark comes last, so that a prefix passes over no letter."""
        by_log: defaultdict[LetterLog, list[tuple[int, int]]] = defaultdict(list)
        for offset, letter in self._letters.items():
            by_log[letter.log].append((offset, letter.offset))
        for log, next_letter in self.next_letters.items():
            messages = by_log[log]
            for at in range(0, len(messages), _PER_CHANGE_MAX):
                yield Redriven(subscription, log, 0, messages[at : at + _PER_CHANGE_MAX])
            yield Redriven(subscription, log, next_letter)
