from xml.etree import ElementTree

import pytest

from benchmarks import quick
from benchmarks.peers import chart, costs, plan, tables
from benchmarks.peers.comparison import latency_rate, lines
from benchmarks.peers.measures import produce
from benchmarks.peers.report import report
from benchmarks.peers.results import Results
from benchmarks.peers.stage import CannotStart, Effort

ABOUT = {"version": "1", "scale": 1, "disk_bytes_per_second": 1e9}


@pytest.fixture
def results(tmp_path):
    return Results(tmp_path / "results")


def runs(*megabytes):
    cpu = {"client": 1, "brokers": 2}
    run = {"seconds": 2, "cpu_seconds": cpu, "compiling_seconds": 0}
    return [run | {"bytes": 2e6 * each} for each in megabytes]


def put_rates(results, name, rates):
    for system, rate in rates.items():
        row = {"runs": runs(rate / 2, rate, rate * 3), "batch_bytes": 1024, "read_back": 5}
        results.put(system, f"produce {name}", row | ABOUT)


def put_latency(results, system, rate, p99_ms=1):
    figures = {"p99_ms": [p99_ms]}
    results.put(
        system, "latency", {"rate": rate, "produce": figures, "end_to_end": figures} | ABOUT
    )


def verdicts(results):
    return [(line.ratio, line.result.met) for line in lines(results)]


@pytest.mark.parametrize(
    ("name", "rate", "expected"),
    [
        ("1KiB-16p-1MiB", 70, [(1.4, False)]),
        ("1KiB-16p-1MiB", 80, [(1.6, True)]),
        ("1KiB-16p-1MiB", 100, [(2, True)]),
        ("1KiB-1p-16KiB", 110, [(2.2, True), (1.1, False)]),
        ("1KiB-1p-16KiB", 120, [(2.4, True), (1.2, True)]),
    ],
)
def test_a_rate_is_set_against_kafka_and_with_small_batches_its_default(
    results, name, rate, expected
):
    put_rates(results, name, {"tierlog": rate, "kafka": 50, "pulsar": 900, "kafka-no-sync": 100})
    assert verdicts(results) == expected
    assert ("**missed**" in tables.markdown(results)) != all(met for _, met in expected)


@pytest.mark.parametrize(("rate", "p99_ms", "met"), [(50, 4, True), (40, 5, False)])
def test_through_pulsars_client_tierlog_must_match_pulsar(results, rate, p99_ms, met):
    put_rates(results, "1KiB-1p-1MiB", {"tierlog-pulsar": rate, "pulsar": 50})
    for system, own_rate, own_ms in (("tierlog-pulsar", rate, p99_ms), ("pulsar", 50, 4)):
        put_latency(results, system, 100, own_ms)
        results.put(system, "drain", {"runs": runs(own_rate)} | ABOUT)
    rates, times = [(rate / 50, met)], [(p99_ms / 4, met)] * 2
    assert verdicts(results) == rates + times + rates
    assert all(result.met for result in report(results)) == met


def test_each_client_is_set_against_its_own_system(results):
    rates = {"tierlog": 60, "kafka": 30, "tierlog-pulsar": 90, "pulsar": 100}
    put_rates(results, "1KiB-1p-1MiB", rates)
    assert [(line.rival, line.ratio) for line in lines(results)] == [("Kafka", 2), ("Pulsar", 0.9)]


def test_a_row_that_the_client_bounds_need_only_match_kafka(results):
    put_rates(results, "100B-1p-1MiB", {"kafka": 50})
    bound = [run | {"window_share": 0.1} for run in runs(55)]
    results.put("tierlog", "produce 100B-1p-1MiB", {"runs": bound} | ABOUT)
    assert verdicts(results) == [(1.1, True)]


def test_times_and_sizes_are_set_against_kafka(results):
    for system, gap_ms, start, size in (
        ("tierlog", 4000, 6, 225),
        ("kafka", 8000, 10, 900),
        ("pulsar", 30_000, 40, 400),
    ):
        sizes = {"brokers": size} | ({"S3 stand-in": 5000} if system == "tierlog" else {})
        run = {"gap_ms": gap_ms, "start_seconds": start, "idle_bytes": sizes, "loaded_bytes": sizes}
        results.put(system, "defaults", {"runs": [run]} | ABOUT)
    assert verdicts(results) == [(0.5, True), (0.6, False), (0.25, True), (0.25, True)]


def test_a_cold_read_is_set_against_the_peers_local_read(results):
    results.put("tierlog", "catch-up", {"hot": runs(80), "cold": runs(60)} | ABOUT)
    results.put("kafka", "catch-up", {"hot": runs(100)} | ABOUT)
    assert verdicts(results) == [(0.8, False), (0.6, True)]


