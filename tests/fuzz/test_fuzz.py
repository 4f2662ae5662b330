import subprocess
import sys
from pathlib import Path

import pytest

from brokers.protocols.kafka.apis import APIS

LONG = [pytest.mark.long, pytest.mark.timeout(900)]
"""The long run takes over five minutes on a slow core. The fuzzer itself times each input."""


@pytest.mark.parametrize(
    ("seed", "batches", "frames"),
    [(0, 1000, 500), pytest.param(1, 50_000, 20_000, marks=LONG)],
)
def test_no_input_crashes_or_hangs_the_kernel_or_the_broker(seed, batches, frames):
    options = f"--seed {seed} --batches {batches} --frames {frames}".split()
    done = subprocess.run(
        [sys.executable, "-m", "tests.fuzz", *options],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    reached = [f"answered {api.request.name}" for api in APIS.values()]
    reached += ["entries accepted", "entries refused", "Pulsar's frames hung up on"]
    reached += [f"Pulsar's {kind}" for kind in ("SEND_RECEIPT", "SEND_ERROR", "MESSAGE", "ERROR")]
    for outcome in ("batches accepted", "batches refused", "frames hung up on", *reached):
        assert outcome in done.stdout
