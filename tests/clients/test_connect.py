"""Kafka Connect keeps its state in tierlog, and Debezium streams PostgreSQL's changes to it."""

import json
import tempfile
import urllib.request
from pathlib import Path

import pytest

from tests.clients.common import SECONDS, read_messages
from tests.clients.jvm import QUICK_START, run
from tests.harness.jars import classpath
from tests.harness.postgres import Postgres, postgres_program
from tests.harness.processes import Process, free_port, program

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]
WORKER = """
bootstrap.servers={address}
group.id=connect
listeners=http://127.0.0.1:{port}
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
offset.storage.partitions=3
status.storage.topic=connect-status
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
key.converter.schemas.enable=false
value.converter.schemas.enable=false
exactly.once.source.support=enabled
plugin.discovery=service_load
scheduled.rebalance.max.delay.ms=0
offset.flush.interval.ms=500
"""
TOPIC = "shop.public.orders"


class Worker(Process):
    def __init__(self, folder, address):
        port, properties = free_port(), folder / "worker.properties"
        properties.write_text(WORKER.format(address=address, port=port))
        self._url = f"http://127.0.0.1:{port}/connectors"
        path = classpath("connect")
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        super().__init__(
            [program("java"), *QUICK_START, "-cp", path, main, properties], folder / "connect.log"
        )

    def ask(self, path, body=None):
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(
            self._url + path, data, headers, method="PUT" if body else "GET"
        )
        with urllib.request.urlopen(request, timeout=SECONDS) as reply:
            return json.load(reply)

    def configure(self, name, config):
        self.wait_until(lambda: self.ask(f"/{name}/config", config), 240)


def changes(address):
    """Of each event, the operation and the row's id. A tombstone is None."""
    events = (json.loads(each.value() or "null") for each in read_messages(address, TOPIC))
    return [event and (event["op"], (event["after"] or event["before"])["id"]) for event in events]


@pytest.fixture
def database():
    """It may run as another user, who cannot enter pytest's folders."""
    with tempfile.TemporaryDirectory(prefix="tierlog-postgres-") as folder:
        server = Postgres(Path(folder))
        server.command += "-c", "wal_level=logical"
        with server:
            yield server


def test_each_change_reaches_the_topic_once_over_a_kill(standalone, database, tmp_path):
    address, sink = standalone.kafka_address, tmp_path / "sink.txt"
    standalone.cli("topic", "create", TOPIC)
    with Worker(tmp_path, address) as worker:

        def sql(statements):
            run([postgres_program("psql"), database.url, "-v", "ON_ERROR_STOP=1"], statements)

        def wait_for(expected):
            worker.wait_until(lambda: len(changes(address)) >= len(expected), 240)
            assert changes(address) == expected

        sql("create table orders (id int primary key, item text); insert into orders values (1);")
        source = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": "127.0.0.1",
            "database.port": database.port,
            "database.user": "bench",
            "database.dbname": "postgres",
            "plugin.name": "pgoutput",
            "topic.prefix": "shop",
            "exactly.once.support": "required",
        }
        worker.configure("source", source)
        wait_for(expected := [("r", 1)])
        sql("insert into orders values (2); update orders set item = 'tea' where id = 1;")
        wait_for(expected := [*expected, ("c", 2), ("u", 1)])
        file_sink = "org.apache.kafka.connect.file.FileStreamSinkConnector"
        worker.configure("sink", {"connector.class": file_sink, "topics": TOPIC, "file": str(sink)})
        worker.wait_until(lambda: "op=u" in sink.read_text(), 240)

        worker.kill()
        sql("delete from orders where id = 2; insert into orders values (3);")
        worker.start()
        wait_for([*expected, ("d", 2), None, ("c", 3)])
        worker.wait_until(lambda: "id=3" in sink.read_text(), 240)
        for name in ("source", "sink"):
            assert [task["state"] for task in worker.ask(f"/{name}/status")["tasks"]] == ["RUNNING"]
