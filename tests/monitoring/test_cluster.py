"""What a secured cluster tells Prometheus and a load balancer, in good times and bad."""

import contextlib
import re
import time

import pytest
from confluent_kafka import Producer, TopicPartition

from tests.clients.common import consumer, settings, unique
from tests.harness.cluster import Cluster
from tests.harness.processes import ROOT, free_port
from tests.harness.s3 import S3Server
from tests.harness.waiting import eventually
from tests.monitoring.asking import Scrape, ask, done
from tests.monitoring.rules import RULES


class Watched(Cluster):
    def __init__(self, folder, s3):
        super().__init__(folder, s3.new_store(), bookies=0, offloaders=0, secure=True)
        self.s3 = s3
        for add in (self.add_bookie,) * 3 + (self.add_offloader,):
            port = free_port()
            add("--metrics-port", port).http_url = f"https://127.0.0.1:{port}"
        for node in self.nodes:
            node.env = s3.settings
        self.admin = {"token": self.security.token, "context": self.security.tls.context()}

    def scrape(self, *nodes):
        return Scrape(
            *(node.http_url for node in nodes or self.nodes if node.running), **self.admin
        )

    def probe(self, node, path):
        return ask(node.http_url + path, context=self.security.context())

    def api(self, method, path, body=None):
        return done(self.url + path, method, body, **self.admin)

    def new_topic(self, partitions=1, **config):
        name = unique("topic")
        self.api("POST", "/v1/topics", {"name": name, "partitions": partitions, "config": config})
        return name

    def write(self, topic, count, partition=0):
        body = {"records": [{"value": "x" * 100}] * count, "partition": partition}
        self.api("POST", f"/v1/topics/{topic}/records", body)

    def new_token(self, action, scope):
        name = unique("user")
        self.api("POST", "/v1/users", {"name": name})
        self.api("POST", f"/v1/users/{name}/grants", {"action": action, "scope": scope})
        return self.api("POST", f"/v1/users/{name}/tokens", {})["token"]

    def statuses(self, path, nodes):
        return [self.probe(node, path).status for node in nodes]

    def wait_until_all_are_ready(self):
        eventually(lambda: set(self.statuses("/readyz", self.nodes)) == {200})


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    with S3Server(folder) as s3, Watched(folder, s3) as running:
        yield running
        assert not [node.log for node in running.nodes if "Traceback" in node.log]


@contextlib.contextmanager
def frozen(process):
    process.pause()
    try:
        yield
    finally:
        process.resume()


def test_the_manual_lists_each_metric_with_its_labels_and_the_rules_use_no_other(cluster):
    cluster.write(cluster.new_topic(), 1)
    scrape = cluster.scrape()
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    listed = dict(re.findall(r"^\| `(tierlog_\w+)` \|([^|]*)\|", manual, re.MULTILINE))
    assert set(listed) == {name for name in scrape.names if name.startswith("tierlog_")}
    for name, labels in listed.items():
        for sample in scrape.samples(name) + scrape.samples(f"{name}_sum"):
            assert set(sample.labels) == set(re.findall(r"`(\w+)`", labels)), name
    for rule in RULES:
        for name, matchers in re.findall(r"((?:tierlog|process)_\w+)({[^}]*})?", rule["expr"]):
            assert name in scrape.names or scrape.samples(name), rule["alert"]
            if exact := dict(re.findall(r'(\w+)="([^"]*)"', matchers)):
                assert scrape.samples(name, **exact), rule["alert"]


def test_metrics_need_the_monitor_grant_or_a_certificate_and_the_probes_nothing(cluster):
    broker, context = cluster.brokers[0], cluster.security.context()
    tokens = [None, "wrong", cluster.new_token("admin", "public/default")]
    tokens.append(cluster.new_token("monitor", "cluster"))
    before = cluster.scrape(broker)("tierlog_sign_ins_refused_total", protocol="http")
    replies = [ask(f"{broker.http_url}/metrics", token=each, context=context) for each in tokens]
    assert [reply.status for reply in replies] == [401, 401, 403, 200]
    assert cluster.scrape(broker)("tierlog_sign_ins_refused_total", protocol="http") == before + 1
    assert cluster.statuses("/metrics", [cluster.bookies[0], *cluster.offloaders]) == [403, 403]
    assert set(cluster.statuses("/healthz", cluster.nodes)) == {200}
    cluster.wait_until_all_are_ready()


def test_each_server_reports_when_its_certificate_ends(cluster):
    name = "tierlog_certificate_expiry_timestamp_seconds"
    ends = cluster.scrape().samples(name, certificate="server")
    assert [round((end.value - time.time()) / 86_400) for end in ends] == [30] * len(cluster.nodes)


