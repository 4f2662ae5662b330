"""Sets tierlog's figures against those of its peers, and against the targets."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from benchmarks.harness import Result
from benchmarks.peers import arithmetic
from benchmarks.peers.arithmetic import Spread, sustained
from benchmarks.peers.results import (
    KAFKA,
    NO_SYNC,
    PULSAR,
    TIERLOG,
    TIERLOG_PULSAR,
    TITLES,
    Results,
    Row,
)
from benchmarks.peers.shapes import GB, LATENCY, MIB, PRODUCE
from benchmarks.peers.systems.base import STAND_IN

RATE_DRIFT_MAX = 0.2
_RATE = "MB/s"
_PULSAR_PAIR = (TIERLOG_PULSAR, PULSAR)


@dataclass(frozen=True)
class Line:
    """`target` is for tierlog's figure divided by the peer's: a floor for rates, else a ceiling."""

    title: str
    unit: str
    figures: Mapping[str, Spread]
    target: float
    marks: Mapping[str, str] = field(default_factory=dict)
    peers: Collection[str] = (KAFKA,)
    """The best of these counts."""
    ours: str = TIERLOG

    @property
    def more_is_better(self) -> bool:
        return self.unit == _RATE

    @property
    def rival(self) -> str:
        return " and ".join(TITLES[peer] for peer in self.peers)

    @property
    def ratio(self) -> float | None:
        medians = [self.figures[peer].median for peer in self.peers if peer in self.figures]
        best = (max if self.more_is_better else min)(medians, default=0)
        return self.figures[self.ours].median / best if best and self.ours in self.figures else None

    @property
    def result(self) -> Result | None:
        if self.ratio is None:
            return None
        bounds = (self.target, None) if self.more_is_better else (None, self.target)
        return Result(f"  against {self.rival}", self.ratio, "x", *bounds)


def latency_rate(results: Results, measuring: Collection[str]) -> int:
    """Half of the slowest durable system's peak, in records a second.

    Kept results stay comparable only at their own rate, so that one stands if it is close.
    """
    rows = results.measured(f"produce {LATENCY.name}")
    peaks = [sustained(rows[s]).median for s in rows if s != NO_SYNC]
    if not peaks:
        raise LookupError(f"measure the produce row {LATENCY.name} first, or give --latency-rate")
    wanted = max(1, round(min(peaks) * 1e6 / LATENCY.record_bytes / 2))
    kept = (row["rate"] for s, row in results.measured("latency").items() if s not in measuring)
    return next((rate for rate in kept if abs(rate / wanted - 1) <= RATE_DRIFT_MAX), wanted)


def produce_target(ours: Row | None) -> float:
    """Against Kafka with syncs. No server can lead on a row that the client or the disk bounds."""
    return 1 if ours and arithmetic.bounds(ours) else 1.5


def lines(results: Results) -> list[Line]:
    parts = (_produce, _produce_without_sync, _latency, _catch_up, _rebalance, _defaults)
    found = (line for part in (*parts, _against_pulsar) for line in part(results))
    return [line for line in found if line.figures]


def _beside_kafka(results: Results, key: str) -> dict[str, Row]:
    """Pulsar is among them only as long as it has no line with tierlog through its own client."""
    rows = results.measured(key)
    apart = _PULSAR_PAIR if TIERLOG_PULSAR in rows else ()
    return {system: row for system, row in rows.items() if system not in apart}


def _beside_pulsar(results: Results, key: str) -> dict[str, Row]:
    rows = results.measured(key)
    return {s: rows[s] for s in _PULSAR_PAIR if s in rows} if TIERLOG_PULSAR in rows else {}


def _produce(results: Results) -> Iterator[Line]:
    for shape in PRODUCE:
        rows = _beside_kafka(results, f"produce {shape.name}")
        yield _rates(f"Produce {shape.title}", rows, produce_target(rows.get(TIERLOG)))


def _produce_without_sync(results: Results) -> Iterator[Line]:
    for shape in (shape for shape in PRODUCE if shape.batch_bytes < MIB):
        if NO_SYNC in (rows := results.measured(f"produce {shape.name}")):
            pair = {system: row for system, row in rows.items() if system in (TIERLOG, NO_SYNC)}
            yield replace(_rates(f"Produce {shape.title}", pair, 1.2), peers=(NO_SYNC,))


def _latency(results: Results) -> Iterator[Line]:
    return _p99(_beside_kafka(results, "latency"))


def _against_pulsar(results: Results) -> Iterator[Line]:
    def rates(title: str, key: str) -> Line:
        return _rates(title, _beside_pulsar(results, key), 1)

    for line in (
        *(rates(f"Produce {shape.title}", f"produce {shape.name}") for shape in PRODUCE),
        *_p99(_beside_pulsar(results, "latency")),
        rates("Draining a shared subscription", "drain"),
    ):
        yield replace(line, ours=TIERLOG_PULSAR, peers=(PULSAR,))


def _p99(rows: Mapping[str, Row]) -> Iterator[Line]:
    rate = next((row["rate"] for row in rows.values()), 0)
    rows = {system: row for system, row in rows.items() if row["rate"] == rate}
    for key, title in (("produce", "Produce"), ("end_to_end", "End-to-end")):
        figures = {system: Spread.of(row[key]["p99_ms"]) for system, row in rows.items()}
        title += f" p99 at {rate * LATENCY.record_bytes / 1e6:.1f} MB/s"
        yield Line(title, "ms", figures, 1)


def _catch_up(results: Results) -> Iterator[Line]:
    rows = results.measured("catch-up")
    for tier, target in (("hot", 0.9), ("cold", 0.5)):
        runs = {system: {"runs": row.get(tier, row["hot"])} for system, row in rows.items()}
        yield _rates(f"Catch-up from {tier}", runs, target)


def _rebalance(results: Results) -> Iterator[Line]:
    rows = results.measured("rebalance")
    size = next((row["bytes"] / GB for row in rows.values()), 0)
    figures = {system: Spread.of(row["seconds"]) for system, row in rows.items()}
    yield Line(f"Adding a broker to {size:.2g} GB", "s", figures, 1 / 10, peers=(NO_SYNC,))


def _defaults(results: Results) -> Iterator[Line]:
    def line(title: str, unit: str, figure: Callable[[Row], float]) -> Line:
        rows = results.measured("defaults").items()
        return Line(title, unit, {s: Spread.of(map(figure, r["runs"])) for s, r in rows}, 1 / 2)

    def mebibytes(by_role: Mapping[str, int]) -> float:
        return sum(size for role, size in by_role.items() if role != STAND_IN) / MIB

    yield line("Write gap after kill -9 of the owner", "s", lambda r: r["gap_ms"] / 1000)
    yield line("Start to first acknowledgement", "s", lambda r: r["start_seconds"])
    yield line("Memory of the cluster after its start", "MiB", lambda r: mebibytes(r["idle_bytes"]))
    yield line("Its peak during 150 MB of writes", "MiB", lambda r: mebibytes(r["loaded_bytes"]))


def _rates(title: str, rows: Mapping[str, Row], target: float) -> Line:
    figures = {system: sustained(row) for system, row in rows.items()}
    return Line(title, _RATE, figures, target, {s: arithmetic.bounds(r) for s, r in rows.items()})
