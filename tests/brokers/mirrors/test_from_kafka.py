"""Mirrors of a real Apache Kafka."""

import itertools
import shutil
import threading
import time

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import (
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
)
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from tests.brokers.mirrors.common import (
    Mirror,
    contents,
    ends,
    numbered,
    watermarks,
    write,
    write_transactions,
)
from tests.clients.apache import ApacheKafka
from tests.clients.common import (
    SECONDS,
    admin,
    commit,
    committed,
    consumer,
    described,
    new_topic,
    settings,
    unique,
)
from tests.clients.readers import READERS, Reader
from tests.clients.wire import ask
from tests.harness.certificates import Authority
from tests.harness.cluster import Cluster
from tests.harness.processes import free_port
from tests.harness.waiting import eventually
from tierlog.records.plain import Record, encode_batch

pytestmark = pytest.mark.long
PASSWORD = "s3cret-of=the,source"
SECURED = """
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_ada="{password}";
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.ssl.ssl.client.auth=required
ssl.keystore.type=PEM
ssl.keystore.location={keys}
ssl.truststore.type=PEM
ssl.truststore.location={ca}
"""  # noqa: E501


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kafka")
    tls, ports = Authority(folder).issue(), (free_port(), free_port())
    (keys := folder / "keys.pem").write_bytes(tls.key.read_bytes() + tls.cert.read_bytes())
    listeners = ",SASL_SSL://127.0.0.1:{},SSL://127.0.0.1:{}".format(*ports)
    more = SECURED.format(password=PASSWORD, keys=keys, ca=tls.ca)
    user = ("--add-scram", "SCRAM-SHA-512=[name=ada,password=scram-secret]")
    with ApacheKafka(folder, more, listeners, user) as server:
        server.tls, (server.sasl_port, server.ssl_port) = tls, ports
        yield server.wait_ready()


def mirror_of(kafka, target, topics, *flags):
    return Mirror(target, f"kafka://{kafka.kafka_address}", topics, *flags)


def assert_same(mirror, source, topic, partitions=1):
    mirror.wait_for(topic, *ends(source, topic, partitions))
    expected, target = contents(source, topic, partitions), mirror.target
    address = getattr(target, "bootstrap", None) or target.kafka_address
    assert expected and contents(address, topic, partitions) == expected
    assert watermarks(address, topic, partitions) == watermarks(source, topic, partitions)
    return expected


def delete_records(address, topic, offset):
    client = admin(address)
    for done in client.delete_records([TopicPartition(topic, 0, offset)]).values():
        done.result(SECONDS)


def test_records_keep_all_that_they_have_in_both_tiers(kafka, standalone):
    source = kafka.kafka_address
    topic = new_topic(source, 2)
    for number, codec in enumerate(("none", "gzip", "snappy", "lz4", "zstd")):
        records = [
            {"value": "x" * 200, "key": None, "timestamp": 1_230_768_000_000 + number},
            {"value": None, "key": "", "headers": [("a", b"1"), ("a", None), ("\u00e9", b"")]},
        ]
        both = [record | {"partition": n} for record in records * 20 for n in (0, 1)]
        write(source, topic, both, compression_type=codec, enable_idempotence=True)
    write_transactions(source, topic, [True, False, False, True, True, False], partitions=2)
    delete_records(source, topic, 7)
    stamped = new_topic(source, message_timestamp_type="LogAppendTime")
    write(source, stamped, numbered(5))

    with mirror_of(kafka, standalone, f"{topic}|{stamped}") as mirror:
        expected = assert_same(mirror, source, topic, 2)
        assert expected[0][1] == 7 and not [
            row for row in expected if b"aborted" in (row[4] or b"")
        ]
        everything = contents(standalone.kafka_address, topic, 2, isolation="read_uncommitted")
        assert everything == expected
        assert_same(mirror, source, stamped)
        for name in (topic, stamped):
            standalone.cli("topic", "offload", name, "--evict")
        assert_same(mirror, source, topic, 2)
        assert_same(mirror, source, stamped)


@pytest.mark.parametrize("reader", READERS)
def test_every_client_reads_over_the_gaps_of_the_hot_tier(kafka, standalone, tmp_path, reader):
    source = kafka.kafka_address
    topic = new_topic(source)
    write_transactions(source, topic, [False, True, False])
    with mirror_of(kafka, standalone, topic) as mirror:
        mirror.wait_for(topic, *ends(source, topic))
        with Reader(reader, standalone.kafka_address, topic, tmp_path / "reader.log") as reading:
            reading.read_to(contents(source, topic)[-1][1])
            write_transactions(source, topic, [False, False])
            mirror.wait_for(topic, *ends(source, topic))
            write_transactions(source, topic, [True, False])
            offsets = [row[1] for row in assert_same(mirror, source, topic)]
            assert [record["offset"] for record in reading.read_to(offsets[-1])] == offsets


