"""What clients leave behind in a broker, which runs in this process with a small budget."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from brokers.protocols.pulsar import connection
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