def test_traffic_and_a_groups_lag_follow_real_kafka_clients(cluster):
    topic, group, kafka = cluster.new_topic(4), 'odd "name"\\\n', cluster.security.kafka()
    producer = Producer(settings(cluster.bootstrap, enable_idempotence=True, **kafka))
    for number in range(400):
        producer.produce(topic, b"x" * 100, partition=number % 4)
    assert producer.flush(60) == 0

    def lag():
        return cluster.scrape(*cluster.brokers)("tierlog_group_lag_records", group=group)

    with consumer(cluster.bootstrap, group, **kafka) as reader:
        reader.assign([TopicPartition(topic, number, 0) for number in range(4)])
        got = []
        eventually(lambda: got.extend(reader.consume(400, 0.1)) or len(got) == 400)
        assert cluster.scrape()("tierlog_produced_records_total", topic=topic) == 0
        scrape = cluster.scrape()
        places = [TopicPartition(topic, number, 70) for number in range(4)]
        reader.commit(offsets=places, asynchronous=False)
    assert scrape("tierlog_produced_records_total", topic=topic) == 400
    assert 40_000 < scrape("tierlog_produced_bytes_total", topic=topic) < 80_000
    assert scrape("tierlog_consumed_records_total", topic=topic) == 400
    assert scrape("tierlog_request_seconds_count", protocol="kafka", api="Produce") >= 1
    assert scrape("tierlog_bookie_written_bytes_total") >= 2 * 40_000
    assert scrape("tierlog_bookie_sync_seconds_count") >= 2
    eventually(lambda: lag() == 120)
    cluster.write(topic, 30)
    eventually(lambda: lag() == 150)


def test_a_subscription_has_a_lag_without_any_consumer(cluster):
    topic = cluster.new_topic(2)
    cluster.api("PUT", f"/v1/topics/{topic}/subscriptions/mail", {})
    cluster.write(topic, 7, partition=0)
    cluster.write(topic, 5, partition=1)
    name = "tierlog_subscription_lag_records"
    eventually(lambda: cluster.scrape(*cluster.brokers)(name, topic=topic) == 12)


def test_errors_are_counted_by_route_and_idle_topics_get_no_series_and_no_owner(cluster):
    idle, route = cluster.new_topic(3), "GET /v1/topics/{topic}/summary"
    with consumer(cluster.bootstrap, unique("group"), **cluster.security.kafka()) as reader:
        reader.commit(offsets=[TopicPartition(idle, 0, 0)], asynchronous=False)
    for name in ("nothing", "nowhere"):
        assert ask(f"{cluster.url}/v1/topics/{name}/summary", **cluster.admin).status == 404
    eventually(lambda: cluster.scrape()("tierlog_group_lag_records", topic=idle) == 0)
    scrape = cluster.scrape()
    assert scrape("tierlog_request_errors_total", api=route, code="unknown_topic") == 2
    assert scrape("tierlog_produced_bytes_total", topic=idle) is None
    states = cluster.api("GET", f"/v1/topics/{idle}")["partition_states"]
    assert [state["owner"] for state in states] == [None] * 3


def test_the_use_of_quotas_is_reported(cluster):
    quotas = {"topics": 4, "storage.bytes": 100_000, "produce.bytes.per.second": 8192}
    cluster.api("POST", "/v1/tenants", {"name": "acme", "quotas": quotas})
    cluster.api("POST", "/v1/namespaces", {"name": "acme/shop"})
    cluster.api("POST", "/v1/topics?namespace=acme/shop", {"name": "orders"})

    def use(name):
        return cluster.scrape(cluster.brokers[0])(name, scope="acme") or 0

    def throttled():
        body = {"records": [{"value": "x" * 4000}]}
        cluster.api("POST", "/v1/topics/orders/records?namespace=acme/shop", body)
        return use("tierlog_throttled_seconds_total") > 0

    assert use("tierlog_topic_quota_ratio") == 0.25
    eventually(throttled)
    eventually(lambda: 0.04 < use("tierlog_storage_quota_ratio") < 1)


def test_a_bucket_outage_shows_as_a_backlog_and_leaves_brokers_and_bookies_ready(cluster):
    topic, (offloader,) = cluster.new_topic(**{"segment.bytes": "1024"}), cluster.offloaders
    backlog = "tierlog_offload_backlog_bytes"
    with frozen(cluster.s3):
        cluster.write(topic, 50)
        eventually(lambda: cluster.scrape(offloader)("tierlog_bucket_up") == 0)
        scrape = eventually(lambda: (found := cluster.scrape(offloader))(backlog) > 5000 and found)
        assert scrape("tierlog_offload_backlog_age_seconds") > 0
        assert "bucket" in cluster.probe(offloader, "/readyz").text
        assert set(cluster.statuses("/readyz", cluster.brokers + cluster.bookies)) == {200}
        assert set(cluster.statuses("/healthz", cluster.nodes)) == {200}
    eventually(lambda: cluster.scrape(offloader)(backlog) == 0)
    cluster.wait_until_all_are_ready()


