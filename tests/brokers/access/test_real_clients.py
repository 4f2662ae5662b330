"""Real clients and the commands, against a server process with TLS that logs at debug level."""

import contextlib
import re
import socket
import subprocess
from urllib.parse import urlsplit

import confluent_kafka
import kafka
import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError

import tierlog
from tests.clients.jvm import java, run
from tests.harness.cluster import Standalone
from tests.harness.processes import ROOT, TIERLOG, program
from tests.harness.waiting import eventually

PASSWORD = "correct-horse-battery"
WRONG = "wrong-horse-battery"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Set up by the manual's example: the user `shop` may produce and consume in acme/shop."""
    folder = tmp_path_factory.mktemp("secured")
    with Standalone(folder, secure=True, flags=("--log-level", "debug")) as server:
        manual = (ROOT / "docs/guides/security.md").read_text()
        script = re.search(r"```sh\n(tierlog tenant create.*?)```", manual, re.DOTALL)[1]
        (folder / "password.txt").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
        own = server.security
        settings = (
            f"TIERLOG_URL={server.http_url} TIERLOG_TOKEN={own.token} TIERLOG_CA_FILE={own.ca_file}"
        )
        head = f'export {settings}; tierlog() {{ command {" ".join(map(str, TIERLOG))} "$@"; }}\n'
        subprocess.run(["bash", "-e", "-c", head + script], cwd=folder, check=True)
        server.token = (folder / "shop.token").read_text().strip()
        yield server


@pytest.fixture
def topic(server, request):
    name = re.sub(r"\W", "-", request.node.name)
    with tierlog.Client(server.http_url, namespace="acme/shop", **server.security.client()) as root:
        root.create_topic(name)
    return name


def settings(server, mechanism, password=PASSWORD):
    own = server.security.kafka("shop", password, mechanism)
    return {"bootstrap.servers": server.kafka_address, **own}


def fail_to_sign_in(own):
    codes = []
    producer = confluent_kafka.Producer(own | {"error_cb": lambda e: codes.append(e.code())})
    eventually(lambda: producer.poll(0) and KafkaError._AUTHENTICATION in codes)


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"])
def test_confluent_kafka(server, topic, mechanism):
    own = settings(server, mechanism)
    producer = confluent_kafka.Producer(own | {"transactional.id": topic})
    producer.list_topics(topic, 30)
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(topic, b"v" * 100_000)
    producer.commit_transaction(30)
    reading = {"group.id": topic, "auto.offset.reset": "earliest"}
    with confluent_kafka.Consumer(own | reading) as consumer:
        consumer.subscribe([topic])
        assert len(consumer.poll(30).value()) == 100_000
        consumer.commit(asynchronous=False)


def test_confluent_kafka_names_each_refusal(server, topic):
    admin = AdminClient(settings(server, "PLAIN", server.token))
    with pytest.raises(KafkaException, match=r"TOPIC_AUTHORIZATION_FAILED.*lacks the create grant"):
        admin.create_topics([NewTopic("new")])["new"].result(30)
    fail_to_sign_in(settings(server, "SCRAM-SHA-512", WRONG))
    elsewhere = settings(server, "PLAIN") | {
        "sasl.username": "shop@public/default",
        "group.id": "g",
    }
    with confluent_kafka.Consumer(elsewhere) as consumer:
        consumer.subscribe([topic])
        assert "AUTHORIZATION_FAILED" in consumer.poll(30).error().name()


def test_kafka_python(server, topic):
    own = {
        "bootstrap_servers": server.kafka_address,
        "security_protocol": "SASL_SSL",
        "ssl_cafile": server.security.ca_file,
        "sasl_mechanism": "SCRAM-SHA-512",
        "sasl_plain_username": "shop",
        "sasl_plain_password": PASSWORD,
    }
    with contextlib.closing(kafka.KafkaProducer(**own)) as producer:
        producer.send(topic, b"v").get(30)
    reading = {"group_id": topic, "auto_offset_reset": "earliest", "consumer_timeout_ms": 30_000}
    with contextlib.closing(kafka.KafkaConsumer(topic, **own, **reading)) as consumer:
        assert next(consumer).value == b"v"


def test_kcat(server, topic):
    own = [f"-X{name}={value}" for name, value in settings(server, "SCRAM-SHA-256").items()]
    run([program("kcat"), *own, "-P", "-t", topic], "v\n")
    assert run([program("kcat"), *own, "-C", "-e", "-t", topic]) == "v\n"


@pytest.mark.long
def test_java_with_the_manuals_settings(server, topic, tmp_path):
    text = re.search(
        r"```properties\n(.*?)```", (ROOT / "docs/guides/security.md").read_text(), re.S
    )[1]
    file = tmp_path / "client.properties"
    file.write_text(text.replace("ca.pem", server.security.ca_file).replace("...", PASSWORD))
    own = ["--bootstrap-server", server.kafka_address, "--command-config", file, "--topic", topic]
    run(java("org.apache.kafka.tools.ConsoleProducer", *own), "v\n")
    reader = java("org.apache.kafka.tools.consumer.ConsoleConsumer", *own)
    assert run([*reader, "--from-beginning", "--max-messages", "1"]) == "v\n"
    with pytest.raises(AssertionError, match=r"lacks the admin grant|[aA]uthorization failed"):
        run(java("org.apache.kafka.tools.TopicCommand", *own, "--delete"))


