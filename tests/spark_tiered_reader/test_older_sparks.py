"""Spark 3.5, 4.0 and 4.1, each in a JVM of its own. `make clients` installs them."""

import json
import os
import subprocess
import sys

import pytest

from tests.harness.certificates import Authority
from tests.harness.cluster import Standalone
from tests.harness.jars import jars
from tests.harness.processes import ROOT, TOOLS
from tests.harness.s3 import S3Server
from tests.harness.s3_proxy import S3Proxy
from tests.harness.spark import QUICK_JVM
from tests.spark_tiered_reader.live import LiveTopic
from tests.spark_tiered_reader.stores import StoredTopic
from tests.tierlog.schemas.samples import json_object

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("spark"), pytest.mark.timeout(600)]

ASSUMED_ROLE = "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider"
START = """
import json, sys
from pyspark.sql import SparkSession

url, store, settings = sys.argv[1:]
builder = SparkSession.builder.master("local[2]")
for name, value in json.loads(settings).items():
    builder = builder.config(name, value)
spark, result = builder.getOrCreate(), {}

def follow(frame):
    batches = []
    keep = lambda batch, _: batches.append(sorted(row.offset for row in batch.collect()))
    query = frame.writeStream.foreachBatch(keep).option("checkpointLocation", "kept").start()
    query.processAllAvailable()
    query.stop()
    return [batch for batch in batches if batch]
"""
OUR_READER = """
import spark_tiered_reader as tiered
from spark_tiered_reader.tables import query_topics

def stream():
    return tiered.read_stream(spark, "orders", store=store, tail=url, max_offsets_per_trigger=2)

result["first"] = follow(stream())
tiered.write(tiered.read(spark, "orders", store=store, end_offsets=3), "orders", url=url)
result["resumed"] = follow(stream())
found = query_topics(spark, "SELECT sum(data.n) FROM orders WHERE offset > 1", store=store)
result["sql"] = [found.first()[0], len(found.inputFiles())]
"""
FROM_THE_BUCKET = """
import spark_tiered_reader as tiered

result["batch"] = tiered.read(spark, "orders", store=store).count()
result["stream"] = follow(tiered.read_stream(spark, "orders", store=store))
"""
BACKFILL = """
import spark_tiered_reader as tiered
from spark_tiered_reader.backfilling import shuffle

shuffle.SLICE_ROWS_MIN, shuffle.SLICE_ROWS_MAX = 10, 50
rows = spark.range(300).selectExpr("id % 7 key", "named_struct('n', 299 - id) value")
places = {"store": store, "url": url, "order_by": "value.n", "append": True}
result["repeated"] = [tiered.backfill(rows, "orders", **places).repeated for _ in range(2)]
loaded = tiered.read(spark, "orders", store=store, start_offsets=5).orderBy("offset")
result["loaded"] = [row.data.n for row in loaded.collect()]
"""
NO_TIERLOG = """
import urllib.request

def post(path, body):
    data, headers = json.dumps(body).encode(), {"Content-Type": "application/json"}
    urllib.request.urlopen(urllib.request.Request(f"{url}/v1/topics/orders/{path}", data, headers))

def column(query):
    return [row[0] for row in spark.sql(query).collect()]

table = "tierlog.default.orders"
result["tables"] = [row.tableName for row in spark.sql("SHOW TABLES IN tierlog.default").collect()]
result["first"] = sum(follow(spark.readStream.format("iceberg").load(table)), [])
for n in (5, 6):
    post("records", {"records": [{"value": json.dumps({"n": n})}]})
    post("offload", {"compact": True})
result["resumed"] = sum(follow(spark.readStream.format("iceberg").load(table)), [])
filled = "summary['total-records'] > 0"
ids = column(f"SELECT snapshot_id FROM {table}.snapshots WHERE {filled} ORDER BY committed_at")
result["kinds"] = sorted(set(column(f"SELECT operation FROM {table}.snapshots")))
result["then"] = column(f"SELECT data.n FROM {table} VERSION AS OF {ids[0]} ORDER BY 1")
since = spark.read.format("iceberg").option("start-snapshot-id", ids[0]).load(table)
result["since"] = sorted(row.offset for row in since.collect())
result["filtered"] = column(f"SELECT offset FROM {table} WHERE data.n > 5")
"""


