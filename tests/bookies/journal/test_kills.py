"""kill -9 of a real process, at any point of a write or of a file's reuse."""

import subprocess
import sys
import time
from random import Random

import pytest

from tests.bookies.building import journal_in, read_all
from tests.bookies.journal import endless_writer
from tests.bookies.journal.endless_writer import entries_of, segment_of
from tests.harness.processes import ROOT


def last_synced_before_a_kill(folder, first, way, random):
    command = [sys.executable, "-m", endless_writer.__name__, folder, str(first), way]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as writer:
        try:
            lines = [writer.stdout.readline() for _ in range(random.randrange(80, 120))]
            time.sleep(random.uniform(0, 0.005))
            assert writer.poll() is None and all(lines)
        finally:
            writer.kill()
        return map(int, [*lines, *writer.stdout][-1].split())


@pytest.mark.parametrize("kills", [2, pytest.param(100, marks=pytest.mark.long)])
async def test_what_was_synced_is_there_and_old_bytes_never_pass_for_new(tmp_path, kills):
    random, first = Random(kills), 0
    for way in ("ring", "thread") * (kills // 2):
        number, count = last_synced_before_a_kill(tmp_path, first, way, random)
        async with journal_in(tmp_path) as journal:
            assert not journal.corrupt_through
            for each, least in ((number - 1, len(entries_of(0))), (number, count), (number + 1, 0)):
                found = await read_all(journal, segment_of(each))
                assert len(found) >= least and found == entries_of(each)[: len(found)]
        first = number + 2
