import asyncio

import pytest
from confluent_kafka import Producer

from brokers.core import slow_reads
from brokers.core.slow_reads import RUNNING_MAX
from brokers.protocols.kafka.codes import Code
from tests.brokers.protocols.kafka.steering import Gate, create, evict, partition_of
from tests.brokers.protocols.kafka.wire import batch_of, connect, fetch_request, shares, values
from tests.harness.waiting import soon
from tests.tierlog.records.samples import their_records
from tierlog.errors import Unavailable
from tierlog.names import DEFAULT_NAMESPACE

BOTH = {("t", 0): 0, ("t", 1): 0}


async def test_every_version_gives_the_records_and_the_offsets(wire):
    await wire.produce("t", batch_of(b"a"))
    await wire.produce("t", batch_of(bytes(10_000)))
    for version in range(4, 12):
        [share] = shares(await wire.call(fetch_request({("t", 0): 0}), version))
        assert (share.error_code, share.high_watermark, share.last_stable_offset) == (0, 2, 2)
        assert values(share) == [b"a", bytes(10_000)]


async def test_a_long_poll_ends_when_a_record_comes(node, wire):
    partition = await partition_of(node, "t", 1)
    sent = wire.send(fetch_request(BOTH, max_wait_ms=2**31 - 1))
    await soon(lambda: partition.idle_seconds == 0)
    async with connect(node.kafka_address) as writer:
        await writer.produce("t", batch_of(b"v"), 1)
    assert [values(share) for share in shares(await wire.receive(sent))] == [[], [b"v"]]


async def test_a_long_poll_gathers_min_bytes(node, wire):
    batch = batch_of(b"v")
    await wire.produce("t", batch)
    sent = wire.send(fetch_request({("t", 0): 0}, min_bytes=3 * len(batch)))
    async with connect(node.kafka_address) as writer:
        await writer.produce("t", batch)
        await writer.produce("t", batch)
    [share] = shares(await wire.receive(sent))
    assert [record.offset for record in their_records(share.records)] == [0, 1, 2]
    assert share.high_watermark == 3


async def test_a_fetch_inside_a_batch_or_below_its_size_moves_on(node, wire):
    await wire.produce("t", batch_of(b"0", b"1", b"2"))
    await wire.produce("t", batch_of(b"3"))
    for _ in ("hot", "cold"):
        offset, got = 1, []
        while offset < 4:
            share = await wire.fetch("t", offset, max_bytes=1, partition_max_bytes=1)
            records = [record for record in their_records(share.records) if record.offset >= offset]
            got += [record.value for record in records]
            offset = records[-1].offset + 1
        assert got == [b"1", b"2", b"3"]
        await evict(node, "t")


async def test_only_the_first_batch_may_pass_max_bytes(wire):
    for number in (0, 1):
        await wire.produce("t", batch_of(bytes(1000)), number)
    for max_bytes in (1, 1500):
        first, second = shares(await wire.call(fetch_request(BOTH, max_bytes=max_bytes)))
        assert (len(values(first)), len(values(second)), second.high_watermark) == (1, 0, 1)


async def test_errors_are_per_partition_and_carry_no_offsets(wire):
    await wire.produce("t", batch_of(b"v"))
    for asked, code in [
        ({("t", 0): 2}, Code.OFFSET_OUT_OF_RANGE),
        ({("t", 0): -1}, Code.OFFSET_OUT_OF_RANGE),
        ({("t", 2): 0}, Code.UNKNOWN_TOPIC_OR_PARTITION),
        ({("missing", 0): 0}, Code.UNKNOWN_TOPIC_OR_PARTITION),
    ]:
        bad, idle = shares(await wire.call(fetch_request({**asked, ("t", 1): 0})))
        assert (bad.error_code, bad.high_watermark, idle.error_code) == (code, -1, Code.NONE)


async def test_sessions_are_declined(wire):
    assert (await wire.call(fetch_request({}, session_epoch=0, max_wait_ms=0))).session_id == 0
    response = await wire.call(fetch_request({}, session_id=5, session_epoch=1))
    assert response.error_code == Code.FETCH_SESSION_ID_NOT_FOUND


