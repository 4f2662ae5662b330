"""Atomic appends in a whole cluster, on virtual time."""

import asyncio
import contextlib
from unittest.mock import patch

import pytest

from brokers.log.receipts import REMEMBERED_SECONDS
from brokers.state.frames import encode_frames
from brokers.transactions import appends
from brokers.transactions.appends import AppendKey, AppendReceipt, Appends
from brokers.transactions.machine import Phase, Target, Transactions
from brokers.transactions.seeds import TRANSACTION_SEEDS, seed_transactions
from brokers.transactions.service import TransactionCoordinator
from metadata.topics.coordinator_logs import TRANSACTION_LOGS
from tests.events.test_versions import Accounts
from tests.simulator.client import RETRIABLE
from tests.simulator.hot_mistakes import found_in_format_1
from tests.simulator.kafka_client import KafkaClient, Leader, serve_kafka
from tests.simulator.restore_workload import lose_etcd, restore, start_again
from tests.simulator.runner import require_success
from tests.simulator.script import Log, scripted
from tests.simulator.transfer_workload import KEYS, PARTITIONS, Teller, read_uncommitted
from tierlog import NO_EVENTS, Invalid, Unavailable
from tierlog.errors import NotOwner
from tierlog.records.plain import Record, encode_batch

ADA, ANN, BOB, _, CAT, _ = KEYS
"""The first two share a partition."""
LOG = TRANSACTION_LOGS.partition(0)


class Bank(Teller):
    @classmethod
    async def open(cls, world, brokers=2):
        world.broker_parts.append(serve_kafka)
        await world.start(brokers=brokers)
        return cls(world, await world.create_topic("accounts", PARTITIONS, {"key.index": "true"}))

    def prepare(self, value, **versions):
        events = ((globals()[name], value, version) for name, version in versions.items())
        return self.prepare_atomically(*events, logs=[LOG.number])

    def move(self, value, **versions):
        return self.insist(self.prepare(value, **versions))

    async def values(self, key):
        return [record.value for record in await self.of(key).history(key)]

    async def consumed(self, number, offset=0):
        """All that a consumer of uncommitted records gets now."""
        client, leader, values = KafkaClient(self.world), Leader("accounts", number), []
        while True:
            records, end = await read_uncommitted(client, leader, offset)
            values += (record.value for record in records)
            if end == offset:
                return values
            offset = end

    def send_and_forget(self, send):
        async def once():
            with contextlib.suppress(*RETRIABLE):
                await send()

        self.world.spawn(once())

    def offload(self, number):
        return Log(self.world, self.topic, number).offload()

    async def restart_brokers(self):
        for broker in self.world.brokers:
            broker.kill()
            broker.start()
        await self.world.until_up()


def story(tell):
    """Turn `async def tell(bank)` into a test."""

    async def scenario(world):
        await tell(await Bank.open(world))

    def test():
        require_success(scenario, 0)

    test.story = scenario
    return test


def late_markers(number, seconds):
    """For a cluster that starts within the block."""
    send = TransactionCoordinator._send_marker

    async def late(self, target, *marker):
        await asyncio.sleep(seconds if target.partition == number else 0)
        await send(self, target, *marker)

    return patch.object(TransactionCoordinator, "_send_marker", late)


@story
async def test_keys_of_one_partition_are_one_batch_and_need_no_coordinator(bank):
    send = bank.prepare(b"a", ADA=NO_EVENTS, ANN=NO_EVENTS)
    assert await bank.insist(send) == {ADA: 0, ANN: 1}
    assert await bank.move(b"b", ADA=0, ANN=0) == (ANN, 1)
    assert await bank.move(b"c", ANN=1, ADA=0) == {ANN: 2, ADA: 3}
    await bank.restart_brokers()
    assert await bank.insist(send) == {ADA: 0, ANN: 1}
    assert await bank.consumed(0) == [b"a", b"a", b"c", b"c"]
    assert bank.world.owner(LOG) is None


@story
async def test_a_conflict_in_any_partition_leaves_nothing_for_any_reader(bank):
    versions = await bank.move(b"a", ADA=NO_EVENTS, BOB=NO_EVENTS, CAT=NO_EVENTS)
    assert versions == {ADA: 0, BOB: 0, CAT: 0}
    for name in ("ADA", "BOB", "CAT"):
        wrong = {"ADA": 0, "BOB": 0, "CAT": 0, name: 7}
        assert await bank.move(b"refused", **wrong) == (globals()[name], 0)
    assert isinstance(await bank.move(b"b", ADA=0, BOB=0, CAT=0), dict)
    for change in (bank.offsets, bank.restart_brokers, lambda: bank.offload(0)):
        await bank.insist(change)
        for number, key in enumerate((ADA, BOB, CAT)):
            assert await bank.consumed(number) == await bank.values(key) == [b"a", b"b"]


