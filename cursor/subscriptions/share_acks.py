"""The acknowledgements of a share group's member, and what each does to a subscription."""

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

from pyroaring import BitMap64

from cursor.groups.members import Now
from cursor.subscriptions.dispatch import Dispatcher
from cursor.subscriptions.errors import NotAcquired
from cursor.subscriptions.offset_sets import between
from tierlog.errors import Invalid


class Verdict(IntEnum):
    """With Kafka's numbers."""

    GAP = 0
    ACCEPT = 1
    RELEASE = 2
    REJECT = 3
    RENEW = 4


class AckBatch(NamedTuple):
    first_offset: int
    last_offset: int
    verdicts: Sequence[int]
    """One for all the offsets, or one for each."""


Judged = list[tuple[range, Verdict]]


def read_batches(batches: Sequence[AckBatch], renews: bool) -> Judged:
    judged: Judged = []
    end = 0
    for first, last, verdicts in batches:
        if not end <= first <= last < 2**63 - 1:
            raise Invalid("acknowledged offsets must rise from 0, and not overlap")
        end = last + 1
        if len(verdicts) not in (1, end - first):
            raise Invalid("a batch has one type of acknowledgement, or one for each offset")
        for number, same in groupby(verdicts):
            if not Verdict.GAP <= number <= (Verdict.RENEW if renews else Verdict.REJECT):
                raise Invalid(f"{number} is no type of acknowledgement for this request")
            count = end - first if len(verdicts) == 1 else len(list(same))
            judged.append((range(first, first + count), Verdict(number)))
            first += count
    return judged


def acknowledge(dispatcher: Dispatcher, member: str, judged: Judged, now: Now) -> None:
    """All or nothing. The member must hold each offset that the floor has not passed."""
    consumer = dispatcher.consumers.get(member)
    held = consumer.held if consumer else BitMap64()
    offsets: dict[Verdict, BitMap64] = defaultdict(BitMap64)
    for span, verdict in judged:
        floor = 0 if verdict is Verdict.RENEW else dispatcher.cursor.acks.floor
        if span.start < floor:  # Only a redriven message is held there.
            offsets[verdict] |= between(held, span.start, min(span.stop, floor))
        if (first := max(span.start, floor)) >= span.stop:
            continue
        if held.range_cardinality(first, span.stop) < span.stop - first:
            raise NotAcquired(
                f"the member does not hold all of the offsets {first} to {span.stop - 1}: a lock "
                "has run out, or the partition has changed its broker"
            )
        offsets[verdict].add_range(first, span.stop)
    dispatcher.ack(offsets[Verdict.ACCEPT] | offsets[Verdict.GAP])
    dispatcher.nack(member, offsets[Verdict.RELEASE], now)
    dispatcher.reject(member, offsets[Verdict.REJECT], now)
    dispatcher.renew(offsets[Verdict.RENEW], now)
