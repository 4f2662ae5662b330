import asyncio
import contextlib
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from metadata.store import Delete, HistoryCompacted, Item, Put, keyspace
from metadata.store.sqlite import MEMORY, SqliteStore
from metadata.store.sqlite_file import SqliteFile
from tierlog.errors import Corrupt, NewerFormat, OutcomeUnknown, Unavailable
from tierlog.runtime.system import system_runtime

GOLDEN = Path(__file__).with_name("sqlite-format-1.db")
WRITE_AND_DIE = """
import asyncio, os, sys
from metadata.store import Put
from metadata.store.sqlite import SqliteStore
from tierlog.runtime.system import system_runtime

async def main():
    store = SqliteStore(system_runtime(), sys.argv[1])
    await store.transact([], [Put("kept", b"1"), Put("taken over", b"1")])
    lease = await store.grant_lease(60)
    await store.transact([], [Put("leased", b"2", lease), Put("taken over", b"2", lease)])
    os.kill(os.getpid(), 9)

asyncio.run(main())
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "metadata.db"


def opened(path):
    return contextlib.aclosing(Closing(system_runtime(), path))


class Closing(SqliteStore):
    aclose = SqliteStore.close


async def contents(path):
    async with opened(path) as store:
        return await store.range("")


def test_a_killed_process_leaves_its_keys_and_takes_its_leases(path):
    assert subprocess.run([sys.executable, "-c", WRITE_AND_DIE, path]).returncode == -9
    page = asyncio.run(contents(path))
    assert (page.items, page.revision) == ([Item("kept", b"1", 2, 2, 0)], 3)


async def test_a_file_of_the_first_release_opens(path):
    path.write_bytes(GOLDEN.read_bytes())
    page = await contents(path)
    assert (page.items, page.revision) == ([Item("topics/é", b"\x00\xff", 3, 2, 0)], 4)


async def test_a_newer_file_is_refused_and_left_alone(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(NewerFormat, match="format version 2"):
        await contents(path)
    assert path.read_bytes() == before


async def test_a_damaged_file_is_named(path):
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(Corrupt, match=path.name):
        await contents(path)


async def test_a_file_in_use_is_refused(path):
    await contents(path)
    async with opened(path) as store:
        await store.open()
        with pytest.raises(Unavailable, match="in use"):
            await contents(path)


async def test_a_cancelled_write_keeps_file_and_memory_alike(path):
    async with opened(path) as store:
        await store.open()
        write = asyncio.create_task(store.transact([], [Put("a", b"")]))
        await asyncio.sleep(0)
        write.cancel()
        await store.transact([], [Put("b", b"")])
        in_memory = await store.range("")
    assert await contents(path) == in_memory


async def test_a_failed_save_cannot_surface_behind_a_later_write(path, monkeypatch):
    save = SqliteFile.save

    def save_and_fail(*args):
        save(*args)
        raise OutcomeUnknown("the sync failed")

    async with opened(path) as store:
        await store.transact([], [Put("old", b"")])
        with monkeypatch.context() as patch, pytest.raises(OutcomeUnknown):
            patch.setattr(SqliteFile, "save", save_and_fail)
            await store.transact([], [Put("doubtful", b""), Delete("old")])
        await store.transact([], [Put("later", b"")])
    assert [item.key for item in (await contents(path)).items] == ["later", "old"]


async def test_history_is_bounded_and_an_idle_watch_outlives_it(monkeypatch):
    monkeypatch.setattr(keyspace, "HISTORY_REVISIONS_MAX", 5)
    async with opened(MEMORY) as store:
        waiting = asyncio.ensure_future(anext(store.watch("quiet/", 1)))
        await asyncio.sleep(0)
        for _ in range(10):
            await store.transact([], [Put("busy", b"")])
        await store.transact([], [Put("quiet/a", b"")])
        assert [event.key for event in await waiting] == ["quiet/a"]
        with pytest.raises(HistoryCompacted):
            await store.range("", revision=2)
