"""Runs other people's suites against a cluster on loopback: `make test-clients`."""

import argparse
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.client_suites import franz_go, kafka_tools, pulsar_go, sarama
from tests.client_suites.verdict import listed, summary, surprises
from tests.harness.s3 import isolate_environment

SUITES = {
    "franz-go": franz_go.suite,
    "sarama": sarama.suite,
    "older-sarama": sarama.older_suite,
    "pulsar-go": pulsar_go.suite,
    "tools": kafka_tools.suite,
}


def run(name, folder, pattern):
    """Returns what the list does not foresee."""
    outcomes, not_run = {}, listed(name, "not_run")
    with SUITES[name](folder) as tests:
        found = [f"{test}: no such test, and is listed" for test in not_run if test not in tests]
        for test, work in tests.items():
            if test not in not_run and re.search(pattern, test):
                began = time.monotonic()
                outcomes |= (own := work())
                shown = "/".join(sorted(set(own.values())))
                print(f"  {shown:9} {time.monotonic() - began:4.0f} s  {test}", flush=True)
    print(f"{name}: {summary(outcomes, len(not_run))}", flush=True)
    return found + surprises(outcomes, listed(name, "fails"), is_whole=not pattern)


def main():
    parser = argparse.ArgumentParser(prog="make test-clients ARGS=", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"some of {', '.join(SUITES)}; by default all")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the tests that match")
    args = parser.parse_args()
    if unknown := set(args.suites) - SUITES.keys():
        parser.error(f"there is no suite {min(unknown)}")
    isolate_environment()
    root, found = Path(tempfile.mkdtemp(prefix="tierlog-suites-")), []
    print(f"The logs are in {root}, which is kept if anything is unexpected.", flush=True)
    for name in args.suites or SUITES:
        (root / name).mkdir(exist_ok=True)
        found += (f"{name}: {line}" for line in run(name, root / name, args.k))
    if found:
        sys.exit("\n".join(["Unexpected, by tests/client_suites/expected.toml:", *found]))
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