async def test_deleting_the_topic_ends_a_long_poll(node, wire):
    partition = await partition_of(node, "t")
    sent = wire.send(fetch_request({("t", 0): 0}))
    await soon(lambda: partition.idle_seconds == 0)
    await node.broker.topics.delete(DEFAULT_NAMESPACE, "t")
    [share] = shares(await wire.receive(sent))
    assert share.error_code in (Code.UNKNOWN_TOPIC_OR_PARTITION, Code.NOT_LEADER_OR_FOLLOWER)


async def test_a_slow_cold_read_delays_no_other_and_is_served_later(node, wire, monkeypatch):
    await wire.produce("t", batch_of(b"cold"))
    await wire.produce("t", batch_of(b"hot"), 1)
    await evict(node, "t")
    gate = Gate(monkeypatch, node.broker.cold, "read")
    for _ in range(3):
        cold, hot = shares(await wire.call(fetch_request(BOTH)))
        assert (cold.error_code, values(cold), values(hot)) == (Code.NONE, [], [b"hot"])
    gate.open()

    async def cold_values():
        return values(shares(await wire.call(fetch_request(BOTH, max_wait_ms=0, max_bytes=1)))[0])

    assert await soon(cold_values) == [b"cold"]
    assert gate.held == 1


async def test_a_slow_takeover_ends_a_fetch_at_its_wait(node, wire, monkeypatch):
    Gate(monkeypatch, node.broker.owners, "take")
    share = await wire.fetch("t", 0, max_wait_ms=50)
    assert (share.error_code, share.high_watermark, values(share)) == (Code.NONE, -1, [])


async def test_a_store_that_is_down_gives_a_code_that_clients_retry(node, wire, monkeypatch):
    await wire.produce("t", batch_of(b"v"))
    await evict(node, "t")

    async def refuse(*args):
        raise Unavailable("S3 is down")

    monkeypatch.setattr(node.broker.cold, "read", refuse)

    async def error_code():
        return (await wire.fetch("t", 0, max_wait_ms=50)).error_code

    assert await soon(error_code) == Code.NOT_LEADER_OR_FOLLOWER


async def test_more_idle_partitions_than_slow_reads_are_all_taken(node, wire):
    count = 2 * RUNNING_MAX + 1
    await create(node, "wide", count)
    await wire.produce("wide", batch_of(b"last"), count - 1)
    (await partition_of(node, "wide", count - 1)).close("")
    response = await wire.call(fetch_request({("wide", number): 0 for number in range(count)}))
    assert values(shares(response)[-1]) == [b"last"]


async def test_look_up_by_time_spans_both_tiers(node, wire, monkeypatch):
    for timestamp in (2, 4, 6, 8):
        await wire.produce("t", batch_of(b"v", timestamp=timestamp))
        if timestamp == 4:
            await evict(node, "t")
    downloads = Gate(monkeypatch, node.broker.cold.objects, "get_range")
    downloads.open()

    async def found(timestamp):
        result = await wire.offset_at("t", timestamp)
        return result.error_code, result.offset, result.timestamp

    assert await found(9) == (Code.NONE, -1, -1)
    assert downloads.held == 0
    assert await found(3) == (Code.NONE, 1, 4)
    assert downloads.held > 0
    assert await found(7) == (Code.NONE, 3, 8)
    assert await found(-2) == (Code.NONE, 0, -1)
    assert await found(-1) == (Code.NONE, 4, -1)
    assert await found(-3) == (Code.NONE, 3, 8)
    assert await found(-7) == (Code.UNSUPPORTED_VERSION, -1, -1)


async def read_ahead_of_the_second_record(node, wire):
    """Afterwards the connection holds it, from a bookie."""
    for value in (b"first", b"second"):
        await wire.produce("t", batch_of(value))
    await (await partition_of(node, "t")).hand_over()
    assert values(await wire.fetch("t", 0, partition_max_bytes=1)) == [b"first"]
    await soon(lambda: node.broker.budget.used_bytes == len(batch_of(b"second")))


