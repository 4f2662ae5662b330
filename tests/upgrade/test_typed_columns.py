"""Typed columns while servers of both releases take turns."""

from datetime import datetime

import pytest

from tests.brokers.protocols.registry.clients import (
    add_schema,
    create,
    offload,
    produce,
    table_rows,
)
from tests.harness.cluster import Cluster
from tests.harness.waiting import eventually
from tests.operations.steps import restart
from tests.tierlog.schemas.samples import avro_value, record
from tests.upgrade.released import use_current, use_release

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


def test_what_either_release_writes_in_a_roll_ends_up_right(tmp_path):
    cluster = Cluster(tmp_path, brokers=1)
    for node in cluster.nodes:
        use_release(node)
    with cluster:
        (broker,), (offloader,) = cluster.brokers, cluster.offloaders
        create(broker, "changes")

        def write(use, unit, at, **more):
            use(offloader)
            restart(offloader)
            time = {"type": "long", "connect.name": f"io.debezium.time.{unit}"}
            schema = record(at=time)
            schema["fields"] += [{"name": n, "type": "int", "default": v} for n, v in more.items()]
            schema_id = add_schema(broker, "changes", schema, "AVRO")
            produce(broker, "changes", [avro_value(schema_id, schema, {"at": at})])
            offload(broker, "changes", evict=True)

        def data():
            return [row.get("data") for row in table_rows(broker, "changes")]

        row = {"at": 1000, "at_local_timestamp": datetime(1970, 1, 1, 0, 0, 1)}
        write(use_current, "Timestamp", 1000)
        eventually(lambda: data() == [row])
        write(use_release, "MicroTimestamp", 1_000_000, n=7)
        eventually(lambda: [each["at"] for each in data()] == [1000, 1_000_000])
        use_current(offloader)
        restart(offloader)
        eventually(lambda: data() == [row | {"n": 7}] * 2)
