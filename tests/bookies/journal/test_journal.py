import asyncio
import errno
import os
import threading
from unittest import mock

import pytest

from bookies.journal import disk as disks
from bookies.journal import trash
from bookies.journal.commits import file_name
from bookies.protocol import SegmentRef
from tests.bookies.building import SEGMENT, entry_at, journal_in, read_all
from tests.harness.waiting import soon
from tierlog.errors import Corrupt, Unavailable

OTHER = SegmentRef(("topic", 4), "other", 100)


async def test_interleaved_segments_are_read_back_across_files_and_boots(tmp_path):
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


async def test_writes_that_wait_share_a_sync_and_show_only_after_it(tmp_path, monkeypatch):
    async with journal_in(tmp_path) as journal:
        seen = []
        monkeypatch.setattr(disks, "_sync", lambda _: seen.append(len(journal.index)))
        await asyncio.gather(*(journal.write([(SEGMENT, entry_at(n))]) for n in range(100)))
        assert (seen, journal.index.of(SEGMENT).prefix_end, journal.queued_bytes) == ([0], 100, 0)


async def test_a_failed_sync_never_counts_and_ends_the_boot(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    async with journal_in(tmp_path, clean_stop=False) as journal:
        assert await journal.write([(SEGMENT, entry_at(0))])
        monkeypatch.setattr(disks, "_sync", fail)
        assert not await journal.write([(SEGMENT, entry_at(1))])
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
