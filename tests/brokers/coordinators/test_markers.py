"""The races between a transaction's batches, its decision and its markers."""

import asyncio

import pytest

from brokers.log.errors import StaleProducerEpoch
from brokers.transactions import calls
from brokers.transactions import shard as transaction_shard
from brokers.transactions.errors import InvalidTransactionState
from brokers.transactions.machine import Producer, Target
from cursor.groups.members import Caller
from metadata.tenancy.undeleting import undelete_topic
from tests.brokers.coordinators.bench import GROUP, batch_of
from tests.brokers.protocols.kafka.steering import Gate
from tests.harness.waiting import soon
from tierlog.errors import Unavailable
from tierlog.names import DEFAULT_NAMESPACE


@pytest.fixture
async def producer(bench, monkeypatch):
    """In a transaction that has written nothing yet."""
    monkeypatch.setattr(transaction_shard, "ENDING_WAIT_SECONDS", 0.05)
    producer = await bench.new_producer()
    await bench.begin(producer)
    return producer


class HeldAnswer:
    """Lets the first call of a method be answered, and holds the answer back on its way."""

    def __init__(self, monkeypatch, bench, held_method):
        self.arrived, self.released = asyncio.Event(), asyncio.Event()
        ask = bench.broker.router.ask_owner

        async def slow(partition, method, request, **options):
            reply = await ask(partition, method, request, **options)
            if method is held_method and not self.arrived.is_set():
                self.arrived.set()
                await self.released.wait()
            return reply

        monkeypatch.setattr(bench.broker.router, "ask_owner", slow)


async def send_marker(bench, producer, target, commit):
    here = bench.broker.membership.record
    await bench.broker.calls.ask(here, calls.MARK, calls.Marker(producer, target, commit))


async def test_pipelined_batches_keep_their_order_while_the_first_is_verified(bench, producer):
    partition = await bench.partition()
    sent = [
        bench.broker.transactions.append(partition, batch_of(producer, b"v", n)) for n in range(5)
    ]
    assert [each.offset for each in await asyncio.gather(*sent)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("what", ["batch", "offsets"])
async def test_a_write_that_its_marker_overtakes_is_refused(bench, producer, monkeypatch, what):
    """It must not stay open, and must not slip into the next transaction either."""
    answer = HeldAnswer(monkeypatch, bench, calls.VERIFY)
    late = asyncio.create_task(
        bench.write(producer, b"late")
        if what == "batch"
        else bench.broker.transactions.stage(GROUP, Caller(), producer, bench.at(5))
    )
    await answer.arrived.wait()
    await bench.end(producer, False)
    await bench.ended()
    with pytest.raises(InvalidTransactionState):
        await bench.broker.transactions.stage(GROUP, Caller(), producer, bench.at(5))
    await bench.begin(producer)
    answer.released.set()
    with pytest.raises(Unavailable, match="ended while its write was checked"):
        await late
    assert (await bench.partition()).open_transactions() == []
    assert (await (await bench.groups()).fetch(GROUP)).undecided == set()


@pytest.mark.parametrize("commit", [True, False])
async def test_a_late_marker_does_not_end_the_next_transaction(bench, producer, commit):
    await bench.end(producer, commit)
    await bench.ended()
    await bench.begin(producer)
    await bench.write(producer, b"next")
    await bench.broker.transactions.stage(GROUP, Caller(), producer, bench.at(5))
    for target in [bench.target(), Target(*GROUP)]:
        with pytest.raises(Unavailable, match="another transaction"):
            await send_marker(bench, producer, target, commit)
    await bench.end(producer, not commit)
    await bench.ended()
    assert (await bench.visible(), await bench.committed()) == (
        ([], None) if commit else ([b"next"], 5)
    )


async def test_a_late_verdict_does_not_end_the_next_transaction(bench, producer, monkeypatch):
    await bench.write(producer, b"first")
    gate = Gate(
        monkeypatch,
        bench.broker.router,
        "ask_owner",
        lambda _, method, __: method is calls.MARK,
    )
    await bench.end(producer, True)
    answer = HeldAnswer(monkeypatch, bench, calls.DECISION)
    sweep = asyncio.create_task(bench.broker.transactions.sweep())
    await answer.arrived.wait()
    gate.open()
    await bench.ended()
    await bench.begin(producer)
    await bench.write(producer, b"second", sequence=1)
    answer.released.set()
    await sweep
    await bench.end(producer, False)
    await bench.ended()
    assert await bench.visible() == [b"first"]


@pytest.mark.parametrize("commit", [True, False])
async def test_the_next_coordinator_finishes_what_was_decided(bench, producer, monkeypatch, commit):
    for number in (0, 1):
        await bench.write(producer, b"v", number=number)
    await bench.broker.transactions.stage(GROUP, Caller(), producer, bench.at(5))
    shard = await bench.transactions()
    gate = Gate(monkeypatch, shard, "_send_marker", lambda target, *_: target != bench.target(0))
    await bench.end(producer, commit)
    await soon(lambda: gate.held == 2)
    shard.log.partition.close("")
    # No client comes back.
    partition, groups = await bench.partition(1), await bench.groups()
    await soon(lambda: not partition.open_transactions())
    await soon(lambda: not groups.groups.find(GROUP).positions.stages)
    gate.open()
    await bench.ended()
    outcome = [await bench.visible(0), await bench.visible(1), await bench.committed()]
    assert outcome == ([[b"v"], [b"v"], 5] if commit else [[], [], None])


async def test_the_next_coordinator_times_out_what_was_left_open(bench):
    producer = await bench.new_producer(timeout_ms=2000)
    await bench.begin(producer)
    await bench.write(producer, b"v")
    (await bench.transactions()).log.partition.close("")
    partition = await bench.partition()
    await soon(lambda: not partition.open_transactions())
    assert await bench.visible() == []
    with pytest.raises(StaleProducerEpoch):
        await bench.write(producer, b"v", sequence=1)


async def test_the_sweep_aborts_what_no_coordinator_knows_and_spares_the_rest(bench, producer):
    partition = await bench.partition()
    await partition.append(batch_of(Producer(999_999, 0), b"orphan", 0))
    await bench.write(producer, b"v")
    await bench.broker.transactions.sweep()
    assert [each.producer_id for each in partition.open_transactions()] == [producer.id]
    await bench.end(producer, True)
    await bench.ended()
    assert await bench.visible() == [b"v"]


async def test_a_deleted_topic_neither_holds_up_a_transaction_nor_comes_back_with_it_open(
    bench, producer
):
    await bench.write(producer, b"v")
    await bench.broker.topics.delete(DEFAULT_NAMESPACE, "t")
    await bench.end(producer, False)
    await bench.ended()
    loaded = await undelete_topic(bench.broker.store, DEFAULT_NAMESPACE, "t")
    await bench.broker.topics.cache.reach(loaded.revision)
    partition = await bench.partition()
    assert partition.open_transactions()
    await bench.broker.transactions.sweep()
    assert (partition.open_transactions(), await bench.visible()) == ([], [])
