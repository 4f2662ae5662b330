"""Whether a producer's batch may come next, also when the partition may have forgotten it.

Such a producer's batch may be the retry of one that is stored. It is taken only if that cannot be:

1. Its timestamps are so recent that a first try would still be remembered.
2. Or its producer was refused a moment ago, has heard so, and starts over at sequence 0. That is
   how Kafka's clients go on, once they have judged for themselves whether the batch is in doubt.
   A higher epoch shows that it has heard, and so does the connection on which it was told.
"""

from typing import NamedTuple

from brokers.log.errors import UnknownProducer
from brokers.log.producers import PRODUCERS_MAX, Producers
from brokers.log.receipts import REMEMBERED_SECONDS, Receipts
from tierlog.records.batch import Batch
from tierlog.runtime import Clock

RECENT_SECONDS = REMEMBERED_SECONDS // 2
"""What was stored so recently is still remembered, even by a clock that is minutes off."""


class _Refusal(NamedTuple):
    epoch: int
    sequence: int
    connection: int
    at: float


class Sequences:
    def __init__(self, clock: Clock, accepted: Producers, saved: Receipts) -> None:
        self._clock = clock
        self._accepted = accepted
        self._saved = saved
        self._refused: dict[int, _Refusal] = {}

    def check(self, batch: Batch, connection: int, producer_floor: int) -> None:
        """Without a `connection`, the timestamps may be the broker's, and prove nothing."""
        accepted, header, who = self._accepted, batch.header, batch.header.producer_id
        standing, forgotten = (
            self._saved.standing(who),
            who <= self._saved.forgotten_through(accepted),
        )
        # The first try of a transaction's batch would have kept its producer from being forgotten.
        if forgotten and not (standing or who in accepted or header.transactional):
            self._check_new(batch, connection)
        accepted.check_next(header, standing, forgotten or who < producer_floor)

    def _check_new(self, batch: Batch, connection: int) -> None:
        header = batch.header
        who, epoch, sequence = header.producer_id, header.producer_epoch, header.base_sequence
        now, refused = self._clock.monotonic(), self._refused.get(who)
        if refused and now - refused.at >= RECENT_SECONDS:
            del self._refused[who]
            refused = None
        if refused and (sequence == 0 or refused.sequence == 0 or epoch > refused.epoch):
            # No batch may overtake the one with which the producer starts over.
            has_heard = epoch > refused.epoch or 0 < connection == refused.connection
            is_new = sequence == 0 and has_heard
        else:
            age_ms = self._clock.now_ms() - batch.max_timestamp_ms
            is_new = connection > 0 and abs(age_ms) < RECENT_SECONDS * 1000
        if is_new:
            return
        if refused is None or sequence == 0:
            self._refused[who] = _Refusal(epoch, sequence, connection, now)
        if len(self._refused) > PRODUCERS_MAX:
            del self._refused[next(iter(self._refused))]
        raise UnknownProducer(
            f"the partition has forgotten producers as old as {who}, and cannot tell this "
            "batch from a retry: go on with a new producer id"
        )
