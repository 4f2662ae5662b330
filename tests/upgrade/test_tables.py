"""The files and the Iceberg tables that the last release left behind."""

import contextlib
import math
import sqlite3
import struct

import pytest

import spark_tiered_reader as tiered
from tests.brokers.protocols.registry.clients import add_schema, create, offload, produce, succeed
from tests.harness.cluster import Standalone
from tests.harness.iceberg import open_table, read_with_all
from tests.harness.waiting import eventually
from tests.spark_tiered_reader.test_typed import FLOAT_FILTERS, float_matches
from tests.tierlog.schemas.samples import record
from tests.upgrade.released import use_current, use_release

pytestmark = pytest.mark.long


def forget_sweeps(server):
    """As after a day without a change."""
    with contextlib.closing(sqlite3.connect(server.data_dir / "metadata.db")) as database, database:
        assert database.execute("DELETE FROM items WHERE key LIKE 'sweeps/%'").rowcount


def test_idle_topics_read_right_at_once_in_spark_and_soon_in_iceberg(spark, tmp_path):
    def matches():
        return float_matches(tiered.read(spark, "typed", store=server.store_url))

    server = Standalone(tmp_path)
    use_release(server)
    with server:
        create(server, "plain"), create(server, "typed")
        produce(server, "plain", [b"a", b"b"])
        head = b"\0" + add_schema(server, "typed", record(x="double", y="double"), "AVRO").to_bytes(
            4
        )
        produce(server, "typed", [head + struct.pack("<dd", x, -0.0) for x in (5.0, math.nan, 5.0)])
        tables = {}
        for topic in ("plain", "typed"):
            offload(server, topic, evict=True)
            tables[topic] = succeed(server, "GET", f"/v1/topics/{topic}")["iceberg"]
        server.stop()
        with pytest.raises(AssertionError, match="Sort orders cannot be null or empty"):
            read_with_all(tables["plain"])
        assert matches() == FLOAT_FILTERS

        forget_sweeps(server)
        use_current(server)
        server.start().wait_ready()

        def is_mended(topic, column):
            table = open_table(tables[topic])
            return table.metadata.sort_orders and column in table.schema().column_names

        eventually(lambda: is_mended("plain", "value") and is_mended("typed", "data.x"))
        assert [row["value"] for row in read_with_all(tables["plain"])] == ["61", "62"]
        assert [len(row["data"]) for row in read_with_all(tables["typed"])] == [2, 2, 2]
        assert matches() == FLOAT_FILTERS
