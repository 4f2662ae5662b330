"""The disk's interface: one flat folder of files. A call may block, and raise OSError."""

import contextlib
import errno
import fcntl
import logging
import mmap
import os
import shutil
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from bookies.journal.ring import Ring
from tierlog.errors import Unavailable
from tierlog.runtime.network import Buffer

BLOCK_BYTES = 4096
ZEROS = memoryview(bytes(BLOCK_BYTES))
_STAGE_BYTES = 2 << 20
_LOCK = "lock"
log = logging.getLogger(__name__)

Done = Callable[[OSError | None], None]


class File(Protocol):
    def write(self, position: int, parts: Sequence[Buffer]) -> None:
        """Write at a block boundary, and fill the last block with zeros."""

    def sync(self) -> None: ...

    def submit(self, position: int, parts: Sequence[Buffer], done: Done) -> bool:
        """Begin to write and sync, without blocking. False if that takes a thread.

        For one event loop, and one write of the whole disk at a time.
        """

    def reserve(self, size_bytes: int) -> None:
        """Take that much room now, if the file system can."""

    def close(self) -> None: ...


class Disk(Protocol):
    def sizes(self) -> dict[str, int]:
        """Every file, by name."""

    def open(self, name: str) -> File:
        """For writing. A missing file is created, durably."""

    def settle(self, name: str) -> None:
        """Sync what an earlier process wrote, and make sure that reads see only what is stored."""

    def read(self, name: str, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        """Each (position, length). A span past the file's end comes back short."""

    def delete(self, name: str) -> None:
        """Durably, like the next two."""

    def rename(self, name: str, new_name: str) -> None: ...

    def cut(self, name: str, size_bytes: int) -> None: ...

    def free_bytes(self) -> int: ...

    def close(self) -> None: ...


def read_unless_bad(disk: Disk, name: str, position: int, length: int) -> bytes | None:
    """None for a bad sector."""
    try:
        return disk.read(name, [(position, length)])[0]
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return None


def whole_blocks(length: int) -> int:
    return -(-length // BLOCK_BYTES) * BLOCK_BYTES


class FolderDisk:
    """Holds the folder's lock until it is closed, or the process ends."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path).absolute()
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            _sync_folder(self._path.parent)
            self._lock = os.open(self._path / _LOCK, os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise Unavailable(f"cannot use the data folder {path}: {error.strerror}") from error
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(self._lock)
            raise Unavailable(f"the data folder {path} is in use by another process") from None
        self._stages = _Stages()

    def sizes(self) -> dict[str, int]:
        with os.scandir(self._path) as found:
            return {file.name: file.stat().st_size for file in found if file.is_file()}

    def open(self, name: str) -> File:
        descriptor = os.open(self._path / name, os.O_CREAT | os.O_RDWR, 0o600)
        file = _OpenFile(descriptor, self._stages)
        try:
            # A submitted write can outlive a killed process, and holds this lock until it ends.
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            _sync_folder(self._path)
        except OSError:
            file.close()
            raise
        return file

    def settle(self, name: str) -> None:
        with open(self._path / name, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # See `open`.
            _sync(file.fileno())
            # After a failed sync the cache can hold pages that never reached the disk.
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def read(self, name: str, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        with open(self._path / name, "rb", buffering=0) as file:
            return [os.pread(file.fileno(), length, position) for position, length in spans]

    def delete(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)
        _sync_folder(self._path)

    def rename(self, name: str, new_name: str) -> None:
        (self._path / name).replace(self._path / new_name)
        _sync_folder(self._path)

    def cut(self, name: str, size_bytes: int) -> None:
        with open(self._path / name, "r+b", buffering=0) as file:
            file.truncate(size_bytes)
            _sync(file.fileno())

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._path).free

    def close(self) -> None:
        if self._stages.ring:
            self._stages.ring.close()
        os.close(self._lock)


class _Stages:
    """A folder's buffers for direct I/O: one that threads take turns at, and the ring's."""

    def __init__(self) -> None:
        self.shared = memoryview(_new_stage())
        self.lock = threading.Lock()
        self.ring: Ring | None = None
        try:
            self.ring = Ring(_new_stage())
        except OSError as error:
            log.info("the journal syncs on a thread, for want of io_uring: %s", error)


class _OpenFile:
    def __init__(self, descriptor: int, stages: _Stages) -> None:
        self._descriptor = descriptor
        self._stages = stages
        self._is_direct = True
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETFL, getattr(os, "O_DIRECT", 0))

    def write(self, position: int, parts: Sequence[Buffer]) -> None:
        with self._stages.lock:
            self._write_staged(position, parts)

    def _write_staged(self, position: int, parts: Sequence[Buffer]) -> None:
        length = sum(map(len, parts))
        stage, staged = self._stages.shared, 0
        for part in (*parts, ZEROS[: -length % BLOCK_BYTES]):
            rest = memoryview(part)
            while staged + len(rest) > len(stage):
                stage[staged:], rest = rest[: len(stage) - staged], rest[len(stage) - staged :]
                self._put(position, stage)
                position, staged = position + len(stage), 0
            stage[staged : staged + len(rest)] = rest
            staged += len(rest)
        self._put(position, stage[:staged])

    def sync(self) -> None:
        _sync(self._descriptor)

    def submit(self, position: int, parts: Sequence[Buffer], done: Done) -> bool:
        ring, length = self._stages.ring, sum(map(len, parts))
        if ring is None or length > _STAGE_BYTES:
            return False
        stage = ring.buffer
        stage.seek(0)
        for part in parts:
            stage.write(part)
        length += stage.write(ZEROS[: -length % BLOCK_BYTES])

        def ended(outcome: int) -> None:
            number = -outcome if outcome < 0 else errno.ENOSPC
            if outcome == length:
                done(None)
            elif not (self._gives_up_direct(number) and self.submit(position, parts, done)):
                done(OSError(number, os.strerror(number)))

        try:
            ring.write(self._descriptor, position, length, ended)
        except OSError:
            return False
        return True

    def reserve(self, size_bytes: int) -> None:
        with contextlib.suppress(AttributeError, OSError):
            os.posix_fallocate(self._descriptor, 0, size_bytes)

    def close(self) -> None:
        os.close(self._descriptor)

    def _put(self, position: int, data: memoryview) -> None:
        try:
            written = os.pwrite(self._descriptor, data, position)
        except OSError as error:
            if not self._gives_up_direct(error.errno):
                raise
            written = os.pwrite(self._descriptor, data, position)
        if written < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _gives_up_direct(self, error_number: int | None) -> bool:
        """Some file systems accept the flag for direct I/O, and then refuse the write."""
        if error_number != errno.EINVAL or not self._is_direct:
            return False
        self._is_direct = False
        fcntl.fcntl(self._descriptor, fcntl.F_SETFL, 0)
        return True


def _new_stage() -> mmap.mmap:
    """Direct I/O needs an aligned buffer. As one huge page, it reaches the disk in one piece."""
    stage = mmap.mmap(-1, _STAGE_BYTES, mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        stage.madvise(mmap.MADV_HUGEPAGE)
    return stage


def _sync(descriptor: int) -> None:
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        fcntl.fcntl(descriptor, full_sync)  # On macOS, fsync stops at the drive's cache.
    else:
        os.fdatasync(descriptor)


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
