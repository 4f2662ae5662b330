import itertools
import random

import pytest

from cursor.groups import assignors
from cursor.groups.assignors import ASSIGNORS, Claim, Part, Shape, by_range, uniformly


def shapes_of(**partitions):
    return {name: Shape(name, name.upper(), count) for name, count in partitions.items()}


def draw(choose, alike):
    shapes = shapes_of(**{f"t{n}": choose.randint(1, 12) for n in range(choose.randint(1, 6))})
    names, count = [*shapes, "missing"], choose.randint(1, 8)
    wants = [
        frozenset(names if alike else choose.sample(names, choose.randint(0, len(names))))
        for _ in range(count)
    ]
    before = [set() for _ in wants]
    for name, number in itertools.product(names, range(14)):
        if choose.random() < 0.7:
            life = name.upper() if choose.random() < 0.9 else "deleted"
            before[min(choose.randrange(count), choose.randrange(count))].add(
                Part(name, life, number)
            )
    return [Claim(*each) for each in zip(wants, before, strict=True)], shapes


def check_complete(claims, shapes, shares):
    wanted = {name for claim in claims for name in claim.topics if name in shapes}
    every = [Part(name, name.upper(), n) for name in wanted for n in range(shapes[name].partitions)]
    assert sorted(itertools.chain(*shares)) == sorted(every)
    for claim, share in zip(claims, shares, strict=True):
        assert {part.topic for part in share} <= claim.topics


@pytest.mark.parametrize("name", ASSIGNORS)
def test_each_partition_goes_to_one_subscriber_and_then_stays(name):
    for seed in range(200):
        claims, shapes = draw(random.Random(seed), alike=False)
        shares = ASSIGNORS[name](claims, shapes)
        check_complete(claims, shapes, shares)
        again = [Claim(claim.topics, share) for claim, share in zip(claims, shares, strict=True)]
        assert ASSIGNORS[name](again, shapes) == shares


def test_uniform_leaves_no_move_that_would_help():
    for seed in range(200):
        claims, shapes = draw(random.Random(seed), alike=False)
        shares = zip(claims, uniformly(claims, shapes), strict=True)
        for (_, more), (claim, fewer) in itertools.permutations(shares, 2):
            if len(more) - len(fewer) > 1:
                assert not {part.topic for part in more} & claim.topics, seed


def test_uniform_moves_as_few_as_possible_among_alike_members():
    for seed in range(200):
        claims, shapes = draw(random.Random(seed), alike=True)
        shares = uniformly(claims, shapes)
        every = set().union(*shares)
        each, extra = divmod(len(every), len(claims))
        had = sorted((len(claim.previous & every) for claim in claims), reverse=True)
        most = sum(min(count, each + (rank < extra)) for rank, count in enumerate(had))
        kept = sum(len(c.previous & share) for c, share in zip(claims, shares, strict=True))
        assert (kept, max(map(len, shares)) - min(map(len, shares))) == (most, bool(extra)), seed


def test_uniform_is_still_complete_when_its_steps_run_out(monkeypatch):
    monkeypatch.setattr(assignors, "BALANCING_STEPS_MAX", 5)
    shapes, topics = shapes_of(a=100), frozenset("a")
    claims = [Claim(topics, {Part("a", "A", n) for n in range(100)}), Claim(topics, ())]
    shares = uniformly(claims, shapes)
    check_complete(claims, shapes, shares)
    assert 0 < len(shares[1]) < 50


def test_range_cuts_alike_topics_alike():
    shares = by_range([Claim(frozenset("ab"), ())] * 3, shapes_of(a=5, b=5))
    for topic in "ab":
        cut = [sorted(p.number for p in share if p.topic == topic) for share in shares]
        assert cut == [[0, 1], [2, 3], [4]]
