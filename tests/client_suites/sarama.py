"""sarama's functional tests.

They start Kafka in Docker unless `TOXIPROXY_ADDR` is set, and then expect five brokers behind
Toxiproxy on fixed ports of 127.0.0.1. The brokers listen on 127.0.0.2, and advertise the proxies.
"""

import contextlib
import json
import socket
import urllib.request
from functools import partial

from tests.client_suites.go_tests import GoTests, go
from tests.client_suites.patience import LONG_LEASE, LONG_LEASES
from tests.harness.cluster import Cluster, Server
from tests.harness.processes import Process, free_port, is_listening

MODULE = "github.com/IBM/sarama@v1.62.0"
OLDER_MODULE = "github.com/IBM/sarama@v1.45.2"
OLDER_TESTS = [
    "TestFuncClientCoordinator",
    "TestFuncConsumerGroupPartitioning",
    "TestFuncMultiPartitionProduce",
    "TestFuncOffsetManager",
    "TestFuncTxnProduce",
]
TOXIPROXY = "github.com/Shopify/toxiproxy/v2/cmd/server@v2.12.0"
PORTS = range(29091, 29096)
PROXY_HOST, BROKER_HOST = "127.0.0.1", "127.0.0.2"


@contextlib.contextmanager
def suite(folder):
    tests = GoTests(folder, MODULE, tags="functional")
    names = [name for name in tests.calling("NewFunctionalTestConfig") if name != "TestMain"]
    with _cluster(folder) as url:
        env = {"TOXIPROXY_ADDR": url, "KAFKA_VERSION": "4.4.0"}
        yield {name: partial(tests.run, name, env) for name in names}


@contextlib.contextmanager
def older_suite(folder):
    """This release sends the versions of the Kafka that it is told of, and does not ask first."""
    tests = GoTests(folder, OLDER_MODULE, tags="functional")
    with _cluster(folder) as url:
        env = {"TOXIPROXY_ADDR": url, "KAFKA_VERSION": "3.9.0"}
        yield {name: partial(tests.run, name, env) for name in OLDER_TESTS}


@contextlib.contextmanager
def _cluster(folder):
    """Gives Toxiproxy's URL once it holds all the ports that the tests connect to."""
    go("install", TOXIPROXY, cwd=folder, GOBIN=str(folder))
    with socket.socket() as probe:
        probe.bind((BROKER_HOST, 0))  # On macOS it needs `ifconfig lo0 alias 127.0.0.2`.
    port, cluster = free_port(), Cluster(folder / "cluster", brokers=0, **LONG_LEASES)
    url = f"http://{PROXY_HOST}:{port}"
    command = [folder / "server", "-host", PROXY_HOST, "-port", port]
    with Process(command, folder / "toxiproxy.log") as toxiproxy:
        toxiproxy.wait_until(lambda: is_listening(port))
        for number, kafka_port in enumerate(PORTS, 1):
            ports = {"kafka": kafka_port, "rpc": free_port(), "http": free_port()}
            flags = [*cluster.metadata_flags, "--store", cluster.store_url, *LONG_LEASE]
            flags += "--host", BROKER_HOST, "--advertise", PROXY_HOST
            flags += "--default-partitions", 2, "--no-auto-create-topics"  # As in its Compose file.
            for kind, own in ports.items():
                _add_proxy(url, f"{kind}{number}", own)
                flags += f"--{kind}-port", own
            log_path = cluster.folder / f"broker-{number}.log"
            cluster.brokers.append(Server(log_path, "broker", *flags))
        with cluster:
            yield url


def _add_proxy(url, name, port):
    """Raises if the port is taken."""
    proxy = {"name": name, "listen": f"{PROXY_HOST}:{port}", "upstream": f"{BROKER_HOST}:{port}"}
    urllib.request.urlopen(f"{url}/proxies", json.dumps(proxy).encode(), timeout=30).close()
