"""How entries share calls to a bookie."""

import asyncio
from types import SimpleNamespace

import pytest

from bookies.client.sender import CALL_BYTES_MAX, HELD_BYTES_MAX, Sender
from bookies.client.writer import SegmentWriter
from bookies.protocol import AppendOutcome
from metadata.topics.partitions import Replica, Segment
from tierlog.names import PartitionId
from tierlog.records.entry import build_entry


class Rig:
    """Two partitions on one bookie, whose calls are answered when the test says so."""

    def __init__(self):
        self.calls, self.ends = [], []
        sender = Sender(SimpleNamespace(send=self._called))
        replicas = (Replica("bookie", 1),)
        segment = Segment(
            id="s", first_offset=0, ack_quorum=1, copies=1, replicas=replicas, opened_ms=0
        )
        self.writers = [
            SegmentWriter(sender, PartitionId("t", number), segment, 1, self.ends.append, print)
            for number in range(2)
        ]

    def _called(self, method, request, payload, outcome):
        self.calls.append((len(payload), outcome))

    def send(self, offset, size_bytes=20, partition=0):
        batches = [(bytes(size_bytes), 1)]
        entry = build_entry(batches, first_offset=offset, arrival_ms=0, max_timestamp_ms=0)
        self.writers[partition].send(entry)

    def answer(self, number):
        count, reply = self.calls[number]
        reply.set_result([AppendOutcome.SYNCED] * count)

    async def counts(self):
        await asyncio.sleep(0)
        return [count for count, _ in self.calls]


@pytest.fixture
async def rig():
    """With one call out."""
    rig = Rig()
    rig.send(0)
    assert await rig.counts() == [1]
    return rig


async def test_small_entries_of_any_partition_share_the_next_call(rig):
    for offset, partition in [(1, 0), (0, 1), (2, 0)]:
        rig.send(offset, partition=partition)
        assert await rig.counts() == [1]
    rig.answer(0)
    assert (await rig.counts(), rig.ends) == ([1, 3], [1])
    rig.answer(1)
    assert (await rig.counts(), rig.ends) == ([1, 3], [1, 2, 1, 3])


async def test_large_entries_do_not_wait_and_a_call_has_a_limit(rig):
    rig.send(1, HELD_BYTES_MAX)
    assert await rig.counts() == [1, 1]
    for offset in range(2, 7):
        rig.send(offset, CALL_BYTES_MAX // 2)
    assert await rig.counts() == [1, 1, 2, 2, 1]


async def test_ending_a_segment_sends_what_was_held_back(rig):
    rig.send(1)
    rig.writers[0].stop()
    assert [count for count, _ in rig.calls] == [1, 1]
