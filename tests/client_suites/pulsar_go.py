"""The tests of pulsar-client-go's `pulsar` package that make a client.

They expect one Pulsar on fixed ports of localhost, which serves anonymous and signed-in clients,
with and without TLS. A tierlog server does one of these, so four take the ports in turn.
"""

import contextlib
import re
import secrets
import socket
from functools import partial
from typing import NamedTuple

from tests.client_suites.go_tests import GoTests
from tests.client_suites.patience import LONG_LEASE, LONG_LEASES
from tests.harness.certificates import Authority
from tests.harness.cluster import Cluster, Server
from tests.harness.processes import free_port, run_tierlog

MODULE = "github.com/apache/pulsar-client-go@v0.20.0"
PORTS = {"pulsar": 6650, "http": 8080}
TLS_PORTS = {"pulsar": 6651, "http": 8443}
DEAD_PORT = 8081
"""One test expects nothing to answer there."""
SECONDS_MAX = 180


class Needs(NamedTuple):
    tls: bool
    auth: bool

    @classmethod
    def of(cls, test):
        return cls(bool(re.search("TLS|HTTPS|^TestTxn_", test)), "Auth" in test)


@contextlib.contextmanager
def suite(folder):
    # The tests find certificates and tokens in ../integration-tests, and keys in crypto/.
    (home := folder / "pulsar").mkdir()
    tests = GoTests(home, MODULE, "pulsar", seconds_max=SECONDS_MAX)
    (home / "crypto").symlink_to(tests.package / "crypto")
    with socket.socket() as dead, contextlib.closing(Servers(folder)) as servers:
        dead.bind(("127.0.0.1", DEAD_PORT))

        def run(name):
            servers.provide(Needs.of(name))
            return tests.run(name, {})

        yield {
            name: partial(run, name) for name in sorted(tests.calling("NewClient"), key=Needs.of)
        }


class Servers:
    """A server fails to start if its ports are taken, so no test reaches a stranger's."""

    def __init__(self, folder):
        self._folder, self._running, self._needs = folder, contextlib.ExitStack(), None
        authority = Authority(folder / "integration-tests" / "certs", "cacert")
        # One test requires that the certificate is not valid for 127.0.0.1.
        self._tls, client = authority.issue("broker", ["localhost"]), authority.issue("client")
        client.cert.rename(client.cert.with_name("client-cert.pem"))
        client.key.rename(client.key.with_name("client-key.pem"))
        (tokens := folder / "integration-tests" / "tokens").mkdir()
        self._admin_token, self._user_token = tokens / "admin-token", tokens / "token.txt"
        self._admin_token.write_text(secrets.token_hex(24))

    def provide(self, needs):
        if needs != self._needs:
            self.close()
            if any(needs):
                self._start_standalone(needs)
            else:
                self._start_cluster()
            self._needs = needs

    def close(self):
        self._running.close()

    def _start_cluster(self):
        cluster = Cluster(self._folder / "cluster", brokers=1, pulsar=True, **LONG_LEASES)
        flags = [*cluster.metadata_flags, "--store", cluster.store_url, "--rpc-port", free_port()]
        log_path = cluster.folder / "broker-1.log"
        cluster.brokers.append(Server(log_path, "broker", *flags, *LONG_LEASE, *_flags(PORTS)))
        self._running.enter_context(cluster)

    def _start_standalone(self, needs):
        name = "-".join(field for field, wanted in needs._asdict().items() if wanted)
        ports = TLS_PORTS if needs.tls else PORTS
        flags = ["--data-dir", self._folder / name, "--advertise", "localhost", *_flags(ports)]
        flags += self._tls.flags if needs.tls else ()
        flags += ("--auth", "--admin-token-file", self._admin_token) if needs.auth else ()
        server = Server(self._folder / f"{name}.log", "standalone", *flags)
        self._running.enter_context(server).wait_ready()
        if needs.auth:
            self._add_user(f"http{'s' * needs.tls}://localhost:{ports['http']}")

    def _add_user(self, url):
        env = {"TIERLOG_TOKEN": self._admin_token.read_text(), "TIERLOG_CA_FILE": str(self._tls.ca)}

        def cli(*args):
            return run_tierlog(*args, "--url", url, env=env).stdout.strip()

        cli("tenant", "create", "private")
        cli("namespace", "create", "private/auth")
        cli("user", "create", "token-principal")
        for action in ("create", "produce", "consume"):
            cli("grant", "add", "token-principal", action, "private/auth")
        self._user_token.write_text(cli("token", "create", "token-principal"))


def _flags(ports):
    ports = {"kafka": free_port(), **ports}
    return [part for kind in ports for part in (f"--{kind}-port", ports[kind])]
