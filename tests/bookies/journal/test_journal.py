import asyncio
import errno
import os
import threading
from unittest import mock

import pytest

from bookies.journal import disk as disks
from bookies.journal import trash
from bookies.journal.commits import file_name
from bookies.journal.ring import Ring
from bookies.protocol import SegmentRef
from tests.bookies.building import NO_SYSTEM_CALL, SEGMENT, entry_at, journal_in, read_all
from tests.harness.waiting import soon
from tierlog.errors import Corrupt, Unavailable

OTHER = SegmentRef(("topic", 4), "other", 100)


def without_ring(monkeypatch):
    monkeypatch.setattr("bookies.journal.ring._SETUP", NO_SYSTEM_CALL)


@pytest.fixture(params=["ring", "thread"])
def way(request, monkeypatch):
    """By which a commit reaches the disk."""
    if request.param == "thread":
        without_ring(monkeypatch)


async def test_interleaved_segments_are_read_back_across_files_and_boots(tmp_path, way):
    written = {SEGMENT: [], OTHER: []}
    for boot, size in enumerate((0, 5000, 3 << 20), 1):
        async with journal_in(tmp_path, file_bytes_max=8192) as journal:
            for segment in [*written] * 2:
                entries = written[segment]
                entries.append(entry_at(segment.first_offset + len(entries), os.urandom(size)))
                assert await journal.write([(segment, entries[-1])])
            assert {segment: await read_all(journal, segment) for segment in written} == written
            state = journal.state
            assert (state.boot, state.torn_through, state.corrupt_through) == (boot, 0, 0)
    assert len(state.files) > 3


async def test_writes_that_wait_share_a_sync_and_show_only_after_it(tmp_path, way):
    async with journal_in(tmp_path) as journal:
        await soon(lambda: not journal.commits.held)
        writes = [journal.write([(SEGMENT, entry_at(n))]) for n in range(100)]
        assert not journal.index
        assert await writes[0] and journal.index.of(SEGMENT).prefix_end in (1, 100)
        assert all(await asyncio.gather(*writes))
        commits, end = journal.commits, journal.index.of(SEGMENT).prefix_end
        assert (sum(commits.syncs.counts), end, commits.queued_bytes) == (2, 100, 0)


async def test_a_hung_sync_holds_up_no_read_and_a_fence_waits_for_it(tmp_path, monkeypatch):
    released = threading.Event()
    without_ring(monkeypatch)
    async with journal_in(tmp_path) as journal:
        assert await journal.write([(SEGMENT, entry_at(0))])
        monkeypatch.setattr(disks, "_sync", lambda _: released.wait(30))
        writes = [journal.write([(SEGMENT, entry_at(offset))]) for offset in (1, 2)]
        settled = asyncio.create_task(journal.settled())
        assert await read_all(journal) == [entry_at(0)]
        assert not settled.done() and not any(write.done() for write in writes)
        released.set()
        await settled
        assert journal.index.of(SEGMENT).prefix_end == 3


async def test_hung_reads_hold_up_no_write(tmp_path, monkeypatch):
    released = threading.Event()
    without_ring(monkeypatch)
    async with journal_in(tmp_path) as journal:
        assert await journal.write([(SEGMENT, entry_at(0))])
        read = disks.FolderDisk.read
        monkeypatch.setattr(disks.FolderDisk, "read", lambda *a: released.wait(30) and read(*a))
        reads = [asyncio.create_task(read_all(journal)) for _ in range(50)]
        await asyncio.sleep(0)
        assert await journal.write([(OTHER, entry_at(100))])
        assert not any(each.done() for each in reads)
        released.set()
        assert await asyncio.gather(*reads) == [[entry_at(0)]] * 50


async def test_a_failed_sync_never_counts_and_ends_the_boot(tmp_path, monkeypatch, way):
    def fail(_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    def write_and_fail(ring, file, position, length, done):
        write(ring, file, position, length, lambda _: done(-errno.EIO))

    write = Ring.write
    async with journal_in(tmp_path, clean_stop=False) as journal:
        assert await journal.write([(SEGMENT, entry_at(0))])
        monkeypatch.setattr(disks, "_sync", fail)
        monkeypatch.setattr(Ring, "write", write_and_fail)
        writes = [journal.write([(SEGMENT, entry_at(offset))]) for offset in (1, 2)]
        assert await asyncio.gather(*writes) == [False, False]
        with pytest.raises(Unavailable, match="its disk fails: Input/output error"):
            journal.check_writable()
        monkeypatch.undo()
        await soon(lambda: not journal.problem)
        assert journal.state.boot == 2
    async with journal_in(tmp_path) as journal:
        assert await read_all(journal) == [entry_at(0)]


async def test_damage_that_a_read_finds_is_remembered(tmp_path):
    async with journal_in(tmp_path, clean_stop=False) as journal:
        assert await journal.write([(SEGMENT, entry_at(0, b"good"))])
        path = tmp_path / file_name(1)
        whole = path.read_bytes()
        path.write_bytes(whole.replace(b"good", b"food"))
        with pytest.raises(Corrupt, match="offset 0 is unreadable"):
            await read_all(journal)
        await soon(lambda: journal.state.boot == 2)
    path.write_bytes(whole)
    async with journal_in(tmp_path) as journal:
        assert journal.corrupt_through == 1


async def test_only_a_file_with_nothing_live_is_deleted(tmp_path):
    async with journal_in(tmp_path, file_bytes_max=1) as journal:
        for segment in (SEGMENT, OTHER):
            assert await journal.write([(segment, entry_at(segment.first_offset))])
        del journal.index[OTHER.id]
        journal.delete_files([1, 2])
        await soon(lambda: not (tmp_path / file_name(2)).exists())
    async with journal_in(tmp_path) as journal:
        assert (list(journal.index), journal.corrupt_through) == ([SEGMENT.id], 0)


async def test_a_slow_or_failed_deletion_holds_up_no_write(tmp_path, monkeypatch):
    began, released = threading.Event(), threading.Event()

    def hang_and_fail(*_):
        began.set()
        released.wait(30)
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(trash, "_RETRY_SECONDS", 0.01)
    async with journal_in(tmp_path, file_bytes_max=1) as journal:
        assert await journal.write([(OTHER, entry_at(100))])
        del journal.index[OTHER.id]
        with mock.patch.object(disks.FolderDisk, "delete", hang_and_fail):
            journal.delete_files([1])
            await soon(began.is_set)
            assert await journal.write([(SEGMENT, entry_at(0))])
            journal.delete_files([1])  # As a collector does that looked before it was unlisted.
            assert await journal.write([(SEGMENT, entry_at(1))])
            assert journal.trash.file_sizes == {1: disks.BLOCK_BYTES}
        released.set()
        await soon(lambda: not journal.trash.file_sizes)
        assert not (tmp_path / file_name(1)).exists()
        assert (journal.state.boot, journal.trash.faults) == (1, 1)


async def test_an_entry_that_moves_during_a_read_is_no_damage(tmp_path):
    async with journal_in(tmp_path, file_bytes_max=1) as journal:
        assert await journal.write([(SEGMENT, entry_at(0))])
        places = journal.index.of(SEGMENT).in_file(1)
        assert await journal.write([(SEGMENT, entry_at(0))])
        journal.delete_files([1])
        await soon(lambda: not (tmp_path / file_name(1)).exists())
        with pytest.raises(Unavailable):
            await journal.read(SEGMENT, places)
        assert (await read_all(journal), journal.corrupt_through) == ([entry_at(0)], 0)
