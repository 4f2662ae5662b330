"""tierlog's servers as separate processes, started through the command line."""

import json
import urllib.request

from tests.harness.etcd import Etcd
from tests.harness.processes import TIERLOG, Process, ProcessGroup, free_port, run_tierlog
from tests.harness.waiting import eventually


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

    def __init__(self, log_path, *args):
        kafka_port, http_port = free_port(), free_port()
        self.kafka_address = f"127.0.0.1:{kafka_port}"
        self.http_url = f"http://127.0.0.1:{http_port}"
        super().__init__(log_path, *args, "--kafka-port", kafka_port, "--http-port", http_port)

    def cli(self, *args, **options):
        return run_tierlog(*args, "--url", self.http_url, **options)


class Standalone(Endpoint):
    def __init__(self, folder, store_url=None, flags=()):
        self.data_dir = folder / "data"
        self.store_url = str(store_url or self.data_dir / "cold")
        args = ["--data-dir", self.data_dir, *(["--store", store_url] if store_url else [])]
        super().__init__(folder / "standalone.log", "standalone", *args, *flags)

    def __enter__(self):
        try:
            return self.start().wait_ready()
        except BaseException:
            self.kill()
            raise


class Cluster(ProcessGroup):
    """After a node's `start` or `restart`, call its `wait_ready`."""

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
    ):
        self.folder = folder
        self.store_url = str(store_url or folder / "cold")
        self.etcd = Etcd(folder, etcd_members)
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
        return next(broker.http_url for broker in self.brokers if broker.running)

    def add_bookie(self, *flags):
        """This and the next two do not start the node."""
        data_dir, port = self.folder / f"bookie-{len(self.bookies)}", free_port()
        flags = ("--data-dir", data_dir, "--port", port, *flags)
        bookie = self._add(self.bookies, Server, "bookie", flags)
        bookie.data_dir, bookie.address = data_dir, f"127.0.0.1:{port}"
        return bookie

    def add_broker(self, *flags):
        flags = ("--store", self.store_url, "--rpc-port", free_port(), *flags)
        return self._add(self.brokers, Endpoint, "broker", flags)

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
        return run_tierlog(*args, "--url", self.url, **options)

    def get(self, path):
        with urllib.request.urlopen(self.url + path, timeout=60) as reply:
            return json.load(reply)

    def owner(self, topic, partition=0):
        """The broker that owns a partition in use."""

        def find():
            owner = self.get(f"/v1/topics/{topic}")["partition_states"][partition]["owner"]
            urls = {node["id"]: node["http_url"] for node in self.get("/v1/status")["brokers"]}
            return next((each for each in self.brokers if each.http_url == urls.get(owner)), None)

        return eventually(find, ignoring=OSError)

    def _add(self, nodes, kind, role, flags):
        log_path = self.folder / f"{role}-{len(nodes)}.log"
        nodes.append(kind(log_path, role, "--metadata", self.etcd.url, *flags))
        return nodes[-1]