def test_a_dead_bookie_shows_as_down_and_its_segments_as_under_replicated(cluster):
    topic, name = cluster.new_topic(), "tierlog_under_replicated_segments"

    def down():
        return cluster.scrape(cluster.brokers[0])("tierlog_nodes", role="bookie", state="down")

    def short():
        cluster.write(topic, 1)
        return cluster.scrape(*cluster.offloaders)(name)

    eventually(lambda: (down(), short()) == (0, 0))
    cluster.bookies[0].kill()
    try:
        eventually(lambda: down() == 1 and short() > 0)
        assert cluster.statuses("/readyz", cluster.brokers) == [200, 200]
    finally:
        cluster.start()
    eventually(lambda: down() == 0)


def test_a_draining_broker_is_healthy_but_not_ready(cluster):
    broker = cluster.brokers[1]
    (node,) = (
        each for each in cluster.get("/v1/status")["brokers"] if broker.http_url in each.values()
    )
    cluster.api("POST", f"/v1/nodes/{node['id']}/drain", {})
    assert cluster.statuses("/readyz", cluster.brokers) == [200, 503]
    assert cluster.statuses("/healthz", cluster.brokers) == [200, 200]
    cluster.api("POST", f"/v1/nodes/{node['id']}/drain", {"cancel": True})
    assert cluster.statuses("/readyz", cluster.brokers) == [200, 200]


def test_without_etcd_all_stay_healthy_and_brokers_stay_ready(cluster):
    with frozen(cluster.etcd.members[0]):
        eventually(lambda: cluster.scrape()("tierlog_metadata_up") == 0)
        eventually(lambda: cluster.statuses("/readyz", cluster.brokers) == [200, 200])
        assert set(cluster.statuses("/readyz", cluster.bookies)) == {200}
        assert set(cluster.statuses("/healthz", cluster.nodes)) == {200}
        assert "etcd" in cluster.probe(cluster.offloaders[0], "/readyz").text


@pytest.mark.long
def test_a_broker_that_alone_has_lost_etcd_is_not_ready(tmp_path):
    cluster = Cluster(tmp_path, brokers=0, bookies=0, offloaders=0, etcd_members=3)
    first, second, _ = cluster.etcd.members
    lonely = cluster.add_broker("--metadata", f"etcd://{first.address}")
    other = cluster.add_broker("--metadata", f"etcd://{second.address}")
    with cluster:
        eventually(lambda: Scrape(lonely.http_url)("tierlog_nodes", role="broker") == 2)
        first.kill()
        eventually(lambda: "cannot reach etcd" in ask(f"{lonely.http_url}/readyz").text)
        assert ask(f"{other.http_url}/readyz").status == 200
        assert ask(f"{lonely.http_url}/healthz").status == 200
        cluster.etcd.start()
        eventually(lambda: ask(f"{lonely.http_url}/readyz").status == 200)


@pytest.mark.long
def test_lag_outlives_the_broker_that_knew_it(tmp_path):
    with Cluster(tmp_path, brokers=1) as cluster:
        topic = f"{cluster.url}/v1/topics/orders"
        done(f"{cluster.url}/v1/topics", "POST", {"name": "orders"})
        done(f"{topic}/subscriptions/mail", "PUT", {})
        done(f"{topic}/records", "POST", {"records": [{"value": "x"}] * 9})
        done(f"{cluster.url}/v1/group/reset?name=g", "POST", {"topic": "orders", "offset": 2})
        cluster.brokers[0].stop()
        cluster.start()
        eventually(lambda: Scrape(cluster.url)("tierlog_group_lag_records") == 7)
        assert done(topic)["partition_states"][0]["owner"] is None
        done(f"{topic}/records", "POST", {"records": [{"value": "x"}]})
        eventually(lambda: Scrape(cluster.url)("tierlog_group_lag_records") == 8)
        eventually(lambda: Scrape(cluster.url)("tierlog_subscription_lag_records") == 10)


@pytest.mark.long
def test_a_full_bookie_is_healthy_but_not_ready(tmp_path):
    port = free_port()
    url, flags = f"http://127.0.0.1:{port}", ("--metrics-port", port, "--capacity-bytes", 1 << 20)
    sizes = {"brokers": 1, "bookies": 1, "offloaders": 0}
    with Cluster(tmp_path, **sizes, bookie_flags=flags, broker_flags=("--copies", 1)) as cluster:
        assert ask(f"{url}/readyz").status == 200
        producer = Producer(settings(cluster.bootstrap, batch_size=20_000, max_in_flight=1))
        for _ in range(200):
            producer.produce("orders", bytes(10_000))
        eventually(lambda: "disk is full" in ask(f"{url}/readyz").text)
        assert ask(f"{url}/healthz").status == 200
        eventually(lambda: Scrape(url)("tierlog_bookie_used_bytes") > 0.75 * (1 << 20))
        eventually(lambda: Scrape(cluster.url)("tierlog_nodes", state="read_only") == 1)
        producer.purge()
