"""The tables, as Java's Iceberg library and DuckDB read them."""

import os
import subprocess
import sys

import pytest

from tests.harness.iceberg import ALL_READERS, read_with_all
from tests.harness.processes import ROOT
from tests.offloader.typed_bench import TOPIC, Bench

pytestmark = pytest.mark.long

TYPED_TESTS = [
    "tests/brokers/protocols/registry",
    "tests/offloader/iceberg/test_tables.py",
    "tests/offloader/files/test_retyping.py",
    "tests/offloader/files/test_same_rows.py",
    "tests/spark_tiered_reader/test_typed.py",
]


@pytest.mark.parametrize("place", ["folder", "s3"])
async def test_a_table_opens_by_its_location_and_prunes_no_row(place, tmp_path, request):
    bench = Bench(tmp_path / "cold store" if place == "folder" else request.getfixturevalue("s3"))
    bench.commit([await bench.write(range(3)), await bench.write(range(3, 5))])
    bench.commit([await bench.write([100], 1, headers=[[{"key": "h", "value": None}]])], 1)
    await bench.tables.publish(TOPIC, [0, 1])
    assert [row["offset"] for row in read_with_all(bench.location, 2)] == [2, 3, 4, 100]
    bench.commit([]), bench.commit([], 1)
    await bench.tables.publish(TOPIC, [0, 1])
    assert read_with_all(bench.location) == []


@pytest.mark.timeout(1800)
def test_all_readers_agree_on_every_table_of_the_typed_tests(tmp_path):
    """On each version that a test opens, and on the last version of every table."""
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'run'}", *TYPED_TESTS]
    environment = os.environ | {ALL_READERS: "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    hints = {hint.resolve() for hint in tmp_path.rglob("iceberg/metadata/version-hint.text")}
    typed = [rows for hint in hints if (rows := read_with_all(str(hint.parents[1])))]
    assert sum("data" in rows[0] for rows in typed) >= 10
