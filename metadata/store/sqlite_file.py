"""The SQLite file that makes a keyspace durable. Every call here blocks."""

import sqlite3
from collections.abc import Mapping
from pathlib import Path

from metadata.store import Item
from metadata.store.keyspace import Keyspace
from tierlog.errors import Corrupt, OutcomeUnknown, TierlogError, Unavailable
from tierlog.formats import check_format

FORMAT = 1
_LOG_PAGES_MAX = 100

_SCHEMA = f"""
BEGIN;
CREATE TABLE items (
    key TEXT PRIMARY KEY, value BLOB NOT NULL, revision INTEGER NOT NULL, created INTEGER NOT NULL
);
CREATE TABLE head (revision INTEGER NOT NULL);
INSERT INTO head VALUES (1);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._db = sqlite3.connect(
                path, timeout=0, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def load(self) -> Keyspace:
        """Also locks the file, until it is closed or the process dies."""
        try:
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            check_format(version, FORMAT, str(self._path))
            for setting in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON"):
                self._db.execute(f"PRAGMA {setting}")
            # The log is then used again from its start, before it outgrows what a full disk has.
            self._db.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES_MAX}")
            if version == 0:
                self._db.executescript(_SCHEMA)
            self._db.executescript("BEGIN EXCLUSIVE; COMMIT")
            (revision,) = self._db.execute("SELECT revision FROM head").fetchone()
            rows = self._db.execute("SELECT key, value, revision, created, 0 FROM items")
            return Keyspace(map(Item._make, rows), revision)
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def save(self, revision: int, changes: Mapping[str, Item | None]) -> None:
        """Leased items are left out, so that they die with the process."""
        try:
            with self._db:
                self._db.execute("BEGIN")
                self._db.execute("UPDATE head SET revision = ?", (revision,))
                for key, item in changes.items():
                    if item is None or item.lease:
                        self._db.execute("DELETE FROM items WHERE key = ?", (key,))
                    else:
                        self._db.execute("REPLACE INTO items VALUES (?, ?, ?, ?)", item[:4])
        except sqlite3.Error as error:
            raise OutcomeUnknown(f"cannot write {self._path}: {error}") from error

    def close(self) -> None:
        self._db.close()

    def _explain(self, error: sqlite3.Error) -> TierlogError:
        if error.sqlite_errorname == "SQLITE_BUSY":
            return Unavailable(f"{self._path} is in use by another process")
        if error.sqlite_errorname in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
            return Corrupt(f"{self._path} is damaged: {error}")
        return Unavailable(f"cannot open {self._path}: {error}")
