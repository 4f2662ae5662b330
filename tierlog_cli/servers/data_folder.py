"""The folder that `standalone` and `cluster` keep everything in."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

from tierlog.errors import Invalid, Unavailable

SQLITE_FILE = "metadata.db"
ETCD_FOLDER = "etcd"


@contextlib.contextmanager
def hold_folder(folder: Path, command: str) -> Iterator[None]:
    """Lock the folder for one of the two commands. Each would misread the other's."""
    for other, mark in (("standalone", SQLITE_FILE), ("cluster", ETCD_FOLDER)):
        if other != command and (folder / mark).exists():
            raise Invalid(f"the data folder {folder} belongs to `tierlog {other}`")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("a")
    except OSError as error:
        raise Unavailable(f"cannot use the data folder {folder}: {error.strerror}") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise Unavailable(f"the data folder {folder} is in use by another process") from None
        yield


def default_store(folder: Path) -> str:
    return str(folder.absolute() / "cold")


def path_inside(folder: Path, store_url: str) -> str | None:
    """Where the store lies in the data folder, if it does."""
    if store_url.startswith("s3://"):
        return None
    store, folder = Path(store_url.removeprefix("file://")).resolve(), folder.resolve()
    return str(store.relative_to(folder)) if store.is_relative_to(folder) else None


def keep_metadata_private(folder: Path) -> None:
    """It holds the servers' secret. SQLite gives a new log the mode of the database."""
    try:
        (folder / SQLITE_FILE).touch(0o600)
        for path in folder.glob(f"{SQLITE_FILE}*"):
            path.chmod(0o600)
    except OSError as error:
        raise Unavailable(f"cannot use the data folder {folder}: {error.strerror}") from error
