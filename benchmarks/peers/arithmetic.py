"""From raw times and counts to figures."""

import itertools
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.peers.shapes import GB

WINDOW_SHARE_MIN = 0.5
DISK_SHARE_MIN = 0.85


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return cls(statistics.median(ordered), ordered[0], ordered[-1])


def percentile(values: Sequence[float], percent: int) -> float:
    """The least value that this share of all is at or below."""
    return sorted(values)[max(0, math.ceil(len(values) * percent / 100) - 1)]


def latencies_ms(began_nanos: int, rate: int, done_nanos: Sequence[int]) -> list[float]:
    """From the time at which each record was due, so a stall counts against all that it held up."""
    return [(done - began_nanos) / 1e6 - 1000 * n / rate for n, done in enumerate(done_nanos)]


def longest_gap_ms(nanos: Sequence[int]) -> float:
    return max(later - earlier for earlier, later in itertools.pairwise(sorted(nanos))) / 1e6


def megabytes_per_second(runs: Sequence[Mapping[str, Any]]) -> Spread:
    return Spread.of(run["bytes"] / run["seconds"] / 1e6 for run in runs)


def sustained(row: Mapping[str, Any]) -> Spread:
    """MB/s, with the time that the offloader needs for what the runs added to its backlog."""
    burst, seconds = megabytes_per_second(row["runs"]), sum(run["seconds"] for run in row["runs"])
    share = seconds / (seconds + _owed_seconds(row))
    return Spread(burst.median * share, burst.low * share, burst.high * share)


def _owed_seconds(row: Mapping[str, Any]) -> float:
    """At the pace at which it worked off the rest, or at that of all its work if less was left."""
    if not (offload := row.get("offload")):
        return 0
    during_bytes, seconds = offload["during_runs_bytes"], offload["after_runs_seconds"]
    owed_bytes = max(0, sum(run["bytes"] for run in row["runs"]) - during_bytes)
    if not owed_bytes:
        return 0
    if (done_bytes := offload["after_runs_bytes"]) < owed_bytes:
        done_bytes += during_bytes
        seconds += sum(run["seconds"] for run in row["runs"])
    return float(owed_bytes * seconds / done_bytes)


def has_stalled(runs: Sequence[Mapping[str, Any]]) -> bool:
    rate = megabytes_per_second(runs)
    return rate.median < rate.high / 2


def cpu_seconds_per_gb(row: Mapping[str, Any]) -> dict[str, float]:
    """By role. Offload is charged by the byte offloaded, so that lagging does not make it cheap."""
    runs = row["runs"]
    gigabytes = sum(run["bytes"] for run in runs) / GB
    costs = {
        role: sum(run["cpu_seconds"][role] for run in runs) / gigabytes if gigabytes else math.inf
        for role in runs[0]["cpu_seconds"]
    }
    if offload := row.get("offload"):
        costs |= {r: spent * GB / offload["bytes"] for r, spent in offload["cpu_seconds"].items()}
        for role, spent in offload.get("late_cpu_seconds", {}).items():
            costs[role] += spent * GB / offload["bytes"]
    return costs


def bounds(row: Mapping[str, Any]) -> str:
    """c if the client bounds the row, and d if the disk does."""
    return "c" * _is_client_bound(row["runs"]) + "d" * _is_disk_bound(row)


def _is_disk_bound(row: Mapping[str, Any]) -> bool:
    """The machine wrote nearly as fast as its disk can."""
    rate = statistics.median(run.get("disk_bytes", 0) / run["seconds"] for run in row["runs"])
    return bool(rate >= DISK_SHARE_MIN * row.get("disk_bytes_per_second", math.inf))


def _is_client_bound(runs: Sequence[Mapping[str, Any]]) -> bool:
    """The client used more CPU than all servers, or could not keep half of its window in use."""
    client = sum(run["cpu_seconds"]["client"] for run in runs)
    servers = sum(sum(run["cpu_seconds"].values()) for run in runs) - client
    window_share = statistics.median(run.get("window_share", 1) for run in runs)
    return bool(client > servers or window_share < WINDOW_SHARE_MIN)
