"""Other Sparks than the shared session. Each test starts a JVM of its own."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest

from tests.harness.cluster import Standalone
from tests.harness.jars import classpath
from tests.harness.processes import ROOT, Process, free_port, is_listening
from tests.harness.spark import QUICK_JVM
from tests.spark_tiered_reader.live import LiveTopic
from tests.spark_tiered_reader.test_typed import NOTE, avro_number, record, write_stale_files

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.timeout(900)]

SPARK_HOME = Path(pyspark.__file__).parent
TWO_EXECUTORS = "local-cluster[2,1,1024]"
FALLBACK_NOTE = "This Spark has no S3A jars"
ON_LOOPBACK = {"SPARK_HOME": str(SPARK_HOME), "SPARK_LOCAL_IP": "127.0.0.1"}
SETTINGS = [
    *("--conf", "spark.ui.enabled=false"),
    *("--conf", "spark.sql.shuffle.partitions=2"),
    *("--conf", f"spark.driver.extraJavaOptions={QUICK_JVM}"),
    *("--conf", f"spark.executor.extraJavaOptions={QUICK_JVM}"),
]
WITH_S3A = ["--driver-class-path", "{jars}", "--conf", "spark.executor.extraClassPath={jars}"]
READ_ORDERS = """
import json, sys
import spark_tiered_reader as tiered

store, tail, stale_store = sys.argv[1:]
spark = tiered.session()
cold = tiered.read(spark, "orders", store=store, start_offsets=1)
both = tiered.read(spark, "orders", store=store, tail=tail)
tiered.write(both, "copy", url=tail)
rows = [frame.orderBy("offset").select("data.*").collect() for frame in (cold, both)]
latest = tiered.latest_by_key(both).select("offset").collect()
times = {"arrived_before": "1970-01-01T00:00:02", "end_time": "2000-01-01"}
stale = tiered.read(spark, "orders", store=stale_store, namespace="acme/shop", **times)
day = [stale.selectExpr("sum(data.x)").first()[0], tiered.coverage(stale).end_offsets]
print("result", json.dumps([spark.version, len(cold.inputFiles()), *rows, latest, day]))
spark.stop()
"""
REPEAT_A_BATCH = """
import pathlib, sys
import spark_tiered_reader as tiered

url, folder = sys.argv[1], pathlib.Path(sys.argv[2])
(folder / "input").mkdir()
(folder / "input" / "rows.txt").write_text("1\\n2")
rows, state = tiered.session().readStream.text(str(folder / "input")), folder / "state [1]"
for _ in range(2):
    tiered.write(rows, "once", url=url, checkpoint=state, trigger={"once": True}).awaitTermination()
    for commit in (state / "commits").iterdir():
        commit.unlink()
