"""tierlog's servers as separate processes, started through the command line."""

import json
import secrets
import ssl
import urllib.request

from tests.harness.certificates import Authority
from tests.harness.etcd import Etcd
from tests.harness.processes import TIERLOG, Process, ProcessGroup, free_port, run_tierlog
from tests.harness.waiting import eventually


class Security:
    """A CA, one certificate for all servers, and the token of the user `admin`."""

    def __init__(self, folder):
        self.authority = Authority(folder / "tls")
        self.tls = self.authority.issue()
        self.ca_file = str(self.tls.ca)
        self.token = secrets.token_hex(24)
        self.token_file = folder / "tls" / "admin.token"
        self.token_file.write_text(self.token)
        self.auth_flags = ("--auth", "--admin-token-file", self.token_file)

    def client(self, token=None):
        """The keywords of tierlog.Client and of the Spark functions."""
        return {"token": token or self.token, "ca_file": self.ca_file}

    def kafka(self, user="admin", token=None, mechanism="PLAIN"):
        """librdkafka's settings."""
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": self.ca_file,
            "sasl.mechanism": mechanism,
            "sasl.username": user,
            "sasl.password": token or self.token,
        }

    def context(self):
        return ssl.create_default_context(cafile=self.ca_file)


class Server(Process):
    def __init__(self, log_path, *args):
        super().__init__([*TIERLOG, *args], log_path)
        self._starts = 0

    def start(self):
        self._starts = self.log.count(" is ready") if self.log_path.exists() else 0
        return super().start()

    def wait_ready(self):
        self.wait_until(lambda: self.log.count(" is ready") > self._starts)
        return self


class Endpoint(Server):
    """A server that clients connect to. It keeps its ports over a restart."""

    def __init__(self, log_path, *args, security=None, pulsar=False):
        kafka_port, http_port = free_port(), free_port()
        self.security = security
        if security:
            args = (*args, *security.auth_flags)
        if pulsar:
            args = (*args, "--pulsar-port", pulsar_port := free_port())
            self.pulsar_url = f"{'pulsar+ssl' if security else 'pulsar'}://127.0.0.1:{pulsar_port}"
        self.kafka_address = f"127.0.0.1:{kafka_port}"
        self.http_url = f"{'https' if security else 'http'}://127.0.0.1:{http_port}"
        super().__init__(log_path, *args, "--kafka-port", kafka_port, "--http-port", http_port)

    def cli(self, *args, env=None, **options):
        """As `admin` if the server is secured, unless `args` or `env` give another token."""
        if own := self.security:
            env = {"TIERLOG_TOKEN": own.token, "TIERLOG_CA_FILE": own.ca_file, **(env or {})}
        return run_tierlog(*args, "--url", self.http_url, env=env, **options)

    def get(self, path):
        return json.loads(self.text(path))

    def post(self, path, body=None):
        return json.loads(self.text(path, json.dumps(body or {}).encode()))

    def text(self, path, body=None):
        own = self.security
        headers = {"Authorization": f"Bearer {own.token}"} if own else {}
        headers |= {"Content-Type": "application/json"} if body else {}
        request = urllib.request.Request(self.http_url + path, body, headers)
        with urllib.request.urlopen(request, timeout=60, context=own and own.context()) as reply:
            return reply.read().decode()


class Standalone(Endpoint):
    def __init__(self, folder, store_url=None, flags=(), secure=False, pulsar=False):
        security = Security(folder) if secure else None
        self.data_dir = folder / "data"
        self.store_url = str(store_url or self.data_dir / "cold")
        args = ["--data-dir", self.data_dir, *(["--store", store_url] if store_url else [])]
        args += [*(security.tls.flags if security else ()), *flags]
        super().__init__(
            folder / "standalone.log", "standalone", *args, security=security, pulsar=pulsar
        )

    def __enter__(self):
        try:
            return self.start().wait_ready()
        except BaseException:
            self.kill()
            raise


class Cluster(ProcessGroup):
    """After a node's `start` or `restart`, call its `wait_ready`.

    `secure` turns on TLS, mutual TLS and --auth. `security` then holds what clients need.
    """

    def __init__(
        self,
        folder,
        store_url=None,
        brokers=2,
        bookies=3,
        etcd_members=1,
        offloaders=1,
        broker_flags=(),
        bookie_flags=(),
        offloader_flags=(),
        secure=False,
        pulsar=False,
    ):
        self.folder = folder
        self._pulsar = pulsar
        self.store_url = str(store_url or folder / "cold")
        self.security = Security(folder) if secure else None
        self.etcd = Etcd(folder, etcd_members, self.security and self.security.tls)
        self.bookies, self.brokers, self.offloaders = [], [], []
        for _ in range(bookies):
            self.add_bookie(*bookie_flags)
        for _ in range(brokers):
            self.add_broker(*broker_flags)
        for _ in range(offloaders):
            self.add_offloader(*offloader_flags)

    @property
    def nodes(self):
        return [*self.bookies, *self.brokers, *self.offloaders]

    @property
    def bootstrap(self):
        return ",".join(broker.kafka_address for broker in self.brokers)

    @property
    def url(self):
        """Of the first broker that runs."""
        return self._broker.http_url

    @property
    def pulsar_url(self):
        """With every broker's address."""
        first, *others = (broker.pulsar_url for broker in self.brokers)
        return ",".join([first, *(url.partition("://")[2] for url in others)])

    @property
    def metadata_flags(self):
        return ("--metadata", self.etcd.url, *(self.security.tls.flags if self.security else ()))

    @property
    def _broker(self):
        return next(broker for broker in self.brokers if broker.running)

    def add_bookie(self, *flags):
        """This and the next two do not start the node."""
        data_dir, port = self.folder / f"bookie-{len(self.bookies)}", free_port()
        flags = ("--data-dir", data_dir, "--port", port, *flags)
        bookie = self._add(self.bookies, Server, "bookie", flags)
        bookie.data_dir, bookie.address = data_dir, f"127.0.0.1:{port}"
        return bookie

    def add_broker(self, *flags):
        flags = ("--store", self.store_url, "--rpc-port", free_port(), *flags)
        return self._add(
            self.brokers, Endpoint, "broker", flags, security=self.security, pulsar=self._pulsar
        )

    def add_offloader(self, *flags):
        return self._add(self.offloaders, Server, "offloader", ("--store", self.store_url, *flags))

    def start(self):
        """Start whatever does not run, and wait until it is ready."""
        self.etcd.start()
        for node in [node.start() for node in self.nodes if not node.running]:
            node.wait_ready()
        return self

    def kill(self):
        for node in self.nodes:
            node.kill()
        self.etcd.kill()

    def cli(self, *args, **options):
        return self._broker.cli(*args, **options)

    def get(self, path):
        return self._broker.get(path)

    def owner(self, topic, partition=0):
        """The broker that owns a partition in use."""

        def find():
            owner = self.get(f"/v1/topics/{topic}")["partition_states"][partition]["owner"]
            urls = {node["id"]: node["http_url"] for node in self.get("/v1/status")["brokers"]}
            return next((each for each in self.brokers if each.http_url == urls.get(owner)), None)

        return eventually(find, ignoring=OSError)

    def _add(self, nodes, kind, role, flags, **options):
        log_path = self.folder / f"{role}-{len(nodes)}.log"
        nodes.append(kind(log_path, role, *self.metadata_flags, *flags, **options))
        return nodes[-1]
