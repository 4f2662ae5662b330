"""localstack/, as far as it can be run without a Docker engine."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tomllib
from collections import defaultdict

import pytest

from tests.clients.common import new_topic, produce, read
from tests.harness.cluster import Server
from tests.harness.processes import ROOT, Process, free_port, run_tierlog
from tests.harness.pulsar import from_start, pulsar_client, receive
from tests.infra.artifacts import ETCD_BIN
from tests.infra.terraform import BIN

pytestmark = pytest.mark.infra
FOLDER = ROOT / "localstack"
SERVERS = ["bookie-1", "bookie-2", "bookie-3", "broker-1", "broker-2", "offloader"]


@pytest.fixture(scope="module")
def services():
    command = [BIN / "docker-compose", "--file", FOLDER / "compose.yaml", "config", "--format=json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def create_bucket(env):
    command = [sys.executable, FOLDER / "create_bucket.py"]
    return subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)


def test_ports_are_published_on_loopback_only(services):
    assert sorted(services) == sorted([*SERVERS, "bucket", "etcd", "localstack"])
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert all(int(port["published"]) == port["target"] for port in ports)
    assert {services[name]["network_mode"] for name in SERVERS} == {"service:etcd"}
    commands = " ".join(word for name in SERVERS for word in services[name]["command"])
    served = re.findall(r"--(?:kafka|http|pulsar)-port (\d+)", commands)
    assert sorted(served) == sorted(port["published"] for port in services["etcd"]["ports"])


def test_images_are_pinned(services):
    images = [service["image"] for service in services.values() if "build" not in service]
    images += re.findall(r"(?m)^FROM (\S+)", (FOLDER / "Dockerfile").read_text())
    assert len(images) == 4
    assert all(re.search(r":v?\d+\.\d+\.\d+", image) for image in images), images


def test_the_build_context_has_every_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["importlinter"]["root_packages"]
    kept = re.findall(r"(?m)^!(.*)", (FOLDER / "Dockerfile.dockerignore").read_text())
    assert {*packages, project["project"]["readme"], "setup.py"} <= set(kept)
    assert all((ROOT / path).exists() for path in kept)


@pytest.mark.parametrize("region", ["us-east-1", "eu-west-1"])
def test_the_bucket_set_up_may_run_twice(s3_server, region):
    env = {**s3_server.settings, "AWS_DEFAULT_REGION": region, "TIERLOG_STORE": f"s3://{region}/a"}
    assert create_bucket(env).returncode == 0
    s3 = s3_server.client()
    s3.put_object(Bucket=region, Key="kept", Body=b"1")
    assert create_bucket(env).returncode == 0
    assert s3.get_object(Bucket=region, Key="kept")["Body"].read() == b"1"
    (rule,) = s3.get_bucket_lifecycle_configuration(Bucket=region)["Rules"]
    assert rule["AbortIncompleteMultipartUpload"]["DaysAfterInitiation"] == 2


def test_the_bucket_set_up_names_a_wrong_store(s3_server):
    done = create_bucket({**s3_server.settings, "TIERLOG_STORE": "/a/folder"})
    assert (done.returncode, "TIERLOG_STORE" in done.stderr) == (1, True)


def test_the_commands_make_a_working_cluster(services, s3_server, tmp_path, monkeypatch):
    """As processes. Only the ports, the data folder and the listening address differ."""
    ports = defaultdict(lambda: str(free_port()))

    def local(name, word):
        word = {"0.0.0.0": "127.0.0.1", "/data": str(tmp_path / name)}.get(word, word)
        return re.sub(r"(^|(?<=127.0.0.1:))\d{4}$", lambda port: ports[port[0]], word)

    def command(name, words=None):
        return [local(name, word) for word in words or services[name]["command"]]

    assert all(services[n]["environment"] == services["bucket"]["environment"] for n in SERVERS)
    for name, text in services["bucket"]["environment"].items():
        monkeypatch.setenv(name, local("", text))
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint)
    monkeypatch.setenv("PATH", str(ETCD_BIN), prepend=os.pathsep)
    assert create_bucket({}).returncode == 0

    with contextlib.ExitStack() as stack:
        etcd = stack.enter_context(Process(command("etcd"), tmp_path / "etcd.log"))
        _, *check = command("etcd", services["etcd"]["healthcheck"]["test"])
        etcd.wait_until(lambda: subprocess.run(check, capture_output=True).returncode == 0)
        servers = [Server(tmp_path / f"{name}.log", *command(name)) for name in SERVERS]
        for server in [stack.enter_context(each) for each in servers]:
            server.wait_ready()

        kafka, url = f"127.0.0.1:{ports['9092']}", f"http://127.0.0.1:{ports['8081']}"
        topic, values = new_topic(kafka, 4), sorted(map(str, range(100)))
        produce(kafka, topic, values, 4)
        run_tierlog("topic", "offload", topic, "--evict", "--url", url)
        assert read(kafka, topic, 4) == values
        stored = s3_server.client().list_objects_v2(Bucket="tierlog")["Contents"]
        assert sum(each["Key"].endswith(".parquet") for each in stored) >= 4
        with pulsar_client(f"pulsar://127.0.0.1:{ports['6650']}") as client:
            messages = receive(from_start(client, topic), len(values))
            assert sorted(message.data().decode() for message in messages) == values
