import subprocess
import sys
from pathlib import Path

import pytest

from brokers.protocols.kafka.apis import APIS

LONG = [pytest.mark.long, pytest.mark.timeout(900)]
"""A long run takes minutes on a slow core. The fuzzer itself times each input."""


def assert_fuzzing_reaches(outcomes, seed, batches=0, frames=0):
    options = f"--seed {seed} --batches {batches} --frames {frames}".split()
    done = subprocess.run(
        [sys.executable, "-m", "tests.fuzz", *options],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for outcome in outcomes:
        assert outcome in done.stdout


@pytest.mark.parametrize(("seed", "batches"), [(0, 1000), pytest.param(1, 50_000, marks=LONG)])
def test_no_input_crashes_or_hangs_the_kernel(seed, batches):
    outcomes = ["batches accepted", "batches refused", "entries accepted", "entries refused"]
    assert_fuzzing_reaches(outcomes, seed, batches=batches)


@pytest.mark.parametrize(("seed", "frames"), [(0, 500), pytest.param(1, 20_000, marks=LONG)])
def test_no_input_crashes_or_hangs_the_broker(seed, frames):
    outcomes = [f"answered {api.request.name}" for api in APIS.values()]
    outcomes += ["Kafka's frames hung up on", "Pulsar's frames hung up on"]
    outcomes += [f"Pulsar's {kind}" for kind in ("SEND_RECEIPT", "SEND_ERROR", "MESSAGE", "ERROR")]
    assert_fuzzing_reaches(outcomes, seed, frames=frames)
