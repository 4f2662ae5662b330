import os
import socket

import pytest

from benchmarks.peers import arithmetic
from benchmarks.peers.arithmetic import Spread, latencies_ms, longest_gap_ms, percentile
from benchmarks.peers.generator import Tally
from benchmarks.peers.machine import listeners
from benchmarks.peers.systems.kafka import placement

MS = 1_000_000


def run(client=1, brokers=4, window_share=0.9, disk_bytes=0):
    return {
        "seconds": 2,
        "bytes": 500_000_000,
        "window_share": window_share,
        "disk_bytes": disk_bytes,
        "cpu_seconds": {"client": client, "brokers": brokers},
    }


@pytest.mark.parametrize(
    ("count", "percent", "expected"),
    [(100, 99, 99), (101, 99, 100), (1000, 99, 990), (10, 99, 10), (1, 99, 1), (5, 50, 3)],
)
def test_a_percentile_is_the_nearest_rank(count, percent, expected):
    assert percentile(range(count, 0, -1), percent) == expected


def test_a_spread_has_the_median_and_not_the_mean():
    assert Spread.of([90, 1, 2]) == Spread(2, 1, 90)


def test_a_stall_counts_against_every_record_that_was_due_during_it():
    began = 7000 * MS
    done = [began + ms * MS for ms in (1, 41, 41, 41, 41, 51)]
    assert latencies_ms(began, 100, done) == pytest.approx([1, 31, 21, 11, 1, 1])


def test_a_gap_lies_between_acknowledgements_in_the_order_of_time():
    assert longest_gap_ms([0, 900 * MS, 5 * MS, 905 * MS]) == 895


def test_offload_is_charged_by_the_bytes_that_it_offloaded():
    lagging = run()
    lagging["cpu_seconds"]["offloader"] = 0.1
    offload = {"bytes": 2_000_000_000, "cpu_seconds": {"offloader": 6}}
    offload["late_cpu_seconds"] = {"brokers": 2}
    costs = arithmetic.cpu_seconds_per_gb({"runs": [lagging], "offload": offload})
    assert costs == {"client": 2, "brokers": 8 + 1, "offloader": 3}


@pytest.mark.parametrize(
    ("during", "after", "seconds", "expected"),
    [(500, 80, 9, 250), (600, 0, 0, 250), (200, 600, 4, 125), (0, 500, 8, 50), (250, 0, 0, 125)],
    ids=["kept up", "gained", "fell behind", "did nothing", "ran out of work"],
)
def test_a_sustained_rate_pays_for_the_backlog_that_it_left(during, after, seconds, expected):
    offload = {"during_runs_bytes": during * 1e6, "after_runs_bytes": after * 1e6}
    row = {"runs": [run()], "offload": offload | {"after_runs_seconds": seconds}}
    assert arithmetic.sustained(row).median == expected


@pytest.mark.parametrize(
    ("changes", "marks"),
    [
        ({}, ""),
        ({"client": 5}, "c"),
        ({"window_share": 0.4}, "c"),
        ({"disk_bytes": 160}, ""),
        ({"disk_bytes": 180}, "d"),
        ({"client": 5, "disk_bytes": 180}, "cd"),
    ],
)
def test_a_row_is_marked_by_what_bounds_it(changes, marks):
    assert arithmetic.bounds({"runs": [run(**changes)], "disk_bytes_per_second": 100}) == marks


def test_a_tally_adds_up_the_numbers_of_each_producer():
    assert Tally.of(4, 100) + Tally.of(3, 1000) == Tally(7, 3400, (1 + 2 + 3) + (1 + 2))


def test_kafka_moves_no_more_copies_than_balance_needs():
    before, after = placement(16, 3), placement(16, 4)
    assert [sum(broker in each for each in after) for broker in (1, 2, 3, 4)] == [12] * 4
    assert sum(len(set(new) - set(old)) for old, new in zip(before, after, strict=True)) == 12
    assert before[0][0] != 1, "the owner that is killed must not be the controller"


def test_the_ports_of_a_process_are_found():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        assert address in listeners([os.getpid()])
    assert address not in listeners([os.getpid()])
