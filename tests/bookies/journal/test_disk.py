import asyncio
import contextlib
import errno
import fcntl
import mmap
import os
import resource
import struct
import sys
from random import Random
from unittest.mock import Mock

import pytest

from bookies.journal.disk import BLOCK_BYTES, FolderDisk, whole_blocks
from bookies.journal.ring import Ring
from tests.harness.processes import Process
from tierlog.errors import Unavailable

HOLD = """
import signal, sys
from bookies.journal.disk import FolderDisk
FolderDisk(sys.argv[1])
print("held")
signal.pause()
"""


def test_a_folder_serves_one_process_and_a_kill_frees_it(tmp_path):
    folder = tmp_path / "new" / "data"
    with Process([sys.executable, "-uc", HOLD, folder], tmp_path / "log") as holder:
        holder.wait_until(lambda: "held" in holder.log)
        with pytest.raises(Unavailable, match=f"^the data folder {folder} is in use"):
            FolderDisk(folder)
    for _ in range(2):
        FolderDisk(folder).close()


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match=r"cannot use the data folder .*file/data: Not a dir"):
        FolderDisk(tmp_path / "file" / "data")


@pytest.mark.parametrize("sizes", [[1], [4096], [3, 0, 4094], [2 << 20], [5, 2 << 20, 5 << 20, 1]])
def test_a_write_fills_its_last_block_with_zeros(disk, sizes):
    parts = [Random(size).randbytes(size) for size in sizes]
    with contextlib.closing(disk.open("file")) as file:
        file.write(0, [b"\xff" * BLOCK_BYTES])
        file.write(BLOCK_BYTES, parts)
        file.sync()
    expected = b"".join(parts).ljust(whole_blocks(sum(sizes)), b"\0")
    assert disk.read("file", [(1, 2), (BLOCK_BYTES, 16 << 20)]) == [b"\xff\xff", expected]


def test_a_file_system_that_refuses_direct_writes_gets_buffered_ones(disk, monkeypatch):
    def refuse(*_):
        monkeypatch.undo()
        raise OSError(errno.EINVAL, "")

    with contextlib.closing(disk.open("file")) as file:
        monkeypatch.setattr(os, "pwrite", refuse)
        file.write(0, [b"data"])
    assert disk.read("file", [(0, 4)]) == [b"data"]


def test_a_file_is_locked_only_as_nfs_allows(disk, monkeypatch):
    def flock(file, kind):
        refused = os.O_WRONLY if kind == fcntl.LOCK_SH else os.O_RDONLY
        if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == refused:
            raise OSError(errno.EBADF, "")

    monkeypatch.setattr(fcntl, "flock", flock)
    disk.open("file").close()
    disk.settle("file")


def test_a_short_write_is_a_full_disk(disk, monkeypatch):
    with contextlib.closing(disk.open("file")) as file:
        monkeypatch.setattr(os, "pwrite", lambda *_: BLOCK_BYTES)
        with pytest.raises(OSError, match="No space left"):
            file.write(0, [bytes(2 * BLOCK_BYTES)])


@pytest.fixture
def has_ring():
    try:
        Ring(mmap.mmap(-1, BLOCK_BYTES)).close()
    except OSError as error:
        pytest.skip(f"no io_uring here: {error}")


async def submitted(file, position, parts):
    outcome = asyncio.get_running_loop().create_future()
    assert file.submit(position, parts, outcome.set_result)
    return await outcome


async def test_submitted_writes_end_in_zeros_whatever_came_before(disk, has_ring):
    expected = b""
    with contextlib.closing(disk.open("file")) as file:
        for sizes in ([2 << 20], [1], [4096], [3, 0, 4094], [70_000, 5]):
            parts = [Random(size).randbytes(size) for size in sizes]
            assert await submitted(file, len(expected), parts) is None
            expected += b"".join(parts).ljust(whole_blocks(sum(sizes)), b"\0")
        assert not file.submit(0, [bytes((2 << 20) + 1)], print)
    assert disk.read("file", [(0, 16 << 20)]) == [expected]


async def test_a_submitted_write_that_cannot_be_direct_is_buffered(disk, has_ring):
    with contextlib.closing(disk.open("file")) as file:
        assert await submitted(file, 1, [b"data"]) is None
    assert disk.read("file", [(0, 5)]) == [b"\0data"]


async def test_a_submitted_write_that_is_short_or_fails_says_so(disk, has_ring):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with contextlib.closing(disk.open("file")) as file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (BLOCK_BYTES, limits[1]))
        try:
            errors = [await submitted(file, at, [bytes(5000)]) for at in (0, BLOCK_BYTES)]
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [error.errno for error in errors] == [errno.ENOSPC, errno.EFBIG]


@pytest.mark.skipif(sys.platform != "linux", reason="io_uring needs Linux")
@pytest.mark.parametrize("step", [4, 64], ids=["Linux 6.8", "Linux 5.15"])
def test_the_ring_finds_its_counters_wherever_the_kernel_puts_them(monkeypatch, step):
    memory, outcomes_at = os.memfd_create("ring"), 320
    os.truncate(memory, 1 << 29)

    def kernel(_ring, number, *arguments):
        if number == 425:
            struct.pack_into("=20xI 16x 2I", arguments[1], 0, 0xFF, 0, step)
            struct.pack_into("=2I 12x I", arguments[1], 80, 2 * step, 3 * step, outcomes_at)
            return memory
        os.pwrite(memory, struct.pack("=8xi", 7), outcomes_at)
        os.pwrite(memory, os.pread(memory, 4, step), 3 * step)
        return 1

    loop, outcomes = Mock(), []
    monkeypatch.setattr(Ring, "_call", kernel)
    monkeypatch.setattr(asyncio, "get_running_loop", lambda: loop)
    with contextlib.closing(Ring(mmap.mmap(-1, BLOCK_BYTES))) as ring:
        ring.write(0, 0, 7, outcomes.append)
        _, readable = loop.add_reader.call_args.args
        readable()
        readable()
        assert outcomes == [7]
        assert os.pread(memory, 4, 2 * step) == struct.pack("=I", 1)
