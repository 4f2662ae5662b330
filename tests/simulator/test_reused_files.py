"""Files with an earlier life: torn and damaged at every place, and crashed at every step."""

import asyncio
import contextlib
import errno
from dataclasses import replace

import msgspec

from bookies.journal.commits import file_name
from bookies.journal.disk import BLOCK_BYTES
from bookies.journal.journal import Journal
from bookies.journal.reads import read_places
from bookies.journal.scan import scan
from bookies.journal.space import Space
from bookies.journal.state import StateFile
from bookies.journal.trash import SPARE_SECONDS_MAX
from bookies.protocol import SegmentRef
from tests.bookies.building import NEW_STATE, entry_at
from tests.simulator.disk import Disk, PowerLost
from tests.simulator.loop import Process
from tests.simulator.script import Log, scripted
from tests.simulator.test_erasure import ADA, BOB, finish, open_ledger
from tierlog.errors import Corrupt, Unavailable
from tierlog.runtime.tasks import outcomes

FILE_BYTES = 6 * BLOCK_BYTES
OLD, NEW, NEXT = (SegmentRef(("topic", 0), name, 0) for name in ("old", "new", "nxt"))
SECTOR_BYTES = 512


def entry_of(segment, offset, size_bytes=1500):
    """All segments have the same offsets and sizes, so each entry lies where an older one did."""
    return entry_at(offset, f"<{segment.id} {offset}>".encode().ljust(size_bytes, b"."))


class Life:
    """One process of a journal, on virtual time."""

    def __init__(self, world, disk):
        self.disk, self.process = disk, Process(world.loop, "bookie")
        self.runtime = world.runtime(self.process)
        self.synced = {}

    async def start(self, **changes):
        runtime, state_file = replace(self.runtime, **changes), StateFile(self.disk)
        scanned = scan(self.disk, state_file.load() or NEW_STATE)
        self.journal = Journal(runtime, self.disk, state_file, scanned, FILE_BYTES, lambda: 2)
        await self.journal.boot()
        self.space = Space(runtime, self.disk, self.journal, 0)
        await self.space.measure()
        self.running = self.process.spawn(self.journal.run())
        self.process.spawn(self.journal.trash.run())
        return self

    async def write(self, segment, commits, size_bytes=1500):
        """Three entries each, which take two blocks."""
        for _ in range(commits):
            written = self.synced.setdefault(segment, [])
            entries = [entry_of(segment, len(written) + n, size_bytes) for n in range(3)]
            if await self.journal.write([(segment, entry) for entry in entries]):
                written += entries

    async def drop(self, segment):
        self.synced.pop(segment, None)
        self.journal.index.pop(segment.id, None)
        self.journal.delete_files(list(self.journal.file_sizes)[:-1])
        await asyncio.sleep(1)

    async def reuse(self, size_bytes=1500):
        """Leaves two commits of NEXT in file 3, which was file 1."""
        await self.write(OLD, 3, size_bytes)
        await self.write(NEW, 3)
        await self.drop(OLD)
        await self.write(NEXT, 2, size_bytes)


def reopened(disk, segment=NEXT):
    """The readable entries, and what the start has noted. OLD must never come back in file 3."""
    state, index = scan(disk, StateFile(disk).load())
    assert not index.of(OLD).in_file(3)
    places = [place for file in state.files for place in index.of(segment).in_file(file.number)]
    noted = "lost" if state.corrupt_through else "torn" if state.torn_through else None
    return read_places(disk, places), noted


async def with_a_reused_file(world):
    life = await Life(world, Disk(world.random)).start()
    await life.reuse()
    return life


@scripted
async def test_a_reused_file_does_not_grow_and_its_old_commits_do_not_count(world):
    reused = await with_a_reused_file(world)
    assert [name for name in reused.disk.files if "journal" in name] == [file_name(2), file_name(3)]
    assert b"." * 100 in reused.disk.files[file_name(3)][5 * BLOCK_BYTES :]
    assert len(reused.disk.files[file_name(3)]) == FILE_BYTES + BLOCK_BYTES
    assert reopened(reused.disk) == (reused.synced[NEXT], None)


