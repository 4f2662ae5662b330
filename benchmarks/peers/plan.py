"""Takes the systems through the chosen measures, one system at a time."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import click

from benchmarks.peers.comparison import latency_rate
from benchmarks.peers.machine import disk_bytes_per_second
from benchmarks.peers.measures import catch_up, defaults, drain, latency, produce, rebalance
from benchmarks.peers.progress import describe
from benchmarks.peers.results import KAFKA, NO_SYNC, PULSAR, TIERLOG, TIERLOG_PULSAR, Results, Row
from benchmarks.peers.shapes import BULK, LATENCY, PRODUCE, Shape
from benchmarks.peers.stage import CannotStart, Effort, Stage
from benchmarks.peers.systems.kafka import Kafka, KafkaWithoutSync
from benchmarks.peers.systems.pulsar import Pulsar
from benchmarks.peers.systems.tierlog import Tierlog, TierlogForPulsar

SYSTEMS = {
    TIERLOG: Tierlog,
    KAFKA: Kafka,
    TIERLOG_PULSAR: TierlogForPulsar,
    PULSAR: Pulsar,
    NO_SYNC: KafkaWithoutSync,
}
MEASURES = {
    "produce": tuple(SYSTEMS),
    "latency": tuple(SYSTEMS),
    "drain": (TIERLOG_PULSAR, PULSAR),
    "catch-up": (TIERLOG, KAFKA, PULSAR),
    "rebalance": (TIERLOG, NO_SYNC),
    "defaults": (TIERLOG, KAFKA, PULSAR),
}
_DISK_SECONDS = 4
_ERROR_CHARACTERS_MAX = 300
Step = tuple[str, Callable[[Stage], Row]]


@dataclass
class Plan:
    results: Results
    systems: Sequence[str] = tuple(SYSTEMS)
    measures: Sequence[str] = tuple(MEASURES)
    rows: Sequence[Shape] = tuple(PRODUCE)
    effort: Effort = field(default_factory=Effort)
    latency_rate: int | None = None
    _unstartable: dict[str, Row] = field(default_factory=dict)

    def carry_out(self, folder: Path) -> None:
        self._disk_rate = disk_bytes_per_second(folder, _DISK_SECONDS * self.effort.scale)
        click.echo(f"  the disk syncs {self._disk_rate / 1e6:.0f} MB/s", err=True)
        order = [system for system in SYSTEMS if system in self.systems]
        # The rate for latency depends on every durable system's peak. Those that come before the
        # last of them are started again for it.
        peaks = self._wants("produce") and any(row.name == LATENCY.name for row in self.rows)
        early = [system for system in order if system != NO_SYNC][:-1]
        early = early if peaks and not self.latency_rate else []
        for system in order:
            self._take(system, self._steps(system, latency_now=system not in early), folder)
        for system in early if self._wants("latency") else ():
            self._take(system, iter([("latency", self._latency)]), folder)

    def _wants(self, measure: str, system: str = TIERLOG) -> bool:
        return measure in self.measures and system in MEASURES[measure]

    def _steps(self, system: str, latency_now: bool) -> Iterator[Step]:
        """A topic of 1,000 partitions is slow to delete, so no measure follows on its cluster."""
        rows = self.rows if self._wants("produce") else ()
        steps = {row: (f"produce {row.name}", partial(produce.measure, shape=row)) for row in rows}
        yield from (steps[row] for row in rows if row.partitions <= BULK.partitions)
        if latency_now and self._wants("latency"):
            yield "latency", self._latency
        for name, module in (("drain", drain), ("catch-up", catch_up), ("rebalance", rebalance)):
            if self._wants(name, system):
                yield name, module.measure
        yield from (steps[row] for row in rows if row.partitions > BULK.partitions)
        if self._wants("defaults", system):
            yield "defaults", defaults.measure

    def _latency(self, stage: Stage) -> Row:
        self.latency_rate = self.latency_rate or latency_rate(self.results, self.systems)
        return latency.measure(stage, self.latency_rate)

    def _take(self, system: str, steps: Iterator[Step], folder: Path) -> None:
        stage = Stage(SYSTEMS[system], folder, self.effort)
        try:
            for key, step in steps:
                began = time.monotonic()
                row = self._unstartable.get(system) or self._attempt(system, key, step, stage)
                row = row | {
                    "version": stage.version,
                    "scale": self.effort.scale,
                    "disk_bytes_per_second": self._disk_rate,
                    "took_seconds": round(time.monotonic() - began),
                }
                self.results.put(system, key, row)
                click.echo(f"  {system}, {key}: {describe(key, row)}", err=True)
        finally:
            stage.clear()

    def _attempt(self, system: str, key: str, step: Callable[[Stage], Row], stage: Stage) -> Row:
        try:
            return step(stage)
        except Exception as error:
            traceback.print_exc()
            stage.keep_logs(self.results.folder / "logs" / system / key.replace(" ", "-"))
            stage.clear()
            cause = " ".join(str(error).split())[-_ERROR_CHARACTERS_MAX:]
            if isinstance(error, CannotStart):
                self._unstartable[system] = {"error": f"cannot start: {cause}", "absent": True}
            return self._unstartable.get(system) or {"error": f"{type(error).__name__}: {cause}"}
