"""What clients leave behind in a broker, which runs in this process with a small budget."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from brokers.core import company
from brokers.protocols.pulsar import chunks, connection
from brokers.protocols.pulsar.frames import command_frame
from brokers.protocols.pulsar.messages import Kind
from tests.brokers.protocols.pulsar.wire import EXCLUSIVE, Wire, entry_of, send_frame
from tests.harness.waiting import soon
from tierlog_cli.servers import wiring


@pytest.fixture
async def broker(tmp_path):
    async with wiring.standalone(tmp_path, pulsar_port=0, memory_bytes=128 << 20) as node:
        yield node.broker


def url_of(broker):
    return broker.core.cluster.this_broker.pulsar_url


def send_chunks(wire, numbers, count):
    for number in numbers:
        fields = {"uuid": b"u", "chunks": count, "chunk_id": number, "chunked_size": count << 20}
        wire.write(send_frame(1, 0, *entry_of([bytes(1 << 20)], False, **fields)))


async def test_chunked_messages_that_exceed_the_budget_together_take_turns(broker):
    def send(_):
        with Wire(url_of(broker)) as wire:
            wire.produce("t")
            send_chunks(wire, range(10), 10)
            return {wire.next_command().type for _ in range(10)}

    with ThreadPoolExecutor(8) as threads:
        sent = [asyncio.wrap_future(threads.submit(send, n)) for n in range(8)]
        assert await asyncio.gather(*sent) == [{Kind.SEND_RECEIPT}] * 8


async def test_a_silent_client_is_pinged_and_then_loses_all_that_it_held(broker, monkeypatch):
    monkeypatch.setattr(connection, "KEEP_ALIVE_SECONDS", 0.5)
    free_bytes = broker.budget.free_bytes

    def fall_silent():
        with Wire(url_of(broker)) as wire:
            wire.produce("t", name=b"only")
            wire.send([b"held"])
            wire.subscribe("t", EXCLUSIVE)
            send_chunks(wire, [0], 3)
            assert Kind.PING in [each.type for each in iter(wire.next_command, None)]
        with Wire(url_of(broker)) as wire:
            assert wire.produce("t", name=b"only").name == b"only"
            wire.subscribe("t", EXCLUSIVE)
            assert wire.receive(1)[0].value == b"held"

    await asyncio.to_thread(fall_silent)
    await soon(lambda: broker.budget.free_bytes == free_bytes)


async def test_room_for_a_closed_producers_chunks_is_given_back(broker):
    budget, url = broker.budget, url_of(broker)
    free_bytes = budget.free_bytes
    with await asyncio.to_thread(Wire, url) as old, await asyncio.to_thread(Wire, url) as new:
        name = (await asyncio.to_thread(old.produce, "t")).name
        with budget.for_read("") as crowd:
            crowd.add(budget.free_bytes - (8 << 20))
            with budget.for_read("") as overdraft:
                await overdraft.grow(4 << 20, finishing=True)
                await asyncio.to_thread(send_chunks, old, [0], 10)
                await soon(lambda: budget._waiters)
                await asyncio.to_thread(new.produce, "t", name=name, named_by_user=False, epoch=1)
        assert (await asyncio.to_thread(old.next_command)).type == Kind.CLOSE_PRODUCER
    await soon(lambda: budget.free_bytes == free_bytes)


async def test_many_readers_of_a_large_message_do_not_all_have_a_copy_at_once(broker, monkeypatch):
    fit, used = chunks.fit, []

    def note_and_fit(*args):
        used.append(broker.budget.used_bytes)
        return fit(*args)

    def read():
        with Wire(url_of(broker)) as wire:
            wire.produce("t")
            send_chunks(wire, range(15), 15)
            assert {wire.next_command().type for _ in range(15)} == {Kind.SEND_RECEIPT}
            for n in range(6):
                wire.subscribe("t", EXCLUSIVE, 0, durable=False, consumer_id=n)
            flows = (command_frame(Kind.FLOW, consumer_id=n, permits=9) for n in range(6))
            wire.write(*map(b"".join, flows))
            return sum(len(each.value) for each in wire.receive(6 * 4))

    monkeypatch.setattr(chunks, "fit", note_and_fit)
    assert await asyncio.to_thread(read) == 6 * 15 << 20
    assert max(used) <= broker.budget.limit_bytes + (16 << 20)


@pytest.mark.parametrize("order", [1, -1], ids=["records first", "cursors first"])
async def test_a_handover_keeps_acknowledgements_that_were_still_gathering(
    broker, monkeypatch, order
):
    monkeypatch.setattr(company, "SAVE_SECONDS", 600)

    def acknowledge(wire):
        wire.produce("t")
        wire.send([b"done"])
        wire.send([b"next"])
        wire.subscribe("t")
        wire.receive(2)
        wire.tell(Kind.ACK, consumer_id=1, ids=[{"ledger": 0, "entry": 0}])
        assert wire.stats().backlog == 1

    def attach_again(wire):
        wire.subscribe("t")
        return wire.receive(1)[0].value

    with await asyncio.to_thread(Wire, url_of(broker)) as wire:
        await asyncio.to_thread(acknowledge, wire)
        for partition in broker.owners.all_owned()[::order]:
            await broker.owners.hand_over(partition)
        assert await asyncio.to_thread(attach_again, wire) == b"next"
