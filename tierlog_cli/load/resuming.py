"""Finds the place in a file at which an interrupted load goes on.

The file is read again from its start, and compared with the checkpoint before anything is sent.
So it may have been touched, mended after that place, appended to, or compressed anew.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from tierlog.errors import Invalid
from tierlog_cli.input.records import InputRecord
from tierlog_cli.load.checkpoints import Checkpoint
from tierlog_cli.load.tracker import Tracker, checksum_of, mark_of
from tierlog_cli.output import counted

_INSERTED_MAX = 100
"""Records that may have been put in among those of the last batches."""
_FIELD_OPTIONS = ("--key-field", "--timestamp-field")
"""Any other option may be added, if the stored records come out the same with it."""


class Place(NamedTuple):
    near: list[InputRecord]
    """The records after the stored start that have been read, to find the following among them."""
    ahead: list[InputRecord]
    in_doubt: list[InputRecord]


class Changed(Invalid):
    def __init__(self, what: str, checkpoint: Checkpoint, can_go_on: bool = True) -> None:
        count = checkpoint.count + len(checkpoint.ahead)
        doubt = f", and perhaps {len(checkpoint.in_doubt):,} more" * bool(checkpoint.in_doubt)
        super().__init__(
            f"an interrupted load stored {counted(count, 'record')} of this file{doubt}, and "
            f"{what} since. Give --if-changed reload to store the whole file"
            + ", or --if-changed go-on to skip as many"
            * can_go_on
        )


def changed_option(checkpoint: Checkpoint, options: dict[str, str]) -> str | None:
    before = checkpoint.options
    return next((f for f in (*_FIELD_OPTIONS, *before) if before.get(f) != options.get(f)), None)


def find_place(
    records: Iterator[InputRecord],
    checkpoint: Checkpoint,
    tracker: Tracker,
    options: dict[str, str],
    is_lenient: bool,
) -> Place | None:
    """None if this is another file under the old name: it has none of the sampled records."""
    known = {*checkpoint.sample, *checkpoint.ahead, *checkpoint.in_doubt}
    is_related = False
    for record in islice(records, checkpoint.count):
        mark = tracker.skip(record)
        is_related = is_related or mark in known
    place = _look_ahead(tracker.follow(records), checkpoint)
    is_same = (
        tracker.digest == checkpoint.digest
        and len(place.ahead) == len(checkpoint.ahead)
        and len(place.in_doubt) == len(checkpoint.in_doubt)
    )
    flag = changed_option(checkpoint, options) if known else None
    if tracker.made + sum(map(checksum_of, place.ahead + place.in_doubt)) != checkpoint.made:
        # With the same options, it is the file or the topic's schema that has changed.
        flag = flag or " or ".join(f for f in options if f not in checkpoint.options)
    if is_same or is_related or any(mark_of(record.origin) in known for record in place.near):
        if not (is_lenient or (is_same and not flag)):
            raise Changed(f"{flag} has changed" if is_same else "they have changed", checkpoint)
        return place
    if any(mark_of(record.origin) in known for record in records):
        raise Changed("they have moved", checkpoint, can_go_on=False)
    if flag:  # It may be the same file, read in another way.
        raise Changed(f"{flag} has changed", checkpoint, can_go_on=False)
    return None


def _look_ahead(records: Iterator[InputRecord], checkpoint: Checkpoint) -> Place:
    """Equal records go to one partition, so the earlier of them were sent first."""
    place = Place([], [], [])
    ahead, in_doubt = Counter(checkpoint.ahead), Counter(checkpoint.in_doubt)
    missing = len(checkpoint.ahead) + len(checkpoint.in_doubt)
    for record in islice(records, checkpoint.reach + _INSERTED_MAX if missing else 0):
        place.near.append(record)
        mark = mark_of(record.origin)
        for wanted, found in ((ahead, place.ahead), (in_doubt, place.in_doubt)):
            if wanted[mark]:
                wanted[mark] -= 1
                found.append(record)
                missing -= 1
                break
        if not missing:
            break
    return place
