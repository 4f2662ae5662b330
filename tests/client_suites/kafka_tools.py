"""Kafka's command-line tools, against a secured cluster. Later steps need the earlier ones."""

import contextlib
import json
import re
import subprocess
from functools import partial
from typing import NamedTuple

from tests.client_suites.patience import LONG_LEASES
from tests.client_suites.verdict import FAIL, PASS
from tests.clients.jvm import java
from tests.harness.cluster import Cluster

SECONDS_MAX = 180
GROUPS = "consumer.group.ConsumerGroupCommand"
CONSUMER = "consumer.ConsoleConsumer"
READ = "--topic t --from-beginning --max-messages 3 --timeout-ms 60000"
ALL_THREE = r"(?s)(?=.*^one$)(?=.*^two$)(?=.*^three$)"


class Step(NamedTuple):
    tool: str
    arguments: str
    """`@` stands for the flags that name the cluster. Without it they come first."""
    shows: str
    input: str = ""


STEPS = {
    "api-versions": Step("BrokerApiVersionsCommand", "", r"Fetch\(1\): 4 to 18 \[usable: 18\]"),
    "cluster id": Step("ClusterTool", "cluster-id @", "Cluster ID: "),
    "cluster endpoints": Step("ClusterTool", "list-endpoints @", r"127\.0\.0\.1"),
    "topics create": Step("TopicCommand", "--create --topic t --partitions 2", "Created topic t"),
    "topics alter": Step("TopicCommand", "--alter --topic t --partitions 3", ""),
    "topics describe": Step(
        "TopicCommand", "--describe --topic t", r"TopicId: (?!A{22})\S{22}\s+PartitionCount: 3"
    ),
    "configs alter": Step(
        "ConfigCommand", "--alter --topic t --add-config retention.ms=9000000", "Completed"
    ),
    "configs describe": Step("ConfigCommand", "--describe --topic t", "retention.ms=9000000"),
    "configs of brokers": Step(
        "ConfigCommand", "--describe --all --entity-type brokers", "num.partitions=1"
    ),
    "console-producer": Step("ConsoleProducer", "--topic t", "", "one\ntwo\nthree\n"),
    "console-consumer": Step(CONSUMER, f"{READ} --group old", ALL_THREE),
    "console-consumer, new protocol": Step(
        CONSUMER, f"{READ} --group new --command-property group.protocol=consumer", ALL_THREE
    ),
    "get-offsets": Step("GetOffsetShell", "--topic t", r"^t:\d:[123]$"),
    "get-offsets, largest time": Step(
        "GetOffsetShell", "--topic t --time max-timestamp", r"^t:\d:[012]$"
    ),
    "groups list": Step("GroupsCommand", "--list", r"(?s)(?=.*old\s+Classic)(?=.*new\s+Consumer)"),
    "consumer-groups describe": Step(GROUPS, "--describe --group old", r"^old\s+t\s+\d\s+[123]\s"),
    "consumer-groups reset": Step(
        GROUPS, "--reset-offsets --group old --topic t --to-earliest --execute", r"old\s+t\s+2\s+0"
    ),
    "consumer-groups delete-offsets": Step(
        GROUPS, "--delete-offsets --group old --topic t", "Successful"
    ),
    "consumer-groups delete": Step(GROUPS, "--delete --group new", "was successful"),
    "configs of a share group": Step(
        "ConfigCommand",
        "--alter --group work --add-config share.auto.offset.reset=earliest",
        "Completed",
    ),
    "console-share-consumer": Step(
        "consumer.ConsoleShareConsumer",
        "--topic t --group work --max-messages 3 --timeout-ms 60000",
        ALL_THREE,
    ),
    "share-groups list": Step("consumer.group.ShareGroupCommand", "--list", "^work$"),
    "streams-groups describe": Step(
        "streams.StreamsGroupCommand", "--describe --group old", "not a streams group"
    ),
    "producer-perf-test": Step(
        "ProducerPerformance",
        "--topic t --num-records 3000 --record-size 100 --throughput -1 --transactional-id perf",
        "3000 records sent",
    ),
    "consumer-perf-test": Step(
        "ConsumerPerformance", "--topic t --num-records 3003 --timeout 60000", ", 3003, "
    ),
    "verifiable-producer": Step("VerifiableProducer", "--topic t --max-messages 5", '"acked":5'),
    "transactions list": Step("TransactionsCommand", "list", r"perf\s.*CompleteCommit"),
    "transactions describe": Step(
        "TransactionsCommand", "describe --transactional-id perf", "CompleteCommit"
    ),
    "transactions describe-producers": Step(
        "TransactionsCommand", "describe-producers --topic t --partition 0", "ProducerId"
    ),
    "transactions find-hanging": Step(
        "TransactionsCommand", "find-hanging --topic t --partition 0", r"\ATopic[^\n]*\n\Z"
    ),
    "delete-records": Step(
        "DeleteRecordsCommand", "--offset-json-file trim.json", r"low_watermark: \d"
    ),
    "log-dirs": Step("LogDirsCommand", "--describe --topic-list t", '"partition":"t-2"'),
    "reassign-partitions list": Step(
        "reassign.ReassignPartitionsCommand", "--list", "No partition reassignments"
    ),
    "features describe": Step("FeatureCommand", "describe", "transaction.version.*Level: 2"),
    "scram alter": Step(
        "ConfigCommand",
        "--alter --user ann --add-config SCRAM-SHA-256=[password=long-enough-secret]",
        "Completed",
    ),
    "scram describe": Step("ConfigCommand", "--describe --user ann", "SCRAM-SHA-256=iterations"),
    "acls add": Step(
        "AclCommand", "--add --allow-principal User:ann --consumer --topic t --group g", "Adding"
    ),
    "acls list": Step("AclCommand", "--list --topic t", "User:ann.*operation=READ"),
    "acls remove": Step(
        "AclCommand", "--remove --force --allow-principal User:ann --operation Read --topic t", ""
    ),
    "quotas alter": Step(
        "ConfigCommand",
        "--alter --user public/default --add-config producer_byte_rate=9000000",
        "Completed",
    ),
    "quotas describe": Step(
        "ConfigCommand", "--describe --entity-type users", "producer_byte_rate"
    ),
    "leader-election": Step(
        "LeaderElectionCommand",
        "--election-type preferred --topic t --partition 0",
        "Valid replica",
    ),
    "metadata-quorum": Step("MetadataQuorumCommand", "describe --status", "LeaderId"),
    "delegation-tokens": Step("DelegationTokenCommand", "--describe", "Total number of tokens"),
    "client-metrics": Step("ClientMetricsCommand", "--list", ""),
    "topics delete": Step("TopicCommand", "--delete --topic t", ""),
    "topics list": Step("TopicCommand", "--list", r"\A\s*\Z"),
}


