"""The disk's interface: one flat folder of files. Every call blocks, and may raise OSError."""

import contextlib
import errno
import fcntl
import mmap
import os
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from tierlog.errors import Unavailable
from tierlog.runtime.network import Buffer

BLOCK_BYTES = 4096
_STAGE_BYTES = 2 << 20
_LOCK = "lock"


class File(Protocol):
    def write(self, position: int, parts: Sequence[Buffer]) -> None:
        """Write at a block boundary, and fill the last block with zeros."""

    def sync(self) -> None: ...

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

    def delete(self, name: str) -> None: ...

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
        self._stage = _new_stage()
        self._stage_lock = threading.Lock()

    def sizes(self) -> dict[str, int]:
        with os.scandir(self._path) as found:
            return {file.name: file.stat().st_size for file in found if file.is_file()}

    def open(self, name: str) -> File:
        descriptor = os.open(self._path / name, os.O_CREAT | os.O_WRONLY, 0o600)
        file = _OpenFile(descriptor, self._stage, self._stage_lock)
        try:
            _sync_folder(self._path)
        except OSError:
            file.close()
            raise
        return file

    def settle(self, name: str) -> None:
        with open(self._path / name, "rb") as file:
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

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._path).free

    def close(self) -> None:
        os.close(self._lock)


class _OpenFile:
    def __init__(self, descriptor: int, stage: memoryview, stage_lock: threading.Lock) -> None:
        self._descriptor = descriptor
        self._stage = stage
        self._stage_lock = stage_lock
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETFL, getattr(os, "O_DIRECT", 0))

    def write(self, position: int, parts: Sequence[Buffer]) -> None:
        with self._stage_lock:
            self._write_staged(position, parts)

    def _write_staged(self, position: int, parts: Sequence[Buffer]) -> None:
        length = sum(map(len, parts))
        stage, staged = self._stage, 0
        for part in (*parts, bytes(whole_blocks(length) - length)):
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

    def close(self) -> None:
        os.close(self._descriptor)

    def _put(self, position: int, data: memoryview) -> None:
        try:
            written = os.pwrite(self._descriptor, data, position)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            # Some file systems accept the flag for direct I/O, and then refuse the write.
            fcntl.fcntl(self._descriptor, fcntl.F_SETFL, 0)
            written = os.pwrite(self._descriptor, data, position)
        if written < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _new_stage() -> memoryview:
    """Direct I/O needs an aligned buffer. As one huge page, it reaches the disk in one piece."""
    stage = mmap.mmap(-1, _STAGE_BYTES, mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        stage.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(stage)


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
