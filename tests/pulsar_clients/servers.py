"""The two servers. Both are administered through the same routes, under /admin/v2."""

import base64
import hmac
import json
import secrets
from dataclasses import dataclass

import urllib3

from tests.harness.certificates import Authority
from tests.harness.cluster import Cluster, Standalone
from tests.harness.jars import classpath
from tests.harness.processes import Process, free_port, is_listening, program

HOST = "127.0.0.1"
_AUTHENTICATION = "org.apache.pulsar.broker.authentication"
_SETTINGS = {
    "clusterName": "standalone",
    "bindAddress": HOST,
    "advertisedAddress": HOST,
    "brokerClient_dnsLookupBindAddress": HOST,
    "managedLedgerDefaultEnsembleSize": 1,
    "managedLedgerDefaultWriteQuorum": 1,
    "managedLedgerDefaultAckQuorum": 1,
    "loadBalancerEnabled": "false",
    # Its bookie reads this file too, and would listen on all interfaces.
    "listeningInterface": "lo",
    "allowLoopback": "true",
    "nettyMaxFrameSizeBytes": 5_253_120,
    "journalSyncData": "false",
    "diskUsageThreshold": 0.999,
    "diskUsageWarnThreshold": 0.99,
    # As tierlog: a log that keeps what is acknowledged, and nothing but that.
    "defaultRetentionTimeInMinutes": -1,
    "defaultRetentionSizeInMB": -1,
    "brokerDeleteInactiveTopicsEnabled": "false",
    "enableNonPersistentTopics": "false",
    # A client with no token may do everything, so that one server is both open and secured.
    "authenticationEnabled": "true",
    "authorizationEnabled": "true",
    "authenticationProviders": f"{_AUTHENTICATION}.AuthenticationProviderToken",
    "anonymousUserRole": "anonymous",
    "superUserRoles": "anonymous",
}
_FLAGS = ["-Xmx1g", "-XX:MaxDirectMemorySize=1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
_OPENS = ["java.io", "java.lang", "java.nio", "java.util.zip", "sun.net", "sun.nio.ch"]


@dataclass(frozen=True)
class Secured:
    """A port with TLS, and the tokens of two users who may only write or read public/default."""

    url: str
    ca_file: str
    writer: str
    reader: str


class Administered:
    url: str
    http_url: str

    def admin(self, method, path, body=None):
        reply = urllib3.request(method, f"{self.http_url}/admin/v2/{path}", json=body, timeout=60)
        assert reply.status < 300, f"{method} {path}: {reply.status} {reply.data[:300]!r}"
        return reply.json() if reply.data else None

    def on_topic(self, method, topic, action, body=None):
        return self.admin(method, f"{topic.replace('://', '/')}/{action}", body)


class Tierlog(Administered):
    """Two brokers, so that a look-up matters."""

    def __init__(self, folder):
        leases = dict.fromkeys(["broker_flags", "bookie_flags"], ("--lease-seconds", 30))
        self.cluster = Cluster(folder / "cluster", pulsar=True, **leases)
        self._secured = Standalone(folder / "secured", secure=True, pulsar=True)
        self.url, self.http_url = (
            self.cluster.brokers[0].pulsar_url,
            self.cluster.brokers[0].http_url,
        )

    def start(self):
        self.cluster.start()

    def kill(self):
        self.cluster.kill()
        self._secured.kill()

    def secure(self):
        server, tokens = self._secured.start().wait_ready(), []
        for user, action in (("writer", "produce"), ("reader", "consume")):
            server.cli("user", "create", user)
            for granted in (action, "create"):
                server.cli("grant", "add", user, granted, "public/default")
            tokens.append(server.cli("token", "create", user).stdout.strip())
        return Secured(server.pulsar_url, server.security.ca_file, *tokens)


class ApachePulsar(Administered):
    """A standalone Pulsar on loopback."""

    def __init__(self, folder):
        port, self._web_port, self._tls_port = free_port(), free_port(), free_port()
        self.url, self.http_url = f"pulsar://{HOST}:{port}", f"http://{HOST}:{self._web_port}"
        self._tls, self._key = Authority(folder / "tls").issue(), secrets.token_bytes(32)
        settings = _SETTINGS | {
            "brokerServicePort": port,
            "brokerServicePortTls": self._tls_port,
            "webServicePort": self._web_port,
            "tlsCertificateFilePath": self._tls.cert,
            "tlsKeyFilePath": self._tls.key,
            "tokenSecretKey": f"data:;base64,{base64.b64encode(self._key).decode()}",
        }
        path = folder / "standalone.conf"
        path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        command = [program("java"), *_FLAGS, "-Djava.net.preferIPv4Stack=true"]
        command += [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENS]
        command += ["-cp", classpath("pulsar"), "org.apache.pulsar.PulsarStandaloneStarter"]
        command += ["--config", path, "--no-functions-worker", "--no-stream-storage"]
        command += ["--metadata-dir", folder / "metadata", "--bookkeeper-dir", folder / "bookie"]
        self._process = Process(command, folder / "pulsar.log")

    def start(self):
        def is_ready():
            return is_listening(self._web_port) and self.admin("GET", "namespaces/public/default")

        self._process.start().wait_until(is_ready, 240)

    def kill(self):
        self._process.kill()

    def secure(self):
        for user, action in (("writer", "produce"), ("reader", "consume")):
            self.admin("POST", f"namespaces/public/default/permissions/{user}", [action])
        url = f"pulsar+ssl://{HOST}:{self._tls_port}"
        return Secured(url, str(self._tls.ca), self._token("writer"), self._token("reader"))

    def _token(self, user):
        def encode(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        parts = ({"alg": "HS256"}, {"sub": user})
        signed = b".".join(encode(json.dumps(part).encode()) for part in parts)
        return (signed + b"." + encode(hmac.digest(self._key, signed, "sha256"))).decode()
