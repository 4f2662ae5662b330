"""Byte rates on a clock that the test turns, and storage on a real bookie and offloader."""

import asyncio
import os

import pytest

from brokers.broker import Broker, BrokerConfig
from brokers.tenants import meter
from brokers.tenants.rates import DELAY_SECONDS_MAX, Rates
from metadata.tenancy.tenants import CONSUME_RATE, PRODUCE_RATE, STORAGE, Scope
from tests.brokers.tenants.steps import SHOP, alter, create, new_log
from tests.harness.waiting import soon
from tests.offloader.rig import becomes
from tierlog.api.errors import QuotaExceeded, Throttled


class TurnedClock:
    now = 0.0

    def monotonic(self):
        return self.now


@pytest.fixture(autouse=True)
def quick_meter(monkeypatch):
    monkeypatch.setattr(meter, "MEASURE_SECONDS", 0.05)


def limit(rates, name, **quotas):
    named = {f"{direction}.bytes.per.second": rate for direction, rate in quotas.items()}
    rates.follow(name, Scope(name=name, id=name, quotas=named))


def test_a_rate_allows_one_second_at_once_however_long_it_was_idle():
    rates = Rates(clock := TurnedClock())
    limit(rates, SHOP, produce=1000)
    clock.now = 100
    assert [rates.charge(SHOP, "produce", 1000) for _ in range(3)] == [0, 1, 2]
    assert rates.charge(SHOP, "consume", 10**9) == rates.charge("acme/other", "produce", 10**9) == 0
    clock.now += 1.5
    assert rates.check(SHOP, "produce") == 0.5


def test_a_tenants_rate_is_shared_by_its_namespaces():
    rates = Rates(TurnedClock())
    limit(rates, "acme", consume=1000)
    limit(rates, SHOP, consume=4000)
    assert (rates.charge(SHOP, "consume", 2000), rates.charge("acme/b", "consume", 1000)) == (1, 2)
    assert rates.per_second(SHOP, "consume") == 1000


def test_a_long_debt_is_refused_until_it_is_paid_or_the_quota_changes():
    rates = Rates(clock := TurnedClock())
    limit(rates, SHOP, produce=1000)
    assert rates.charge(SHOP, "produce", 61_000) == DELAY_SECONDS_MAX
    with pytest.raises(Throttled, match=r"namespace acme/shop is 60 s ahead of .*second=1000"):
        rates.check(SHOP, "produce")
    clock.now = 52
    assert rates.check(SHOP, "produce") == 8
    limit(rates, SHOP, produce=8000)
    assert rates.check(SHOP, "produce") == 1
    limit(rates, SHOP)
    assert rates.check(SHOP, "produce") == 0


@pytest.fixture
async def other_broker(rig):
    broker = Broker(rig.runtime, rig.store, rig.broker.cold, BrokerConfig(copies=1))
    await broker.start("127.0.0.1:2", "http://127.0.0.1:2")
    await becomes(lambda: len(rig.broker.nodes.brokers), 2)
    yield broker
    await rig.stop_node(broker)


async def test_what_one_broker_lets_through_is_owed_on_the_other(rig, other_broker):
    await create(rig, quotas={PRODUCE_RATE: 1024, CONSUME_RATE: 1024})
    await soon(lambda: other_broker.tenants.namespace_id(SHOP))
    rig.broker.tenants.produced(SHOP, 1 << 20)
    await soon(lambda: other_broker.tenants.produced(SHOP, 0))
    with pytest.raises(Throttled):
        await other_broker.tenants.admit_write(SHOP, 1)
    assert other_broker.tenants.consumed(SHOP, 0) == 0


async def test_writes_that_wait_for_a_rate_cannot_fill_the_brokers_memory(rig):
    await create(rig, quotas={PRODUCE_RATE: 1 << 30})
    tenants, share_bytes = rig.broker.tenants, rig.broker.budget.limit_bytes // 8
    tenants.produced(SHOP, 10 << 30)
    waiting = asyncio.ensure_future(tenants.admit_write(SHOP, share_bytes))
    await asyncio.sleep(0)
    with pytest.raises(Throttled, match="too many writes wait"):
        await tenants.admit_write(SHOP, 1)
    await tenants.admit_write("public/default", share_bytes)
    waiting.cancel()


async def test_a_consumer_that_is_held_up_keeps_beating(rig):
    await create(rig, quotas={CONSUME_RATE: 1024})
    beats = []

    async def beat():
        beats.append(None)

    rig.broker.tenants.consumed(SHOP, 10 << 10)
    held = asyncio.ensure_future(rig.broker.tenants.admit_read(SHOP, beat))
    await soon(lambda: len(beats) > 1)
    held.cancel()
    beats.clear()
    rig.broker.tenants.consumed(SHOP, 1 << 20)
    with pytest.raises(Throttled):
        await rig.broker.tenants.admit_read(SHOP, beat)
    assert beats


async def test_usage_counts_open_sealed_and_cold_bytes_on_every_broker(rig, other_broker):
    await rig.stop_offloaders()
    topic = await rig.broker.topics.create(SHOP, "orders", 16, {})
    neighbour = await new_log(rig, namespace="acme/shop2")
    await neighbour.append(os.urandom(500_000))
    logs = [type(neighbour)(rig, topic, number) for number in range(16)]
    await asyncio.gather(*(log.append(os.urandom(10_000)) for log in logs))
    assert rig.broker.owners.all_owned() and other_broker.owners.all_owned()

    opened = await other_broker.tenants.usage(SHOP)
    assert (opened.topics, opened.hot_bytes // 10_000, opened.cold_bytes) == (1, 16, 0)
    assert (await rig.broker.tenants.usage("acme")).hot_bytes // 10_000 == 66
    await asyncio.gather(*(log.seal() for log in logs))
    assert (await rig.broker.tenants.usage(SHOP)).hot_bytes == opened.hot_bytes

    await rig.start_offloader()
    await asyncio.gather(*(log.offload(evict=True) for log in logs))

    async def sizes():
        usage = await rig.broker.tenants.usage(SHOP)
        return usage.hot_bytes, usage.cold_bytes

    await becomes(sizes, (0, sum(file.size_bytes for log in logs for file in log.manifest.files)))


@pytest.mark.parametrize("limited", ["acme", SHOP])
async def test_full_storage_refuses_writes_until_room_is_made(rig, limited):
    await create(rig)
    await alter(rig, limited, quotas={STORAGE: 100_000})

    def refusal():
        try:
            rig.broker.tenants.check_write(SHOP)
        except QuotaExceeded as error:
            return str(error)
        return None

    log = await new_log(rig)
    await log.offload(os.urandom(150_000), evict=True)
    assert f"{limited} stores " in await soon(refusal)
    assert rig.broker.tenants.check_write("public/default") == 0
    await rig.broker.core.partitions.trim(log.topic, 0, 1)
    await becomes(refusal, None)

    await rig.stop_offloaders()
    await log.append(os.urandom(150_000))
    await soon(refusal)
    await alter(rig, limited, quotas={STORAGE: 200_000})
    assert refusal() is None
    await alter(rig, limited, quotas={STORAGE: 100_000})
    assert refusal()
    await rig.broker.topics.delete(SHOP, "orders")
    await becomes(refusal, None)
    await alter(rig, limited, quotas={})
    await becomes(lambda: rig.store.get(f"stored/{limited}"), None)
