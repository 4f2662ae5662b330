"""Transactions that last for hours, and what a restore makes of them and of their producers."""

import asyncio
from dataclasses import replace

import pytest

from brokers.transactions.machine import TransactionKey
from metadata.cluster.transaction_timeouts import LONGEST_TIMEOUT_KEY, note_timeout
from metadata.topics.coordinator_logs import TRANSACTION_LOGS, log_of
from offloader.backup.restore.transactions import Judgement, Notes
from tests.simulator.kafka_client import KafkaClient, Refused, serve_kafka
from tests.simulator.script import Log, scripted
from tests.simulator.test_restore import (
    commit_to,
    in_transaction,
    named_log,
    outcome,
    restored_from,
)
from tests.simulator.test_salvage import Transactions
from tests.simulator.time_passing import pass_time
from tests.simulator.transaction_workload import OUTPUTS, Writer
from tierlog.cold.transactions import Span
from tierlog.names import DEFAULT_NAMESPACE, PartitionId
from tierlog.records.entry import Decision

HOUR_MS = 3600_000


@scripted
async def test_the_highest_time_out_is_a_setting_and_a_restore_keeps_its_note(world):
    world.broker_config = replace(world.broker_config, transaction_timeout_seconds_max=5 * 3600)
    world.broker_parts.append(serve_kafka)
    await named_log(world, partitions=2)
    writer = Writer(KafkaClient(world), "a")
    with pytest.raises(Refused, match="INVALID_TRANSACTION_TIMEOUT"):
        await writer.start(5 * HOUR_MS + 1)
    await writer.start()
    assert await world.etcd.store.get(LONGEST_TIMEOUT_KEY) is None
    await writer.start(5 * HOUR_MS)
    assert await note_timeout(world.etcd.store, 1) == 5 * HOUR_MS

    await restored_from(world)

    await writer.write(OUTPUTS[0], b"v")
    assert await note_timeout(world.etcd.store, 1) == 5 * HOUR_MS


async def commit_after_hours(world):
    """Its first rows are sealed long before its end, and get a file of their own."""
    log = await named_log(world, partitions=2, retention_ms=20 * HOUR_MS, local_retention_ms=0)
    await note_timeout(world.etcd.store, 5 * HOUR_MS)
    both = first, second = Transactions(log), Transactions(Log(world, log.topic, 1))
    await first.write(0, b"long")
    await log.seal()
    await pass_time(world, 4 * HOUR_MS)
    await second.write(0, b"long")
    decision = Decision(world.brokers[0].clock.now_ms(), 2)
    for writer in both:
        await writer.end(0, commit=True, decision=decision)
    return both


@scripted
async def test_the_notes_on_a_long_transaction_last_until_it_is_whole(world):
    first, second = await commit_after_hours(world)
    await first.log.offload()
    await asyncio.sleep(30)
    await commit_to([first], b"later", producer=1)
    await first.log.offload()

    await restored_from(world, [])

    assert (await first.visible(), await second.visible()) == ([b"later"], [])


def test_a_restore_doubts_as_far_back_as_the_longest_time_out():
    """The rows' marker and the position's transaction are not in the bucket."""
    began_ms, complete_ms = HOUR_MS, 5 * HOUR_MS
    notes = {PartitionId("t", 0): Notes({Span(7, 0, 1, began_ms)}, set(), [])}
    for overtime_ms in (0, 4 * HOUR_MS):
        judgement = Judgement(notes, complete_ms, 0, False, overtime_ms)
        assert bool(judgement.broken) == bool(overtime_ms) != judgement.is_whole(8, began_ms)


@scripted
async def test_a_producer_starts_again_though_its_epochs_are_lost(world):
    """The partitions remember them, and would refuse every lower one."""
    world.broker_parts.append(serve_kafka)
    await named_log(world, partitions=2)
    await (await in_transaction(world, "a", 0, b"before")).end(commit=True)
    key = TransactionKey(DEFAULT_NAMESPACE, "a")
    owner = world.owner(TRANSACTION_LOGS.partition(log_of(*key)))
    producer = (
        (await owner.call(owner.server.transactions.of(key))).transactions.by_key[key].producer
    )
    ahead = Transactions(
        Log(world, world.brokers[0].server.topics.get(DEFAULT_NAMESPACE, "events"))
    )
    await ahead.end(producer.id, commit=False, epoch=producer.epoch + 50)

    await restored_from(world)

    await (await in_transaction(world, "a", 0, b"after", 2)).end(commit=True)
    assert await outcome(world) == ([[b"before", b"after"]] * 2, [2, 0])
