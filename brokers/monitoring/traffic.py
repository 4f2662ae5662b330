"""Bytes and records by topic: totals for Prometheus, and the last minutes for the console."""

from array import array
from collections.abc import Iterable
from operator import add

import msgspec

from brokers.log.flow import Amounts
from tierlog.monitoring.exporter import paced
from tierlog.monitoring.families import SERIES_MAX, Family, counter

STEP_SECONDS = 5
STEPS = 180
OTHER = "(other)"
"""No topic or namespace can have this name."""
_COUNTERS = (
    ("tierlog_produced_bytes_total", "Acknowledged batches, at the size they were sent in."),
    ("tierlog_produced_records_total", "Acknowledged records."),
    ("tierlog_consumed_bytes_total", "Batches that were read for consumers, from any tier."),
    ("tierlog_consumed_records_total", "Records that were read for consumers."),
)
WIDTH = len(_COUNTERS)


class Scope(msgspec.Struct, frozen=True):
    """None stands for all."""

    namespace: str | None = None
    topics: frozenset[str] | None = None

    def covers(self, namespace: str, topic: str) -> bool:
        return self.namespace in (None, namespace) and (self.topics is None or topic in self.topics)


class Rates(msgspec.Struct, frozen=True):
    """Each step has WIDTH numbers, per second and in the order of `Amounts`."""

    history: list[float]
    """The oldest step first. It is shorter on a broker that started lately."""
    latest: dict[str, list[float]]
    """By namespace/topic."""


class _Series:
    def __init__(self) -> None:
        self.totals = [0] * WIDTH
        self.stepped = self.totals
        self.history = array("f", [0] * (WIDTH * STEPS))
        self.quiet_steps = 0
        self._scraped = False

    def scrape(self) -> list[int]:
        """Zeros at first, since Prometheus sees no increase in the first value of a series."""
        scraped, self._scraped = self._scraped, True
        return self.totals if scraped else [0] * WIDTH

    def step(self, seconds: float) -> None:
        self.quiet_steps = self.quiet_steps + 1 if self.totals == self.stepped else 0
        del self.history[:WIDTH]
        pairs = zip(self.totals, self.stepped, strict=True)
        self.history.extend((total - before) / seconds for total, before in pairs)
        self.stepped = self.totals


class Traffic:
    """Only a topic with traffic has a series, and it loses it when its history is all zeros."""

    def __init__(self) -> None:
        self._series: dict[tuple[str, str], _Series] = {}
        self._steps = 0

    def add(self, namespace: str, topic: str, amounts: Amounts) -> None:
        if not any(amounts):
            return
        key = namespace, topic
        if key not in self._series and len(self._series) >= SERIES_MAX:
            key = namespace, OTHER
        if key not in self._series and len(self._series) >= 2 * SERIES_MAX:
            key = OTHER, OTHER
        if key not in self._series:
            self._series[key] = _Series()
        self._series[key].totals = list(map(add, self._series[key].totals, amounts))

    def step(self, seconds: float) -> None:
        self._steps = min(self._steps + 1, STEPS)
        for series in self._series.values():
            series.step(seconds)
        self._series = {key: each for key, each in self._series.items() if each.quiet_steps < STEPS}

    async def rates(self, scope: Scope) -> Rates:
        history, latest = [0.0] * (WIDTH * STEPS), {}
        async for (namespace, topic), series in paced(self._series.items()):
            if scope.covers(namespace, topic):
                history = list(map(add, history, series.history))
                latest[f"{namespace}/{topic}"] = series.history[-WIDTH:].tolist()
        return Rates(history[WIDTH * (STEPS - self._steps) :], latest)

    def families(self) -> list[Family]:
        totals = {key: series.scrape() for key, series in self._series.items()}
        return [
            counter(
                name,
                text,
                {key: amounts[at] for key, amounts in totals.items()},
                *("namespace", "topic"),
            )
            for at, (name, text) in enumerate(_COUNTERS)
        ]


def summed(parts: Iterable[Rates]) -> Rates:
    """Of several brokers, whose steps end at the same times."""
    history: list[float] = []
    latest: dict[str, list[float]] = {}
    for part in parts:
        missing = len(part.history) - len(history)
        history = list(map(add, [0.0] * missing + history, [0.0] * -missing + part.history))
        for name, rates in part.latest.items():
            latest[name] = list(map(add, latest.get(name, [0.0] * WIDTH), rates))
    return Rates(history, latest)
