"""One partition's follower on a real log, with a source whose answers are scripted."""

import asyncio

import pytest
from msgspec.structs import replace

from brokers.log.partition import Offsets
from brokers.mirrors import follower as following
from brokers.mirrors import runner
from brokers.mirrors.batches import first_end, from_fetched
from brokers.mirrors.follower import Follower
from brokers.mirrors.kafka_source import KafkaSource
from brokers.mirrors.promotion import lacking
from brokers.mirrors.source import Page, SourceTopic
from metadata.cluster import identity
from metadata.cluster.identity import PRODUCER_ID_GAP
from metadata.jobs.mirrors import MIRRORS, Mirror, list_summaries
from metadata.store import Put
from metadata.topics.topic import Topic
from tests.brokers.mirrors.test_batches import batch
from tests.harness.waiting import soon
from tierlog import formats
from tierlog.api.mirrors import MirroredPartition, SourceAccess

SOURCE = SourceTopic("orders", (), 1)


@pytest.fixture
async def follower(rig, monkeypatch):
    monkeypatch.setattr(following, "RETRY_SECONDS", 0)
    monkeypatch.setattr(following, "DOUBT_SECONDS", 0)
    fields = {"namespace": "public/default", "partitions": 1, "config": {}, "created_ms": 0}
    topic = Topic(id=rig.runtime.new_id(), name="orders", mirror="m", **fields)
    partition = await rig.broker.owners.take(await rig.broker.topics.add(topic), 0)
    made = Follower(rig.broker.mirrors._parts.context, partition, None)
    await made.see(SOURCE)
    await answer(made, [batch(range(40))], 40)
    return made


async def answer(follower, log, shown_end, times=1):
    """As Kafka does, whose log may reach beyond the end that it shows."""
    for _ in range(times):
        if want := follower.want:
            rest = [each for each in log if want.offset < first_end(memoryview(each)) <= shown_end]
            data, end = memoryview(b"".join(rest)), first_end(memoryview(log[-1]))
            load = (lambda d=data, at=want.offset: from_fetched(d, at, [])) if rest else None
            offsets = Offsets(0, shown_end, shown_end)
            page = Page(offsets, load, first_end(data) or 0, want.offset > end)
            with follower._context.budget.for_request("") as memory:
                await follower.take(want, page, 1, memory)
            await (follower.storing or asyncio.sleep(0))


async def test_a_new_leader_that_shows_an_early_end_is_waited_for(follower):
    log = [batch(range(40)), batch(range(40, 45))]
    await answer(follower, log, 30, times=10)
    assert follower.problem and not follower.is_stopped
    await answer(follower, log, 45, times=4)
    assert (follower.partition.offsets.end, follower.problem) == (45, "")


async def test_a_log_that_is_cut_and_grows_again_between_two_fetches_is_not_continued(follower):
    await answer(follower, [batch(range(30))], 30)
    await answer(follower, [batch(range(30)), batch(range(30, 50), text="other")], 50, times=4)
    assert "offset 30 is no longer the same" in follower.progress().problem
    assert follower.is_stopped and follower.partition.offsets.end == 40


async def test_an_election_that_broke_no_fetch_has_the_tail_compared(follower):
    follower.led_in(7)
    await answer(follower, [batch(range(50), text="other")], 50, times=2)
    assert follower.is_stopped and follower.partition.offsets.end == 40


async def test_a_damaged_batch_stops_it_and_is_skipped_once_that_is_accepted(follower):
    log = [batch(range(40)), batch([40, 41])[:-1] + b"!", batch([42])]
    await answer(follower, log, 43, times=2)
    assert "batch at 40 cannot be stored" in follower.progress().problem
    follower.heed(replace(follower.track, stopped=""))
    await answer(follower, log, 43, times=2)
    assert (follower.partition.offsets.end, follower.problem) == (43, "")


async def test_an_answer_that_breaks_our_code_is_reported_and_stops_no_broker(rig, monkeypatch):
    async def nonsense(_):
        return [None]

    monkeypatch.setattr(KafkaSource, "names", nonsense)
    monkeypatch.setattr(runner, "RESTART_SECONDS", 0.5)
    fields = {"source": "kafka://127.0.0.1:1", "pattern": ".*", "private_key": b"", "created_ms": 0}
    mirror = Mirror(id="1", name="m", namespace="public/default", access=SourceAccess(), **fields)
    await rig.store.transact([], [Put(MIRRORS + "m", formats.encode(mirror))])
    await rig.broker.mirrors.start()

    async def reported():
        return "TypeError" in "".join((await list_summaries(rig.store))[0].problems)

    await soon(reported)
    assert rig.broker.tasks._error is None


async def test_accepting_one_kind_of_loss_does_not_accept_another(follower):
    await answer(follower, [batch(range(40)), batch([40])[:-1] + b"!"], 41, times=2)
    follower.heed(replace(follower.track, stopped=""))
    with follower._context.budget.for_request("") as memory:
        await follower.take(follower.want, Page(Offsets(5000, 6000, 6000)), 1, memory)
    assert "deleted offsets 40 to 4999" in follower.progress().problem


async def test_a_break_while_a_page_loads_drops_it_and_stops_nothing(follower):
    def load():
        loop.call_soon_threadsafe(follower.led_in, 7)
        return from_fetched(memoryview(batch([40])), 40, [])

    loop = asyncio.get_running_loop()
    with follower._context.budget.for_request("") as memory:
        await follower.take(follower.want, Page(Offsets(0, 41, 41), load), 1, memory)
    assert not follower.is_stopped and follower.partition.next_offset == 40
    await answer(follower, [batch(range(40)), batch([40])], 41, times=2)
    assert follower.partition.offsets.end == 41


async def test_an_archive_of_a_compacted_topic_expects_records_to_vanish_at_the_source(follower):
    compacted = {"cleanup.policy": "compact"}
    follower.partition.configure(replace(follower.partition.topic, source_config=compacted))
    follower.led_in(7)
    await answer(follower, [batch([0, 30, 39]), batch([40])], 41, times=2)
    assert (follower.partition.offsets.end, follower.is_stopped) == (41, False)


def test_a_partition_whose_end_at_the_source_is_unknown_counts_as_doubtful():
    whole = {"partition": 0, "end_offset": 5, "source_end_offset": 5, "current_ms": 1}
    progress = [MirroredPartition(topic=name, **whole) for name in ("fine", "gone", "hidden")]
    ends = {("fine", 0): Offsets(0, 5, 5), ("fine", 1): Offsets(0, 2, 2)}
    found = lacking(progress, ends, {"hidden": "its settings cannot be read"})
    assert [(each.topic, each.partition) for each in found] == [("fine", 1), ("hidden", 0)]


@pytest.mark.parametrize("given", [None, 7, PRODUCER_ID_GAP + 7], ids=["new", "old", "restored"])
async def test_producer_ids_keep_clear_of_those_that_producers_bring_along(rig, given):
    if given is not None:
        ids = formats.encode(identity.ProducerIds(next=given))
        await rig.store.transact([], [Put(identity.PRODUCER_IDS_KEY, ids)])
        await identity.avoid_foreign_producer_ids(rig.store)
    (first,) = await identity.allocate_producer_ids(rig.store, 1)
    assert first > (given or 0) and 2**32 <= first % PRODUCER_ID_GAP < PRODUCER_ID_GAP // 2
    await identity.avoid_foreign_producer_ids(rig.store)
    assert await identity.next_producer_id(rig.store) == first + 1
