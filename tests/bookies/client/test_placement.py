from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest

from bookies.client.placement import NotEnoughBookies, can_improve, place, spares
from bookies.client.pool import SHUN_SECONDS, BookiePool
from metadata.cluster.nodes import BookieNode, BookieRecord, Nodes
from metadata.topics.partitions import Replica, Segment


class Pool(BookiePool):
    def __init__(self):
        self.now = 0
        clock = SimpleNamespace(monotonic=lambda: self.now)
        super().__init__(SimpleNamespace(random=Random(1), clock=clock), None, None, Nodes(None))

    def add(self, name, zone="", free_bytes=1 << 30, state="active", read_only=False, boot=1):
        known = {"id": name, "address": "", "zone": zone}
        self.nodes.bookies[name] = BookieRecord(**known, state=state)
        self.nodes.live_bookies[name] = BookieNode(
            **known, boot=boot, used_bytes=0, free_bytes=free_bytes, read_only=read_only
        )

    def choices(self, copies=3, ack_quorum=2):
        """How often each set of bookies is chosen, in 1,000 segments."""
        placed = (place(self, copies, ack_quorum) for _ in range(1000))
        return Counter("".join(sorted(replica.bookie for replica in each)) for each in placed)


@pytest.fixture
def pool():
    return Pool()


def test_zones_come_before_free_space(pool):
    for name, zone, free_bytes in zip("abcd", "1123", (1 << 40, 1 << 40, 1, 0), strict=True):
        pool.add(name, zone, free_bytes)
    assert set(pool.choices()) == {"acd", "bcd"}


def test_with_fewer_zones_than_copies_each_zone_gets_one(pool):
    for name, zone in zip("abcd", "1112", strict=True):
        pool.add(name, zone)
    assert set(pool.choices()) == {"abd", "acd", "bcd"}


def test_bookies_are_chosen_in_proportion_to_their_free_space(pool):
    for name, terabytes in zip("abc", (1, 3, 6), strict=True):
        pool.add(name, free_bytes=terabytes << 40)
    assert pool.choices(1, 1) == pytest.approx({"a": 100, "b": 300, "c": 600}, abs=45)


def test_a_draining_bookie_is_used_only_to_keep_up_the_copies(pool):
    for name in "abc":
        pool.add(name, state="draining" if name == "a" else "active")
    replicas = place(pool, 3, 2)
    segment = Segment(
        id="s", first_offset=0, ack_quorum=2, copies=3, replicas=replicas, opened_ms=0
    )
    assert (set(pool.choices()), can_improve(pool, segment)) == ({"abc"}, False)
    pool.add("d")
    assert (set(pool.choices()), can_improve(pool, segment)) == ({"bcd"}, True)


def test_a_bookie_that_failed_is_used_only_for_the_quorum_for_a_while(pool):
    for name in "abc":
        pool.add(name)
    pool.shun("a", 1)
    assert set(pool.choices()) == {"bc"}
    pool.shun("b", 1)
    assert set(pool.choices()) == {"ac", "bc"}
    pool.add("a", boot=2)
    assert set(place(pool, 3, 2)) == {Replica("a", 2), Replica("c", 1)}
    pool.now += SHUN_SECONDS
    assert set(pool.choices()) == {"abc"}


def test_full_and_lost_bookies_do_not_count(pool):
    pool.add("a")
    pool.add("b", read_only=True)
    pool.add("c", state="lost")
    with pytest.raises(NotEnoughBookies, match="needs 2 bookies, and 1 can take it"):
        place(pool, 3, 2)


def test_a_spare_from_an_unused_zone_comes_first(pool):
    for name, zone in zip("abcde", "12133", strict=True):
        pool.add(name, zone)
    pool.add("f", "4", state="draining")
    pool.shun("e", 1)
    assert spares(pool, ["a", "b"]) == ["d", "c", "e"]
