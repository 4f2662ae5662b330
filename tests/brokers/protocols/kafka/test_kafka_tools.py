"""Apache Kafka's own command-line tools."""

import subprocess

import pytest

from tests.harness.jars import classpath
from tests.harness.processes import program

TOPICS = "org.apache.kafka.tools.TopicCommand"
CONFIGS = "org.apache.kafka.tools.ConfigCommand"


@pytest.fixture
def tool(standalone):
    def run(main_class, arguments):
        java = [program("java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m"]
        server = ["--bootstrap-server", standalone.kafka_address]
        command = [*java, "-cp", classpath("kafka"), main_class, *arguments.split(), *server]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.long
def test_kafka_topics_and_kafka_configs(tool):
    tool(TOPICS, "--create --topic t --partitions 2 --replication-factor 3 --config flush.ms=5")
    tool(TOPICS, "--alter --topic t --partitions 3")
    tool(CONFIGS, "--alter --topic t --add-config retention.ms=1000 --delete-config flush.ms")
    assert "retention.ms=1000" in tool(CONFIGS, "--describe --entity-type topics")
    described = tool(TOPICS, "--describe")
    assert "PartitionCount: 3" in described
    assert "retention.ms=1000" in described
    assert "flush.ms" not in described
    tool(TOPICS, "--delete --topic t")
    assert tool(TOPICS, "--list").split() == []


@pytest.mark.long
def test_the_other_tools(tool, tmp_path):
    tool(TOPICS, "--create --topic u")
    assert "segment.ms=300000" in tool(CONFIGS, "--describe --all --topic u")
    assert "num.partitions=1" in tool(CONFIGS, "--describe --all --entity-type brokers")
    assert "Cluster ID" in tool("org.apache.kafka.tools.ClusterTool", "cluster-id")
    assert "u:0:0" in tool("org.apache.kafka.tools.GetOffsetShell", "--topic u")
    plan = tmp_path / "plan.json"
    plan.write_text('{"version": 1, "partitions": [{"topic": "u", "partition": 0, "offset": -1}]}')
    deleted = tool("org.apache.kafka.tools.DeleteRecordsCommand", f"--offset-json-file {plan}")
    assert "low_watermark: 0" in deleted
    tool(TOPICS, "--delete --topic u")
