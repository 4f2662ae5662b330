import pytest
from msgspec.structs import replace

from brokers.log import roller
from metadata.store import HistoryCompacted
from offloader.scheduling import manifest_checks
from tests.harness.waiting import soon
from tests.offloader.rig import DAY_MS, becomes
from tierlog.cold.catalog import read_topic
from tierlog.cold.documents import read_document
from tierlog.cold.layout import CLAIM_KEY, STAMP_KEY, TENANCY_KEY, names_key, progress_key
from tierlog.cold.progress import Progress, complete_ms
from tierlog.names import DEFAULT_NAMESPACE


def progress(rig):
    return read_document(rig.backend, progress_key(DEFAULT_NAMESPACE), Progress)


def complete(log):
    return complete_ms(progress(log.rig), log.cold.id, log.manifest)


async def next_progress(rig):
    after_ms = rig.clock.now_ms()
    await soon(lambda: progress(rig) and progress(rig).as_of_ms > after_ms)
    return after_ms


async def test_the_names_record_follows_the_topic(rig):
    def named():
        topic = read_topic(rig.backend, DEFAULT_NAMESPACE, "events")
        return topic and (topic.id, topic.partitions, topic.config)

    log = await rig.create(retention_ms=5000)
    await becomes(named, (log.topic.id, 1, {"retention.ms": "5000"}))
    await rig.stop_offloaders()
    await rig.broker.topics.update(DEFAULT_NAMESPACE, "events", lambda t: replace(t, partitions=3))
    rig.backend.put(names_key(DEFAULT_NAMESPACE, "events"), b"damaged")
    await rig.start_offloader()
    await log.offload()
    assert named() == (log.topic.id, 3, {"retention.ms": "5000"})


async def test_completeness_waits_for_hot_records_and_not_for_idle_partitions(rig, monkeypatch):
    monkeypatch.setattr(roller, "ACTIVE_SECONDS", 0.1)
    await rig.pass_time(0, progress_seconds=0.05)
    busy = await rig.create(partitions=3, local_retention_ms=DAY_MS)
    idle = await rig.create("idle", segment_ms=20, local_retention_ms=DAY_MS)
    await idle.append(b"offloaded, and still hot")
    await busy.append(b"only hot")
    acknowledged_ms = rig.clock.now_ms()
    await becomes(lambda: idle.manifest.end_offset, 1)
    later_ms = await next_progress(rig)
    assert complete(busy) <= acknowledged_ms
    assert complete(busy.partition(1)) > later_ms
    await soon(lambda: complete(idle) > later_ms)

    rig.refused = ".parquet"
    await busy.seal()
    await next_progress(rig)
    assert complete(busy) <= acknowledged_ms
    rig.refused = None
    await busy.offload()
    assert complete(busy) > later_ms


async def test_idle_topics_cost_no_request_even_at_a_start(rig, monkeypatch):
    monkeypatch.setattr(
        manifest_checks, "LOOKS_PER_ROUND", 0
    )  # Its cost is fixed, and has its own test.
    logs = [await rig.create(f"topic-{number}") for number in range(20)]
    for log in logs[:5]:
        await log.offload(b"a", evict=True, compact=True)
    await rig.pass_time(2 * DAY_MS)
    await becomes(lambda: [log.manifest.sweeps for log in logs[:5]], [1] * 5)
    await soon(lambda: no_sweeps(rig))
    await rig.stop_offloaders()
    rig.calls.clear()
    await rig.pass_time(DAY_MS, progress_seconds=0.05)
    for _ in range(3):
        await next_progress(rig)
    calls = [(call, key) for call, key in rig.calls if "@probes/" not in key]
    others = {key for call, key in calls if (call, key) != ("get", TENANCY_KEY)}
    assert others == {CLAIM_KEY, STAMP_KEY, progress_key(DEFAULT_NAMESPACE)}


async def no_sweeps(rig):
    return not (await rig.store.range("sweeps/")).items


async def test_the_metadata_history_is_compacted(rig):
    await rig.pass_time(0, history_seconds=0.05)
    revision = (await rig.store.range("topics/")).revision
    await rig.create()

    async def forgotten():
        with pytest.raises(HistoryCompacted):
            await rig.store.range("topics/", revision=revision)
        return True

    await soon(forgotten, ignoring=pytest.fail.Exception)