def test_a_compacted_topic_keeps_its_holes_and_its_settings_but_for_retention(kafka, standalone):
    source = kafka.kafka_address
    eager = {"segment_ms": 100, "min_cleanable_dirty_ratio": 0.01, "retention_ms": 10**10}
    topic = new_topic(source, cleanup_policy="compact", **eager)
    for round_ in range(6):
        keys = [f"once {round_}", "a", "b", f"once more {round_}", "a", "c"]
        write(source, topic, [{"key": key, "value": None if key == "c" else key} for key in keys])

    def cleaned():
        write(source, topic, [{"key": "tick", "value": "tick"}])
        return len([row for row in contents(source, topic) if row[3] == b"a"]) == 1

    eventually(cleaned, SECONDS)
    # Otherwise it would be compacted on both sides while they are compared.
    change(source, topic, {"min.compaction.lag.ms": "86400000"})
    with mirror_of(kafka, standalone, topic) as mirror:
        eventually(
            lambda: len(assert_same(mirror, source, topic)) < ends(source, topic)[0] - 15, 60
        )
        own = described(standalone.kafka_address, topic)
        assert (own["cleanup.policy"], own["retention.ms"]) == ("compact", "-1")

        standalone.cli("topic", "alter", topic, "--config", "segment.ms=5000")
        change(source, topic, {"max.message.bytes": "2000000", "min.cleanable.dirty.ratio": None})
        client = admin(source)
        client.create_partitions([NewPartitions(topic, 2)])[topic].result(SECONDS)
        eventually(lambda: len(mirror.states(topic)) == 2)
        wanted = {
            "max.message.bytes": "2000000",
            "min.cleanable.dirty.ratio": "0.5",
            "segment.ms": "5000",
        }
        eventually(lambda: described(standalone.kafka_address, topic).items() >= wanted.items())


def change(address, topic, values):
    entries = [
        ConfigEntry(
            name, value, incremental_operation=AlterConfigOpType["SET" if value else "DELETE"]
        )
        for name, value in values.items()
    ]
    client, resource = admin(address), ConfigResource("topic", topic, incremental_configs=entries)
    client.incremental_alter_configs([resource])[resource].result(SECONDS)


