"""A real file of format 1, cut and flipped at every byte: reads stay right, and a loss is known."""

import contextlib
import errno
import logging
import os

import pytest

from bookies.journal.commits import file_name
from bookies.journal.disk import BLOCK_BYTES, FolderDisk
from bookies.journal.reads import read_places
from bookies.journal.scan import check_unused, scan
from bookies.journal.state import COPIES, StateFile
from tests.bookies.building import NEW_STATE, SEGMENT, entry_at, journal_in
from tierlog.errors import Corrupt

ENTRIES = [entry_at(offset, b"record %d" % offset) for offset in range(4)]
COMMITS = (ENTRIES[:2], ENTRIES[2:])


class Unsynced(FolderDisk):
    """Spares each of thousands of scans its sync."""

    def settle(self, name):
        pass


class Written:
    def __init__(self, folder, disk, sealed):
        self.folder, self.disk, self.sealed = folder, disk, sealed
        self.state = StateFile(disk).load()
        self.path = folder / file_name(1)
        self.data = self.path.read_bytes()

    def reopen(self):
        """How long the readable prefix is, and what the bookie has noted about its first boot."""
        state, index = scan(self.disk, self.state)
        replica = index.of(SEGMENT)
        places = replica.in_file(1)
        assert read_places(self.disk, places) == [ENTRIES[place.first_offset] for place in places]
        noted = "lost" if state.corrupt_through else "torn" if state.torn_through else None
        return replica.prefix_end, noted

    def end_of(self, entry):
        return self.data.index(entry.encoded) + len(entry.encoded)


@pytest.fixture(params=["after a clean stop", "after a crash"])
async def written(request, tmp_path, caplog):
    caplog.set_level(logging.CRITICAL)
    sealed = request.param == "after a clean stop"
    async with journal_in(tmp_path, clean_stop=sealed, format=1) as journal:
        for commit in COMMITS:
            assert await journal.write([(SEGMENT, entry) for entry in commit])
    with contextlib.closing(Unsynced(tmp_path)) as disk:
        yield Written(tmp_path, disk, sealed)


def test_a_cut_at_every_byte(written):
    assert (len(written.data), written.reopen()) == (2 * BLOCK_BYTES, (4, None))
    for cut in reversed(range(len(written.data))):
        os.truncate(written.path, cut)
        if written.sealed:
            expected = (sum(written.end_of(entry) <= cut for entry in ENTRIES), "lost")
        else:
            # A file that ends with a commit looks like one that was written no further.
            expected = (cut // BLOCK_BYTES * 2, "torn" if cut % BLOCK_BYTES else None)
        assert written.reopen() == expected, cut


def test_a_flip_of_every_byte(written):
    with written.path.open("r+b", buffering=0) as file:
        for at, byte in enumerate(written.data):
            os.pwrite(file.fileno(), bytes([byte ^ 1 << at % 8]), at)
            commit = at // BLOCK_BYTES
            if at >= written.end_of(COMMITS[commit][-1]):
                expected = (4, None)
            elif commit == 1 and not written.sealed:
                expected = (2, "torn")
            else:
                expected = (sum(written.end_of(entry) <= at for entry in ENTRIES), "lost")
            assert written.reopen() == expected, at
            os.pwrite(file.fileno(), bytes([byte]), at)


def test_a_missing_file_is_a_loss(written):
    written.path.unlink()
    assert written.reopen() == (0, "lost")


def test_a_commit_in_the_wrong_place_is_not_believed(written):
    written.path.write_bytes(written.data[BLOCK_BYTES:] * 2)
    assert written.reopen() == (0, "lost")


def test_an_unreadable_block_costs_only_what_is_in_it(written, monkeypatch):
    fail_reads(monkeypatch, written.disk, written.path.name)
    assert written.reopen() == (0, "lost")
    assert len(scan(written.disk, written.state)[1].of(SEGMENT).in_file(1)) == 2


def test_one_good_copy_of_the_state_is_enough(written):
    for name in COPIES:
        path = written.folder / name
        whole = path.read_bytes()
        for at in range(len(whole.rstrip(b"\0"))):
            for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
                path.write_bytes(damaged)
                assert StateFile(written.disk).load() == written.state
        path.write_bytes(whole)


@pytest.mark.parametrize("name", COPIES)
def test_an_unreadable_copy_of_the_state_is_passed_over(written, monkeypatch, name):
    fail_reads(monkeypatch, written.disk, name)
    assert StateFile(written.disk).load() == written.state


@pytest.mark.parametrize("name", COPIES)
def test_the_later_copy_of_the_state_wins(disk, tmp_path, name):
    state_file = StateFile(disk)
    state_file.save(NEW_STATE)
    earlier = (tmp_path / name).read_bytes()
    state_file.save(NEW_STATE)
    (tmp_path / name).write_bytes(earlier)
    assert StateFile(disk).load().sequence == 2


def test_a_journal_without_its_state_is_refused_and_kept(written):
    with pytest.raises(Corrupt, match="newer than the state: move the data folder aside"):
        scan(written.disk, NEW_STATE)
    with pytest.raises(Corrupt, match="no readable state: move the data folder aside"):
        check_unused(written.disk)
    assert written.path.read_bytes() == written.data


def fail_reads(monkeypatch, disk, bad_name):
    """Of the file's first block."""
    read = disk.read

    def failing(name, spans):
        if name == bad_name and any(position < BLOCK_BYTES for position, _ in spans):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return read(name, spans)

    monkeypatch.setattr(disk, "read", failing)
