"""One system and its load generator, started when first needed and again after a failure."""

import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import click

from benchmarks.harness import cpu_seconds
from benchmarks.peers.generator import Generator, Tally
from benchmarks.peers.machine import compiling_seconds, listeners
from benchmarks.peers.shapes import BULK, KIB, SEAL_BYTES, Shape
from benchmarks.peers.systems.base import System

_WARM_UP_SHAPES = (Shape(100, 16, 16 * KIB), Shape(KIB, 16, 16 * KIB), BULK)
WARM_COMPILING_CORES_MAX = 0.1


@dataclass(frozen=True)
class Effort:
    runs: int = 3
    scale: float = 1
    """Multiplies every length of time and every amount of data."""
    warm_up_seconds: float = 15
    """One round, for a cluster that has just started. Each row has its own warm-up too."""
    warm_up_rounds_max: int = 16


class CannotStart(Exception):
    pass


class Stage:
    system: System
    generator: Generator

    def __init__(self, kind: type[System], parent: Path, effort: Effort) -> None:
        self.effort = effort
        self.version = ""
        self.topics: set[str] = set()
        """Those that the produce rows have made."""
        self.kind, self._parent = kind, parent
        self._folder: Path | None = None
        self._up = False

    def build(self, shipped: bool = False) -> None:
        """A new system that does not run yet, and a generator that is ready for it."""
        self.clear()
        self._folder = Path(tempfile.mkdtemp(dir=self._parent))
        try:
            self.system = self.kind(self._folder, shipped)
            self.generator = Generator(self._folder, self.system.client, self.system.address)
        except Exception as error:
            raise CannotStart(error) from error
        self.version = self.system.version

    def start(self) -> None:
        try:
            self.system.start()
        except Exception as error:
            raise CannotStart(error) from error

    def warm(self) -> tuple[System, Generator]:
        if not self._up:
            self.build()
            self.start()
            self.check_ports()
            click.echo(f"  its processes: {self.system.pids()}", err=True)
            self._warm_up()
            self._up = True
        # Pages that an earlier row left dirty would be written at this one's expense.
        os.sync()
        return self.system, self.generator

    def check_ports(self) -> None:
        found = listeners(self._pids())
        assert found, "the servers' ports cannot be seen"
        if exposed := [each for each in found if not ip_address(each[0]).is_loopback]:
            raise CannotStart(f"it listens beyond loopback, on {exposed}")

    def fill(self, topic: str, size_bytes: int, shape: Shape = BULK) -> Tally:
        """A new topic, all of it on the servers' own disks, and the servers at rest."""
        system, generator = self.warm()
        system.create(topic, shape.partitions)
        system.keep_hot(topic)
        records = round(size_bytes * self.effort.scale / shape.record_bytes)
        written = generator.write(topic, shape, records).tally
        system.rest(topic)
        os.sync()
        return written

    def cpu_seconds(self) -> dict[str, float]:
        return {"client": cpu_seconds(self.generator.pid), **self.system.cpu_seconds()}

    def compiling_seconds(self) -> float:
        return compiling_seconds(self._pids())

    def clear(self) -> None:
        for name in ("generator", "system"):
            if part := vars(self).pop(name, None):
                part.kill()
        if self._folder:
            shutil.rmtree(self._folder)
        self._folder, self._up = None, False
        self.topics.clear()

    def keep_logs(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for log in self._folder.glob("*.log") if self._folder else ():
            shutil.copy(log, folder)

    def _pids(self) -> list[int]:
        return [self.generator.pid, *(pid for pids in self.system.pids().values() for pid in pids)]

    def _warm_up(self) -> None:
        """Until the JIT compilers are nearly idle. Several JVMs on two cores need minutes."""
        for number in range(max(1, round(self.effort.warm_up_rounds_max * self.effort.scale))):
            began, before = time.monotonic(), self.compiling_seconds()
            self._warm_up_round(f"warm-up-{number}")
            cores = (self.compiling_seconds() - before) / (time.monotonic() - began)
            click.echo(f"  warming up: compilers use {cores:.2f} of a core", err=True)
            if cores <= WARM_COMPILING_CORES_MAX:
                return

    def _warm_up_round(self, topic: str) -> None:
        seconds = self.effort.warm_up_seconds * self.effort.scale
        self.system.create(topic, BULK.partitions, SEAL_BYTES)
        written = self.generator.touch(topic, BULK.partitions)
        for shape, share in zip(_WARM_UP_SHAPES, (0.45, 0.45, 0.1), strict=True):
            self.generator.open(topic, shape)
            self.generator.start(topic)
            time.sleep(share * seconds)
            self.check_ports()
            self.generator.join(topic, stop=True)
            written += self.generator.close(topic).tally
        self.generator.read(topic, BULK.partitions, written)
        self.system.delete(topic)
