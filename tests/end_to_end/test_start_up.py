"""A server that cannot start says why in one line."""

import json
import socket
import subprocess
import sys

import pytest

from metadata.cluster.identity import CLUSTER_KEY
from metadata.connect import open_metadata
from metadata.store import Put
from tests.harness.cluster import Server
from tests.harness.processes import free_port, run_tierlog
from tierlog.runtime.system import system_runtime

ANY_PORTS = ("--kafka-port", 0, "--http-port", 0)


def loaded_by(modules):
    script = f"import sys, {modules}; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split()


def refusal(*args):
    done = run_tierlog(*args, check=False)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    # On a machine too busy to refresh a lease in time, a server rightly logs that as well.
    lines = [line for line in done.stderr.splitlines() if "rejoining on a new one" not in line]
    assert len(lines) == 1, done.stderr
    return lines[0]


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("bookie", "--port"),
        ("broker", "--kafka-port"),
        ("broker", "--http-port"),
        pytest.param("broker", "--rpc-port", marks=pytest.mark.long),
        pytest.param("standalone", "--http-port", marks=pytest.mark.long),
        pytest.param("cluster", "--kafka-port", marks=pytest.mark.long),
    ],
)
def test_a_port_in_use(etcd, tmp_path, taken_port, command, flag):
    flags = {
        "bookie": ("--metadata", etcd, "--data-dir", tmp_path),
        "broker": ("--metadata", etcd, "--store", tmp_path, *ANY_PORTS),
        "standalone": ("--data-dir", tmp_path, *ANY_PORTS),
        "cluster": ("--data-dir", tmp_path, "--brokers", 1, "--bookies", 1, *ANY_PORTS),
    }
    line = refusal(command, *flags[command], flag, taken_port)
    assert f"127.0.0.1:{taken_port}: address already in use" in line.lower()


@pytest.mark.parametrize(
    "command",
    [
        "bookie",
        *(pytest.param(each, marks=pytest.mark.long) for each in ("broker", "offloader", "status")),
    ],
)
def test_an_unreachable_etcd(tmp_path, command):
    address = f"127.0.0.1:{free_port()}"
    flags = {"bookie": ("--data-dir", tmp_path), "status": ()}.get(command, ("--store", tmp_path))
    line = refusal(command, "--metadata", f"etcd://{address}", *flags)
    assert "etcd" in line
    assert address in line


@pytest.mark.parametrize(
    "command",
    [
        "broker",
        *(pytest.param(each, marks=pytest.mark.long) for each in ("offloader", "standalone")),
    ],
)
def test_a_missing_bucket(etcd, s3, tmp_path, command):
    flags = {
        "broker": ("--metadata", etcd, *ANY_PORTS),
        "offloader": ("--metadata", etcd),
        "standalone": ("--data-dir", tmp_path, *ANY_PORTS),
    }
    line = refusal(command, *flags[command], "--store", "s3://never-made/cold")
    assert "never-made" in line
    assert "does not exist" in line


def test_a_data_folder_in_use(etcd, tmp_path):
    args = ("bookie", "--metadata", etcd, "--data-dir", tmp_path / "data", "--port", 0)
    with Server(tmp_path / "bookie.log", *args) as first:
        first.wait_ready()
        assert f"{tmp_path / 'data'} is in use" in refusal(*args)
        assert first.stop() == 0


@pytest.mark.parametrize("command", ["bookie", "standalone", "cluster"])
def test_a_data_folder_that_is_a_file(etcd, tmp_path, command):
    (path := tmp_path / "data").touch()
    flags = ("--metadata", etcd, "--port", 0) if command == "bookie" else ANY_PORTS
    assert str(path) in refusal(command, "--data-dir", path, *flags)


async def test_metadata_of_a_later_release(etcd, tmp_path):
    store = await open_metadata(etcd, system_runtime())
    await store.transact([], [Put(CLUSTER_KEY, json.dumps({"format": 99}).encode())])
    await store.close()
    line = refusal("bookie", "--metadata", etcd, "--data-dir", tmp_path, "--port", 0)
    assert "format version 99" in line


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        (
            "tierlog_cli.servers.commands, bookies.server.bookie, metadata.store.etcd",
            {"aiohttp", "kafka"},
        ),
        (
            "tierlog_cli.commands.topic, tierlog_cli.commands.produce, "
            "tierlog_cli.commands.consume, tierlog_cli.commands.status",
            {"aiohttp", "grpc", "kafka"},
        ),
    ],
)
def test_bookies_and_client_commands_load_no_large_library(modules, unwanted):
    loaded = loaded_by(modules)
    assert not {"botocore", "pandas", "pyarrow", "pyiceberg", *unwanted} & set(loaded)


@pytest.mark.parametrize(
    "modules",
    [
        "offloader.typed_offloader",
        "brokers.broker, brokers.protocols.http_server, brokers.protocols.kafka.server, "
        "brokers.protocols.pulsar.server",
    ],
)
def test_offloaders_and_brokers_start_without_pandas_or_pyiceberg(modules):
    """Arrow loads pandas, if it is there, to convert a Python value. A constant must not do so."""
    loaded = loaded_by(modules)
    assert "pyarrow" in loaded
    assert not {"pandas", "pyiceberg"} & set(loaded)
