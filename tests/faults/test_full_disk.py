import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.harness.processes import ROOT
from tierlog.cold.folder import FolderBackend
from tierlog.errors import Unavailable
from tierlog_cli.servers.disk_reserve import (
    NEEDED_BYTES,
    RESERVE_BYTES,
    RESERVE_FILE,
    adjust_reserve,
)


@pytest.mark.long
def test_standalone_starts_reads_and_purges_on_a_full_disk(tmp_path):
    command = ["unshare", "-rm", sys.executable, "-m", "tests.faults.full_disk", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    log = tmp_path / "standalone.log"
    assert not done.returncode, done.stderr + (log.read_text()[-4000:] if log.exists() else "")


def with_free_bytes(monkeypatch, count):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=count, total=1 << 40))


def test_the_ballast_gives_way_to_a_full_disk_and_comes_back(tmp_path, monkeypatch):
    def size_with(free_bytes, kept_bytes):
        with_free_bytes(monkeypatch, free_bytes)
        adjust_reserve(tmp_path, kept_bytes)
        return (tmp_path / RESERVE_FILE).stat().st_size

    less = RESERVE_BYTES - NEEDED_BYTES
    assert size_with(1 << 30, 0) == RESERVE_BYTES
    assert [size_with(0, less), size_with(0, less), size_with(RESERVE_BYTES, 0)] == [less] * 3
    assert size_with(0, 0) == less - NEEDED_BYTES
    assert size_with(1 << 30, 0) == RESERVE_BYTES


def test_parquet_files_leave_the_last_of_a_disk_to_the_manifests(tmp_path, monkeypatch):
    with_free_bytes(monkeypatch, 1 << 20)
    folder = FolderBackend(tmp_path)
    with pytest.raises(Unavailable, match="nearly full"):
        folder.put("0/rows.parquet", b"rows")
    folder.put("0/manifest.json", b"{}")
    assert [path.name for path in (tmp_path / "0").iterdir()] == ["manifest.json"]
