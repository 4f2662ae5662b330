"""A backfill by real Spark into S3, while its servers or its driver are killed."""

import json
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import spark_tiered_reader as tiered
from spark_tiered_reader.backfilling.requests import Requests
from tests.clients.common import new_topic, produce, read, read_messages
from tests.faults.test_lost_etcd import restore, start_empty_etcd, start_the_rest
from tests.faults.watching import assert_no_server_failed, healthy, keys
from tests.harness.cluster import Cluster
from tests.harness.processes import Process, run_tierlog
from tests.harness.s3_proxy import S3Proxy
from tests.harness.spark import QUICK_JVM
from tests.harness.waiting import eventually
from tierlog.cold.objects import open_backend
from tierlog.errors import Forbidden, OutcomeUnknown

pytestmark = pytest.mark.long

ROWS, PARTITIONS = 3000, 3
COLUMNS = ("id % 100 AS key", "string(id) AS value", "id")
DRIVER = f"""
import os, sys
import spark_tiered_reader as tiered
from spark_tiered_reader.backfilling import driver

topic, store, url = sys.argv[1:]
spark = tiered.session(master="local[2]", config={{"spark.driver.extraJavaOptions": "{QUICK_JVM}"}})
driver._list_files = lambda *_: os.kill(os.getpid(), {signal.SIGKILL.value})
rows = spark.range({ROWS}).selectExpr(*{COLUMNS})
tiered.backfill(rows, topic, store=store, url=url, order_by="id")
"""


def load(spark, cluster, topic, **options):
    rows, urls = spark.range(ROWS).selectExpr(*COLUMNS), (b.http_url for b in cluster.brokers)
    places = {"store": cluster.store_url, "url": ",".join(urls)}
    return tiered.backfill(rows, topic, order_by="id", **places, **options)


def stages(cluster):
    records = (json.loads(item.value) for item in keys(cluster, "backfills/").values())
    return [record["latest"]["stage"] for record in records]


def cold_rows(spark, cluster, topic):
    return tiered.read(spark, topic, store=cluster.store_url).count()


def assert_loaded_once(cluster, topic):
    messages = read_messages(cluster.bootstrap, topic, PARTITIONS)
    assert sorted(int(message.value()) for message in messages) == [*range(ROWS)]
    run_tierlog("verify", "--store", cluster.store_url, *cluster.metadata_flags)


class Pause:
    """Holds up the second manifest that takes a backfill's files, and any after it."""

    def __init__(self, proxy, cluster):
        self.reached, self.over, self._first = threading.Event(), threading.Event(), {}
        self._cluster, proxy.before = cluster, self._before

    def _before(self, request):
        is_swap = request.method == "PUT" and request.target.endswith("/manifest.json")
        if not is_swap or self.over.is_set() or stages(self._cluster) != ["committed"]:
            return
        if self._first.setdefault("target", request.target) != request.target:
            self.reached.set()
            self.over.wait(300)
            raise ConnectionError

    def wait(self):
        assert self.reached.wait(120)
        backend = open_backend(self._cluster.store_url)
        key = self._first["target"].partition(backend.url.removeprefix("s3://") + "/")[2]
        eventually(lambda: json.loads(backend.get(key).data).get("backfill"))


@pytest.fixture
def proxied(s3, s3_server, tmp_path, monkeypatch):
    """A cluster that reaches S3 through a proxy."""
    cluster = Cluster(tmp_path, s3)
    with S3Proxy(s3_server) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        pause = Pause(proxy, cluster)
        with cluster:
            yield cluster, pause
            pause.over.set()
            assert_no_server_failed(cluster)


def test_a_killed_driver_leaves_nothing(s3, tmp_path):
    """It comes first, so that its JVM has ended when the others' starts."""
    with Cluster(tmp_path, s3, brokers=1, offloader_flags=("--grace-seconds", 1)) as cluster:
        topic, backend = new_topic(cluster.bootstrap, PARTITIONS), open_backend(s3)

        def written():
            return [key for key in backend.list_keys("") if "backfill" in key]

        command = [sys.executable, "-c", DRIVER, topic, s3, cluster.url]
        with Process(command, tmp_path / "driver.log") as driver:
            assert driver.wait(280) == -signal.SIGKILL, driver.log
        assert sum(key.endswith(".parquet") for key in written()) == PARTITIONS
        assert read(cluster.bootstrap, topic, PARTITIONS) == []
        eventually(lambda: not written(), 90)
        eventually(lambda: stages(cluster) == ["aborted"])
        assert_no_server_failed(cluster)


