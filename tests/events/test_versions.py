"""A key's version and history in a whole cluster, on virtual time."""

import asyncio
from functools import partial

import pytest

from brokers.log import producers, receipts
from metadata.jobs.requests import run_jobs
from metadata.topics.topic import update_topic, with_config
from tests.simulator.client import RETRIABLE
from tests.simulator.event_workload import KeyClient
from tests.simulator.runner import require_success
from tests.simulator.stores import EtcdClient
from tierlog import NO_EVENTS, OutcomeUnknown, Unavailable
from tierlog.records.plain import Record, encode_batch

KEY = b"acct-1"


def story(tell):
    """Turn `async def tell(accounts)` into a test."""

    async def scenario(world):
        await world.start()
        accounts = Accounts(world, await world.create_topic("accounts", 1, {"key.index": "true"}))
        await tell(accounts)

    def test():
        require_success(scenario, 0)

    test.story = scenario
    return test


class Accounts(KeyClient):
    @property
    def id(self):
        return self.topic.partition(0)

    @property
    def owner(self):
        return self.world.owner(self.id)

    @property
    def partition(self):
        return self.owner.server.owners.owned(self.id)

    def through(self, broker):
        return KeyClient(self.world, self.topic, 0, broker)

    async def produce(self, *pairs, **producer):
        batch = encode_batch((Record(*pair) for pair in pairs), **producer)
        return (await self.insist(lambda: self.append(batch))).offset

    async def begin(self, producer, *pairs, sequence=0):
        return await self.produce(
            *pairs,
            producer_id=producer,
            producer_epoch=0,
            base_sequence=sequence,
            transactional=True,
        )

    async def end(self, producer, commit):
        await self.insist(self.offsets)

        async def mark():
            await self.partition.append_marker(producer, 0, commit)

        await self.owner.call(mark())

    async def offload(self, **options):
        world, ends = self.world, {self.id: await self.insist(self.seal)}
        store, runtime = EtcdClient(world, "client"), world.runtime(world.outside)
        await run_jobs(store, runtime, ends, evict=True, **options)
        await asyncio.sleep(0.1)

    async def fail_over(self):
        await self.world.until_up()
        await self.insist(self.offsets)
        (old := self.owner).kill()
        await self.insist(self.offsets)
        old.start()
        await self.world.until_up()
        await asyncio.sleep(10)
        await self.insist(self.offsets)

    async def configure(self, **config):
        change = partial(with_config, changes=config)
        await update_topic(self.world.etcd.store, self.topic.namespace, self.topic.name, change)

    async def offsets_of(self, key, **query):
        return [record.offset for record in await self.history(key, **query)]


@story
async def test_a_version_survives_takeover_offload_and_compaction(accounts):
    await accounts.configure(**{"cleanup.policy": "compact"})
    assert await accounts.append_if(KEY, [b"a", b"b"], NO_EVENTS) == (True, 1)
    version = 1
    for change in (accounts.fail_over, accounts.offload, lambda: accounts.offload(compact=True)):
        for _ in range(2):
            await accounts.produce((b"other", b"x"))
            await change()
            for wrong in (NO_EVENTS, version - 1, version + 1):
                assert await accounts.append_if(KEY, [b"wrong"], wrong) == (False, version)
            await accounts.fail_over()
        stored, version = await accounts.append_if(KEY, [b"next"], version)
        assert stored
    assert await accounts.offsets_of(KEY) == [7, 10]


@story
async def test_a_plain_write_moves_the_version_even_while_it_is_pending(accounts):
    await accounts.append_if(KEY, [b"a"], NO_EVENTS)
    client = accounts.through(accounts.owner)
    plain = client.append(encode_batch([Record(b"other", b"x"), Record(KEY, b"plain")]))
    assert await client.prepare(KEY, [b"late"], 0)() == (False, 2)
    assert (await plain).offset == 1


@story
async def test_appends_to_different_keys_never_conflict_and_share_a_commit(accounts):
    await accounts.produce((b"first", b"x"))
    client, now = accounts.through(accounts.owner), lambda: accounts.world.loop.now
    began = now()
    verdicts = await asyncio.gather(
        *(client.prepare(b"key %d" % number, [b"a"], NO_EVENTS)() for number in range(200))
    )
    assert sorted(verdicts) == [(True, offset) for offset in range(1, 201)]
    assert now() - began < 0.03