@story
async def test_a_retry_gets_the_first_answer_for_its_time_though_the_keys_are_gone(bank):
    send = bank.prepare(b"a", ADA=NO_EVENTS, BOB=NO_EVENTS)
    assert await asyncio.gather(bank.insist(send), bank.insist(send)) == [{ADA: 0, BOB: 0}] * 2
    await bank.insist(lambda: bank.trim(1))
    await bank.restart_brokers()
    assert await bank.insist(send) == {ADA: 0, BOB: 0}
    owner = bank.world.owner(LOG)
    [shard] = owner.server.transactions.loaded()
    await owner.call(shard.log.compact(shard._snapshot))
    await bank.restart_brokers()
    with patch.object(appends, "REMEMBERED_SECONDS", 20):
        await asyncio.sleep(15)
        assert await bank.insist(send) == {ADA: 0, BOB: 0}
        await asyncio.sleep(30)
        assert await bank.insist(send) == (BOB, 0)


@scripted
async def test_who_has_seen_one_key_changed_finds_the_other_changed(world):
    with late_markers(1, 1.5):
        bank = await Bank.open(world)
        moving = world.spawn(bank.move(b"a", ADA=NO_EVENTS, BOB=NO_EVENTS))
        async with asyncio.timeout(60):
            while not await bank.values(ADA):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        assert not moving.done()
        assert await bank.consumed(1) == []
        late = world.spawn(bank.of(BOB).append_if(BOB, [b"late"], NO_EVENTS))
        assert await bank.values(BOB) == [b"a"]
        assert await late == (False, 0)
        assert await bank.consumed(1) == [b"a"]


@story
async def test_a_key_that_stays_undecided_does_not_keep_the_others_locked(bank):
    other = Accounts(bank.world, bank.topic, 1)
    await other.begin(7, (BOB, b"open"))
    bank.seconds = 30
    send = bank.prepare(b"a", ADA=NO_EVENTS, BOB=NO_EVENTS)
    with pytest.raises(Unavailable, match="nothing is stored"):
        for broker in bank.world.brokers:
            bank.broker = broker
            with contextlib.suppress(NotOwner):
                await send()
    assert (await bank.of(ADA).append_if(ADA, [b"b"], NO_EVENTS)).stored
    assert await bank.consumed(0) == [b"b"]
    assert await bank.consumed(1) == [b"open"]


@story
async def test_appends_that_want_the_same_keys_do_not_wait_for_each_other_in_a_circle(bank):
    versions = await bank.move(b"a", ADA=NO_EVENTS, BOB=NO_EVENTS, CAT=NO_EVENTS)
    assert set(versions.values()) == {0}
    began = bank.world.loop.now
    rivals = ({"ADA": 0, "BOB": 0}, {"BOB": 0, "CAT": 0}, {"CAT": 0, "ADA": 0})
    bank.broker = bank.world.owner(LOG)
    answers = await asyncio.gather(*(bank.prepare(b"b", **each)() for each in rivals))
    assert sum(isinstance(each, dict) for each in answers) == 1
    assert bank.world.loop.now - began < 1


@story
async def test_a_coordinator_that_dies_at_any_moment_leaves_all_or_nothing(bank):
    world, outcomes = bank.world, set()
    versions = await bank.move(b"first", ADA=NO_EVENTS, BOB=NO_EVENTS)
    for step in range(12):
        value, bank.broker = b"%d" % step, world.owner(LOG)
        send = bank.prepare(value, ADA=versions[ADA], BOB=versions[BOB])
        bank.send_and_forget(send)
        await asyncio.sleep(0.005 * step)
        (dead := bank.broker).kill()
        killed_at = world.loop.now
        found = [value in await bank.values(key) for key in (ADA, BOB)]
        assert world.loop.now - killed_at < appends.TIMEOUT_MS / 2000
        assert found[0] == found[1]
        outcomes.add(found[0])
        versions = await bank.insist(send)
        assert [(await bank.values(key)).count(value) for key in (ADA, BOB)] == [1, 1]
        dead.start()
        await world.until_up()
        await asyncio.sleep(3)
        await bank.insist(send)
    assert outcomes == {False, True}
    assert await bank.consumed(0) == await bank.values(ADA)