def test_it_ends_whole_when_every_server_is_killed_in_the_middle_of_the_commit(spark, proxied):
    cluster, pause = proxied
    topic = new_topic(cluster.bootstrap, PARTITIONS)
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load, spark, cluster, topic)
        pause.wait()
        cluster.kill()
        assert cold_rows(spark, cluster, topic) == 0
        pause.over.set()
        cluster.start()
        try:
            assert loading.result(200).records == ROWS
        except OutcomeUnknown:
            assert load(spark, cluster, topic).repeated
    assert cold_rows(spark, cluster, topic) == ROWS
    assert_loaded_once(cluster, topic)
    healthy(cluster)


def test_after_an_unknown_outcome_the_same_call_adds_nothing(spark, proxied, monkeypatch):
    cluster, pause = proxied
    topic = new_topic(cluster.bootstrap, PARTITIONS)
    with ThreadPoolExecutor(1) as pool, monkeypatch.context() as patch:
        patch.setattr("spark_tiered_reader.backfilling.requests.RETRY_SECONDS", 3)
        loading = pool.submit(load, spark, cluster, topic, append=True)
        pause.wait()
        for broker in cluster.brokers:
            broker.kill()
        with pytest.raises(OutcomeUnknown, match="may be committed or not"):
            loading.result(120)
    pause.over.set()
    eventually(lambda: stages(cluster) == ["done"], 90)
    assert cold_rows(spark, cluster, topic) == ROWS
    cluster.start()
    assert load(spark, cluster, topic, append=True).repeated
    assert_loaded_once(cluster, topic)


def test_another_broker_commits_what_a_killed_one_began(spark, s3, tmp_path, monkeypatch):
    commit = Requests.commit

    def after_a_kill(requests, body):
        cluster.brokers[0].kill()
        return commit(requests, body)

    monkeypatch.setattr(Requests, "commit", after_a_kill)
    with Cluster(tmp_path, s3) as cluster:
        topic = new_topic(cluster.bootstrap, PARTITIONS)
        assert read(cluster.bootstrap, topic, PARTITIONS) == []  # Now the partitions have owners.
        assert load(spark, cluster, topic).records == ROWS
        assert_loaded_once(cluster, topic)
        produce(cluster.bootstrap, topic, ["live"])
        assert len(read(cluster.bootstrap, topic, PARTITIONS)) == ROWS + 1


def test_a_restore_in_the_middle_of_the_commit_has_none_and_takes_it_again(spark, proxied):
    cluster, pause = proxied
    topic = new_topic(cluster.bootstrap, PARTITIONS)
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load, spark, cluster, topic)
        pause.wait()
        start_empty_etcd(cluster, cluster.bookies)
        pause.over.set()
        restore(cluster)
        start_the_rest(cluster)
        with pytest.raises(OutcomeUnknown):
            loading.result(200)
    assert cold_rows(spark, cluster, topic) == 0
    assert not load(spark, cluster, topic).repeated
    assert_loaded_once(cluster, topic)


def test_it_needs_the_admin_grant_and_is_audited(spark, tmp_path):
    with Cluster(tmp_path, brokers=1, secure=True) as cluster:
        cluster.cli("topic", "create", "orders")
        cluster.cli("user", "create", "ada")
        cluster.cli("grant", "add", "ada", "produce", "public/default")
        token = cluster.cli("token", "create", "ada").stdout.split()[-1]
        with pytest.raises(Forbidden):
            load(spark, cluster, "orders", **cluster.security.client(token))
        assert load(spark, cluster, "orders", **cluster.security.client()).records == ROWS
        assert "commit_backfill" in cluster.cli("audit").stdout