@pytest.fixture
def orders(tmp_path):
    """Two files of two records, and one record in the tail."""
    with Standalone(tmp_path) as server:
        topic = LiveTopic(server, name="orders")
        topic.register(json_object(n="integer"))
        for numbers in ([0, 1], [2, 3], [4]):
            topic.produce([json.dumps({"n": n}) for n in numbers])
            if len(numbers) > 1:
                topic.offload()
        yield topic


def run(version, job, url, store, folder, path=(), **settings):
    home = TOOLS / "spark" / version
    settings = {
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.driver.extraJavaOptions": QUICK_JVM,
        **settings,
    }
    environment = {
        "PYTHONPATH": os.pathsep.join(map(str, [home, *path])),
        "SPARK_HOME": str(home / "pyspark"),
        "HADOOP_CONF_DIR": str(folder),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
    }
    script = f"{START}{job}print(json.dumps([spark.version, result]))"
    command = [sys.executable, "-c", script, url, store, json.dumps(settings)]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-6000:]
    found, result = json.loads(done.stdout.splitlines()[-1])
    assert found.startswith(version)
    return result


@pytest.mark.parametrize("version", ["4.0", "4.1"])
def test_streams_keep_their_limit_over_a_restart_and_sql_skips_files(version, orders, tmp_path):
    assert run(version, OUR_READER, orders.url, orders.store, tmp_path, [ROOT]) == {
        "first": [[0, 1], [2, 3], [4]],
        "resumed": [[5, 6], [7]],
        "sql": [5, 1],
    }


@pytest.mark.parametrize("version", ["3.5", "4.0"])
def test_a_backfill_keeps_its_order_where_slices_share_a_task(version, orders, tmp_path):
    assert run(version, BACKFILL, orders.url, orders.store, tmp_path, [ROOT]) == {
        "repeated": [False, True],
        "loaded": [*range(300)],
    }


@pytest.mark.parametrize("version", ["3.5", "4.1"])
def test_icebergs_runtime_streams_across_merges_and_travels_in_time(version, orders, tmp_path):
    catalog = {
        "spark.sql.catalog.tierlog": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.tierlog.type": "rest",
        "spark.sql.catalog.tierlog.uri": f"{orders.url}/iceberg",
        "spark.sql.catalog.tierlog.cache-enabled": "false",
    }
    assert run(version, NO_TIERLOG, orders.url, "", tmp_path, **catalog) == {
        "tables": ["orders"],
        "first": [0, 1, 2, 3],
        "resumed": [4, 5, 6],
        "kinds": ["append", "replace"],
        "then": [0, 1],
        "since": [2, 3, 4, 5, 6],
        "filtered": [6],
    }


def test_a_stream_assumes_the_role_that_core_site_xml_names(s3, s3_server, tmp_path):
    StoredTopic(s3).fill(range(3))
    tls, sts = Authority(tmp_path / "tls").issue(), S3Server(tmp_path)
    sts.command += ["-c", str(tls.cert), "-k", str(tls.key)]
    trust = ["-keystore", tmp_path / "trust", "-storepass", "testing", "-file", tls.ca]
    subprocess.run(["keytool", "-importcert", "-noprompt", *trust], check=True)
    java = f"-Djavax.net.ssl.trustStore={trust[1]} -Djavax.net.ssl.trustStorePassword=testing"
    (sdk,) = (jar for jar in jars("spark") if jar.name.startswith("bundle-"))
    with sts, S3Proxy(s3_server) as proxy:
        site = {
            f"bucket.{s3.split('/')[2]}.endpoint": proxy.endpoint,
            "endpoint.region": "us-east-1",
            "path.style.access": "true",
            "aws.credentials.provider": ASSUMED_ROLE,
            "assumed.role.arn": "arn:aws:iam::123456789012:role/reader",
            "assumed.role.sts.endpoint": f"127.0.0.1:{sts.port}",
            "assumed.role.sts.endpoint.region": "us-east-1",
        }
        rows = (
            f"<property><name>fs.s3a.{k}</name><value>{v}</value></property>"
            for k, v in site.items()
        )
        (tmp_path / "core-site.xml").write_text(f"<configuration>{''.join(rows)}</configuration>")
        settings = {
            "spark.driver.extraClassPath": str(sdk),
            "spark.driver.extraJavaOptions": f"{QUICK_JVM} {java}",
        }
        result = run("4.0", FROM_THE_BUCKET, "", s3, tmp_path, [ROOT], **settings)
    assert result == {"batch": 3, "stream": [[0, 1, 2]]}
    assert proxy.file_reads()
    assert {each.key_id[:4] for each in proxy.requests} == {"ASIA"}
