"""Reads a topic in every way that needs no broker, and prints what it got as JSON."""

import json
import os
import sys

from pyiceberg.table import StaticTable

import spark_tiered_reader as tiered
from tests.spark_tiered_reader.streams import drain
from tierlog.errors import TierlogError


def main(store, namespace, other_namespace, iceberg, checkpoint):
    spark = tiered.session(store, master="local[2]")
    found = {}
    for name, topic in (("batch", "orders"), ("without_s3a", "_hidden")):
        rows = tiered.read(spark, topic, store=store, namespace=namespace).collect()
        found[name] = [row["data"]["total"] if topic == "orders" else row["offset"] for row in rows]
    stream = tiered.read_stream(
        spark, "orders", store=store, namespace=namespace, start_offsets="earliest"
    )
    found["stream"] = [row["data"]["total"] for row in drain(stream, checkpoint)]
    s3 = {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": os.environ["AWS_REGION"]}
    table = StaticTable.from_metadata(iceberg, s3).scan().to_arrow()
    found["iceberg"] = [data["total"] for data in table["data"].to_pylist()]
    try:
        found["other"] = tiered.read(
            spark, "orders", store=store, namespace=other_namespace
        ).count()
    except TierlogError as error:
        found["other"] = str(error)
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
