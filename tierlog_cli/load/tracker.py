"""Follows which of a file's records are stored, and saves that before each batch is sent.

So whenever the command dies, the checkpoint is exact but for one batch, which it names.
"""

import hashlib
import heapq
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from tierlog_cli.input.records import InputRecord
from tierlog_cli.load.checkpoints import Attempt, Checkpoint

_SAMPLE_MARKS = 256


def mark_of(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()


def checksum_of(record: InputRecord) -> int:
    """Of all that the options and the schema have made of its origin."""
    return zlib.crc32(record.value, zlib.crc32(b"%a %a" % (record.timestamp_ms, record.key)))


class Tracker:
    def __init__(
        self,
        write: Callable[[Checkpoint], None],
        options: dict[str, str],
        sample: Sequence[bytes] = (),
    ) -> None:
        self.count = 0
        """So many of the first records are all stored."""
        self.made = 0
        """The sum of the checksums of all that are stored."""
        self.has_saved = False
        self._write = write
        self._options = options
        self._digest = hashlib.sha256()
        self._sample = list(sample)
        self._waiting: dict[int, bytes] = {}
        """The marks of later records by their line, in the file's order."""
        self._ahead: dict[int, bytes] = {}
        """The same for those that are stored, in any order."""

    @property
    def digest(self) -> bytes:
        return self._digest.digest()

    @property
    def stored_count(self) -> int:
        return self.count + len(self._ahead)

    def skip(self, record: InputRecord) -> bytes:
        """The next record is stored, as are all before it. Returns its mark."""
        self.made += checksum_of(record)
        self._advance(mark := mark_of(record.origin))
        return mark

    def follow(self, records: Iterable[InputRecord]) -> Iterator[InputRecord]:
        for record in records:
            self._waiting[record.line] = mark_of(record.origin)
            yield record

    def sending(self, attempt: Attempt, records: Sequence[InputRecord]) -> None:
        self._save(attempt, records)

    def stored(self, records: Sequence[InputRecord]) -> None:
        marks = {record.line: self._waiting.pop(record.line) for record in records}
        self._sample = heapq.nsmallest(_SAMPLE_MARKS, {*self._sample, *marks.values()})
        self._ahead.update(marks)
        self.made += sum(map(checksum_of, records))
        first_waiting = next(iter(self._waiting), math.inf)
        if min(marks, default=math.inf) < first_waiting:
            for line in sorted(line for line in self._ahead if line < first_waiting):
                self._advance(self._ahead.pop(line))

    def settle(self, stamp: Sequence[int] = ()) -> None:
        """No batch is in doubt. With the file's `stamp`, all of it is stored."""
        self._save(None, [], stamp)

    def _advance(self, mark: bytes) -> None:
        self._digest.update(mark)
        self.count += 1

    def _save(
        self, attempt: Attempt | None, in_doubt: Sequence[InputRecord], stamp: Sequence[int] = ()
    ) -> None:
        self.has_saved = True
        self._write(
            Checkpoint(
                options=self._options,
                count=self.count,
                digest=self.digest,
                reach=len(self._waiting) + len(self._ahead),
                ahead=list(self._ahead.values()),
                attempt=attempt,
                in_doubt=[self._waiting[record.line] for record in in_doubt],
                sample=self._sample,
                made=self.made + sum(map(checksum_of, in_doubt)),
                stamp=list(stamp),
            )
        )