@story
async def test_of_two_writers_across_a_takeover_one_lands_whole_and_its_retry_adds_nothing(
    accounts,
):
    await accounts.append_if(KEY, [b"opened"], NO_EVENTS)
    old = accounts.owner
    winner = accounts.through(old)
    send = winner.prepare(KEY, [b"a1", b"a2", b"a3"], 0)
    lost = send()
    accounts.partition.watch(old.kill)  # Once it is synced, and before the reply.
    with pytest.raises(OutcomeUnknown):
        await lost
    assert await accounts.append_if(KEY, [b"b1", b"b2", b"b3"], 0) == (False, 3)
    assert await winner.insist(send) == (True, 3)
    await accounts.append_if(KEY, [b"later"], 3)
    old.start()
    await accounts.offload()
    await accounts.fail_over()
    assert await winner.insist(send) == (True, 3)
    values = [record.value for record in await accounts.history(KEY)]
    assert values == [b"opened", b"a1", b"a2", b"a3", b"later"]


@story
async def test_a_retry_beside_its_pending_first_try_is_stored_once(accounts):
    await accounts.insist(accounts.offsets)
    send = accounts.prepare(KEY, [b"a", b"b"], NO_EVENTS)
    assert await asyncio.gather(send(), send(), send()) == [(True, 1)] * 3
    assert (await accounts.offsets()).end == 2


@story
async def test_a_retry_without_its_receipt_is_known_while_hot_and_then_in_doubt(accounts):
    send = accounts.prepare(KEY, [b"a", b"b"], NO_EVENTS)
    await accounts.insist(send)
    await accounts.append_if(KEY, [b"c"], 1)
    others = range(2 * producers.RECEIPTS_MAX)
    await asyncio.gather(*(accounts.append_if(b"%d" % n, [b"x"], NO_EVENTS) for n in others))
    await accounts.fail_over()
    await accounts.configure(**{"local.retention.ms": "86400000"})
    await accounts.produce((b"other", b"x"))
    await asyncio.sleep(receipts.REMEMBERED_SECONDS + 10)
    await accounts.insist(accounts.offsets)
    assert len(accounts.partition._appender.accepted.receipts) < len(others)
    assert not accounts.partition._appender.saved
    assert await accounts.insist(send) == (True, 1)
    assert await accounts.append_if(KEY, [b"a", b"b"], NO_EVENTS) == (False, 2)
    await accounts.offload()
    with pytest.raises(OutcomeUnknown, match="too long ago"):
        await send()
    assert await accounts.append_if(KEY, [b"a", b"b"], NO_EVENTS) == (False, 2)
    assert await accounts.offsets_of(KEY) == [0, 1, 2]


@story
async def test_a_deposed_owner_reports_no_conflict_and_no_history(accounts):
    world = accounts.world
    await accounts.append_if(KEY, [b"a"], NO_EVENTS)
    deposed = accounts.owner
    world.etcd.cut_off.append(deposed.host)
    mend = world.wires.cut(deposed.host)
    await world.etcd.store.revoke_lease(deposed.server.membership.lease)
    assert await accounts.through(next(b for b in world.brokers if b is not deposed)).append_if(
        KEY, [b"b"], 0
    ) == (True, 1)
    mend()
    assert deposed.server.owners.owned(accounts.id)
    stale = accounts.through(deposed)
    stale.seconds = 30
    calls = [stale.prepare(KEY, [b"c"], 1)(), stale.page(KEY), stale.version(KEY)]
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(outcome, RETRIABLE)


@story
async def test_an_open_transaction_holds_up_its_own_keys_only(accounts):
    await accounts.append_if(KEY, [b"a"], NO_EVENTS)
    await accounts.begin(7, (KEY, b"undecided"))
    await accounts.produce((KEY, b"behind it"))
    for _ in range(2):
        for version in (0, 1, 2):
            with pytest.raises(Unavailable, match="open transaction"):
                await accounts.through(accounts.owner).prepare(KEY, [b"b"], version)()
        assert await accounts.offsets_of(KEY) == [0]
        assert (await accounts.page(KEY, latest=True)).version == 0
        await accounts.fail_over()
    assert await accounts.append_if(b"other", [b"x"], NO_EVENTS) == (True, 3)
    assert await accounts.offsets_of(b"other") == [3]
    await accounts.end(7, commit=True)
    assert await accounts.offsets_of(KEY) == [0, 1, 2]
    assert await accounts.append_if(KEY, [b"b"], 2) == (True, 5)


@story
async def test_an_aborted_record_never_counts(accounts):
    await accounts.begin(7, (KEY, b"kept"))
    await accounts.end(7, commit=True)
    await accounts.begin(7, (KEY, b"aborted"), (b"new", b"aborted"), sequence=1)
    await accounts.end(7, commit=False)
    for change in (accounts.fail_over, accounts.offload, accounts.fail_over, accounts.offsets):
        assert await accounts.offsets_of(KEY) == [0]
        assert [await accounts.version(key) for key in (KEY, b"new")] == [0, NO_EVENTS]
        await change()
    assert (await accounts.append_if(KEY, [b"b"], 0)).stored