"""


@pytest.fixture
def s3_node(s3, tmp_path):
    with Standalone(tmp_path / "node", s3) as node:
        yield node


def run(command, folder, **environment):
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=780,
    )
    causes = re.findall(r"^\S*(?:Exception|Error): .*", done.stdout, re.MULTILINE)
    assert done.returncode == 0, "\n".join([*causes[:5], done.stdout[-6000:]])
    return done.stdout


def submit(folder, *arguments):
    command = [SPARK_HOME / "bin" / "spark-submit", "--master", TWO_EXECUTORS, *SETTINGS]
    # The executors' logs are in SPARK_HOME/work: this master takes no other folder.
    return run([*command, *arguments], folder, **ON_LOOPBACK, PYSPARK_PYTHON=sys.executable)


def with_s3a():
    return [argument.format(jars=classpath("spark")) for argument in WITH_S3A]


def check_orders(node, folder, execute):
    """Run READ_ORDERS on files of two schemas and a tail. Returns what it says of itself."""
    # The tail must stay hot, however long Spark takes to start.
    topic = LiveTopic(node, name="orders", config={"segment.ms": "3600000"})
    copy = LiveTopic(node, name="copy")
    old = topic.register(record({"name": "id", "type": "int"}), "AVRO")
    topic.produce([old + avro_number(0), old + avro_number(1)], key=b"k")
    topic.offload()
    new = topic.register(record({"name": "id", "type": "long"}, NOTE), "AVRO")
    topic.produce([new + avro_number(2**40) + b"\2\2a"], key=b"k")
    topic.offload(evict=True)
    topic.produce([old + avro_number(3)], key=b"k")
    (folder / "job.py").write_text(READ_ORDERS)
    asyncio.run(write_stale_files(folder / "stale"))
    output = execute(folder / "job.py", node.store_url, node.http_url, folder / "stale")
    [result] = [line for line in output.splitlines() if line.startswith("result ")]
    version, files, cold, both, latest, day = json.loads(result.removeprefix("result "))
    assert cold == [[1, None], [2**40, "a"]]
    assert both == [[0, None], *cold, [3, None]]
    assert latest == [[3]]
    assert day == [12.0, {"0": 2}]
    copied = copy.request("GET", "/v1/topics/copy/partitions/0/records")["records"]
    assert [each["offset"] for each in copied] == [0, 1, 2, 3]
    return version, files, output.count(FALLBACK_NOTE)


@pytest.mark.long
def test_the_example_runs_on_real_executors_that_have_no_s3a(s3_node, tmp_path):
    transfers = LiveTopic(s3_node, partitions=2, name="transfers")
    balances = LiveTopic(s3_node, name="balances", config={"cleanup.policy": "compact"})
    balances.produce([b'{"cents":0}'], key=b"idle")
    balances.offload(evict=True)
    transfers.produce([b'{"from": "ada", "to": "bob", "cents": 250}', b"no transfer"])
    transfers.offload(evict=True)
    transfers.produce([b'{"from": "bob", "to": "cy", "cents": 100}'], partition=1)
    places = ["--store", s3_node.store_url, "--url", s3_node.http_url]
    output = submit(
        tmp_path, ROOT / "examples" / "balances.py", *places, "--checkpoint", "state", "--once"
    )
    assert [line for line in output.splitlines() if '{"cents"' in line] == [
        'ada {"cents":-250}',
        'bob {"cents":150}',
        'cy {"cents":100}',
        'idle {"cents":0}',
    ]
    assert output.count(FALLBACK_NOTE) == 1


@pytest.mark.long
@pytest.mark.parametrize("native", [True, False])
def test_typed_reads_work_on_real_executors(s3_node, tmp_path, native):
    flags = with_s3a() if native else []
    _, files, notes = check_orders(s3_node, tmp_path, lambda *job: submit(tmp_path, *flags, *job))
    assert (files, notes) == ((2, 0) if native else (0, 1))


@pytest.mark.long
def test_a_spark_connect_client_needs_no_access_to_s3(s3_node, tmp_path):
    port = free_port()
    command = [
        *(SPARK_HOME / "bin" / "spark-submit", "--master", "local[2]", *SETTINGS, *with_s3a()),
        *("--conf", "spark.connect.grpc.binding.address=127.0.0.1"),
        *("--conf", f"spark.connect.grpc.binding.port={port}"),
        *("--conf", f"spark.sql.warehouse.dir={tmp_path / 'warehouse'}"),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
    ]
    client = {
        "SPARK_REMOTE": f"sc://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
    }
    environment = {**ON_LOOPBACK, "PYSPARK_PYTHON": sys.executable}
    with Process(command, tmp_path / "connect.log", environment) as connect:
        connect.wait_until(lambda: is_listening(port), seconds=600)
        _, files, notes = check_orders(
            s3_node, tmp_path, lambda *job: run([sys.executable, *job], tmp_path, **client)
        )
        once = LiveTopic(s3_node, name="once")
        run([sys.executable, "-c", REPEAT_A_BATCH, once.url, tmp_path], tmp_path, **client)
    assert (files, notes, once.committed()) == (2, 0, [1, 2])


@pytest.mark.long
@pytest.mark.parametrize("on_s3", [False, True])
def test_batch_reads_and_writes_work_on_spark_3_5(spark_3_python, s3, tmp_path, on_s3):
    with Standalone(tmp_path / "node", s3 if on_s3 else None) as node:
        version, files, notes = check_orders(
            node, tmp_path, lambda *job: run([spark_3_python, *job], tmp_path)
        )
    assert version.startswith("3.5.")
    assert (files, notes) == ((0, 1) if on_s3 else (2, 0))


@pytest.fixture(scope="module")
def spark_3_python(tmp_path_factory):
    """An environment with PySpark 3.5, which takes all else from this one."""
    folder = tmp_path_factory.mktemp("spark3")
    python = folder / "bin" / "python"
    run([sys.executable, "-m", "venv", "--without-pip", folder], folder)
    run([sys.executable, "-m", "uv", "pip", "install", "-p", python, "pyspark==3.5.*"], folder)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "rest.pth").write_text(f"{ROOT}\n{SPARK_HOME.parent}\n")
    return python
