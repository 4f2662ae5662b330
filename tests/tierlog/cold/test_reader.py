import asyncio
import itertools
import random
from collections import Counter

import pytest

from tests.tierlog.cold.building import make_rows, write_file, write_manifest
from tests.tierlog.cold.memory import MemoryBackend
from tierlog.cold import reader, recent, turns
from tierlog.cold.layout import ColdPartition
from tierlog.cold.objects import ObjectStore
from tierlog.cold.reader import ColdReader
from tierlog.errors import Corrupt, OffsetOutOfRange, Unavailable
from tierlog.records.batch import split
from tierlog.records.plain import decode_batches
from tierlog.runtime.system import system_runtime
from tierlog.runtime.tasks import Tasks

PARTITION = ColdPartition("public/default", "topic-id", 0)
TURN_LIMITS = ("IDLE_SECONDS_MAX", "TURN_SECONDS_MAX", "WAIT_SECONDS_MAX")


class Rig:
    """A reader whose ranged reads are counted, and wait while `gate` is clear."""

    def __init__(self):
        self.backend = MemoryBackend()
        self.tasks = Tasks()
        self.ranges = Counter()
        self.gate = asyncio.Event()
        self.gate.set()
        self.down = False
        self.waiting_bytes = self.overlap_bytes = 0
        self.reader = self.new_reader(64 << 20)

    def new_reader(self, cache_bytes):
        objects = ObjectStore(self.backend, self._call)
        return ColdReader(system_runtime(), self.tasks, objects, cache_bytes)

    async def _call(self, work, *args):
        if self.down:
            raise Unavailable("the store is down")
        if work.__name__ == "get_range":
            self.ranges[args] += 1
            self.waiting_bytes += args[-1]
            self.overlap_bytes = max(self.overlap_bytes, self.waiting_bytes)
            await asyncio.sleep(0)
            await self.gate.wait()
            self.waiting_bytes -= args[-1]
        return work(*args)

    def fetched_each_byte_once(self):
        return all(
            key != next_key or start + length <= next_start
            for (key, start, length), (next_key, next_start, _) in itertools.pairwise(
                sorted(self.ranges.elements())
            )
        )

    def write(self, *row_sets, row_group_bytes=1000, **fields):
        files = [write_file(self.backend, PARTITION, rows, row_group_bytes) for rows in row_sets]
        return write_manifest(self.backend, PARTITION, files, **fields)

    def write_large(self, files=3, rows=400):
        noise = random.Random(1)
        return self.write(
            *(
                make_rows(range(n, n + rows), value=[noise.randbytes(1000) for _ in range(rows)])
                for n in range(0, files * rows, rows)
            ),
            row_group_bytes=20_000,
        )

    async def replay(self, offset, end_offset, bytes_max=1 << 20):
        """As a consumer does it. The batches must leave no hole."""
        records = []
        while offset < end_offset:
            data = b"".join(await self.reader.read(PARTITION, offset, bytes_max))
            records += [record for record in decode_batches(data) if record.offset >= offset]
            for header, _ in split(data):
                assert header.base_offset <= offset < header.base_offset + header.span
                offset = header.base_offset + header.span
        assert offset == end_offset
        return records


@pytest.fixture
async def rig():
    rig = Rig()
    yield rig
    await rig.tasks.cancel()


def offsets(records):
    return [record.offset for record in records]


async def test_replay_keeps_nulls_empties_and_repeated_headers(rig):
    headers = [{"key": "h", "value": b"1"}, {"key": "h", "value": None}, {"key": "", "value": b""}]
    rig.write(
        make_rows(
            range(3),
            key=[None, b"", b"k"],
            value=[b"", None, b"v"],
            timestamp=[None, 0, 4102444800000],
            headers=[[], headers, []],
        )
    )
    found = [(r.key, r.value, r.timestamp, list(r.headers)) for r in await rig.replay(0, 3)]
    assert found == [
        (None, b"", -1, []),
        (b"", None, 0, [("h", b"1"), ("h", None), ("", b"")]),
        (b"k", b"v", 4102444800000, []),
    ]


