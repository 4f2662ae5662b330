"""Fetching where offsets hold no record. tests/clients/test_log_shapes.py has the real clients."""

import asyncio

import pytest

from brokers.core import long_poll
from brokers.log.salvage import GAP_OFFSETS, with_gap_at_end
from tests.brokers.protocols.kafka.steering import evict, partition_of
from tests.brokers.protocols.kafka.wire import batch_of, connect
from tests.harness.waiting import soon
from tests.tierlog.records.samples import their_records
from tierlog.records.batch import split


async def add_markers(node, count):
    partition = await partition_of(node, "t")
    for _ in range(count):
        await partition.append_marker(7, 0, True)


async def add_evicted_markers(node):
    await add_markers(node, 3)
    await evict(node, "t")
    return 3


async def add_salvaged_offsets(node):
    partition = await partition_of(node, "t")
    await node.broker.owners.hand_over(partition)
    await partition.owned_record.update(lambda record: with_gap_at_end(record, "0" * 32, 1))
    return GAP_OFFSETS


@pytest.fixture(params=[add_evicted_markers, add_salvaged_offsets])
async def gap(request, node, wire):
    """The offsets that follow one record, which are also the last."""
    await wire.produce("t", batch_of(b"first"))
    return range(1, 1 + await request.param(node))


def headers(share):
    return [header for header, _ in split(share.records)]


def offsets(share):
    return [record.offset for record in their_records(share.records)]


async def test_a_fetch_in_a_gap_gets_the_next_record_and_no_empty_batch(node, wire, gap):
    await wire.produce("t", batch_of(b"next"))
    for _ in ("hot", "cold"):
        for offset in (gap[0], gap[1], gap[-1]):
            share = await wire.fetch("t", offset, max_bytes=1, partition_max_bytes=1)
            assert [header.record_count for header in headers(share)] == [1]
            assert offsets(share) == [gap.stop]
        await evict(node, "t")


async def test_a_fetch_that_never_waits_gets_past_a_gap(wire, gap):
    await wire.produce("t", batch_of(b"next"))

    async def poll():
        return (await wire.fetch("t", gap[0], max_wait_ms=0)).records

    assert [record.offset for record in their_records(await soon(poll))] == [gap.stop]


async def test_a_gap_between_two_rows_of_a_file_is_passed(node, wire):
    await wire.produce("t", batch_of(bytes(200_000)))
    await add_markers(node, 3)
    await wire.produce("t", batch_of(bytes(200_000)))
    await evict(node, "t")
    assert offsets(await wire.fetch("t", 1, max_bytes=1, partition_max_bytes=1)) == [4]


async def test_a_gap_at_the_end_is_crossed_after_a_wait(wire, gap, monkeypatch):
    monkeypatch.setattr(long_poll, "GAP_WAIT_SECONDS_MAX", 0.2)
    loop = asyncio.get_running_loop()
    began = loop.time()
    share = await wire.fetch("t", gap[0])
    assert loop.time() - began >= 0.19
    first, last = headers(share)[0], headers(share)[-1]
    assert len(headers(share)) <= 2
    assert (first.control, offsets(share)) == (True, [0])
    assert last.base_offset + last.span == share.high_watermark == gap.stop


async def test_a_log_that_is_all_gap_is_crossed(node, wire, monkeypatch):
    monkeypatch.setattr(long_poll, "GAP_WAIT_SECONDS_MAX", 0)
    end = await add_evicted_markers(node)
    [header] = headers(await wire.fetch("t", 0))
    assert (header.record_count, header.base_offset + header.span) == (0, end)


async def test_a_record_ends_the_wait_at_a_gap(node, wire, gap, monkeypatch):
    monkeypatch.setattr(long_poll, "GAP_WAIT_SECONDS_MAX", 30)
    partition = await partition_of(node, "t")
    fetching = asyncio.create_task(wire.fetch("t", gap[0]))
    await soon(lambda: partition.idle_seconds == 0)
    async with connect(node.kafka_address) as writer:
        await writer.produce("t", batch_of(b"next"))
    assert offsets(await fetching) == [gap.stop]
