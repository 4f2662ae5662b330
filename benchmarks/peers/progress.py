"""One line about a row that has just been measured."""

import json

from benchmarks.peers import arithmetic
from benchmarks.peers.results import Row

_ABOUT = ("version", "scale", "disk_bytes_per_second", "took_seconds", "offload")


def describe(key: str, row: Row) -> str:
    if "error" in row:
        parts = [row["error"]]
    elif key.startswith("produce"):
        parts = [_rate(row), f"batches of {row['batch_bytes']:,} B"]
    elif key == "drain":
        parts = [_rate(row)]
    elif key == "catch-up":
        parts = [f"{tier} {_rate({'runs': row[tier]})}" for tier in ("hot", "cold") if tier in row]
    else:
        text = json.dumps({name: value for name, value in row.items() if name not in _ABOUT})
        parts = [str(json.loads(text, parse_float=lambda digits: round(float(digits), 1)))]
    if "offload" in row:
        parts.append(f"{row['offload']['during_runs_bytes'] / 1e6:.0f} MB offloaded meanwhile")
    if "offload" in row and "runs" in row:
        parts.append(f"{arithmetic.sustained(row).median:.1f} MB/s sustained")
    return "; ".join([*parts, f"took {row['took_seconds']} s"])


def _rate(row: Row) -> str:
    rate, costs = arithmetic.megabytes_per_second(row["runs"]), arithmetic.cpu_seconds_per_gb(row)
    bounds = arithmetic.bounds(row)
    return (
        f"{rate.median:.1f} MB/s ({rate.low:.1f} to {rate.high:.1f}){bounds and f' [{bounds}]'}, "
        f"CPU-s/GB {', '.join(f'{role} {cost:.1f}' for role, cost in costs.items())}"
    )