class Application:
    """A producer and a group, which can be told another address."""

    def __init__(self, topic):
        self.topic, self.group, self.sent, self.got = topic, unique("group"), [], []
        self._numbers, self._stop, self._threads = itertools.count(), threading.Event(), []

    def start(self, address):
        self._stop.clear()
        self._threads = [
            threading.Thread(target=w, args=[address]) for w in (self._write, self._read)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _write(self, address):
        producer = Producer(settings(address, enable_idempotence=True))
        while not self._stop.wait(0.002):
            value = str(next(self._numbers))
            producer.produce(
                self.topic, value, value, on_delivery=lambda e, m: self.sent.append(e or m.value())
            )
            producer.poll(0)
        producer.flush(SECONDS)

    def _read(self, address):
        with consumer(address, self.group, enable_auto_commit=True) as reader:
            reader.subscribe([self.topic])
            while not self._stop.is_set():
                # Slower than the producer, so that it is behind when it moves.
                self.got += [m.value() for m in reader.consume(10, 0.05) if not m.error()]
                time.sleep(0.03)


def test_an_application_moves_over_with_kills_on_both_sides_and_neither_skips_nor_repeats(tmp_path):
    with ApacheKafka(tmp_path) as kafka, Cluster(tmp_path / "new") as cluster:
        source = kafka.wait_ready().kafka_address
        app = Application(topic := new_topic(source, 6))
        app.start(source)
        try:
            mirror = mirror_of(kafka, cluster, topic)

            def copies_more():
                before = sum(state["end_offset"] or 0 for state in mirror.states(topic))
                eventually(
                    lambda: sum(s["end_offset"] or 0 for s in mirror.states(topic)) > before + 300,
                    2 * SECONDS,
                    ignoring=OSError,
                )

            copies_more()
            eventually(lambda: all(b["partitions"] for b in cluster.get("/v1/status")["brokers"]))
            for victim in (cluster.owner(topic), cluster.bookies[0], kafka, cluster.brokers[1]):
                victim.kill()
                victim.start().wait_ready()
                copies_more()
            waiting = cluster.brokers[0].post(f"/v1/mirrors/{mirror.name}/promote")
            assert not waiting["done"] and waiting["waits_for"]
        finally:
            app.stop()
        already = len(app.got)
        assert "Promoted" in mirror.run("promote").stdout
        assert contents(cluster.bootstrap, topic, 6) == contents(source, topic, 6)
        assert committed(cluster.bootstrap, app.group) == committed(source, app.group)

        before = len(app.sent)
        app.start(cluster.bootstrap)
        try:
            eventually(
                lambda: len(app.sent) > before + 300 and len(app.got) > already + 100, SECONDS
            )
        finally:
            app.stop()
        with consumer(cluster.bootstrap, app.group) as reader:
            reader.subscribe([topic])
            eventually(
                lambda: (
                    app.got.extend(m.value() for m in reader.consume(5000, 0.1))
                    or len(app.got) >= len(app.sent)
                ),
                SECONDS,
            )
        assert already < before and sorted(app.got) == sorted(app.sent)


def test_a_producer_that_keeps_its_id_over_the_move_loses_nothing(kafka, standalone):
    source, target = kafka.kafka_address, standalone.kafka_address
    topic = new_topic(source)

    def new_id(address):
        def given():
            reply = ask(address, InitProducerIdRequest, 1, transactional_id=None)
            return not reply.error_code and reply

        return eventually(given).producer_id

    theirs, ours = new_id(source), new_id(target)

    def send(address, producer_id, sequence, value):
        sender = {"producer_id": producer_id, "producer_epoch": 0, "base_sequence": sequence}
        batch = encode_batch([Record(value=value, timestamp=int(time.time() * 1000))], **sender)
        data = [(topic, [(0, bytes(batch.data))])]
        reply = ask(address, ProduceRequest, 8, acks=-1, timeout_ms=30_000, topic_data=data)
        assert reply.responses[0].partition_responses[0].error_code == 0

    send(source, theirs, 0, b"before")
    with mirror_of(kafka, standalone, topic) as mirror:
        mirror.run("promote")
    send(target, ours, 0, b"of a new producer")
    for _ in range(2):
        send(target, theirs, 1, b"after")
    assert [row[4] for row in contents(target, topic)] == [
        b"before",
        b"of a new producer",
        b"after",
    ]


def test_a_group_follows_but_not_past_the_end_nor_over_a_commit_made_here(kafka, standalone):
    source, target = kafka.kafka_address, standalone.kafka_address
    topic, ahead, moved = new_topic(source), unique("ahead"), unique("moved")
    write(source, topic, numbered(10))
    commit(source, ahead, topic, 500)
    commit(source, moved, topic, 6)
    with mirror_of(kafka, standalone, topic):
        eventually(lambda: committed(target, ahead) == {(topic, 0): 10})
        eventually(lambda: committed(target, moved) == {(topic, 0): 6})
        commit(target, moved, topic, 7)
        commit(source, moved, topic, 9)
        commit(source, ahead, topic, 2)
        eventually(lambda: committed(target, ahead) == {(topic, 0): 2})
        assert committed(target, moved) == {(topic, 0): 7}


def test_records_that_expire_unread_stop_the_partition_until_that_is_accepted(kafka, standalone):
    source = kafka.kafka_address
    topic = new_topic(source)
    write(source, topic, numbered(5))
    with mirror_of(kafka, standalone, topic) as mirror:
        mirror.wait_for(topic, 5)
        standalone.kill()
        write(source, topic, numbered(10, 5))
        delete_records(source, topic, 12)
        standalone.start().wait_ready()
        assert "deleted offsets 5 to 11 before they were copied" in mirror.wait_stopped(topic)
        eventually(lambda: "offsets 5 to 11" in standalone.cli("status").stdout)
        assert "1 partition" in mirror.run("resume", topic).stdout
        mirror.wait_for(topic, 15)
        offsets = [row[1] for row in contents(standalone.kafka_address, topic)]
        assert offsets == [0, 1, 2, 3, 4, 12, 13, 14]


def test_a_topic_that_is_made_anew_stops_and_keeps_the_old_records(kafka, standalone):
    source = kafka.kafka_address
    topic, client = new_topic(source), admin(source)
    write(source, topic, numbered(5))
    with mirror_of(kafka, standalone, topic) as mirror:
        old = assert_same(mirror, source, topic)
        client.delete_topics([topic])[topic].result(SECONDS)
        client.create_topics([NewTopic(topic, 1)])[topic].result(SECONDS)
        write(source, topic, numbered(20, prefix="new"))
        assert "has deleted the topic" in mirror.wait_stopped(topic)
        assert contents(standalone.kafka_address, topic) == old


@pytest.mark.parametrize("regrows", [False, True])
def test_a_source_that_loses_its_tail_stops_the_partition(tmp_path, standalone, regrows):
    with ApacheKafka(tmp_path) as kafka:
        source = kafka.wait_ready().kafka_address
        topic = new_topic(source)
        write(source, topic, numbered(30))
        shutil.copytree(folder := kafka.data_dir / f"{topic}-0", tmp_path / "earlier")
        write(source, topic, numbered(30, 30))
        with mirror_of(kafka, standalone, topic) as mirror:
            old = assert_same(mirror, source, topic)
            standalone.kill()
            kafka.kill()
            shutil.rmtree(folder)
            shutil.copytree(tmp_path / "earlier", folder)
            kafka.start().wait_ready()
            write(source, topic, numbered(50 if regrows else 5, prefix="other"))
            standalone.start().wait_ready()
            assert "the source was truncated" in mirror.wait_stopped(topic)
            assert contents(standalone.kafka_address, topic) == old


def test_messages_from_before_kafka_0_11_arrive(tmp_path, standalone):
    with ApacheKafka(tmp_path) as kafka:
        source = kafka.wait_ready().kafka_address
        topic = new_topic(source, retention_ms=-1)
        write(source, topic, numbered(1))
        kafka.kill()
        (segment,) = (kafka.data_dir / f"{topic}-0").glob("*.log")
        segment.write_bytes(b"".join(map(old_messages, (0, 1, 1), (0, 0, 1), (0, 3, 6))))
        kafka.start().wait_ready()
        write(source, topic, numbered(2))
        with mirror_of(kafka, standalone, topic) as mirror:
            mirror.wait_for(topic, 11)
            found = contents(standalone.kafka_address, topic)
        assert [(row[1], row[4]) for row in found[:9]] == [(n, b"old %d" % n) for n in range(9)]
        assert [row[2][1] for row in found[3:9]] == [1_300_000_000_000 + n for n in range(3, 9)]
        assert found[9:] == contents(source, topic)[9:]


def old_messages(version, codec, first):
    builder = LegacyRecordBatchBuilder(version, codec, 1 << 20)
    for offset in range(first, first + 3):
        own = offset - first if codec else offset
        builder.append(own, 1_300_000_000_000 + offset, b"key", b"old %d" % offset)
    data = builder.build()
    if codec:
        data[:8] = (first + 2).to_bytes(8)  # A wrapper has the offset of its last message.
    return bytes(data)


@pytest.mark.parametrize("way", ["java", "librdkafka", "certificate"])
def test_tls_and_sasl_work_from_a_clients_own_file_and_no_secret_shows(
    kafka, standalone, tmp_path, way
):
    tls, jaas = kafka.tls, "org.apache.kafka.common.security.plain.PlainLoginModule required"
    lines = {
        "java": [
            "security.protocol=SASL_SSL",
            "sasl.mechanism=PLAIN",
            f'sasl.jaas.config={jaas} \\\n  username="ada" \\\n  password="{PASSWORD}";',
            f"ssl.truststore.type=PEM\nssl.truststore.location={tls.ca}",
        ],
        "librdkafka": [
            "security.protocol=sasl_ssl\nsasl.mechanisms=SCRAM-SHA-512",
            f"sasl.username=ada\nsasl.password=scram-secret\nssl.ca.location={tls.ca}",
        ],
        "certificate": [
            f"security.protocol=SSL\nssl.ca.location={tls.ca}",
            f"ssl.certificate.location={tls.cert}\nssl.key.location={tls.key}",
        ],
    }[way]
    (config := tmp_path / "client.properties").write_text(text := "\n".join(lines))
    source = f"kafka://127.0.0.1:{kafka.ssl_port if way == 'certificate' else kafka.sasl_port}"
    topic = new_topic(kafka.kafka_address)
    write(kafka.kafka_address, topic, numbered(3))
    with Mirror(standalone, source, topic, "--client-config", config) as mirror:
        assert_same(mirror, kafka.kafka_address, topic)
        shown = mirror.run("describe", "--json").stdout + standalone.cli("audit").stdout

    create = ("mirror", "create", "wrong", "--from", source, "--topics", "none")
    assert "security.protocol" in standalone.cli(*create, check=False).stderr
    if way != "certificate":
        config.write_text(text.replace("cret", "cret-but-wrong"))
        refusal = standalone.cli(*create, "--client-config", config, check=False).stderr
        assert "refuses the user name or the password" in refusal
        shown += refusal
    assert not [
        word for word in ("s3cret", "scram-secret", "PRIVATE") if word in shown + standalone.log
    ]