@contextlib.contextmanager
def suite(folder):
    with Cluster(folder / "cluster", secure=True, **LONG_LEASES) as cluster:
        login = f'username="admin" password="{cluster.security.token}"'
        (folder / "client.properties").write_text(
            "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nssl.truststore.type=PEM\n"
            f"ssl.truststore.location={cluster.security.ca_file}\nsasl.jaas.config="
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {login};\n"
        )
        trim = {"version": 1, "partitions": [{"topic": "t", "partition": 0, "offset": -1}]}
        (folder / "trim.json").write_text(json.dumps(trim))
        flags = f"--bootstrap-server {cluster.bootstrap} --command-config client.properties"
        yield {name: partial(_run, folder, flags, name) for name in STEPS}


def _run(folder, flags, name):
    """Several tools print an error and still exit with 0."""
    step = STEPS[name]
    arguments = step.arguments if "@" in step.arguments else f"@ {step.arguments}"
    command = java(f"org.apache.kafka.tools.{step.tool}", *arguments.replace("@", flags).split())
    done = subprocess.run(
        command, cwd=folder, input=step.input, capture_output=True, text=True, timeout=SECONDS_MAX
    )
    (folder / f"{name}.log").write_text(output := done.stdout + done.stderr)
    is_clean = not done.returncode and "Exception" not in output
    return {name: PASS if is_clean and re.search(step.shows, done.stdout, re.MULTILINE) else FAIL}
