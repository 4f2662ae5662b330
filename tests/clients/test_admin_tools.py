"""Kafka's own admin tools, against a secured cluster of separate processes."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer

from tests.clients.apache import ApacheKafka
from tests.clients.common import SECONDS
from tests.clients.jvm import java, run
from tests.harness.cluster import Cluster
from tests.harness.processes import ROOT

pytestmark = pytest.mark.long
HOME, PASSWORD = "acme/shop", "correct-horse-battery"
TOOLS = {
    "acls": "org.apache.kafka.tools.AclCommand",
    "configs": "org.apache.kafka.tools.ConfigCommand",
    "features": "org.apache.kafka.tools.FeatureCommand",
    "get-offsets": "org.apache.kafka.tools.GetOffsetShell",
    "log-dirs": "org.apache.kafka.tools.LogDirsCommand",
    "topics": "org.apache.kafka.tools.TopicCommand",
}
CLIENT = """
security.protocol=SASL_SSL
ssl.truststore.type=PEM
ssl.truststore.location={ca_file}
sasl.mechanism={mechanism}
sasl.jaas.config=org.apache.kafka.common.security.{module} required \\
  username="{login}" password="{password}";
"""
AUTHORIZER = """
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
"""


class Tools:
    def __init__(self, address, settings_file):
        self._flags = ("--bootstrap-server", address, "--command-config", settings_file)

    def __call__(self, line):
        return run(self._command(line))

    def refusal(self, line):
        done = subprocess.run(self._command(line), capture_output=True, text=True, timeout=120)
        assert done.returncode, done.stdout
        return done.stdout + done.stderr

    def _command(self, line):
        tool, *args = line.split()
        return java(TOOLS[tool], *self._flags, *args)


def tools_of(cluster, login, password, mechanism):
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    fields = {"login": login, "password": password, "mechanism": mechanism, "module": module}
    path = cluster.folder / f"{mechanism}.properties"
    path.write_text(CLIENT.format(ca_file=cluster.security.ca_file, **fields))
    return Tools(cluster.bootstrap, path)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("tools"), secure=True) as cluster:
        cluster.cli("tenant", "create", "acme")
        cluster.cli("namespace", "create", HOME)
        yield cluster


@pytest.fixture(scope="module")
def root(cluster):
    return tools_of(cluster, f"admin@{HOME}", cluster.security.token, "PLAIN")


@pytest.fixture(scope="module")
def apache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apache")
    (folder / "none").touch()
    with ApacheKafka(folder, AUTHORIZER) as kafka:
        yield Tools(kafka.wait_ready().kafka_address, folder / "none")


def script():
    """The manual's commands, and then some that show what they did."""
    manual = (ROOT / "docs/guides/security.md").read_text().replace("\\\n", "")
    lines = re.findall(r"^kafka-(\w+)\.sh \$admin (.*)", manual, re.MULTILINE)
    assert len(lines) >= 4
    return [
        *(f"{tool} {args}".replace("'", "").replace("PASSWORD", PASSWORD) for tool, args in lines),
        "acls --remove --force --allow-principal User:red --operation Read --group red- "
        "--resource-pattern-type prefixed",
        "acls --list --principal User:red",
        "acls --list --principal User:red --topic red-news --resource-pattern-type match",
    ]


@pytest.mark.parametrize("line", script())
def test_each_command_in_turn_prints_what_it_prints_on_apache_kafka(root, apache, line):
    def printed(tools):
        """Either server lists in an order of its own."""
        return sorted(filter(None, map(str.strip, tools(line).splitlines())))

    with ThreadPoolExecutor() as threads:
        ours, theirs = threads.map(printed, (root, apache))
    assert ours == theirs


def test_a_user_that_the_tools_make_has_its_acls_and_no_more(cluster, root):
    entity = "--entity-type users --entity-name blue"
    root(f"configs --alter {entity} --add-config SCRAM-SHA-256=[password={PASSWORD}]")
    root("acls --add --allow-principal User:blue --producer --topic blue-news")
    blue = tools_of(cluster, "blue", PASSWORD, "SCRAM-SHA-256")
    blue("topics --create --topic blue-news")
    assert "lacks the create grant" in blue.refusal("topics --create --topic red-news")
    assert "lacks the cluster admin grant" in blue.refusal("acls --list")
    denial = "acls --add --deny-principal User:blue --operation Read --topic red-news"
    assert "grants cannot express DENY READ on TOPIC red-news" in root.refusal(denial)


def test_quotas(cluster, root):
    entity = f"--entity-type users --entity-name {HOME}"
    root(f"configs --alter {entity} --add-config producer_byte_rate=1048576")
    assert "produce.bytes.per.second" in cluster.cli("namespace", "describe", HOME).stdout
    assert "producer_byte_rate=1048576" in root(f"configs --describe {entity}")
    root(f"configs --alter {entity} --delete-config producer_byte_rate")
    assert "byte_rate" not in root("configs --describe --entity-type users")
    own = "configs --alter --client app --add-config consumer_byte_rate=9999"
    assert "no quota for client-id app" in root.refusal(own)


def test_features(root):
    shown = root("features describe")
    assert re.search(r"transaction.version.*FinalizedVersionLevel: 2", shown)
    assert "was upgraded to 2" in root("features upgrade --feature transaction.version=2")
    assert "never goes back" in root.refusal("features downgrade --feature transaction.version=1")


def test_offsets_and_log_dirs_in_both_tiers(cluster, root):
    root("topics --create --topic tiers --partitions 4")
    own = cluster.security.kafka(f"admin@{HOME}")
    producer = Producer({"bootstrap.servers": cluster.bootstrap, **own})

    def write(*times_ms):
        for time_ms in times_ms:
            producer.produce("tiers", b"v", partition=0, timestamp=time_ms)
        assert producer.flush(SECONDS) == 0

    def offset(time):
        shown = root(f"get-offsets --topic-partitions tiers:0 --time {time}")
        return int(shown.split(":")[2]) if shown.strip() else None

    write(1000, 9000, 2000)
    assert [offset(each) for each in ("earliest-pending-upload", "latest-tiered")] == [0, None]
    cluster.cli("topic", "offload", "tiers", "--evict", "--namespace", HOME)
    write(3000, 4000)
    cluster.cli("topic", "offload", "tiers", "--namespace", HOME)
    write(5000)
    wanted = {
        "max-timestamp": 1,
        "earliest-local": 3,
        "latest-tiered": 4,
        "earliest-pending-upload": 5,
    }
    assert {time: offset(time) for time in wanted} == wanted

    shown = json.loads(root("log-dirs --describe --topic-list tiers").splitlines()[-1])
    told = [p for broker in shown["brokers"] for d in broker["logDirs"] for p in d["partitions"]]
    assert len(shown["brokers"]) == 2
    assert sorted((each["partition"], each["size"] > 0) for each in told) == [
        (f"tiers-{number}", number == 0) for number in range(4)
    ]
