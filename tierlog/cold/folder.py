"""Objects as files in a local folder. Each appears by an atomic rename, after a sync."""

import contextlib
import fcntl
import hashlib
import itertools
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from tierlog.cold.backend import MissingObject, OldVersion, Upload, Versioned
from tierlog.cold.layout import is_plug
from tierlog.errors import OutcomeUnknown, TierlogError, Unavailable

_DRAFT = ".~"
"""Starts the name of an unfinished file. No key holds a "~"."""
_SPARED_BYTES_MAX = 72 << 20
"""Data files leave this much, or a 16th of the disk. What deletes data must first write a little,
and a bookie on the same disk must be able to empty a journal file."""


class FolderBackend:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self.url = str(self._root)
        self.location = os.path.realpath(root)

    def is_at(self, locations: Sequence[str]) -> bool:
        for location in filter(os.path.isabs, locations):
            with contextlib.suppress(OSError):
                if os.path.samefile(location, self._root):
                    return True
        return False

    def get(self, key: str, known_version: str = "") -> Versioned | None:
        with self._errors("read", key):
            try:
                data = (self._root / key).read_bytes()
            except FileNotFoundError:
                return None
        version = _version(data)
        return Versioned(b"" if version == known_version else data, version)

    def get_range(self, key: str, start: int, length: int) -> bytes:
        with self._errors("read", key):
            try:
                with open(self._root / key, "rb") as file:
                    file.seek(start)
                    return file.read(length)
            except FileNotFoundError:
                raise MissingObject(f"{self.url}/{key} is missing") from None

    def put(self, key: str, data: bytes) -> None:
        with self._draft(key, data) as upload:
            self.finish_upload(upload, ())

    def put_if(self, key: str, data: bytes, version: str | None) -> str | None:
        with self._errors("write", key):
            _make_folder((self._root / key).parent)
            with _opened((self._root / key).parent) as folder:
                fcntl.flock(folder, fcntl.LOCK_EX)
                current = self.get(key)
                if (current.version if current else None) != version:
                    return None
                self.put(key, data)
        return _version(data)

    def start_upload(self, key: str) -> Upload:
        upload = Upload(key, _DRAFT + secrets.token_hex(16))
        with self._errors("write", key):
            _make_folder((self._root / key).parent)
            self._draft_path(upload).touch(exist_ok=False)
        return upload

    def put_part(self, upload: Upload, number: int, data: bytes) -> str:
        # Not mode "a", which would make an aborted upload anew, without its earlier parts.
        with self._errors("write", upload.key), open(self._draft_path(upload), "r+b") as file:
            self._check_room(upload.key, len(data))
            file.seek(0, os.SEEK_END)
            file.write(data)
        return str(number)

    def finish_upload(self, upload: Upload, receipts: Sequence[str]) -> None:
        draft = self._draft_path(upload)
        with self._errors("write", upload.key):
            _sync(draft)
            draft.replace(self._root / upload.key)
        with self._errors("sync", upload.key, OutcomeUnknown):
            _sync(draft.parent)

    def abort_upload(self, upload: Upload) -> None:
        with self._errors("delete", upload.key):
            self._draft_path(upload).unlink(missing_ok=True)

    def list_uploads(self, prefix: str) -> list[Upload]:
        found = ((key, key.rpartition("/")[2]) for key in self._walk(prefix))
        return [Upload(key, name) for key, name in found if name.startswith(_DRAFT)]

    def list_keys(self, prefix: str) -> list[str]:
        return [key for key in self._walk(prefix) if _DRAFT not in key]

    def list_range(self, prefix: str, first_name: str, end_name: str) -> list[str]:
        names = (entry.name for entry in self._entries(prefix))
        return sorted(prefix + name for name in names if first_name < name < end_name)

    def list_folders(self, prefix: str) -> list[str]:
        return sorted(entry.name for entry in self._entries(prefix) if entry.is_dir())

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with self._errors("delete", key, OutcomeUnknown):
                (self._root / key).unlink(missing_ok=True)

    def list_deleted(self, prefix: str) -> list[OldVersion]:
        """A folder keeps none, once it is synced: until then a power cut could bring files back."""
        with self._errors("sync", prefix), contextlib.suppress(FileNotFoundError):
            _sync(self._root / prefix)
        return []

    def destroy(self, versions: Sequence[OldVersion]) -> None:
        pass

    def _check_room(self, key: str, size_bytes: int) -> None:
        if size_bytes and key.endswith(".parquet"):
            disk = shutil.disk_usage(self._root)
            if disk.free - size_bytes < min(_SPARED_BYTES_MAX, disk.total // 16):
                raise Unavailable(f"cannot write {self.url}/{key}: the disk is nearly full")

    def _draft_path(self, upload: Upload) -> Path:
        return (self._root / upload.key).with_name(upload.id)

    @contextlib.contextmanager
    def _draft(self, key: str, data: bytes) -> Iterator[Upload]:
        upload = self.start_upload(key)
        try:
            self.put_part(upload, 1, data)
            yield upload
        except Unavailable:
            self.abort_upload(upload)
            raise

    def _walk(self, prefix: str) -> list[str]:
        keys: list[str] = []
        for entry in self._entries(prefix):
            key = prefix + entry.name
            keys += self._walk(key + "/") if entry.is_dir() else [key]
        return sorted(keys)

    def _entries(self, prefix: str) -> Iterator[os.DirEntry[str]]:
        with self._errors("list", prefix), contextlib.suppress(FileNotFoundError):
            yield from itertools.filterfalse(_is_plug, os.scandir(self._root / prefix))

    @contextlib.contextmanager
    def _errors(
        self, action: str, key: str, kind: type[TierlogError] = Unavailable
    ) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise kind(f"cannot {action} {self.url}/{key}: {error.strerror}") from error


def _is_plug(entry: os.DirEntry[str]) -> bool:
    try:
        return is_plug(entry.name, entry.stat().st_size)
    except FileNotFoundError:
        return False


def _version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync(path: Path) -> None:
    with _opened(path) as descriptor:
        if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
            fcntl.fcntl(descriptor, full_sync)
        else:
            os.fsync(descriptor)


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(exist_ok=True)
        _sync(path.parent)
