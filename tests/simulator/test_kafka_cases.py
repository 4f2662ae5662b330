"""Cases with Kafka clients that need a crash at one exact step, or days to pass."""

import asyncio
from dataclasses import replace

import pytest

from brokers.transactions.service import TransactionCoordinator
from metadata.topics.coordinator_logs import TRANSACTION_LOGS, log_of
from tests.brokers.protocols.kafka.wire import produce_request, produced
from tests.simulator.group_workload import Member
from tests.simulator.kafka_client import KafkaClient, Leader, serve_kafka
from tests.simulator.runner import require_success
from tests.simulator.time_passing import pass_time
from tests.simulator.transaction_workload import OUTPUTS, Writer
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.plain import Record, encode_batch

DAY_MS = 86_400_000
LEADER = Leader("events", 0)


def simulated(case, **broker_config):
    async def scenario(world):
        world.broker_config = replace(world.broker_config, **broker_config)
        world.broker_parts.append(serve_kafka)
        await world.start(offloaders=0)
        await case(world, await world.create_topic("events", 2))

    require_success(scenario, seed=1)


def batch_of(producer_id, sequence, size=1):
    return encode_batch(
        [Record(value=bytes(size))],
        producer_id=producer_id,
        producer_epoch=0,
        base_sequence=sequence,
    )


def test_a_producer_that_was_idle_until_it_was_forgotten_carries_on():
    async def case(world, topic):
        client = KafkaClient(world)
        await client.produce(LEADER, batch_of(1, 0))
        await pass_time(world, 8 * DAY_MS)
        await client.produce(LEADER, batch_of(2, 0))
        owner = world.owner(topic.partition(0))
        await owner.stop()
        for _ in range(2):
            assert (await client.produce(LEADER, batch_of(1, 1))).base_offset == 2

    simulated(case)


def test_a_clock_that_jumps_expires_no_offsets():
    async def case(world, topic):
        member = Member(world)
        await member.join()
        await member.commit(0, 5)
        await member.leave()
        for machine in world.machines:
            machine.clock.skew_ms = 30 * DAY_MS
        await asyncio.sleep(62)
        assert await Member(world).position(0) == 5

    simulated(case)


def test_offsets_expire_a_week_after_the_group_empties_and_stay_gone():
    async def case(world, topic):
        member, outsider = Member(world), Member(world)
        await member.join()
        await member.commit(0, 5)
        await member.leave()
        for days, position in [(6, 5), (2, 0)]:
            await pass_time(world, days * DAY_MS)
            await asyncio.sleep(62)
            assert await outsider.position(0) == position
        for machine in world.brokers:
            machine.kill()
            machine.start()
        assert await outsider.position(0) == 0

    simulated(case)


@pytest.mark.parametrize("commit", [True, False])
def test_the_coordinator_dies_between_the_decision_and_the_markers(monkeypatch, commit):
    send_marker = TransactionCoordinator._send_marker

    async def case(world, topic):
        log = TRANSACTION_LOGS.partition(log_of(DEFAULT_NAMESPACE, "w"))
        member, deaths = Member(world), []

        async def die_at_first(*args):
            if not deaths:
                deaths.append(world.owner(log))
                deaths[0].kill(power_loss=True)
            else:
                await send_marker(*args)

        monkeypatch.setattr(TransactionCoordinator, "_send_marker", die_at_first)
        writer = Writer(member.client, "w")
        await writer.start()
        for leader in OUTPUTS:
            await writer.write(leader, b"v")
        await writer.stage(member, 0, 5)
        ending = world.spawn(writer.end(commit))
        await world.until(lambda: deaths, "the decision")
        ending.cancel()

        reader = Member(world)
        for leader in OUTPUTS:
            assert len(await reader.client.read_all(leader)) == commit
        assert await reader.position(0) == (5 if commit else 0)

    simulated(case)


def test_while_bookies_stall_producers_wait_within_the_budget_and_consumers_go_on():
    producers, batches, size = 8, 5, 100_000

    async def case(world, topic):
        reader = KafkaClient(world)
        await reader.produce(LEADER, batch_of(100, 0))
        budget = world.owner(topic.partition(0)).server.budget
        for bookie in world.bookies:
            bookie.freeze()

        def flood(who):
            sent = [produce_request("events", batch_of(who, n, size).data) for n in range(batches)]
            return world.spawn(KafkaClient(world).send(LEADER, sent))

        floods = [flood(who) for who in range(producers)]
        await asyncio.sleep(1)
        # Each connection may bring one more batch, which counts as a request and as a write.
        assert budget.limit_bytes <= budget.used_bytes < budget.limit_bytes + producers * size * 2.1
        assert len((await reader.read_committed(LEADER, 0))[0]) == 1
        for bookie in world.bookies:
            bookie.thaw()
        replies = [reply for each in await asyncio.gather(*floods) for reply in each]
        offsets = sorted(produced(reply).base_offset for reply in replies)
        assert offsets == list(range(1, producers * batches + 1))

    simulated(case, memory_bytes=1 << 20)
