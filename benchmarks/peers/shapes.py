"""The shapes of load: what a producer sends, and how it batches."""

import itertools
from dataclasses import dataclass

KIB, MIB, GB = 1 << 10, 1 << 20, 10**9
SEAL_BYTES = 128 * MIB
"""tierlog's default for a segment. A short run shares it among up to 16 partitions."""
_BATCH_HEADER_BYTES = 61
_RECORD_OVERHEAD_BYTES_MAX = 12


@dataclass(frozen=True)
class Shape:
    record_bytes: int
    partitions: int
    batch_bytes: int
    paced: bool = False
    """At a fixed rate, where a record should not wait for its batch to fill."""

    @property
    def name(self) -> str:
        sizes = (_size(self.record_bytes), f"{self.partitions}p", _size(self.batch_bytes))
        return "-".join(sizes).replace(" ", "")

    @property
    def title(self) -> str:
        partitions = f"{self.partitions:,} partition{'s' * (self.partitions > 1)}"
        return f"{_size(self.record_bytes)}, {partitions}, {_size(self.batch_bytes)} batches"

    @property
    def batch_records(self) -> int:
        """As many as fit into one of Kafka's batches. Pulsar's get the same number."""
        room_bytes = self.batch_bytes - _BATCH_HEADER_BYTES
        return max(1, room_bytes // (self.record_bytes + _RECORD_OVERHEAD_BYTES_MAX))

    @property
    def linger_ms(self) -> int:
        """Long enough for a busy machine to fill a batch."""
        return 1 if self.paced else 100 if self.batch_bytes >= MIB else 10

    @property
    def seal_bytes(self) -> int:
        """Of the whole topic. Small batches come slower, and must still seal during a run."""
        return SEAL_BYTES if self.batch_bytes >= MIB else min(8 * MIB * self.partitions, 64 * MIB)

    @property
    def window_bytes(self) -> int:
        """The client's memory for records that are not yet acknowledged."""
        return 128 * MIB if self.batch_bytes >= MIB else 16 * MIB


def _size(count_bytes: int) -> str:
    unit, name = next(each for each in _UNITS if count_bytes >= each[0])
    return f"{count_bytes // unit} {name}"


_UNITS = ((MIB, "MiB"), (KIB, "KiB"), (1, "B"))

PRODUCE = [
    Shape(record_bytes, partitions, batch_bytes)
    for partitions, record_bytes, batch_bytes in itertools.product(
        (1, 16, 1000), (100, KIB), (16 * KIB, MIB)
    )
]
BULK = Shape(KIB, 16, MIB)
"""Fills a topic for the other measures."""
LATENCY = Shape(KIB, 16, 16 * KIB, paced=True)
"""The produce row of the same name gives the peak."""
DRAIN = Shape(KIB, 16, 16 * KIB)
"""The backlog of a shared subscription."""
CAPACITY = Shape(KIB, 1, MIB)
"""The row that the capacity estimate draws on: its segments have the default size."""