@pytest.mark.parametrize(("seconds", "met"), [(2, True), (4, False)])
def test_adding_a_broker_must_be_ten_times_as_fast(results, seconds, met):
    results.put("tierlog", "rebalance", {"seconds": [seconds], "bytes": 5e9} | ABOUT)
    results.put("kafka-no-sync", "rebalance", {"seconds": [30], "bytes": 5e9} | ABOUT)
    assert verdicts(results) == [(seconds / 30, met)]


def test_latency_runs_at_half_the_slowest_peak_or_at_a_kept_rate_near_it(results):
    put_rates(results, "1KiB-16p-16KiB", {"tierlog": 40.96, "kafka": 20.48, "kafka-no-sync": 1})
    assert latency_rate(results, ["tierlog"]) == 10_000
    put_latency(results, "kafka", 11_000)
    assert latency_rate(results, ["tierlog"]) == 11_000
    assert latency_rate(results, ["tierlog", "kafka"]) == 10_000
    put_latency(results, "kafka", 5000)
    assert latency_rate(results, ["tierlog"]) == 10_000


def test_latencies_at_different_rates_are_not_compared(results):
    put_latency(results, "tierlog", 5000, p99_ms=1)
    put_latency(results, "kafka", 10_000, p99_ms=9)
    assert [line.ratio for line in lines(results)] == [None, None]
    assert "only at equal rates" in tables.markdown(results)
    assert not all(result.met for result in report(results))


def test_capacity_is_counted_for_each_gigabyte(results):
    offload = {"bytes": 5e8, "stored_bytes": 2e8, "cpu_seconds": {"offloader": 3}}
    offload |= {"etcd_writes": 10, "s3_reads": 20, "s3_writes": 30}
    results.put("tierlog", "produce 1KiB-1p-1MiB", {"runs": runs(250), "offload": offload})
    assert [each.figure for each in costs.capacity(results)] == [4, 6, 20, 40, 60, 0.4]


def test_the_chart_draws_a_win_to_the_right_and_a_loss_to_the_left(results):
    put_rates(results, "100B-1p-1MiB", {"tierlog": 50, "kafka": 100})
    put_latency(results, "tierlog", 100, p99_ms=1)
    put_latency(results, "kafka", 100, p99_ms=2)
    drawn = {each.get("class"): each for each in ElementTree.fromstring(chart.svg(lines(results)))}
    even, won, lost = float(drawn["even"].get("x1")), drawn["met"], drawn["missed"]
    assert float(won.get("x")) == even == float(lost.get("x")) + float(lost.get("width"))


def test_a_failure_loses_no_other_row_and_the_results_are_kept(results, tmp_path, monkeypatch):
    def measure(stage, shape):
        if stage.kind is plan.SYSTEMS["pulsar"]:
            raise CannotStart("no jars")
        if shape == plan.PRODUCE[0]:
            raise RuntimeError("it broke")
        rate = 20 if stage.kind is plan.SYSTEMS["tierlog"] else 10
        return {"runs": runs(rate), "batch_bytes": 1, "read_back": 1}

    monkeypatch.setattr(plan.produce, "measure", measure)
    monkeypatch.setattr(plan, "disk_bytes_per_second", lambda *_: 1e9)
    plan.Plan(results, measures=["produce"], rows=plan.PRODUCE[:2], effort=Effort()).carry_out(
        tmp_path
    )
    kept = Results(results.folder)
    measured = [set(line.figures) for line in lines(kept)]
    assert measured == [{"tierlog", "kafka", "kafka-no-sync"}, {"tierlog-pulsar"}]
    assert "Pulsar has no figure for 2 rows: cannot start: no jars" in tables.markdown(kept)
    assert [result.figure for result in report(kept) if not result.met] == [4, 1]


@pytest.mark.parametrize(
    ("attempts", "kept", "noted"),
    [
        ([(10, 50, 60), (90, 90, 90)], 50, False),
        ([(0, 2, 54), (40, 50, 60), (90, 90, 90)], 50, True),
        ([(0, 2, 54), (0, 1, 54), (90, 90, 90)], 1, True),
    ],
)
def test_a_stalled_row_is_measured_once_more_and_noted(results, monkeypatch, attempts, kept, noted):
    rows = ({"runs": runs(*rates)} for rates in attempts)
    monkeypatch.setattr(produce, "_measure", lambda stage, shape: next(rows))
    results.put("pulsar", "produce 1KiB-16p-1MiB", produce.measure(None, None) | ABOUT)
    assert lines(results)[0].figures["pulsar"].median == kept
    assert any("stalled at 2 (0 to 54)" in note for note in tables.notes(results)) == noted


def test_the_quick_comparison_sets_a_row_against_the_release_and_kafka():
    ours, released, kafka = ({"runs": runs(rate)} for rate in (60, 20, 50))
    found = quick.compare(quick.ROWS[0], ours, released, kafka)
    assert [(each.figure, each.met) for each in found] == [(60, True), (3, True), (1.2, False)]
