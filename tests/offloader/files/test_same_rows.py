"""For random schemas, evolutions, values and filters, every tier gives the rows of the values."""

import asyncio
import math
import operator
import random

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyiceberg import expressions

from tests.harness.waiting import soon
from tests.offloader.typed_bench import open_table
from tests.offloader.typed_rig import register, start_typed_offloader
from tests.tierlog.schemas.lineages import Avro, Json, Protobuf, same
from tests.tierlog.schemas.samples import values_batch
from tierlog.schemas.conform import conform
from tierlog.schemas.convert import Converter
from tierlog.schemas.topic import table_key

COMPARISONS = {
    "=": (operator.eq, expressions.EqualTo),
    "!=": (operator.ne, expressions.NotEqualTo),
    "<": (operator.lt, expressions.LessThan),
    ">=": (operator.ge, expressions.GreaterThanOrEqual),
}
FILTERS_MAX = 6


class Story:
    """One topic. Between the versions of its schema it gets values, which are mostly offloaded."""

    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        self.lineage = (Avro, Protobuf, Json)[seed % 3](self.rng)

    async def play(self, rig):
        rng, lineage, written = self.rng, self.lineage, []
        self.log = log = await rig.create(f"story-{self.seed}", iceberg_commit_interval_ms=0)
        if lineage.kind == "JSON":
            written.append(lineage.write())
            await log.offload(written[0][0], evict=True)
        for version in range(rng.randint(2, 4)):
            if version:
                lineage.evolve()
            schema_id = await register(log, lineage.kind, lineage.text)
            written += (more := [lineage.write(schema_id) for _ in range(rng.randint(1, 5))])
            await log.append(*(value for value, _ in more))
            if rng.random() < 0.8:
                await log.offload(evict=True)
        await log.offload(evict=True)
        self.rows = [row() for _, row in written]
        self.schema = (await rig.broker.schemas.topics.resolve(log.topic)).schema
        self.location = rig.objects.url_of(table_key(log.topic.namespace, log.topic.id))

    def filters(self):
        """Each is a field, a comparison, and one of the field's values."""
        found = [
            (name, sign, value)
            for row in self.rows
            for name, value in row.items()
            if type(value) in (int, str) or (type(value) is float and math.isfinite(value))
            for sign in COMPARISONS
        ]
        return self.rng.sample(found, min(len(found), FILTERS_MAX))

    def matching(self, name, sign, value, nan_is_greatest=False):
        """The offsets. In SQL, NaN is greater than any number."""
        cells = [row[name] for row in self.rows]
        if nan_is_greatest:
            cells = [math.inf if cell != cell else cell for cell in cells]
        compare = COMPARISONS[sign][0]
        return [at for at, cell in enumerate(cells) if cell is not None and compare(cell, value)]

    def check(self, tier, data):
        assert len(data) == len(self.rows), (self.seed, tier)
        for row, expected in zip(data, self.rows, strict=True):
            assert same(row, expected), (self.seed, tier, row, expected)

    def files(self):
        return [
            self.log.rig.objects.url_of(self.log.cold.file_key(f.name))
            for f in self.log.manifest.files
        ]

    def check_files(self, hot):
        # A file that passes as current must be right, even while others are being rewritten.
        for file, url in zip(self.log.manifest.files, self.files(), strict=True):
            if self.schema.is_current(file):
                (rows,) = pq.read_table(url).combine_chunks().to_batches()
                typed = conform(rows, self.schema).select(["data", "data_type", "data_error"])
                wanted = hot.slice(file.first_offset, file.rows).drop_columns("value")
                assert repr(typed.to_pylist()) == repr(wanted.to_pylist()), self.seed

    def check_filters(self):
        table = open_table(self.location)
        for name, sign, value in self.filters():
            compare, expression = COMPARISONS[sign]
            in_files = [
                offset
                for url in self.files()
                if name in pq.read_schema(url).field("data").type.names
                for offset in offsets(
                    pq.read_table(url, filters=compare(pc.field("data", name), value))
                )
            ]
            in_table = offsets(table.scan(expression(f"data.{name}", value)).to_arrow())
            assert in_files == in_table == self.matching(name, sign, value), (
                self.seed,
                name,
                sign,
                value,
            )

    def table_is_current(self):
        table = open_table(self.location)
        files = sorted(task.file.file_path for task in table.scan().plan_files())
        fields = [field.name for field in table.schema().find_type("data").fields]
        return files == self.files() and len(fields) == len(self.schema.columns.data.fields)

    async def check_all(self):
        hot = Converter(self.schema).add_columns(values_batch(await self.log.values()))
        assert hot["data_error"].null_count == len(hot), self.seed
        self.check("hot", hot["data"].to_pylist())
        self.check_files(hot)
        await soon(lambda: all(map(self.schema.is_current, self.log.manifest.files)))
        self.check_files(hot)
        await soon(self.table_is_current, ignoring=(ValueError, OSError))
        rows = open_table(self.location).scan().to_arrow().sort_by("offset")
        self.check("Iceberg", rows["data"].to_pylist())
        self.check_filters()


def offsets(rows):
    return sorted(rows["offset"].to_pylist())


async def play(rig, seeds):
    await start_typed_offloader(rig)
    stories = [Story(seed) for seed in seeds]
    await asyncio.gather(*(story.play(rig) for story in stories))
    return stories


@pytest.mark.long
@pytest.mark.parametrize(
    "seeds",
    [range(9), pytest.param(range(9, 150), marks=pytest.mark.timeout(900))],
    ids=["few", "many"],
)
async def test_the_hot_tail_the_files_and_the_table_agree_with_the_values(rig, seeds):
    for story in await play(rig, seeds):
        await story.check_all()


@pytest.mark.long
@pytest.mark.timeout(900)
async def test_spark_agrees_with_the_values(rig, spark):
    import spark_tiered_reader as tiered

    for story in await play(rig, range(12)):
        for is_settled in (False, True):
            if is_settled:
                await story.check_all()
            frame = tiered.read(spark, story.log.topic.name, store=rig.backend.url)
            story.check("Spark", frame.orderBy("offset").toArrow()["data"].to_pylist())
            for name, sign, value in story.filters():
                found = frame.where(COMPARISONS[sign][0](frame["data"][name], value)).select(
                    "offset"
                )
                wanted = story.matching(name, sign, value, nan_is_greatest=True)
                assert offsets(found.toArrow()) == wanted, (story.seed, name, sign, value)