@scripted
async def test_a_flipped_byte_is_never_taken_for_a_clean_end(world):
    reused = await with_a_reused_file(world)
    data, entries = reused.disk.files[file_name(3)], reused.synced[NEXT]
    ends = [data.index(entry.encoded) + len(entry.encoded) for entry in entries]
    second, mark = 2 * BLOCK_BYTES, 4 * BLOCK_BYTES
    heads = [*range(250), *range(second, second + 250), *range(mark, mark + 30)]
    for at in (*heads, *range(0, len(data), 61)):
        data[at] ^= 1 << at % 8
        found, noted = reopened(reused.disk)
        data[at] ^= 1 << at % 8
        if at < ends[2]:
            assert noted == "lost" and all(entry in entries for entry in found), at
        elif second <= at < ends[5]:
            assert (found, noted) == (entries[:3], "torn"), at
        else:
            assert (found, noted) == (entries, "torn" if mark <= at < mark + 21 else None), at


@scripted
async def test_a_write_that_the_disk_has_lost_is_a_loss_if_a_later_one_shows_it(world):
    reused = await with_a_reused_file(world)
    data = reused.disk.files[file_name(3)]
    data[:BLOCK_BYTES] = data[4 * BLOCK_BYTES : 5 * BLOCK_BYTES]
    assert reopened(reused.disk) == (reused.synced[NEXT][3:], "lost")


@scripted
async def test_any_sectors_of_a_torn_write_give_all_of_it_or_nothing(world):
    life = await with_a_reused_file(world)
    before = bytes(life.disk.files[file_name(3)])
    await life.write(NEXT, 1)
    data, entries = life.disk.files[file_name(3)], life.synced[NEXT]
    after, random = bytes(data), world.random
    spans = [slice(at, at + SECTOR_BYTES) for at in range(0, len(data), SECTOR_BYTES)]
    changed = [span for span in spans if before[span] != after[span]]
    subsets = [changed[:count] for count in range(len(changed) + 1)]
    subsets += [random.sample(changed, random.randrange(len(changed))) for _ in range(300)]
    for stored in subsets:
        data[:] = before
        for span in stored:
            data[span] = after[span]
        found, noted = reopened(life.disk)
        if len(stored) == len(changed):
            assert (found, noted) == (entries, None)
        elif changed[0] in stored or changed[-1] in stored:
            assert found in (entries[:6], entries) and noted == "torn"
        else:
            assert (found, noted) == (entries[:6], None)


@scripted
async def test_an_old_entry_in_the_place_of_a_new_one_does_not_pass_for_it(world):
    reused = await with_a_reused_file(world)
    data, entries = reused.disk.files[file_name(3)], reused.synced[NEXT]
    data[:] = data.replace(entries[5].encoded, entry_of(OLD, 5).encoded)
    assert reopened(reused.disk) == (entries[:3], "torn")


@scripted
async def test_a_reused_file_with_commits_is_newer_than_an_old_state(world):
    reused = await with_a_reused_file(world)
    old = msgspec.structs.replace(StateFile(reused.disk).load(), files=(), next_file=3)
    [outcome] = await outcomes([reused.runtime.blocking(scan, reused.disk, old)])
    assert isinstance(outcome, Corrupt) and "newer than the state" in str(outcome)
    assert file_name(3) in reused.disk.files


class Failing(Disk):
    """Its nth change raises `error`, either before or after it takes effect."""

    def __init__(self, random, steps, error):
        super().__init__(random)
        self.steps, self.error = steps, error
        for name in ("open", "write", "sync", "rename", "cut", "delete"):
            setattr(self, name, self._counted(getattr(self, name)))

    def _counted(self, change):
        def counted(*args):
            self._step()
            result = change(*args)
            self._step()
            return result

        return counted

    def _step(self):
        self.steps -= 1
        if self.steps == 0 or (self.steps < 0 and self.error is PowerLost):
            raise self.error


async def fails_at(world, steps, error):
    """False if the work has fewer steps."""

    async def work():
        with contextlib.suppress(OSError):
            await life.start()
            await life.reuse()
            with contextlib.suppress(OSError):
                await life.journal.cut_tails()
            await life.write(NEXT, 2)
            life.journal.finish()
            await life.running

    life = Life(world, disk := Failing(world.random, steps, error))
    await asyncio.wait([life.process.spawn(work())], timeout=60)
    life.process.frozen = life.process.dead = True
    disk.lose_power()
    again = await Life(world, disk.snapshot()).start()
    assert not again.journal.corrupt_through
    for segment, entries in life.synced.items():
        places = again.journal.index.of(segment).run(0, len(entries), 1 << 30)
        assert read_places(again.disk, places) == entries
    listed = set(map(file_name, again.journal.file_sizes))
    assert {name for name in again.disk.files if "state" not in name} == listed
    return disk.steps <= 0


