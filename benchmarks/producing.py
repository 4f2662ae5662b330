"""A confluent-kafka producer that sends records of one size as fast as it can."""

import statistics
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import Producer

from tests.harness.cluster import Cluster

RECORD_BYTES = 100
_FLUSH_SECONDS_MAX = 600


class Sender:
    """With the client's default batching, and `acks=all`."""

    def __init__(
        self, topic: str, settings: dict[str, Any], record_bytes: int = RECORD_BYTES
    ) -> None:
        self.sent = 0
        self._value = bytes(at % 256 for at in range(record_bytes))
        self._topic = topic
        self._errors: list[object] = []
        self._producer = Producer(
            {
                "acks": "all",
                "log_level": 0,
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: self._errors.append(error),
                **settings,
            }
        )

    @classmethod
    def to(
        cls, cluster: Cluster, topic: str, record_bytes: int = RECORD_BYTES, **settings: Any
    ) -> "Sender":
        named = {name.replace("_", "."): value for name, value in settings.items()}
        return cls(topic, {"bootstrap.servers": cluster.bootstrap, **named}, record_bytes)

    def rate(self, records: int) -> float:
        """Records a second, from the first call to the last acknowledgement."""
        produce, topic, value = self._producer.produce, self._topic, self._value
        began = time.perf_counter()
        for _ in range(records):
            while True:
                try:
                    produce(topic, value)
                    break
                except BufferError:
                    self._producer.poll(0.001)
        return records / (self._finish(records) - began)

    def seconds_for_each(self, partitions: range) -> float:
        """To have one record acknowledged on each of the partitions."""
        began = time.perf_counter()
        for number in partitions:
            self._producer.produce(self._topic, self._value, partition=number)
        return self._finish(len(partitions)) - began

    def _finish(self, records: int) -> float:
        unsent = self._producer.flush(_FLUSH_SECONDS_MAX)
        finished = time.perf_counter()
        assert not unsent and not self._errors, f"{unsent} unsent, errors {self._errors[:3]}"
        self.sent += records
        return finished


def check_stored(cluster: Cluster, topic: str, records: int) -> None:
    states = cluster.get(f"/v1/topics/{topic}")["partition_states"]
    stored = sum(state["end_offset"] for state in states)
    assert stored == records, f"{records} records were acknowledged, and {stored} are stored"


def medians(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """They take turns, so that a busy spell of the machine falls on all alike."""
    figures = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*figures, strict=True)]