@pytest.mark.parametrize("bytes_max", [1, 1 << 20])
async def test_replay_from_any_offset_bridges_every_gap(rig, bytes_max):
    kept = [[3, 4, 9], list(range(20, 80, 2)), [10**12]]
    rig.write(*map(make_rows, kept), end_offset=10**12 + 5)
    for start in (0, 4, 5, 10, 21, 50, 79, 10**12, 10**12 + 1):
        expected = [offset for part in kept for offset in part if offset >= start]
        assert offsets(await rig.replay(start, 10**12 + 5, bytes_max)) == expected


async def test_an_expired_offset_is_out_of_range(rig):
    rig.write(make_rows(range(5, 9)), start_offset=5)
    with pytest.raises(OffsetOutOfRange):
        await rig.reader.read(PARTITION, 4, 1000)


async def test_a_manifest_that_ends_too_early_is_read_again_and_then_an_error(rig):
    rig.write(make_rows(range(5)))
    await rig.replay(0, 5)
    rig.write(make_rows(range(5)), make_rows(range(5, 8)))
    assert offsets(await rig.replay(5, 8)) == [5, 6, 7]
    with pytest.raises(Corrupt, match=r"manifest\.json ends at 8"):
        await rig.reader.read(PARTITION, 8, 1000)


async def test_a_rewrite_is_seen_once_the_manifest_is_no_longer_trusted(rig, monkeypatch):
    monkeypatch.setattr(recent, "TRUSTED_SECONDS", 0)
    rig.write(make_rows(range(5)))
    await rig.replay(0, 5)
    rig.write(make_rows([1]), end_offset=5)
    assert offsets(await rig.replay(0, 5)) == [1]


