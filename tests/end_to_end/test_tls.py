"""Secured servers, as processes."""

import json
import re
import socket
import ssl
import stat
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from cryptography import x509

import tierlog
from tests.faults.ledger import Ledger
from tests.faults.watching import assert_no_server_failed, healthy
from tests.harness.certificates import SERVER, Authority
from tests.harness.cluster import Cluster, Security, Standalone
from tests.harness.processes import ROOT, Process, free_port, run_tierlog
from tests.harness.waiting import eventually

EXPIRY = r'^tierlog_certificate_expiry_timestamp_seconds\{certificate="server"\} (\S+)'


def port_of(address):
    return int(address.rpartition(":")[2])


def shown_at(port, context):
    with (
        socket.create_connection(("127.0.0.1", port), timeout=30) as plain,
        context.wrap_socket(plain, server_hostname="127.0.0.1") as link,
    ):
        return x509.load_der_x509_certificate(link.getpeercert(binary_form=True))


def certificate_in(path):
    return x509.load_pem_x509_certificate(path.read_bytes())


def fetch(port, path, context):
    url = f"https://127.0.0.1:{port}{path}"
    with urllib.request.urlopen(url, timeout=30, context=context) as reply:
        return reply.read().decode()


def flag_of(node, flag):
    return int(node.command[node.command.index(flag) + 1])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its broker has a public certificate, and its offloader a CA for scrapers."""
    folder = tmp_path_factory.mktemp("secure")
    cluster = Cluster(folder, brokers=0, bookies=0, offloaders=0, secure=True)
    site = Authority(folder, "public").issue("site", usages=[SERVER])
    cluster.site, cluster.scraper = site, Authority(folder, "scrapers").issue("prometheus")
    cluster.security.ca_file = str(site.ca)
    logs = ("--log-format", "json", "--log-level", "debug")
    cluster.add_bookie("--metrics-port", free_port(), *logs)
    cluster.add_offloader("--metrics-port", free_port(), "--metrics-ca", cluster.scraper.ca, *logs)
    cluster.add_broker(
        "--copies", 1, "--tls-public-cert", site.cert, "--tls-public-key", site.key, *logs
    )
    with cluster:
        yield cluster


def test_the_client_and_the_commands_work_with_a_token_and_the_ca(cluster):
    security = cluster.security
    cluster.cli("topic", "create", "orders")
    with tierlog.Client(cluster.url, **security.client()) as client:
        client.produce("orders", b"cold")
    cluster.cli("topic", "offload", "orders", "--evict")
    # The flag goes before the variable.
    by_file = ("--token-file", security.token_file)
    cluster.cli("produce", "orders", *by_file, input="hot\n", env={"TIERLOG_TOKEN": "x" * 40})
    assert cluster.cli("consume", "orders", "--until-end").stdout.split() == ["cold", "hot"]
    status = json.loads(run_tierlog("status", "--json", *cluster.metadata_flags).stdout)
    assert [broker["http_url"] for broker in status["brokers"]] == [cluster.url]
    untrusting = run_tierlog("topic", "list", "--url", cluster.url, *by_file, check=False)
    assert "certificate verify failed" in untrusting.stderr


def test_internal_ports_demand_a_certificate_and_client_ports_show_the_public_one(cluster):
    [bookie], [broker], own = cluster.bookies, cluster.brokers, cluster.security.tls
    for address in (broker.kafka_address, broker.http_url):
        shown = shown_at(port_of(address), cluster.security.context())
        assert shown == certificate_in(cluster.site.cert)
    anonymous = ssl.create_default_context(cafile=own.ca)
    for node, flag in ((bookie, "--port"), (broker, "--rpc-port")):
        with (
            socket.create_connection(("127.0.0.1", flag_of(node, flag)), timeout=30) as plain,
            anonymous.wrap_socket(plain, server_hostname="127.0.0.1") as link,
            pytest.raises(ssl.SSLError, match="certificate required"),
        ):
            link.recv(1)
        node.wait_until(lambda node=node: "it showed no certificate" in node.log)


def test_metrics_need_a_certificate_and_health_checks_do_not(cluster):
    own = cluster.security.tls
    anonymous = ssl.create_default_context(cafile=own.ca)
    anonymous.maximum_version = ssl.TLSVersion.TLSv1_2
    scraper = cluster.scraper._replace(ca=own.ca).context()
    bookie, offloader = (
        flag_of(nodes[0], "--metrics-port") for nodes in (cluster.bookies, cluster.offloaders)
    )
    for port, known in ((bookie, own.context()), (offloader, scraper)):
        assert fetch(port, "/healthz", anonymous) == "ok\n"
        with pytest.raises(urllib.error.HTTPError, match="403"):
            fetch(port, "/metrics", anonymous)
        [expiry] = re.findall(EXPIRY, fetch(port, "/metrics", known), re.MULTILINE)
        assert float(expiry) == certificate_in(own.cert).not_valid_after_utc.timestamp()
    with pytest.raises(OSError):
        fetch(bookie, "/metrics", scraper)


def test_every_line_of_a_debug_log_is_json_and_holds_no_token(cluster):
    [broker], security = cluster.brokers, cluster.security
    other = "an0ther-t0ken-" * 3
    for header in (f"Authorization: Bearer {security.token}", f"X-Key: {other}\0"):
        with (
            socket.create_connection(("127.0.0.1", port_of(broker.http_url)), timeout=30) as plain,
            security.context().wrap_socket(plain, server_hostname="127.0.0.1") as link,
        ):
            link.sendall(f"GET /v1/topics HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n".encode())
            assert link.recv(5) == b"HTTP/"
    assert broker.stop() == 0
    broker.start().wait_ready()
    for node, role in zip(cluster.nodes, ("bookie", "broker", "offloader"), strict=True):
        entries = list(map(json.loads, node.log.splitlines()))
        assert entries[-1]["node"].startswith(f"{role}-")
        assert security.token not in node.log and "t0ken" not in node.log


def test_standalone_takes_up_a_new_certificate_on_every_port(tmp_path):
    with Standalone(tmp_path, secure=True) as server:
        security = server.security
        with tierlog.Client(server.http_url, **security.client()) as client:
            server.cli("topic", "create", "orders")
            client.produce("orders", b"before")
            renewed = certificate_in(security.authority.issue(days=(-1, 60)).cert)
            server.wait_until(lambda: "took up new TLS files" in server.log)
            client.produce("orders", b"after")
        for address in (server.kafka_address, server.http_url):
            assert shown_at(port_of(address), security.context()) == renewed
        assert server.cli("consume", "orders", "--until-end").stdout.split() == ["before", "after"]


@pytest.mark.long
def test_standalone_needs_no_certificate_for_its_own_bookie_and_keeps_its_token(tmp_path):
    named = Security(tmp_path).authority.issue(hosts=["localhost"])
    flags = (*named.flags, "--auth", "--advertise", "localhost")
    with Standalone(tmp_path, flags=flags) as server:
        path = server.data_dir / "admin.token"
        reach = ("--url", f"https://localhost:{port_of(server.http_url)}", "--ca-file", named.ca)
        env = {"TIERLOG_TOKEN": path.read_text().strip()}
        run_tierlog("topic", "create", "orders", *reach, env=env)
        server.restart().wait_ready()
        run_tierlog("produce", "orders", *reach, "--token-file", path, input="stored\n")
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert str(path) in server.log and env["TIERLOG_TOKEN"] not in server.log


@pytest.mark.long
def test_certificates_and_the_ca_change_under_load_and_nothing_is_lost(tmp_path):
    cluster = Cluster(tmp_path, etcd_members=3, secure=True)
    security, new = cluster.security, Authority(tmp_path / "new", "new-ca")
    own, both = security.tls, security.authority.pem + new.pem
    security.ca_file = str(tmp_path / "for-clients.pem")
    Path(security.ca_file).write_bytes(both)

    def everywhere(text, change):
        counts = [node.log.count(text) for node in cluster.nodes]
        change()
        eventually(
            lambda: all(n.log.count(text) > c for n, c in zip(cluster.nodes, counts, strict=True))
        )
        ledger.wait_for_writes()

    def trust(authorities):
        everywhere("took up new TLS files", lambda: own.ca.write_bytes(authorities))
        for member in cluster.etcd.members:
            member.stop()
            member.start().wait_ready()
            ledger.wait_for_writes()

    with cluster:
        cluster.cli("topic", "create", "orders", "--partitions", 4)
        with Ledger(cluster, "orders", 4, **security.kafka()) as ledger:
            ledger.wait_for_writes()
            trust(both)
            fresh = new.issue(days=(-1, 60))
            everywhere("does not belong to", lambda: own.key.write_bytes(fresh.key.read_bytes()))
            everywhere("took up new TLS", lambda: own.cert.write_bytes(fresh.cert.read_bytes()))
            trust(new.pem)
            # Servers that have never known the old CA must get on with those that have run since.
            cluster.add_broker().start().wait_ready()
            cluster.bookies[0].restart().wait_ready()
            healthy(cluster)
            ledger.verify()
        for node in cluster.bookies:
            shown = shown_at(port_of(node.address), fresh.context())
            assert shown.not_valid_after_utc.timestamp() > time.time() + 50 * 86_400
        assert not any("no TLS with" in node.log for node in cluster.nodes)
        assert_no_server_failed(cluster)


@pytest.mark.long
def test_the_manuals_set_up_works_as_written(tmp_path):
    manual = (ROOT / "docs/guides/security.md").read_text()
    issue, start, use, _ = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)
    kafka_port, http_port = free_port(), free_port()
    use = use.replace(":9092", f":{kafka_port}").replace(":8080", f":{http_port}")
    start = f"exec {start.strip()} --brokers 1 --kafka-port {kafka_port} --http-port {http_port}"

    def shell(script):
        prelude = f'cd "$1"; PATH="$2:$PATH"\n{script}'
        return ["sh", "-ec", prelude, "sh", tmp_path, Path(sys.executable).parent]

    subprocess.run(shell(issue), check=True)
    with Process(shell(start), tmp_path / "cluster.log") as cluster:
        cluster.wait_until(lambda: "cluster is ready" in cluster.log)
        assert subprocess.check_output(shell(use), text=True, timeout=120).endswith("\nhello\n")
        [etcd] = re.findall(r"etcd://[0-9.:]+", cluster.log)
        assert "want a certificate" in run_tierlog("status", "--metadata", etcd, check=False).stderr
        assert cluster.stop() == 0
