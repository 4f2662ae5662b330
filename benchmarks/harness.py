"""What a benchmark gets, and what it reports."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from tests.harness.cluster import Cluster
from tests.harness.processes import TOOLS
from tests.harness.s3 import S3Server
from tests.upgrade.released import use_release


@dataclass(frozen=True)
class Result:
    measure: str
    figure: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.figure >= self.at_least) and (
            self.at_most is None or self.figure <= self.at_most
        )


@dataclass(frozen=True)
class Bench:
    folder: Path
    """Empty at first, and removed afterwards."""
    scale: float = 1

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    @contextlib.contextmanager
    def cluster(
        self, s3: bool = False, released: bool = False, **arguments: Any
    ) -> Iterator[Cluster]:
        """Separate processes on etcd. With `s3` the store is on moto, here and in the children.

        With `released` the servers are those of the last release, which `make released` installs.
        """
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.folder)))
            if s3:
                server = stack.enter_context(S3Server(folder))
                stack.callback(os.environ.update, AWS_ENDPOINT_URL=os.environ["AWS_ENDPOINT_URL"])
                os.environ.update(server.settings)
                arguments["store_url"] = server.new_store()
            cluster = Cluster(folder, **arguments)
            for node in cluster.nodes if released else ():
                use_release(node)
            yield stack.enter_context(cluster)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Beside the checkout, since /tmp is often in memory, where a sync costs nothing."""
    TOOLS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=TOOLS) as folder:
        yield Path(folder)


def show(name: str, results: Iterable[Result]) -> bool:
    """Print each figure beside its target. True if all are met."""
    click.echo(f"\n{name:<68}{'figure':>12} {'':<16}target")
    all_met = True
    for result in results:
        click.echo(_line(result))
        all_met &= result.met
    return all_met


def _line(result: Result) -> str:
    bounds = ((">=", result.at_least), ("<=", result.at_most))
    target = " ".join(f"{sign} {rounded(bound)}" for sign, bound in bounds if bound is not None)
    verdict = ("met" if result.met else "MISSED") if target else ""
    figure = f"{rounded(result.figure):>12} {result.unit:<15}"
    return f"  {result.measure:<66}{figure} {target:<14}{verdict}".rstrip()


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def cpu_seconds(pid: int) -> float:
    """User and system time of all the process's threads. This and the next two need Linux."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_bytes(pid: int) -> int:
    return _status_bytes(pid, "VmRSS")


def data_bytes(pid: int) -> int:
    return _status_bytes(pid, "VmData")


def peak_resident_bytes(pid: int) -> int:
    return _status_bytes(pid, "VmHWM")


def _status_bytes(pid: int, field: str) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"\n{field}:")[2].split()[0]) << 10
