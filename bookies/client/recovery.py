"""Recovery of an open segment whose writer is gone: fence it, choose its end, and secure that."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from bookies import protocol
from bookies.client.copying import copy_segment
from bookies.client.placement import NotEnoughBookies, spares
from bookies.client.pool import BookiePool
from bookies.protocol import Doubt, OwnerRequest, Prefix, SegmentRef
from metadata.topics.partitions import Replica, Segment
from tierlog.errors import Corrupt, TierlogError, Unavailable
from tierlog.names import PartitionId

STALE_SECONDS = 0.05
"""Once the end can be chosen, how long to wait for the other replicas, to keep them listed."""
SPARE_COPY_BYTES_MAX = 4 << 20
"""Beyond the quorum, a replica that lacks more than this is left to repair."""


class NeedsOperator(Corrupt):
    code = "needs_operator"


class Recovered(NamedTuple):
    segment: Segment
    """Closed, with the replicas that hold all of it. It may be empty."""
    checkpoint_offset: int | None
    certain: bool
    """False if acknowledged entries may have followed. Only a salvage ends like that."""


def can_choose(segment: Segment, answers: Mapping[str, Prefix]) -> bool:
    """Enough sure answers meet every quorum, so one of them holds each acknowledged entry."""
    sure = sum(answer.doubt == Doubt.NONE for answer in answers.values())
    count = len(segment.replicas)
    return sure >= count - segment.ack_quorum + 1 or len(answers) == count


def is_certain(segment: Segment, answers: Mapping[str, Prefix]) -> bool:
    return sum(answer.doubt == Doubt.LOST for answer in answers.values()) < segment.ack_quorum


async def recover(
    pool: BookiePool, partition: PartitionId, segment: Segment, epoch: int, salvage: bool = False
) -> Recovered:
    """The caller has raised the epoch. After an error it starts again, with a new fence."""
    answers = await fence(pool, partition, segment, epoch)
    certain = is_certain(segment, answers)
    if not certain and not salvage:
        raise NeedsOperator(
            f"partition {partition} may have lost acknowledged records: too many bookies of its "
            "open segment are lost or damaged. `tierlog topic salvage` accepts the loss"
        )
    longest = max(answers.values(), key=lambda answer: answer.end_offset)
    present = {at: answer for at, answer in answers.items() if not pool.is_lost(at)}
    closed = replace(
        segment,
        end_offset=longest.end_offset,
        size_bytes=longest.size_bytes,
        has_aborts=longest.has_aborts,
        sealed_ms=pool.runtime.clock.earliest_ms(),
        replicas=tuple(replica for replica in segment.replicas if replica.bookie in present),
    )
    if longest.end_offset > segment.first_offset:
        closed = replace(closed, replicas=await _write_back(pool, partition, closed, present))
    return Recovered(closed, longest.checkpoint_offset, certain)


async def fence(
    pool: BookiePool, partition: PartitionId, segment: Segment, epoch: int
) -> dict[str, Prefix]:
    """Once this returns, no earlier epoch reaches a quorum in the segment."""
    ref = SegmentRef.of(partition, segment)
    answers: dict[str, Prefix] = {}
    silent: dict[str, TierlogError] = {}

    async def ask(replica: Replica) -> None:
        try:
            claim = OwnerRequest(replica.bookie, ref, replica.boot, epoch)
            answers[replica.bookie] = await pool.call(protocol.FENCE, claim)
        except TierlogError as error:
            if pool.is_lost(replica.bookie):
                nothing = Prefix(end_offset=segment.first_offset, boot=0, doubt=Doubt.LOST)
                answers[replica.bookie] = nothing
            else:
                silent[replica.bookie] = error

    asking = [pool.tasks.spawn(ask(replica)) for replica in segment.replicas]
    for answered in asyncio.as_completed(asking):
        await answered
        if can_choose(segment, answers):
            await asyncio.wait(asking, timeout=STALE_SECONDS)
            return dict(answers)
    reasons = "; ".join(f"bookie {bookie}: {why}" for bookie, why in silent.items())
    raise Unavailable(f"recovery of partition {partition} waits for {reasons}")


async def _write_back(
    pool: BookiePool, partition: PartitionId, closed: Segment, answers: Mapping[str, Prefix]
) -> tuple[Replica, ...]:
    """The end may lie past what was acknowledged. Readers will see that part, so a quorum must
    hold it first."""
    holders: list[Replica] = []
    fullest_first = sorted(answers, key=lambda bookie: -answers[bookie].end_offset)
    for bookie in [*fullest_first, *spares(pool, fullest_first)]:
        known = answers.get(bookie)
        cheap = known and closed.size_bytes - known.size_bytes <= SPARE_COPY_BYTES_MAX
        if len(holders) >= closed.ack_quorum and not cheap:
            break
        with contextlib.suppress(TierlogError):
            holders.append(await copy_segment(pool, partition, closed, bookie, known))
    if len(holders) < closed.ack_quorum:
        raise NotEnoughBookies(
            f"recovery of partition {partition} needs {closed.ack_quorum} copies of its last "
            f"segment, and could make {len(holders)}"
        )
    return tuple(holders)