async def test_a_file_that_was_replaced_and_swept_is_no_error(rig, monkeypatch):
    monkeypatch.setattr(recent, "TRUSTED_SECONDS", 3600)
    old = rig.write(make_rows(range(5)))
    await rig.reader.manifest(PARTITION)
    rig.write(make_rows(range(5)))
    rig.backend.delete([PARTITION.file_key(old.files[0].name)])
    assert offsets(await rig.replay(0, 5)) == list(range(5))


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("harm", ["missing", "cut", "row group", "footer"])
async def test_a_bad_file_is_named_and_reads_again_once_it_is_put_back(rig, harm, large):
    manifest = rig.write_large(files=1) if large else rig.write(make_rows(range(400)))
    key = PARTITION.file_key(manifest.files[0].name)
    good = rig.backend.objects.pop(key)
    if harm != "missing":
        at = {"cut": len(good) // 2, "row group": 10, "footer": len(good) - 20}[harm]
        rest = b"" if harm == "cut" else bytes([good[at] ^ 1]) + good[at + 1 :]
        rig.backend.put(key, good[:at] + rest)
    with pytest.raises(Corrupt, match=manifest.files[0].name):
        await rig.replay(0, 400)
    rig.backend.put(key, good)
    assert len(await rig.replay(0, 400)) == 400


async def test_replay_resumes_after_an_outage(rig):
    rig.write_large()
    rig.down = True
    with pytest.raises(Unavailable):
        await rig.replay(0, 1200)
    rig.down = False
    assert len(await rig.replay(0, 1200)) == 1200


async def test_consumers_share_overlapping_requests(rig):
    rig.write_large()
    replays = await asyncio.gather(*(rig.replay(0, 1200) for _ in range(3)))
    assert [offsets(records) for records in replays] == [list(range(1200))] * 3
    assert rig.fetched_each_byte_once()
    assert rig.overlap_bytes >= 16 * 18_000  # Sixteen row groups.


async def test_a_request_brings_several_row_groups(rig):
    [file] = rig.write_large(files=1).files
    await rig.replay(0, 400)
    groups = (await rig.reader.open(PARTITION, file)).footer.groups
    assert len(rig.ranges) <= 3 + len(groups) // reader.GROUPS_PER_REQUEST


async def test_a_fetch_that_gives_up_does_not_cost_a_second_request(rig):
    rig.write_large(files=1)
    rig.gate.clear()
    for _ in range(3):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(rig.reader.read(PARTITION, 0, 1000), 0.02)
    rig.gate.set()
    await rig.replay(0, 400)
    assert rig.fetched_each_byte_once()


async def test_a_small_cache_keeps_its_bound_and_still_fetches_each_row_group_once(rig):
    manifest = rig.write_large(files=1, rows=2000)
    parsed_footer_bytes = manifest.files[0].footer_bytes * 10
    rig.reader = rig.new_reader(200_000)
    for offset in range(0, 2000, 5):
        await rig.reader.read(PARTITION, offset, 1)
        caches = rig.reader._files, rig.reader._spans, rig.reader._batches
        assert sum(cache.size_bytes for cache in caches) <= 200_000 + parsed_footer_bytes
    assert rig.fetched_each_byte_once()


async def test_look_up_by_time(rig):
    rig.write(
        make_rows(range(3), timestamp=[None, None, None]),
        make_rows(range(3, 7), timestamp=[2, 6, 4, 8]),
        row_group_bytes=100,
    )
    find = rig.reader.find_time
    assert await find(PARTITION, 9, 0, 7) is None
    assert not rig.ranges
    assert await find(PARTITION, 0, 0, 7) == (3, 2)
    assert await find(PARTITION, 3, 0, 7) == (4, 6)
    assert await find(PARTITION, 3, 5, 7) == (5, 4)
    assert await find(PARTITION, 7, 0, 6) is None


async def test_a_consumer_of_more_groups_than_the_cache_holds_decodes_each_once(rig, monkeypatch):
    groups, decoded, to_batches = 12, Counter(), reader._to_batches

    def counted(facts, rows):
        decoded[facts.first_offset] += 1
        return to_batches(facts, rows)

    monkeypatch.setattr(reader, "_to_batches", counted)
    monkeypatch.setattr(reader, "BATCH_BYTES", 2000)
    monkeypatch.setattr(reader, "READ_AHEAD_GROUPS", 0)
    for limit in TURN_LIMITS:
        monkeypatch.setattr(turns, limit, 1000)
    rig.write_large(files=groups, rows=18)
    rig.reader = rig.new_reader(160_000)
    replays = (rig.replay(18 * n, 18 * (n + 1), bytes_max=1) for n in range(groups))
    assert [len(records) for records in await asyncio.gather(*replays)] == [18] * groups
    assert list(decoded.values()) == [1] * groups


@pytest.mark.parametrize("short", TURN_LIMITS)
async def test_readers_that_stop_inside_a_group_hold_up_no_other(rig, monkeypatch, short):
    monkeypatch.setattr(reader, "BATCH_BYTES", 2000)
    monkeypatch.setattr(reader, "READ_AHEAD_GROUPS", 0)
    for limit in TURN_LIMITS:
        monkeypatch.setattr(turns, limit, 0.01 if limit == short else 1000)
    rig.write_large(files=6, rows=18)
    rig.reader = rig.new_reader(160_000)
    for offset in range(0, 6 * 18, 18):
        [batch] = await rig.reader.read(PARTITION, offset, 1)
        assert offsets(decode_batches(batch)) == [offset]


async def test_a_peek_gives_only_what_a_trusted_manifest_lists(rig):
    rig.write(make_rows(range(5)))
    assert rig.reader.peek(PARTITION, 0, 1000) is None
    batches = await rig.reader.read(PARTITION, 0, 1000)
    assert rig.reader.peek(PARTITION, 0, 1000) == batches
    assert rig.reader.peek(PARTITION, 5, 1000) is None
    rig.reader.forget(PARTITION)
    assert rig.reader.peek(PARTITION, 0, 1000) is None