def test_confluents_registry_client(server, topic):
    base = {"url": f"{server.http_url}/registry", "ssl.ca.location": server.security.ca_file}
    bearer = {
        "bearer.auth.credentials.source": "STATIC_TOKEN",
        "bearer.auth.token": server.token,
        "bearer.auth.logical.cluster": "any",
        "bearer.auth.identity.pool.id": "any",
    }
    for credentials in ({"basic.auth.user.info": f"shop:{PASSWORD}"}, bearer):
        with SchemaRegistryClient(base | credentials) as client:
            assert client.register_schema(f"{topic}-value", Schema('"string"', "AVRO"))
            with pytest.raises(SchemaRegistryError, match="40301"):
                client.delete_subject(f"{topic}-value")
    with (
        SchemaRegistryClient(base | {"basic.auth.user.info": f"shop:{WRONG}"}) as client,
        pytest.raises(SchemaRegistryError, match="401"),
    ):
        client.get_subjects()


def test_the_python_client_and_the_commands_go_to_the_users_home(server, topic):
    with tierlog.Client(server.http_url, **server.security.client(server.token)) as client:
        client.produce(topic, b"v")
        with client.subscribe(topic, "s", start="earliest") as subscription:
            subscription.ack(subscription.receive(timeout=30))
        with pytest.raises(tierlog.Forbidden, match="create grant on namespace acme/shop"):
            client.create_topic("new")
    with (
        tierlog.Client(server.http_url, **server.security.client(WRONG)) as client,
        pytest.raises(tierlog.Unauthenticated),
    ):
        client.produce(topic, b"v")
    as_shop = {"TIERLOG_TOKEN": server.token}
    assert (
        server.cli("consume", topic, "--from", "earliest", "--until-end", env=as_shop).stdout
        == "v\n"
    )
    assert "User shop, at home in acme/shop" in server.cli("user", "whoami", env=as_shop).stdout


def test_the_commands_manage_a_user_and_quote_no_secret(server):
    server.cli("user", "create", "bob")
    server.cli("user", "password", "bob", input=PASSWORD)
    token = server.cli("token", "create", "bob", "--label", "\x1b[31m").stdout.strip()
    server.cli("grant", "add", "bob", "monitor", "cluster")
    shown = server.cli("user", "describe", "bob").stdout
    assert re.search(r"monitor +cluster.*PASSWORD ID.*TOKEN ID.*\\x1b", shown, re.DOTALL)
    for slip in (("user", "password", "bob", PASSWORD), ("token", "revoke", "bob", token)):
        done = server.cli(*slip, check=False)
        assert (done.returncode, slip[-1] in done.stderr) == (2, False)
    server.cli("token", "revoke", "bob", server.cli("token", "list", "bob").stdout.split()[5])
    server.cli("grant", "revoke", "bob", "monitor", "cluster")
    assert re.search(r"bob +public/default +1 +0 +0", server.cli("user", "list").stdout)
    server.cli("user", "delete", "bob")


def test_no_secret_reaches_a_log_or_a_file(server):
    """Last, so that it covers the tests above too."""
    token, url = server.token, urlsplit(server.http_url)
    for head in (
        f"GET /v1/whoami HTTP/1.1\r\nAuthorization Bearer {WRONG}",
        f"GET /v1/whoami HTTP/1.1\r\nAuthorization: Bearer {token}\0",
        f"GET /v1/whoami HTTP/1.1\r\nAuthorization: {WRONG}",
        f"GET /v1/whoami?token={token} HTTP/1.1",
        f"DELETE /v1/users/shop/tokens?id={token} HTTP/1.1\r\nAuthorization: Bearer {token}",
    ):
        plain = socket.create_connection((url.hostname, url.port))
        with server.security.context().wrap_socket(plain, server_hostname=url.hostname) as link:
            link.sendall(f"{head}\r\nHost: localhost\r\n\r\n".encode())
            assert link.recv(12)[9:10] == b"4"
    swapped = settings(server, "PLAIN", "shop") | {"sasl.username": PASSWORD}
    fail_to_sign_in(swapped)
    audit = server.cli("audit").stdout
    assert "set_password" in audit
    assert "DEBUG" in server.log.upper()
    files = [path.read_bytes() for path in server.data_dir.rglob("*") if path.is_file()]
    for secret in (PASSWORD, WRONG, token, server.security.token):
        assert secret not in server.log + audit
        assert not any(secret.encode() in content for content in files)


@pytest.mark.long
def test_a_tls_handshake_that_stalls_is_ended(server):
    addresses = [server.kafka_address, urlsplit(server.http_url).netloc]
    links = [socket.create_connection(("127.0.0.1", a.rpartition(":")[2]), 40) for a in addresses]
    for link in links:
        with link, contextlib.suppress(ConnectionResetError):
            assert link.recv(1) == b""
