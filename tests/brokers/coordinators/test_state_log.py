import asyncio

import pytest

from brokers.log.takeover import retire
from brokers.state import state_log
from brokers.transactions import service
from brokers.transactions.machine import Expired
from cursor.groups.members import Caller
from metadata.topics.partitions import load_partition
from tests.brokers.coordinators.bench import GROUP, WRITER
from tests.brokers.protocols.kafka.steering import Gate
from tests.cursor.groups.script import profile
from tests.harness.waiting import soon
from tierlog.errors import NotOwner, OutcomeUnknown, TierlogError, Unavailable
from tierlog.records.plain import Record, encode_batch


async def test_commits_write_nothing_to_the_metadata_store(bench, monkeypatch):
    await bench.commit(0)
    written, transact = [], bench.broker.store.transact

    async def recording(conditions, operations):
        written.extend(each.key for each in operations if "groups" in each.key)
        return await transact(conditions, operations)

    monkeypatch.setattr(bench.broker.store, "transact", recording)
    for offset in range(1, 101):
        await bench.commit(offset)
    assert written == []
    (await bench.groups()).log.partition.close("")
    assert await bench.committed() == 100
    assert written


async def test_concurrent_commits_share_writes(bench):
    partition = (await bench.groups()).log.partition
    before = partition.offsets.end
    await asyncio.gather(*(bench.commit(offset) for offset in range(200)))
    assert partition.offsets.end - before <= 2
    assert await bench.committed() == 199


@pytest.mark.parametrize("limit", ["SNAPSHOT_AFTER_BYTES", "SNAPSHOT_AFTER_MS"])
async def test_a_snapshot_replaces_the_earlier_segments(bench, monkeypatch, limit):
    await bench.commit(7, number=1)
    partition = (await bench.groups()).log.partition
    for offset in range(3):
        await bench.commit(offset, metadata="x" * 500)
        end = await partition.seal()
    monkeypatch.setattr(state_log, limit, 1000)

    async def trimmed():
        return (await load_partition(bench.broker.store, partition.id)).record.hot_offset >= end

    await soon(trimmed)
    partition.close("")
    assert (await bench.committed(0), await bench.committed(1)) == (2, 7)


async def test_a_change_that_was_not_written_is_forgotten_with_all_after_it(bench, monkeypatch):
    await bench.commit(1)
    shard = await bench.groups()

    def refuse_once(batch):
        monkeypatch.undo()
        raise Unavailable("no bookies")

    monkeypatch.setattr(shard.log.partition, "append", refuse_once)
    with pytest.raises(OutcomeUnknown, match="no bookies"):
        await shard.commit(GROUP, Caller(), bench.at(2))
    with pytest.raises(NotOwner):
        await shard.commit(GROUP, Caller(), bench.at(3))
    assert await bench.committed() == 1


async def test_a_load_that_failed_writes_nothing_behind_the_next_one(bench, monkeypatch):
    producer, abandoned = await bench.new_producer(), []

    async def fail_once(store, prefix, reader, log, apply):
        monkeypatch.undo()
        abandoned.append(log)
        raise Unavailable("the store is away")

    first = await bench.transactions()
    monkeypatch.setattr(service, "adopt_seed", fail_once)
    first.log.close("it is to be loaded again")
    second = await bench.transactions()
    [log] = abandoned
    assert log.partition is second.log.partition
    log.add(Expired(WRITER))
    with pytest.raises(OutcomeUnknown, match="the store is away"):
        await log.flush()
    second.log.partition.close("")
    assert (await (await bench.transactions()).describe(WRITER)).producer == producer


async def test_a_commit_is_neither_acknowledged_nor_shown_before_it_is_written(bench, monkeypatch):
    shard = await bench.groups()
    gate = Gate(monkeypatch, shard.log.partition, "append")
    commit = asyncio.create_task(bench.commit(1))
    await soon(lambda: gate.held)
    fetch = asyncio.create_task(bench.committed())
    done, _ = await asyncio.wait([commit, fetch], timeout=0.1)
    assert not done
    gate.open()
    assert await asyncio.gather(commit, fetch) == [None, 1]


async def test_a_fenced_coordinator_does_not_answer_from_memory(bench, monkeypatch):
    await bench.commit(1)
    shard = await bench.groups()
    partition = shard.log.partition
    # It has not heard of the takeover, and its lease still looks good.
    monkeypatch.setattr(bench.broker.owners, "record_changed", lambda *_: None)
    await retire(partition._context, partition.id)
    with pytest.raises((NotOwner, OutcomeUnknown)):
        await shard.fetch(GROUP)


async def test_members_that_wait_are_sent_away_when_the_log_moves(bench):
    shard = await bench.groups()
    await shard.join(GROUP, "", "consumer", profile(), invite=False)
    waiting = asyncio.create_task(shard.join(GROUP, "", "consumer", profile(), invite=False))
    await soon(lambda: len(shard.groups.find(GROUP).rebalancer.members) == 2)
    shard.log.partition.close("")
    with pytest.raises(NotOwner):
        await waiting


async def test_a_log_of_a_later_release_is_refused_and_not_taken_for_empty(bench):
    await bench.commit(1)
    partition = (await bench.groups()).log.partition
    await partition.append(encode_batch([Record(value=b'{"format":3}')]))
    partition.close("")

    async def refused():
        with pytest.raises(TierlogError) as raised:
            await bench.broker.groups.of(GROUP)
        return "format version 3" in str(raised.value)

    await soon(refused)