@scripted
async def test_a_crash_or_an_error_at_every_step_loses_nothing_and_is_no_damage(world):
    for error in (PowerLost, OSError(errno.EIO, "Input/output error")):
        steps = 1
        while await fails_at(world, steps, error):
            steps += 1
        assert steps > 150


@scripted
async def test_a_read_that_outlasts_its_file_returns_no_entry_of_another_segment(world):
    goes_on = asyncio.Event()

    async def slowly(work, disk, places):
        """As a thread that has opened the file, and then stands still."""
        await goes_on.wait()
        return work(disk, [place._replace(file=3) for place in places])

    life = await Life(world, Disk(world.random)).start(new_pool=lambda _: slowly)
    await life.write(OLD, 3)
    journal, places = life.journal, life.journal.index.of(OLD).run(0, 1, 1)
    reads = journal.read(OLD, places), journal.read_unchecked(places)
    reading = asyncio.gather(*reads, return_exceptions=True)
    await life.write(NEW, 3)
    await life.drop(OLD)
    await life.write(NEXT, 1)
    goes_on.set()
    for outcome in await reading:
        assert isinstance(outcome, Unavailable) and "has moved" in str(outcome)


@scripted
async def test_spares_count_as_free_and_go_when_they_are_old_or_room_is_short(world):
    for is_short in (False, True):
        life = await Life(world, disk := Disk(world.random)).start()
        await life.write(OLD, 6)
        await life.write(NEW, 1)
        await life.drop(OLD)
        await life.space.measure()
        assert disk.find(b"<old 0>") and life.space.used_bytes == 2 * BLOCK_BYTES
        assert life.space.free_bytes == disk.free_bytes() + 2 * FILE_BYTES
        if is_short:
            disk.capacity_bytes = sum(disk.sizes().values())
        else:
            await asyncio.sleep(SPARE_SECONDS_MAX)
        await life.space.measure()
        await asyncio.sleep(1)
        assert not disk.find(b"<old ")


async def ledger_in_small_files(world):
    world.bookie_config = replace(world.bookie_config, capacity_bytes=2 << 20)
    return await open_ledger(world), await Log.create(world, "other")


def last_file(bookie):
    return file_name(bookie.server._journal.state.files[-1].number)


@scripted
async def test_an_erasure_reaches_spares_and_the_rest_of_the_file_in_use(world):
    ledger, other = await ledger_in_small_files(world)
    bookie = world.bookies[0]
    for _ in range(100):
        await ledger.write(ADA)
    await ledger.client.insist(ledger.client.seal)
    await world.until(lambda: len(bookie.server._journal.trash._spares) == 3, "the spares")
    while (
        last_file(bookie) not in dict(bookie.disk.find(ADA))
        or len(bookie.server._journal.trash._spares) == 3
    ):
        await other.write()
    assert len(bookie.disk.find(ADA)) >= 3
    await ledger.erase(ADA)
    await finish(ledger)
    await other.assert_whole()


@scripted
async def test_a_file_that_an_erasure_has_emptied_is_not_reused(world):
    ledger, other = await ledger_in_small_files(world)
    for _ in range(30):
        await ledger.write(ADA, BOB)
        await other.write(size=20_000)
    await ledger.erase(ADA)
    await finish(ledger)
    await other.assert_whole()


@scripted
async def test_a_restart_on_a_reused_file_finds_no_damage(world):
    world.bookie_config = replace(world.bookie_config, capacity_bytes=2 << 20)
    await world.start()
    log = await Log.create(world)
    old = [await log.write() for _ in range(70)]
    await log.offload()
    await asyncio.sleep(10)
    while not any(last_file(world.bookies[0]) in dict(world.bookies[0].disk.find(v)) for v in old):
        await log.write()
    await asyncio.sleep(1)
    for bookie in world.bookies:
        bookie.kill(power_loss=True)
        bookie.start()
    await world.until_up()
    states = [bookie.server._journal.state for bookie in world.bookies]
    assert not any(state.torn_through or state.corrupt_through for state in states)
    await log.write()
    await log.assert_whole()
