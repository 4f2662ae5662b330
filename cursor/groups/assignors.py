"""Which member should read which partition, when the coordinator decides."""

import heapq
from bisect import insort
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

BALANCING_STEPS_MAX = 300_000
"""Only a large group of many different subscriptions needs more. It is then left less even."""


class Shape(NamedTuple):
    """A topic, as far as an assignment depends on it."""

    name: str
    id: str
    partitions: int


class Part(NamedTuple):
    """A partition of one life of a topic."""

    topic: str
    topic_id: str
    number: int


class Claim(NamedTuple):
    topics: frozenset[str]
    previous: Collection[Part]


Assignor = Callable[[Sequence[Claim], Mapping[str, Shape]], list[set[Part]]]
"""Gives each partition of a claimed topic to one who claims it. The result is in claims' order."""


def by_range(claims: Sequence[Claim], shapes: Mapping[str, Shape]) -> list[set[Part]]:
    """Topics with the same readers and as many partitions are cut alike, as a join needs."""
    shares: list[set[Part]] = [set() for _ in claims]
    for name, readers in _readers(claims, shapes).items():
        shape, start = shapes[name], 0
        each, extra = divmod(shape.partitions, len(readers))
        for rank, reader in enumerate(readers[: shape.partitions]):
            end = start + each + (rank < extra)
            shares[reader].update(Part(name, shape.id, number) for number in range(start, end))
            start = end
    return shares


def uniformly(claims: Sequence[Claim], shapes: Mapping[str, Shape]) -> list[set[Part]]:
    """Evens out the number of partitions, and moves as few as that takes."""
    free = {name: set(range(shape.partitions)) for name, shape in shapes.items()}
    held: list[dict[str, list[int]]] = [{} for _ in claims]
    for claim, own in zip(claims, held, strict=True):
        for name, topic_id, number in sorted(claim.previous):
            if name in claim.topics and number in free.get(name, ()):  # noqa: SIM102
                if shapes[name].id == topic_id:
                    free[name].remove(number)
                    own.setdefault(name, []).append(number)
    loads = [sum(map(len, own.values())) for own in held]
    # Topics with few readers go first, since the others can fill in around them.
    for name, readers in sorted(_readers(claims, shapes).items(), key=lambda it: len(it[1])):
        lightest = sorted((loads[reader], reader) for reader in readers) if free[name] else []
        for number in sorted(free[name]):
            reader = lightest[0][1]
            held[reader].setdefault(name, []).append(number)
            loads[reader] += 1
            heapq.heapreplace(lightest, (loads[reader], reader))
    _balance(claims, held, loads)
    return [
        {Part(name, shapes[name].id, number) for name, numbers in own.items() for number in numbers}
        for own in held
    ]


ASSIGNORS: dict[str, Assignor] = {"uniform": uniformly, "range": by_range}
"""The first is the default."""


def _readers(claims: Sequence[Claim], shapes: Mapping[str, Shape]) -> dict[str, list[int]]:
    readers: dict[str, list[int]] = {name: [] for name in sorted(shapes)}
    for index, claim in enumerate(claims):
        for name in claim.topics & shapes.keys():
            readers[name].append(index)
    return {name: found for name, found in readers.items() if found}


def _balance(claims: Sequence[Claim], held: list[dict[str, list[int]]], loads: list[int]) -> None:
    """The busiest gives to the idlest who can take from it, until no move would help."""
    order = sorted(zip(loads, range(len(loads)), strict=True))
    steps = 0

    def find_taker(load: int, giver: int) -> tuple[int, str] | None:
        nonlocal steps
        for place, (other_load, other) in enumerate(order):
            if load - other_load < 2 or steps > BALANCING_STEPS_MAX:
                break
            for name in held[giver]:
                steps += 1
                if name in claims[other].topics:
                    return place, name
        return None

    moved = True
    while moved:
        moved, top = False, len(order) - 1
        while top > 0:
            load, giver = order[top]
            steps += 1
            if not (found := find_taker(load, giver)):
                top -= 1
                continue
            place, name = found
            del order[top]
            taker_load, taker = order.pop(place)
            held[taker].setdefault(name, []).append(held[giver][name].pop())
            if not held[giver][name]:
                del held[giver][name]
            insort(order, (load - 1, giver))
            insort(order, (taker_load + 1, taker))
            moved = True
