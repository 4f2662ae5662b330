"""Prometheus's text format. The first scrape imports this, so no server starts slower for it."""

import itertools
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from tierlog.monitoring.families import BOUNDS_SECONDS, Buckets, Family

_BOUNDS = [*map(floatToGoString, BOUNDS_SECONDS), "+Inf"]


class Exposition(Collector):
    """One server's registry. `render` is for one thread at a time."""

    def __init__(self) -> None:
        self._families: Sequence[Family] = ()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def render(self, families: Sequence[Family]) -> bytes:
        self._families = families
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """In `standalone` several roles report the same metric, which may be listed only once."""
        merged: dict[str, Metric] = {}
        for family in self._families:
            metric = _metric(family)
            if (first := merged.setdefault(family.name, metric)) is not metric:
                first.samples += metric.samples
        return iter(merged.values())


def _metric(family: Family) -> Metric:
    kind, name, text, label_names, series = family
    plain = CounterMetricFamily if kind == "counter" else GaugeMetricFamily
    numbers = plain(name, text, labels=label_names)
    spread = HistogramMetricFamily(name, text, labels=label_names)
    for labels, value in series.items():
        if isinstance(value, Buckets):
            buckets = list(zip(_BOUNDS, itertools.accumulate(value.counts), strict=True))
            spread.add_metric(labels, buckets, value.sum_seconds)
        else:
            numbers.add_metric(labels, value)
    return spread if kind == "histogram" else numbers
