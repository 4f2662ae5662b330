"""From the kept results to the printed figures, the tables and the chart."""

from collections.abc import Iterator
from dataclasses import replace

import click

from benchmarks.harness import Result
from benchmarks.peers import chart, costs, tables
from benchmarks.peers.comparison import lines
from benchmarks.peers.results import OURS, TITLES, Results

_BOUNDS = {"c": "client-bound", "d": "disk-bound"}


def report(results: Results) -> Iterator[Result]:
    compared = lines(results)
    for line in compared:
        for system, spread in line.figures.items():
            bounds = [_BOUNDS[mark] for mark in line.marks.get(system, "")]
            title = f"{line.title}: {TITLES[system]}"
            yield Result(title, spread.median, ", ".join([line.unit, *bounds]))
        if line.result:
            yield line.result
    for result in costs.capacity(results):
        yield replace(result, measure=f"Capacity: {result.measure}")
    # A peer that cannot start is only noted, as long as the other leaves something to compare with.
    failed = sum(
        "error" in row and (system in OURS or "absent" not in row)
        for system, rows in results.rows.items()
        for row in rows.values()
    )
    yield Result("Rows that failed", failed, at_most=0)
    alone = sum(line.result is None for line in compared)
    yield Result("Rows with nothing to compare", alone, at_most=0)
    for note in tables.notes(results):
        click.echo(f"  {note}")
    results.folder.mkdir(parents=True, exist_ok=True)
    (results.folder / "peers.md").write_text(tables.markdown(results))
    (results.folder / "peers.svg").write_text(chart.svg(compared))
    click.echo(f"  The raw results, peers.md and peers.svg are in {results.folder}")