@story
async def test_a_key_whose_records_are_gone_has_no_events(accounts):
    await accounts.configure(**{"cleanup.policy": "compact,delete", "delete.retention.ms": "0"})
    keys = (b"trimmed", b"tombstone", b"plain tombstone", KEY)
    for key in keys:
        await accounts.append_if(key, [b"a"], NO_EVENTS)
    await accounts.append_if(b"tombstone", [None], 1)
    await accounts.produce((b"plain tombstone", None))
    assert await accounts.version(b"tombstone") == 4
    await accounts.trim(1)
    assert await accounts.version(b"trimmed") == NO_EVENTS
    for _ in range(2):
        await accounts.offload(compact=True)
    await asyncio.sleep(1.1)
    assert [await accounts.version(key) for key in keys] == [NO_EVENTS] * 3 + [3]
    assert [await accounts.offsets_of(key) for key in keys] == [[], [], [], [3]]
    await accounts.configure(**{"retention.ms": "1000"})
    await accounts.world.until(lambda: accounts.partition.offsets.start > 3, "retention")
    assert await accounts.append_if(KEY, [b"b"], 3) == (False, NO_EVENTS)
    assert await accounts.append_if(KEY, [b"b"], NO_EVENTS) == (True, 6)


@story
async def test_without_the_bucket_only_a_known_version_is_appended_to(accounts):
    await accounts.produce((b"cached", b"a"), (b"cold", b"a"))
    await accounts.offload()
    await accounts.fail_over()
    assert await accounts.version(b"cached") == 0
    await accounts.produce((b"hot", b"a"))
    await asyncio.sleep(2)
    accounts.world.bucket.down = True
    assert await accounts.append_if(b"cached", [b"b"], 0) == (True, 3)
    assert await accounts.append_if(b"hot", [b"b"], 2) == (True, 4)
    client = accounts.through(accounts.owner)
    client.seconds = 60
    for key, version in ((b"cold", 1), (b"cold", NO_EVENTS), (b"new", NO_EVENTS)):
        with pytest.raises(Unavailable, match="S3"):
            await client.prepare(key, [b"b"], version)()
    accounts.world.bucket.mend()
    assert await accounts.append_if(b"cold", [b"b"], 1) == (True, 5)


@story
async def test_history_comes_in_pages_from_a_version_or_as_the_latest(accounts):
    for _ in range(3):
        await accounts.offload()
        await accounts.produce(*[(KEY if n % 2 else b"other", b"x" * 300_000) for n in range(3)])
        await accounts.produce(*[(KEY, b"x" * 300_000)] * 2)
    offsets = [1, 3, 4, 6, 8, 9, 11, 13, 14]
    assert (page := await accounts.page(KEY)).more and len(page.records) == 4
    for limit in (1, 2, 1000):
        assert await accounts.offsets_of(KEY, limit=limit) == offsets
    for version in (NO_EVENTS, 4, 5, 10, 14, 15):
        later = [offset for offset in offsets if offset >= version]
        assert await accounts.offsets_of(KEY, from_version=version) == later
        page = await accounts.page(KEY, version, latest=True)
        assert ([record.offset for record in page.records], page.version) == (later[-1:], 14)
    assert await accounts.page(KEY, 2**62) == ([], 14, False)
    assert await accounts.page(b"nobody") == ([], NO_EVENTS, False)


def test_memory_for_keys_stays_in_its_share_however_many_there_are():
    async def scenario(world):
        await world.start(brokers=0)
        world.add_broker(memory_bytes=1 << 20)
        await world.until_up()
        accounts = Accounts(world, await world.create_topic("accounts", 1, {"key.index": "true"}))
        for first in range(0, 30_000, 1000):
            await accounts.produce(*[(b"%d" % n, b"") for n in range(first, first + 1000)])
        budget = accounts.owner.server.budget
        for number in (0, 29_999, 7, *range(29_000, 29_200), 12_345):
            assert await accounts.version(b"%d" % number) == number
            assert 0 < budget.used_bytes <= budget.limit_bytes // 4
        assert len(accounts.partition.keys._known.items) < 100
        assert await accounts.append_if(b"7", [b"a"], 7) == (True, 30_000)
        accounts.partition.close("the test is over")
        assert budget.used_bytes == 0

    require_success(scenario, 0)
