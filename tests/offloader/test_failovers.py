import asyncio

import pytest
from msgspec.structs import replace

from metadata.topics.partitions import PartitionRecord, Replica, Segment
from offloader.files.offload_schedule import SMALL_SEGMENT_BYTES
from offloader.scheduling import failovers
from offloader.scheduling.failovers import TAKEOVERS_MIN, WAIT_MS_MAX, Failovers
from tests.offloader.rig import becomes

NOW_MS = 10**12
SMALL = Segment(
    id="a",
    first_offset=0,
    end_offset=5,
    ack_quorum=1,
    copies=1,
    replicas=(Replica("bookie", 1),),
    opened_ms=0,
    sealed_ms=NOW_MS,
    size_bytes=100,
)


class Clock:
    seconds = 0

    def monotonic(self):
        return self.seconds

    def earliest_ms(self):
        return NOW_MS + 1000 * self.seconds


def is_put_off(*segments, takeovers=TAKEOVERS_MIN, seconds_later=0, offloaded_offset=0):
    watch = Failovers(clock := Clock())
    for _ in range(takeovers):
        watch.note_takeover()
    clock.seconds += seconds_later
    return watch.put_off_ms(PartitionRecord(segments=segments), offloaded_offset) is not None


def test_a_small_segment_waits_only_while_many_partitions_are_taken_over():
    assert is_put_off(SMALL)
    assert not is_put_off(SMALL, takeovers=TAKEOVERS_MIN - 1)
    assert not is_put_off(SMALL, seconds_later=2)
    assert not is_put_off(SMALL, offloaded_offset=5)


@pytest.mark.parametrize(
    "urgent",
    [{"size_bytes": SMALL_SEGMENT_BYTES}, {"copies": 2}, {"sealed_ms": NOW_MS - WAIT_MS_MAX}],
)
def test_a_segment_that_is_large_or_lacks_a_copy_or_has_waited_goes_ahead(urgent):
    assert not is_put_off(SMALL, replace(SMALL, first_offset=5, end_offset=9, **urgent))


async def test_an_offloader_gives_way_to_takeovers_unless_it_is_asked(rig, monkeypatch):
    monkeypatch.setattr(failovers, "TAKEOVERS_MIN", 1)
    monkeypatch.setattr(failovers, "_SPAN_MS", 60_000)
    await rig.pass_time(0)
    waiting = await rig.create(partitions=2)
    asked = waiting.partition(1)
    await asyncio.gather(waiting.append(b"a"), asked.append(b"a"))
    rig.broker.owners.close_all("")
    await waiting.append(b"b")
    await asked.offload(b"b")
    assert asked.rows("value") == [b"a", b"b"]
    assert (await waiting.record()).sealed_segments
    assert waiting.rows("value") == []

    monkeypatch.setattr(failovers, "_SPAN_MS", 0)
    await waiting.seal()
    await becomes(lambda: waiting.rows("value"), [b"a", b"b"])
