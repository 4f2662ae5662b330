"""What an executor does before the shuffle: it checks rows, and gives each its task.

A slice's first offset depends on how many rows the earlier slices have. So that this takes no
second pass, each task here sends its own counts through the shuffle, to every later slice.
"""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from spark_tiered_reader.backfilling.job import HASH, PLACE, PRECEDING, SLICE, TASK, Job
from spark_tiered_reader.backfilling.rules import Rules
from tierlog.errors import Invalid
from tierlog.records.key_partitions import partition_column

_TALLIES_MAX = 64
_PART_ROWS_MAX = 2**33
"""As in Spark's `monotonically_increasing_id`."""


def route_rows(
    job: Job, order: Sequence[str], part: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """`part` is the number of the DataFrame's partition that `batches` are."""
    rules, tallies, schema = Rules(job.plan.rules, job.schema), list[pa.Table](), None
    place = part * _PART_ROWS_MAX
    for rows in (each for each in batches if each.num_rows):
        if any(rows[name].null_count for name in order):
            raise Invalid("a row has null in a column of order_by, so its place is unknown")
        rules.check(rows)
        tasks = _partitions(job, rows)
        if job.slices > 1:
            tasks = pc.add(pc.multiply(tasks, job.slices), rows[SLICE])
        columns = {n: rows[n] for n in rows.schema.names if n not in ("partition", SLICE)}
        columns[PLACE] = pc.cumulative_sum(pa.repeat(1, len(rows)), start=place)
        columns[TASK] = tasks.cast(pa.int32())
        place += len(rows)
        if job.slices > 1:
            columns[PRECEDING] = pa.nulls(len(rows), pa.int64())
            tallies.append(pa.Table.from_struct_array(tasks.value_counts()))
            tallies = [_summed(tallies)] if len(tallies) > _TALLIES_MAX else tallies
        routed = pa.record_batch(columns)
        schema = routed.schema
        yield routed
    if schema and tallies:
        yield _preceding(job.slices, _summed(tallies), schema)


def _partitions(job: Job, rows: pa.RecordBatch) -> pa.Array:
    """The given one, or else the key's as Java's client chooses it."""
    count, keys = len(job.plan.first_offsets), rows["key"]
    chosen = partition_column(keys.cast(pa.binary()), count).cast(pa.int64())
    if keys.null_count:
        # By its hash, so that a task which runs again sends a row without a key the same way.
        hashes = pc.bit_wise_and(rows[HASH], 2**63 - 1)
        spread = pc.subtract(hashes, pc.multiply(pc.divide(hashes, count), count))
        chosen = pc.if_else(pc.is_valid(keys), chosen, spread)
    if "partition" not in rows.schema.names:
        return chosen
    given = rows["partition"]
    for number in pc.min_max(given).as_py().values():
        if number is not None and not 0 <= number < count:
            raise Invalid(f"a row is for partition {number}, and the topic has {count}")
    strays = pc.and_(pc.not_equal(given, chosen), pc.is_valid(keys))
    if job.plan.rules.indexes_keys and pc.any(strays).as_py():
        raise Invalid(
            "the topic has key.index=true, and a row names another partition than its key's: "
            "drop the column 'partition'"
        )
    return pc.coalesce(given, chosen)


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