async def test_the_next_read_is_ready_and_counted_before_it_is_asked_for(node, wire, monkeypatch):
    await read_ahead_of_the_second_record(node, wire)
    reads = Gate(monkeypatch, await partition_of(node, "t"), "read")
    assert values(await wire.fetch("t", 1)) == [b"second"]
    assert (reads.held, node.broker.budget.used_bytes) == (0, 0)


async def test_what_was_read_ahead_is_not_served_once_it_is_deleted(node, wire):
    await read_ahead_of_the_second_record(node, wire)
    await (await partition_of(node, "t")).trim(2)
    assert (await wire.fetch("t", 1)).error_code == Code.OFFSET_OUT_OF_RANGE


@pytest.mark.parametrize("why", ["a seek", "its age", "a shortage"])
async def test_what_nobody_asks_for_is_dropped(node, wire, monkeypatch, why):
    await read_ahead_of_the_second_record(node, wire)
    budget, others = node.broker.budget, node.broker.budget.for_read("public")
    await wire.call(fetch_request({("t", 1): 0}, max_wait_ms=0))
    assert budget.used_bytes == len(batch_of(b"second"))
    if why == "its age":
        monkeypatch.setattr(slow_reads, "_now", lambda: float("inf"))
    elif why == "a shortage":
        others.resize(budget.limit_bytes // 3)
    await wire.call(fetch_request({("t", 0): 2} if why == "a seek" else {}, max_wait_ms=0))
    assert budget.used_bytes == others.size_bytes


async def test_one_read_serves_several_fetches_and_counts_until_the_last(node, wire, monkeypatch):
    sent = [bytes([number]) * 1000 for number in range(5)]
    for value in sent:
        await wire.produce("t", batch_of(value))
    await (await partition_of(node, "t")).hand_over()
    budget, ahead_bytes = node.broker.budget, 4 * len(batch_of(sent[0]))
    assert values(await wire.fetch("t", 0, partition_max_bytes=1200)) == sent[:1]
    await soon(lambda: budget.used_bytes == ahead_bytes)
    reads = Gate(monkeypatch, await partition_of(node, "t"), "read")
    for offset in range(1, 5):
        assert budget.used_bytes == ahead_bytes
        assert values(await wire.fetch("t", offset, partition_max_bytes=1200)) == [sent[offset]]
    assert (reads.held, budget.used_bytes) == (0, 0)


async def test_the_rest_of_a_read_names_no_abort_that_lies_behind_it(node, wire):
    def write():
        producer = Producer({"bootstrap.servers": node.kafka_address, "transactional.id": "x"})
        producer.init_transactions(30)
        for end in (producer.abort_transaction, producer.commit_transaction):
            producer.begin_transaction()
            producer.produce("t", bytes(1000), partition=0)
            assert producer.flush(30) == 0
            end(30)

    await wire.produce("t", batch_of(bytes(1000)))
    await asyncio.to_thread(write)
    partition = await partition_of(node, "t")
    await soon(lambda: partition.offsets.stable == 5)
    await partition.hand_over()
    found = [
        await wire.fetch("t", offset, partition_max_bytes=1300, isolation_level=1)
        for offset in (0, 1, 3)
    ]
    assert [[each.first_offset for each in s.aborted_transactions] for s in found] == [[], [1], []]


async def test_readers_that_pause_get_no_further_ahead_and_stop_no_producer(node, wire):
    await read_ahead_of_the_second_record(node, wire)
    node.broker.budget.for_read("public").resize(node.broker.budget.limit_bytes // 2)
    for value in (b"a", b"b"):
        await wire.produce("t", batch_of(value), 1)
    await (await partition_of(node, "t", 1)).hand_over()
    async with connect(node.kafka_address) as other:
        for _ in range(2):
            found = shares(await other.call(fetch_request(BOTH, partition_max_bytes=1)))
            assert [values(share) for share in found] == [[b"first"], []]