@pytest.mark.parametrize("seconds", [0.015, 0.03, 0.045, 1])
def test_a_restore_keeps_all_of_an_append_or_nothing(seconds):
    async def scenario(world):
        with late_markers(1, 5):
            bank = await Bank.open(world)
            await bank.move(b"first", ADA=NO_EVENTS, BOB=NO_EVENTS)
            await asyncio.sleep(6)
            bank.broker = world.owner(LOG)
            bank.send_and_forget(bank.prepare(b"second", ADA=0, BOB=0))
            await asyncio.sleep(seconds)
            await lose_etcd(world)
        await restore(world)
        await start_again(world)
        found = await bank.values(ADA)
        assert found == await bank.values(BOB) == await bank.consumed(0) == await bank.consumed(1)
        assert found == [b"first", b"second"] or (found == [b"first"] and seconds < 1)
        assert isinstance(await bank.move(b"third", ANN=NO_EVENTS, CAT=NO_EVENTS), dict)

    require_success(scenario, 0)


@story
async def test_a_restore_from_the_bucket_alone_takes_out_an_append_that_is_there_in_part(bank):
    await bank.move(b"whole", ADA=NO_EVENTS, BOB=NO_EVENTS)
    await bank.offload(1)
    await bank.move(b"half", ADA=0, BOB=0)
    await bank.offload(0)
    await lose_etcd(bank.world, survivors=[])
    await restore(bank.world, allow_missing=True)
    await start_again(bank.world)
    assert await bank.values(ADA) == await bank.values(BOB) == [b"whole"]


@scripted
async def test_an_atomic_append_waits_for_the_new_format(world):
    found_in_format_1(world)
    bank = await Bank.open(world)
    broker = world.brokers[0]
    with pytest.raises(Invalid, match="tierlog upgrade"):
        await broker.call(broker.server.transactions.atomic_appends.append(bank.topic, []))


KEY, TARGETS = AppendKey("a/b", "id/1"), [Target("a/b", "t", "id", n) for n in range(2)]


def replayed(changes):
    table = Appends(Transactions(changes.append), changes.append)
    for change in changes:
        (table if isinstance(change, AppendReceipt) else table.transactions).apply(change)
    table.resume(0)
    return table


def test_any_prefix_of_the_log_commits_exactly_if_it_has_the_receipt():
    table = replayed(changes := [])
    producer = table.begin(KEY, TARGETS, 16, 0)
    begun = len(changes)
    table.commit(AppendReceipt(KEY, producer, (3, 4), 0), 0)
    phases = []
    for count in range(begun, len(changes) + 1):
        table = replayed(changes[:count])
        phases.append((KEY in table.receipts, table.transactions.of_producer(16).phase))
    assert phases == [(False, Phase.ABORTING), *[(True, Phase.COMMITTING)] * 2]


def test_a_tenant_has_only_so_many_receipts_until_they_expire(monkeypatch):
    monkeypatch.setattr(appends, "APPEND_RECEIPTS_MAX", 1)
    table = replayed([])
    table.commit(AppendReceipt(KEY, table.begin(KEY, TARGETS, 16, 0), (3, 4), 0), 0)
    table.begin(AppendKey("other/b", "id/1"), TARGETS, 32, 0)
    table.expire(REMEMBERED_SECONDS * 1000)
    with pytest.raises(Unavailable, match="remembers 1 atomic appends"):
        table.begin(AppendKey("a/b", "id/2"), TARGETS, 48, 0)
    table.expire(REMEMBERED_SECONDS * 1000 + 1)
    assert table.begin(AppendKey("a/b", "id/2"), TARGETS, 48, 0).id == 48


@scripted
async def test_a_restore_finishes_the_commit_and_drops_its_receipt(world):
    table = replayed(changes := [])
    table.commit(AppendReceipt(KEY, table.begin(KEY, TARGETS, 16, 0), (3, 4), 0), 0)
    log = encode_batch(Record(value=frame) for frame in encode_frames(changes)).data
    assert await seed_transactions(world.etcd.store, [log], 0) == {(16, t) for t in TARGETS}
    [seed] = (await world.etcd.store.range(TRANSACTION_SEEDS)).items
    assert b"CompleteCommit" in seed.value and KEY.name.encode() not in seed.value
