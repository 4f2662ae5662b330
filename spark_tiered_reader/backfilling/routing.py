"""What an executor does before the shuffle: it checks rows, and gives each its task.

A slice's first offset depends on how many rows the earlier slices have. So that this takes no
second pass, each task here sends its own counts through the shuffle, to every later slice.
"""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from spark_tiered_reader.backfilling.job import PRECEDING, TASK, Job
from spark_tiered_reader.backfilling.rules import Rules
from tierlog.errors import Invalid
from tierlog.records.key_partitions import partition_column

_TALLIES_MAX = 64


def route_rows(
    job: Job, order: Sequence[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    rules, tallies, schema = Rules(job.plan.rules, job.schema), list[pa.Table](), None
    for rows in (each for each in batches if each.num_rows):
        if any(rows[name].null_count for name in order):
            raise Invalid("a row has null in a column of order_by, so its place is unknown")
        rules.check(rows)
        tasks = pc.add(pc.multiply(_partitions(job, rows), job.slices), rows["slice"])
        routed = rows.drop_columns(["partition", "slice"])
        columns = [*routed.columns, tasks.cast(pa.int32()), pa.nulls(len(rows), pa.int64())]
        routed = pa.record_batch(columns, [*routed.schema.names, TASK, PRECEDING])
        yield routed
        if job.slices > 1:
            schema = routed.schema
            tallies.append(pa.Table.from_struct_array(tasks.value_counts()))
            tallies = [_summed(tallies)] if len(tallies) > _TALLIES_MAX else tallies
    if schema:
        yield _preceding(job.slices, _summed(tallies), schema)


def _partitions(job: Job, rows: pa.RecordBatch) -> pa.Array:
    """The given one, or else the key's as Java's client chooses it."""
    count, given, keys = len(job.plan.first_offsets), rows["partition"], rows["key"]
    for number in pc.min_max(given).as_py().values():
        if number is not None and not 0 <= number < count:
            raise Invalid(f"a row is for partition {number}, and the topic has {count}")
    by_key = partition_column(keys.cast(pa.binary()), count).cast(pa.int64())
    strays = pc.and_(pc.not_equal(given, by_key), pc.is_valid(keys))
    if job.plan.rules.indexes_keys and pc.any(strays).as_py():
        raise Invalid(
            "the topic has key.index=true, and a row names another partition than its key's: "
            "drop the column 'partition'"
        )
    return pc.coalesce(given, by_key)


def _summed(tallies: Sequence[pa.Table]) -> pa.Table:
    sums = pa.concat_tables(tallies).group_by("values", use_threads=False)
    return sums.aggregate([("counts", "sum")]).rename_columns({"counts_sum": "counts"})


def _preceding(slices: int, tally: pa.Table, schema: pa.Schema) -> pa.RecordBatch:
    counts = dict(zip(tally["values"].to_pylist(), tally["counts"].to_pylist(), strict=True))
    sums: dict[int, int] = {}
    for partition in {task // slices for task in counts}:
        total = 0
        for task in range(partition * slices, (partition + 1) * slices - 1):
            if total := total + counts.get(task, 0):
                sums[task + 1] = total
    own = {TASK: pa.array(sums, pa.int32()), PRECEDING: pa.array(sums.values(), pa.int64())}
    columns = [own.get(field.name, pa.nulls(len(sums), field.type)) for field in schema]
    return pa.record_batch(columns, schema.names)
