"""What this machine keeps of unfinished loads. It holds hashes of records, and never their data.

    STATE/lock                           one byte is locked for each file that is being loaded
    STATE/<topic>/<file>/checkpoint       a topic goes by its id, and a file by its real path
    STATE/<topic>/loads/<load>            the files of one command, if it has several

A load is finished once a command that names all its files has succeeded, and until then their
checkpoints stay. So running any part of it repeats nothing, and a finished load can be repeated.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from tierlog.api.messages import Producer
from tierlog.cold.folder import FolderBackend
from tierlog.errors import Invalid

T = TypeVar("T")

_LOCK_HEX_DIGITS = 15


class Attempt(msgspec.Struct, frozen=True):
    """A batch as it is about to be sent."""

    partition: int
    producer: Producer
    floor_offset: int
    """It cannot be stored before this."""
    content: bytes
    """A hash of its keys and values."""


class Checkpoint(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A mark is the hash of a record's origin."""

    options: dict[str, str]
    count: int = 0
    """So many of the file's first records are all stored."""
    digest: bytes = b""
    """Of their marks."""
    reach: int = 0
    """So many more had been read. Those that `ahead` and `in_doubt` name are among them."""
    ahead: list[bytes] = []
    """The marks of those that are stored too, because their partitions' turn came sooner."""
    attempt: Attempt | None = None
    in_doubt: list[bytes] = []
    """The marks of the attempt's records."""
    sample: list[bytes] = []
    """Some marks of all that is stored."""
    made: int = 0
    """The sum of the checksums of the records as they were sent, with those in doubt."""
    stamp: list[int] = []
    """Once all is stored: the size and times that the file had."""


class Slot(NamedTuple):
    """The place of one file's checkpoint."""

    path: bytes
    name: str


def default_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME", "")
    return Path(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"), "tierlog")


def slots_of(names: Iterable[str]) -> Iterator[Slot | None]:
    """None for what cannot be read again. A file that is named twice is loaded twice."""
    seen: Counter[bytes] = Counter()
    for name in names:
        if name == "-" or not os.path.isfile(name):
            yield None
        else:
            seen[path := os.fsencode(os.path.realpath(name))] += 1
            yield Slot(path, _name_of(b"%d %s" % (seen[path], path)))


class Checkpoints:
    def __init__(self, folder: Path, topic_id: str, slots: list[Slot]) -> None:
        """Raises OSError if the folder cannot be written."""
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        self._topic_id = topic_id
        self._root = folder / _name_of(topic_id.encode())
        self._objects = FolderBackend(self._root)
        self._slots = slots
        self._is_listed = len(slots) == 1

    def close(self) -> None:
        os.close(self._lock)

    def lock(self) -> None:
        for slot in self._slots:
            place = int(_name_of(f"{self._topic_id}{slot.name}".encode())[:_LOCK_HEX_DIGITS], 16)
            try:
                fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
            except (BlockingIOError, PermissionError):
                raise Invalid(
                    f"another command is loading {os.fsdecode(slot.path)} into this topic"
                ) from None

    def read(self, slot: Slot) -> Checkpoint | None:
        return self._read(f"{slot.name}/checkpoint", Checkpoint)

    def write(self, slot: Slot, checkpoint: Checkpoint) -> None:
        """It is on the disk when this returns."""
        if not self._is_listed:
            listing = msgspec.msgpack.encode(self._slots)
            self._objects.put(f"loads/{_name_of(listing)}", listing)
            self._is_listed = True
        self._objects.put(f"{slot.name}/checkpoint", msgspec.msgpack.encode(checkpoint))

    def forget(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(self._root / slot.name)

    def finish(self) -> None:
        """Call it once all of this command's files are stored."""
        own, finished = set(self._slots), []
        spent, needed = set(own), set()
        for key in self._objects.list_keys("loads/"):
            with contextlib.suppress(Invalid):  # A damaged list keeps nothing.
                slots = self._read(key, list[Slot]) or []
                if any(slot not in own and os.path.exists(slot.path) for slot in slots):
                    needed.update(slots)
                    continue
                spent.update(slots)
            finished.append(key)
        self._objects.delete(finished)
        self.forget(spent - needed)

    def _read(self, key: str, kind: type[T]) -> T | None:
        found = self._objects.get(key)
        try:
            return msgspec.msgpack.decode(found.data, type=kind) if found else None
        except msgspec.DecodeError as error:
            raise Invalid(
                f"{self._root / key} is damaged, or from a later release ({error}): "
                "--restart loads everything from its start"
            ) from None


def _name_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
