"""The limits on series, and the arithmetic of rates."""

from prometheus_client.parser import text_string_to_metric_families

from brokers.monitoring.traffic import OTHER, STEPS, Rates, Scope, Traffic, summed
from tierlog.monitoring.exposition import Exposition
from tierlog.monitoring.families import SERIES_MAX, Latencies, gauge, histogram, largest


def test_any_number_of_topics_and_namespaces_makes_few_series_with_the_right_sum():
    traffic = Traffic()
    for number in range(5 * SERIES_MAX):
        traffic.add(f"team/{number}", "orders", (10, 1, 0, 0))
    assert set(traffic.families()[0].series.values()) == {0}
    series = traffic.families()[0].series
    assert len(series) == 2 * SERIES_MAX + 1
    assert sum(series.values()) == 50 * SERIES_MAX
    assert series[f"team/{SERIES_MAX}", OTHER] == 10


def test_a_topic_that_has_gone_quiet_gives_up_its_series():
    traffic = Traffic()
    traffic.add("a/b", "quiet", (1, 1, 0, 0))
    traffic.add("a/b", "idle", (0, 0, 0, 0))
    for _ in range(STEPS + 1):
        traffic.add("a/b", "busy", (1, 1, 0, 0))
        traffic.step(5)
    assert list(traffic.families()[0].series) == [("a/b", "busy")]


async def test_rates_are_per_second_and_of_the_scope_alone():
    traffic = Traffic()
    for amounts, seconds in (((100, 10, 0, 0), 5), ((0, 0, 40, 20), 10)):
        for namespace, topic in (("a/b", "one"), ("a/b", "two"), ("c/d", "one")):
            traffic.add(namespace, topic, amounts)
        traffic.step(seconds)
    one = await traffic.rates(Scope("a/b", frozenset(["one"])))
    assert one == Rates([20, 2, 0, 0, 0, 0, 4, 2], {"a/b/one": [0, 0, 4, 2]})
    assert (await traffic.rates(Scope())).history == [60, 6, 0, 0, 0, 0, 12, 6]


def test_a_broker_that_started_lately_adds_to_the_latest_steps():
    old, new = Rates([1] * 4 + [2] * 4, {"t": [2] * 4}), Rates([5] * 4, {"t": [5] * 4})
    assert summed([old, new]) == summed([new, old]) == Rates([1] * 4 + [7] * 4, {"t": [7] * 4})


def test_of_too_many_series_the_largest_are_kept():
    kept = largest({(str(number),): number for number in range(SERIES_MAX + 5)})
    assert sorted(kept.values()) == list(range(5, SERIES_MAX + 5))


def test_buckets_are_cumulative_and_a_metric_of_several_roles_is_listed_once():
    latencies = Latencies()
    for seconds in (0.001, 0.002, 99):
        latencies.add(seconds)
    roles = [gauge("up", "", {(role,): 1}, "role") for role in ("broker", "bookie")]
    text = (
        Exposition().render([roles[0], histogram("wait", "", {(): latencies}), roles[1]]).decode()
    )
    up, wait, *_ = text_string_to_metric_families(text)
    assert [sample.labels["role"] for sample in up.samples] == ["broker", "bookie"]
    counts = {sample.labels.get("le", sample.name): sample.value for sample in wait.samples}
    assert [counts[le] for le in ("0.001", "0.0025", "30.0", "+Inf", "wait_count")] == [
        1,
        2,
        2,
        3,
        3,
    ]
