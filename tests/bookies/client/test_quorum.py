"""The counting rules of writing and of recovery, over every case of up to five replicas."""

import itertools

import pytest

from bookies.client.recovery import can_choose, is_certain
from bookies.client.writer import Quorum
from bookies.protocol import Doubt, Prefix
from metadata.topics.partitions import Replica, Segment

SILENT = None


def segment_of(count, ack_quorum):
    replicas = tuple(Replica(str(number), 1) for number in range(count))
    return Segment(
        id="s", first_offset=0, ack_quorum=ack_quorum, copies=count, replicas=replicas, opened_ms=0
    )


def test_the_acknowledged_end_is_what_a_quorum_has_synced():
    quorum = Quorum(segment_of(3, 2))
    steps = [(0, 9), (1, 4), (2, 3), (1, 2), (2, 7)]
    ends = [(quorum.synced(*step), quorum.acknowledged_end) for step in steps]
    assert ends == [(False, 0), (True, 4), (False, 4), (False, 4), (True, 7)]
    quorum.failed[0] = quorum.failed[1] = True
    assert [replica.bookie for replica in quorum.holders()] == ["0", "2"]
    assert not quorum.reachable


@pytest.mark.parametrize(("count", "ack_quorum"), [(1, 1), (2, 2), (3, 2), (3, 3), (4, 3), (5, 3)])
def test_recovery_ends_as_soon_as_every_quorum_has_a_witness(count, ack_quorum):
    segment = segment_of(count, ack_quorum)
    for doubts in itertools.product([SILENT, *Doubt], repeat=count):
        answers = {
            str(number): Prefix(end_offset=0, boot=1, doubt=doubt)
            for number, doubt in enumerate(doubts)
            if doubt is not SILENT
        }
        quorums = list(itertools.combinations(doubts, ack_quorum))
        witnessed = all(Doubt.NONE in quorum for quorum in quorums)
        assert can_choose(segment, answers) == (witnessed or SILENT not in doubts), doubts
        assert is_certain(segment, answers) == all(set(q) != {Doubt.LOST} for q in quorums), doubts
