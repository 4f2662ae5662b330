"""The Markdown for the manual's page on performance."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from benchmarks.harness import rounded
from benchmarks.peers import costs
from benchmarks.peers.arithmetic import Spread, megabytes_per_second
from benchmarks.peers.comparison import Line, lines
from benchmarks.peers.results import OURS, TITLES, Results, Row
from benchmarks.peers.shapes import KIB, PRODUCE

_LEGEND = "Each figure is a median, with the range of the runs. c: client-bound. d: disk-bound."


def markdown(results: Results) -> str:
    main = _table(["Measure", *TITLES.values(), "Ratio", "Target"], map(_cells, lines(results)))
    inputs = ([each.measure, rounded(each.figure), each.unit] for each in costs.capacity(results))
    sections = [
        main,
        _LEGEND,
        "\n".join(f"- {note}" for note in notes(results)),
        "CPU-seconds per GB of values, of all servers and then of the client:",
        _table(["Produce", *_cost_heads()], _cost_rows(results)),
        "What the rows really did:",
        _table(
            ["Produce", "Mean batch, KiB", "Read back", "MB offloaded / written", "Burst, MB/s"],
            _proof_rows(results),
        ),
        _table(["For the capacity estimate", "Figure", "Unit"], inputs),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def notes(results: Results) -> Iterator[str]:
    """What was measured, and whatever makes the figures less than they seem."""
    for system, rows in results.rows.items():
        versions = sorted({row["version"] for row in rows.values()} - {""})
        if versions:
            yield f"{TITLES[system]}: version {', '.join(versions)}."
        if scales := sorted({row["scale"] for row in rows.values()} - {1}):
            yield f"{TITLES[system]}: some rows ran at scale {scales}, and the targets are for 1."
        runs = [run for key, row in rows.items() if "produce" in key for run in row.get("runs", ())]
        if seconds := sum(run["seconds"] for run in runs):
            cores = sum(run["compiling_seconds"] for run in runs) / seconds
            yield f"{TITLES[system]}: JIT compilers used {cores:.2f} of a core in the produce runs."
        for key, row in rows.items():
            if "stalled_runs" in row:
                first = _spread(megabytes_per_second(row["stalled_runs"]))
                yield f"{TITLES[system]}: {key} stalled at {first} MB/s, and was measured again."
    if disk := costs.disk(results):
        yield f"The disk syncs {rounded(disk.figure)} MB/s, to be shared by the three copies."
    for system, row in results.measured("latency").items():
        if offload := row.get("offload"):
            megabytes = offload["during_runs_bytes"] / 1e6
            yield f"{TITLES[system]}: it offloaded {megabytes:,.0f} MB during the latency runs."
        if unsealed := row.get("unsealed"):
            both = (_spread(Spread.of(unsealed[k]["p99_ms"])) for k in ("produce", "end_to_end"))
            yield f"With default segments, none of which seals, its p99 is {' and '.join(both)} ms."
    rates = {TITLES[system]: row["rate"] for system, row in results.measured("latency").items()}
    if len(set(rates.values())) > 1:
        yield f"Latency is compared only at equal rates, so measure it again: {rates} records/s."
    for (system, cause), keys in results.failures().items():
        which = keys[0] if len(keys) == 1 else f"{len(keys)} rows"
        yield f"{TITLES[system]} has no figure for {which}: {cause}"


def _cells(line: Line) -> list[str]:
    def cell(system: str) -> str:
        if not (spread := line.figures.get(system)):
            return ""
        return f"{_spread(spread)} {line.marks.get(system, '')}".rstrip()

    ratio = f"{line.ratio:.2f}\N{MULTIPLICATION SIGN}" if line.result else ""
    target = f"{line.target:.2g}\N{MULTIPLICATION SIGN} or "
    target += f"{'more' if line.more_is_better else 'less'} of {line.rival}"
    if line.result and not line.result.met:
        ratio, target = f"**{ratio}**", f"{target}: **missed**"
    return [f"{line.title}, {line.unit}", *map(cell, TITLES), ratio, target]


def _spread(spread: Spread) -> str:
    if spread.low == spread.high:
        return rounded(spread.median)
    return f"{rounded(spread.median)} ({rounded(spread.low)} to {rounded(spread.high)})"


def _cost_heads() -> Iterator[str]:
    for system, title in TITLES.items():
        yield from [title, "Its offloader", "Its S3 stand-in"] if system in OURS else [title]


def _cost_cells(rows: Mapping[str, Row]) -> Iterator[str]:
    for system in TITLES:
        cost = costs.Cost.of(rows[system]) if system in rows else None
        yield f"{rounded(cost.servers)} + {rounded(cost.client)}" if cost else ""
        if system in OURS:
            yield from (rounded(cost.offloader), rounded(cost.stand_in)) if cost else ("", "")


def _cost_rows(results: Results) -> Iterator[list[str]]:
    for shape in PRODUCE:
        if rows := results.measured(f"produce {shape.name}"):
            yield [shape.title, *_cost_cells(rows)]


def _proof_rows(results: Results) -> Iterator[list[str]]:
    for shape in PRODUCE:
        if rows := results.measured(f"produce {shape.name}").values():
            batches = sorted(row["batch_bytes"] / KIB for row in rows)
            ours = [row for row in rows if "offload" in row]
            offloaded = (
                f"{row['offload']['during_runs_bytes'] / 1e6:,.0f} / "
                f"{sum(run['bytes'] for run in row['runs']) / 1e6:,.0f}"
                for row in ours
            )
            yield [
                shape.title,
                f"{rounded(batches[0])} to {rounded(batches[-1])}",
                f"all {sum(row['read_back'] for row in rows):,}",
                " and ".join(offloaded),
                " and ".join(rounded(megabytes_per_second(row["runs"]).median) for row in ours),
            ]


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in (heads, *rows))
    return "\n".join([head, "|---" * len(heads) + "|", *body])
