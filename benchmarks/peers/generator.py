"""Compiles and steers the load generator in java/: one JVM, which stays warm from row to row."""

import functools
import os
import select
import subprocess
import tempfile
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers.shapes import Shape
from tests.harness.jars import classpath
from tests.harness.processes import program

_SOURCES = Path(__file__).parent / "java"
_SHARED = ("Generator", "Driver", "Writer", "Reader", "Values")
_FLAGS = ("-Xms1g", "-Xmx3g", "-XX:MaxDirectMemorySize=4g", "-XX:+UseParallelGC")
_COMMAND_SECONDS_MAX = 600
_ENDLESS = 1 << 62
OPENS = [
    f"--add-opens={package}=ALL-UNNAMED"
    for package in (
        *(f"java.base/{name}" for name in ("java.io", "java.lang", "java.nio", "java.util.zip")),
        *(f"java.base/{name}" for name in ("jdk.internal.misc", "jdk.internal.platform")),
        *("java.base/sun.net", "java.base/sun.nio.ch", "java.management/sun.management"),
        "jdk.management/com.sun.management.internal",
    )
] + ["-Dio.netty.tryReflectionSetAccessible=true"]
"""Pulsar's fast paths for buffers and checksums need these, in its servers and its client."""


@dataclass(frozen=True)
class Tally:
    """What was written to a topic, and so what a reader must find."""

    records: int = 0
    bytes: int = 0
    numbers: int = 0
    """Their sum. Each producer numbers its records from 0."""

    @classmethod
    def of(cls, records: int, record_bytes: int) -> "Tally":
        return cls(records, records * record_bytes, records * (records - 1) // 2)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.records + other.records, self.bytes + other.bytes, self.numbers + other.numbers
        )


@dataclass(frozen=True)
class Timed:
    tally: Tally
    began_nanos: int
    nanos: Sequence[int]
    """When each record of a paced run was acknowledged, or received."""
    ended_nanos: int = 0
    closed_nanos: int = 0


@functools.cache
def _compiled(client: str, driver: str) -> tempfile.TemporaryDirectory[str]:
    classes = tempfile.TemporaryDirectory(prefix="tierlog-generator-")
    sources = [_SOURCES / f"{name}.java" for name in (*_SHARED, driver)]
    options = ["-J-XX:TieredStopAtLevel=1", "-proc:none", "-nowarn", "-d", classes.name]
    subprocess.run([program("javac"), *options, "-cp", classpath(client), *sources], check=True)
    return classes


class Generator:
    def __init__(self, folder: Path, client: str, address: str) -> None:
        """`client` is kafka or pulsar."""
        driver = f"{client.title()}Driver"
        path = os.pathsep.join([_compiled(client, driver).name, classpath(client)])
        self._times_path = folder / "times"
        self._followed_nanos = 0
        self._shapes: dict[str, Shape] = {}
        with (folder / "generator.log").open("ab") as log:
            self._child = subprocess.Popen(
                [program("java"), *_FLAGS, *OPENS, "-cp", path, "Generator", driver, address],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.pid = self._child.pid
        self._call("load")

    def kill(self) -> None:
        self._child.kill()
        self._child.communicate()

    def open(self, topic: str, shape: Shape) -> None:
        self._shapes[topic] = shape
        names = "partitions record_bytes batch_bytes batch_records linger_ms window_bytes"
        self._call("open", topic=topic, **{name: getattr(shape, name) for name in names.split()})

    def start(self, topic: str, records: int = _ENDLESS, rate: int = 0) -> None:
        """Send in the background: `rate` records a second, or as fast as they are taken."""
        self._call("start", topic=topic, records=records, rate=rate)

    def mark(self, topic: str) -> dict[str, int]:
        """`nanos`, and the records `sent` and `acknowledged` until then."""
        return self._call("mark", topic=topic)

    def join(self, topic: str, stop: bool = False) -> None:
        self._call("join", topic=topic, stop=int(stop))

    def mean_batch_bytes(self, topic: str) -> int:
        return self._call("batch", topic=topic)["bytes"]

    def close(self, topic: str) -> Timed:
        reply = self._call("close", topic=topic, file=self._times_path)
        assert reply["acknowledged"] == reply["sent"], f"records went unanswered: {reply}"
        tally = Tally.of(reply["sent"], self._shapes.pop(topic).record_bytes)
        return Timed(tally, reply["began_nanos"], self._times())

    def write(self, topic: str, shape: Shape, records: int, rate: int = 0) -> Timed:
        self.open(topic, shape)
        self.start(topic, records, rate)
        self.join(topic)
        return self.close(topic)

    def touch(self, topic: str, partitions: int) -> Tally:
        """Have one record acknowledged on each partition."""
        return self.write(topic, Shape(100, partitions, 200, paced=True), partitions).tally

    def follow(self, topic: str, partitions: int, resume: bool = False, timed: int = 0) -> None:
        """Read in the background. `resume` begins where the last reader of the topic ended."""
        given = {"partitions": partitions, "resume": int(resume), "timed": timed}
        self._followed_nanos = self._call("follow", topic=topic, **given)["nanos"]

    def finish(self, expected: Tally) -> Timed:
        """Wait for the reader, and fail unless it got just what was written."""
        reply = self._call("finish", records=expected.records, file=self._times_path)
        found = Tally(reply["records"], reply["bytes"], reply["numbers"])
        assert found == expected, f"wrote {expected}, and read back {found}"
        return Timed(found, self._followed_nanos, self._times(), reply["nanos"], reply["closed"])

    def read(self, topic: str, partitions: int, expected: Tally, resume: bool = False) -> Timed:
        self.follow(topic, partitions, resume)
        return self.finish(expected)

    def drain(self, topic: str, subscription: str, consumers: int, expected: Tally) -> Timed:
        """Acknowledge each record through a shared subscription. A new one begins at the start."""
        given = {"subscription": subscription, "consumers": consumers}
        self._followed_nanos = self._call("subscribe", topic=topic, **given)["nanos"]
        return self.finish(expected)

    def reassign(self, topic: str, plan: Sequence[Sequence[int]]) -> None:
        text = ";".join(",".join(map(str, brokers)) for brokers in plan)
        self._call("reassign", topic=topic, plan=text)

    def _times(self) -> Sequence[int]:
        return array("q", self._times_path.read_bytes())

    def _call(self, verb: str, **given: object) -> dict[str, int]:
        commands, replies = self._child.stdin, self._child.stdout
        assert commands and replies
        words = (f"{key}={value}" for key, value in given.items())
        print(verb, *words, sep="\t", file=commands, flush=True)
        if not select.select([replies], [], [], _COMMAND_SECONDS_MAX)[0]:
            raise TimeoutError(f"the load generator did not answer `{verb}`")
        outcome, _, rest = replies.readline().strip().partition(" ")
        if outcome != "ok":
            raise RuntimeError(f"the load generator's `{verb}` failed: {rest or 'it exited'}")
        return {key: int(value) for key, value in (pair.split("=") for pair in rest.split())}
