"""Opening a mirror's topics to other writers.

1. The mirror's record turns to `promoting`. From then on no broker begins to copy a partition.
2. Each partition's owner stops copying, and notes the end. If the source may have had more, it
   leaves a gap, so that no offset which a consumer has read there is given to another record.
3. The topics lose their mirror, and the record turns to `promoted`.

Steps 2 and 3 may be repeated, and any broker finishes them after a crash.
"""

import asyncio
from collections.abc import Mapping, Sequence
from types import NoneType
from typing import NamedTuple

from msgspec.structs import replace

from brokers.log.reading import Offsets
from brokers.mirrors.batches import gap
from brokers.mirrors.following import Following
from brokers.mirrors.parts import Parts
from brokers.mirrors.progress import gather_progress, partition_problems, topic_problems
from metadata.jobs.mirrors import Mirror, update_mirror
from metadata.store import list_records
from metadata.topics.mirror_tracks import Track, update_track
from metadata.topics.partitions import OFFSET_GAP
from metadata.topics.topic import Topic, topic_key
from tierlog.api.mirrors import MirroredPartition
from tierlog.errors import Unavailable
from tierlog.runtime.rpc import Method
from tierlog.runtime.tasks import each_of, gather

QUIET_SECONDS = 2.0
"""For so long the source must have taken no write."""
_SETTLE_SECONDS = 5.0
_CALL_SECONDS = 30.0


class Closing(NamedTuple):
    topic: Topic
    number: int
    in_doubt: bool


CLOSE = Method("mirror.close", Closing, int)
SHOWS_OPEN = Method("mirror.shows_open", tuple[str, str], NoneType)

Ends = dict[tuple[str, int], Offsets]


class _Look(NamedTuple):
    ends: Ends
    progress: list[MirroredPartition]
    problem: str


async def what_is_behind(parts: Parts, mirror: Mirror, following: Following) -> str:
    """Empty once the mirror has all of a source that is quiet, with its consumers' positions."""
    if (before := await _look(parts, mirror, following)).problem:
        return before.problem
    await asyncio.sleep(QUIET_SECONDS)
    after = await _look(parts, mirror, following)
    if written := [name for (name, n), at in after.ends.items() if at.end != _end(before, name, n)]:
        return f"the source still takes writes to {written[0]!r}"
    return after.problem or next(iter(await following.positions(after.progress)), "")


def _end(look: _Look, name: str, number: int) -> int | None:
    return look.ends[name, number].end if (name, number) in look.ends else None


def lacking(
    progress: Sequence[MirroredPartition], ends: Ends, problems: Mapping[str, str]
) -> list[MirroredPartition]:
    """Those that may lack records. A topic with neither `ends` nor `problems` is gone there."""
    own = {(each.topic, each.partition): each for each in progress}
    found = []
    for slot in sorted({*own, *ends, *((name, 0) for name in problems)}):
        each = own.get(slot) or MirroredPartition(topic=slot[0], partition=slot[1])
        each = replace(each, problem=each.problem or problems.get(slot[0], ""))
        each = replace(each, source_end_offset=ends[slot].end) if slot in ends else each
        if each.problem or each.current_ms is None or (slot in ends and each.lag != 0):
            found.append(each)
    return found


async def _look(parts: Parts, mirror: Mirror, following: Following) -> _Look:
    wanted = await following.topics(all_schemas=True)
    ends = await following.source.offsets(wanted.topics.values())
    progress = await gather_progress(parts, mirror)
    problems = [*topic_problems(wanted.problems), *partition_problems(progress)]
    problems += [
        f"a transaction is open in partition {number} of {name!r} at the source"
        for (name, number), at in ends.items()
        if at.stable < at.end
    ]
    if behind := lacking(progress, ends, wanted.problems):
        offsets = sum(each.lag or 0 for each in behind)
        problems.append(f"{len(behind)} of its partitions are behind, by {offsets} offsets")
    if following.erasures and following.erasures.under_way:
        problems.append(f"{following.erasures.under_way} of the source's erasures are under way")
    return _Look(ends, progress, next(iter(problems), ""))


async def finish(parts: Parts, mirror: Mirror) -> None:
    """Steps 2 and 3. It returns once every broker takes writes."""
    await open_topics(parts, mirror.namespace, mirror.name, mirror.in_doubt)
    await update_mirror(parts.context.store, mirror.name, lambda m: replace(m, state="promoted"))


async def open_topics(parts: Parts, namespace: str, name: str, in_doubt: bool) -> None:
    listed = await list_records(parts.context.store, topic_key(namespace, ""), Topic)
    topics = [topic for topic in listed if topic.mirror == name]

    async def close(closing: Closing) -> int:
        partition = closing.topic.partition(closing.number)
        return await parts.router.ask_owner(partition, CLOSE, closing, _CALL_SECONDS)

    async def open_topic(topic: Topic) -> None:
        def opened(old: Topic) -> Topic:
            if (old.id, old.partitions) != (topic.id, topic.partitions) and old.mirror:
                raise Unavailable(f"topic {topic.name!r} has just changed; try again")
            return old.promoted(promoted_ms)

        await parts.topics.update(namespace, topic.name, opened)

    closings = [Closing(topic, n, in_doubt) for topic in topics for n in range(topic.partitions)]
    # Later than every copy's arrival, whichever broker's clock is ahead.
    promoted_ms = max(await each_of(closings, close, gather), default=0) + 1
    await each_of(topics, open_topic, gather)
    await parts.calls.ask_all(SHOWS_OPEN, (namespace, name), _SETTLE_SECONDS)


async def close_partition(parts: Parts, closing: Closing) -> int:
    """Step 2, on the owner. Returns its time."""
    partition = await parts.owners.take(closing.topic, closing.number)
    partition.takes_copies = False
    await partition.revoke_permits()
    end_offset = partition.offsets.end

    def closed(old: Track | None) -> Track:
        track = old or Track(mirror=closing.topic.mirror)
        return replace(track, final_offset=end_offset) if track.final_offset is None else track

    final_offset = (await update_track(parts.context.store, partition.id, closed)).final_offset or 0
    if closing.in_doubt and partition.next_offset < final_offset + OFFSET_GAP:
        await partition.copy(gap(partition.next_offset, final_offset + OFFSET_GAP).batches)
        await partition.seal()  # Readers pass over a gap faster once it is offloaded.
    return parts.context.runtime.clock.now_ms()


async def shows_open(parts: Parts, mirror: tuple[str, str]) -> None:
    namespace, name = mirror
    await parts.topics.cache.until(
        lambda: not any(topic.mirror == name for topic in parts.topics.all(namespace)),
        _SETTLE_SECONDS,
    )
