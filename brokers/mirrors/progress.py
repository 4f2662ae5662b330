"""How far a mirror's partitions are, which their owners know."""

from collections.abc import Mapping, Sequence

from brokers.mirrors.parts import Parts
from metadata.jobs.mirrors import Mirror
from tierlog.api.mirrors import MirroredPartition
from tierlog.runtime.rpc import Method

PROGRESS = Method("mirror.progress", str, list[MirroredPartition])
PROBLEMS_MAX = 20
_ASK_SECONDS = 2.0


async def gather_progress(parts: Parts, mirror: Mirror) -> list[MirroredPartition]:
    """Of every partition. One that no broker has just now comes without offsets."""
    replies, _ = await parts.calls.ask_all(PROGRESS, mirror.id, _ASK_SECONDS)
    # An owner that does not know yet that it was deposed is the one behind.
    ranked = sorted((each for reply in replies for each in reply), key=lambda p: p.end_offset or 0)
    known = {(each.topic, each.partition): each for each in ranked}
    return [
        known.get((topic.name, n)) or MirroredPartition(topic=topic.name, partition=n)
        for topic in sorted(parts.topics_of(mirror), key=lambda topic: topic.name)
        for n in range(topic.partitions)
    ]


def partition_problems(progress: Sequence[MirroredPartition]) -> list[str]:
    """Those with one cause are told once, and stops come first."""
    alike: dict[tuple[bool, str], list[MirroredPartition]] = {}
    for each in progress:
        if each.problem:
            alike.setdefault((not each.stopped, each.problem), []).append(each)
    return [_tell(alike[cause]) for cause in sorted(alike)]


def topic_problems(problems: Mapping[str, str]) -> list[str]:
    alike: dict[str, list[str]] = {}
    for name, problem in sorted(problems.items()):
        alike.setdefault(problem, []).append(name)
    return [f"topic {names[0]!r}{_others(names)}: {problem}" for problem, names in alike.items()]


def shortened(problems: Sequence[str]) -> tuple[str, ...]:
    more = len(problems := list(dict.fromkeys(problems))) - PROBLEMS_MAX
    return (*problems[:PROBLEMS_MAX], *([f"and {more} more problems"] if more > 0 else ()))


def _tell(alike: Sequence[MirroredPartition]) -> str:
    first = alike[0]
    state = _others(alike) + " stopped" * first.stopped
    return f"partition {first.partition} of {first.topic!r}{state}: {first.problem}"


def _others(alike: Sequence[object]) -> str:
    return f" and {len(alike) - 1} more" if len(alike) > 1 else ""
