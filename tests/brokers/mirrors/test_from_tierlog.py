"""A second region: one tierlog mirrors another, which has TLS and users."""

import contextlib
import time
from urllib.error import HTTPError

import pytest
from confluent_kafka import KafkaError, Producer

import tierlog
from metadata.topics.partitions import OFFSET_GAP
from tests.brokers.mirrors.common import Mirror, contents, numbered, write, write_transactions
from tests.clients.common import SECONDS, commit, committed, settings, transactional, unique
from tests.harness.cluster import Standalone
from tests.harness.processes import free_port
from tests.harness.traces import decoded_object, holding
from tests.harness.waiting import eventually

DAY_MS = 86_400_000


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    with Standalone(tmp_path_factory.mktemp("source")) as server:
        yield server


@pytest.fixture
def there(source):
    with tierlog.Client(source.http_url) as client:
        yield client


@pytest.fixture
def here(standalone):
    with tierlog.Client(standalone.http_url) as client:
        yield client


def new_topic(client, partitions=1, **config):
    named = {name.replace("_", "."): value for name, value in config.items()}
    client.create_topic(name := unique("topic"), partitions=partitions, config=named)
    return name


def files_holding(text, folder):
    files = {}
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            files[path.name] = decoded_object(path.read_bytes())
    return holding(files, text)


def refusal(address, topic):
    producer, errors = Producer(settings(address)), []
    producer.produce(topic, "late", on_delivery=lambda error, _: errors.append(error))
    producer.flush(SECONDS)
    return errors[0] and errors[0].code()


def test_records_positions_and_acknowledgements_follow_until_the_topic_is_opened(
    source, standalone, there, here
):
    topic, group = (
        new_topic(there, 2, retention_ms=str(DAY_MS), segment_ms="77000"),
        unique("group"),
    )
    write(source.kafka_address, topic, [each | {"partition": 0} for each in numbered(6)])
    write_transactions(source.kafka_address, topic, [True, False], partitions=2)
    source.cli("topic", "offload", topic, "--evict")
    commit(source.kafka_address, group, topic, 4, 1)
    with there.subscribe(topic, "workers", start="earliest") as workers:
        messages = []
        eventually(lambda: messages.extend(workers.receive_many(100, 1)) or len(messages) == 12)
        left = [each for each in messages if (each.partition, each.offset) in ((0, 2), (1, 1))]
        workers.ack(*[each for each in messages if each not in left])

    with Mirror(standalone, source.http_url, topic) as mirror:
        mirror.wait_for(topic, 14, 8)
        expected = contents(source.kafka_address, topic, 2)
        assert contents(standalone.kafka_address, topic, 2) == expected
        assert standalone.get(f"/v1/topics/{topic}")["config"] == {"segment.ms": "77000"}

        assert refusal(standalone.kafka_address, topic) == KafkaError.POLICY_VIOLATION
        with pytest.raises(tierlog.Invalid, match="mirror promote"):
            here.produce(topic, b"late")
        grown = standalone.cli("topic", "alter", topic, "--partitions", 3, check=False)
        assert "written by mirror" in grown.stderr
        intruder = transactional(standalone.kafka_address, unique("intruder"))
        intruder.begin_transaction()
        intruder.produce(topic, "late", partition=0)
        intruder.flush(SECONDS)
        intruder.abort_transaction(SECONDS)

        assert "may be missing" not in mirror.run("promote").stdout
        assert committed(standalone.kafka_address, group) == {(topic, 0): 4, (topic, 1): 1}
        with here.subscribe(topic, "workers") as workers:
            again = []
            eventually(lambda: again.extend(workers.receive_many(100, 1)) or len(again) >= 2)
            assert sorted((m.partition, m.offset) for m in again) == [(0, 2), (1, 1)]
        assert here.produce(topic, b"new", partition=0).offset == 14

        # A consumer's last commit, which has also seen a write that came too late for the mirror.
        there.produce(topic, b"stray", partition=0)
        commit(source.kafka_address, group, topic, 15, 3)
        eventually(
            lambda: committed(standalone.kafka_address, group) == {(topic, 0): 14, (topic, 1): 3}
        )


def test_an_erasure_reaches_a_key_whose_last_record_was_never_copied(
    source, standalone, there, here
):
    topic, secret = new_topic(there, key_index="true"), unique("secret").encode()
    for key in (secret, b"other", b"gone before", secret):
        there.produce(topic, b"of " + key, key=key)
    there.erase(topic, b"gone before")
    with Mirror(standalone, source.http_url, topic) as mirror:
        mirror.wait_for(topic, 4)
        assert [record.offset for record in here.history(topic, secret)] == [0, 3]
        standalone.kill()
        there.produce(topic, b"last", key=secret)
        erasure = there.erase(topic, secret, timeout=0)
        eventually(lambda: mirror.name in there.erasure(erasure.id).problem, SECONDS)
        assert there.erasure(erasure.id).state == "running"
        assert not files_holding(secret, source.data_dir)

        standalone.start().wait_ready()
        eventually(lambda: there.erasure(erasure.id).state == "done", SECONDS)
        assert [record.key for record in here.read(topic)] == [b"other"]
        assert not files_holding(secret, standalone.data_dir)
        mirror.wait_for(topic, 5)
    assert there.erase(topic, b"other").state == "done"


@pytest.mark.long
def test_an_erasure_without_an_index_reaches_each_partition_and_spares_later_records(
    source, standalone, there, here
):
    topic, secret = new_topic(there, 2), unique("secret").encode()
    for number in (0, 1):
        there.produce(topic, secret, key=b"ada", partition=number)
    with Mirror(standalone, source.http_url, topic) as mirror:
        mirror.wait_for(topic, 1, 1)
        standalone.kill()
        erasure = there.erase(topic, b"ada", timeout=0)
        there.produce(topic, b"after", key=b"ada", partition=1)
        eventually(lambda: mirror.name in there.erasure(erasure.id).problem, SECONDS)
        standalone.start().wait_ready()
        eventually(lambda: there.erasure(erasure.id).state == "done", SECONDS)
        mirror.wait_for(topic, 1, 2)
        assert [record.value for record in here.read(topic)] == [b"after"]
        assert not files_holding(secret, standalone.data_dir)


@pytest.mark.long
def test_the_key_index_follows_the_source_on_and_off(source, standalone, there, here):
    topic = new_topic(there, 2)
    own = there.produce(topic, b"first", key=b"ada").partition
    with Mirror(standalone, source.http_url, topic) as mirror:
        mirror.wait_for(topic, 1 - own, own)
        with pytest.raises(tierlog.Invalid, match="is a mirror"):
            here.index_keys(topic)
        there.index_keys(topic)
        eventually(lambda: here.key_index(topic).state == "on", SECONDS)
        assert [record.value for record in here.history(topic, b"ada")] == [b"first"]

        standalone.kill()
        source.cli("topic", "alter", topic, "--config", "key.index=false")
        source.cli("topic", "alter", topic, "--partitions", 3)
        there.produce(topic, b"stray", key=b"ada", partition=1 - own)
        standalone.start().wait_ready()
        mirror.wait_for(topic, 1, 1, 0)
        assert here.key_index(topic).state == "off"


@pytest.mark.long
def test_an_erasure_spares_what_the_key_got_afterwards(source, standalone, there, here):
    topic = new_topic(there, key_index="true")
    there.produce(topic, b"before", key=b"ada")
    with Mirror(standalone, source.http_url, topic) as mirror:
        mirror.wait_for(topic, 1)
        standalone.kill()
        erasure = there.erase(topic, b"ada", timeout=0)
        there.produce(topic, b"after", key=b"ada")
        standalone.start().wait_ready()
        eventually(lambda: there.erasure(erasure.id).state == "done", SECONDS)
        assert [record.value for record in here.history(topic, b"ada")] == [b"after"]


@pytest.mark.long
def test_an_erasure_reaches_mirrored_dead_letters_and_waits_for_a_deleted_copy(
    source, standalone, there, here
):
    topic = new_topic(there, key_index="true")
    letters = f"{topic}-workers-DLQ"
    there.produce(topic, b"poison", key=b"ada")
    with there.subscribe(topic, "workers", start="earliest", max_deliveries=1) as workers:
        workers.nack(workers.receive(SECONDS))
        eventually(lambda: list(there.read(letters)))
    with Mirror(standalone, source.http_url, letters) as mirror:
        mirror.wait_for(letters, 1)
        standalone.cli("topic", "delete", letters)
        eventually(lambda: list(here.read(letters)), ignoring=tierlog.NotFound)
        erasure = there.erase(topic, b"ada", timeout=0)
        eventually(lambda: "purge it" in "".join(mirror.detail()["problems"]), SECONDS)
        assert there.erasure(erasure.id).state == "running"
        standalone.cli("topic", "purge", letters, "--yes")
        eventually(lambda: there.erasure(erasure.id).state == "done", SECONDS)
        assert not list(here.read(letters))


def test_retention_goes_by_the_age_of_mirrored_records_and_by_the_arrival_of_later_ones(
    source, standalone, there, here
):
    topic, now_ms = new_topic(there), int(time.time() * 1000)
    for days in (900, 800, 2):
        there.produce(topic, b"%d" % days, timestamp=now_ms - days * DAY_MS)
    with Mirror(standalone, source.http_url, topic, "--config", f"retention.ms={30 * DAY_MS}") as m:
        m.wait_for(topic, 3)
        standalone.cli("topic", "compact", topic)
        assert [record.value for record in here.read(topic)] == [b"2"]
        m.run("promote", "--now")
        assert here.produce(topic, b"old but new", timestamp=now_ms - 900 * DAY_MS).offset == 3
        standalone.cli("topic", "alter", topic, "--config", f"retention.ms={DAY_MS}")
        standalone.cli("topic", "compact", topic)
        assert [record.value for record in here.read(topic)] == [b"old but new"]


@pytest.mark.long
def test_after_a_dead_source_the_loss_is_reported_and_no_offset_is_reused(
    tmp_path, standalone, here
):
    with Standalone(tmp_path, secure=True) as source:
        with tierlog.Client(source.http_url, **source.security.client()) as there:
            topic = new_topic(there, key_index="true")
            version = there.append(topic, b"ada", [b"opened"], expected_version=tierlog.NO_EVENTS)
        config = tmp_path / "source.properties"
        source.text("/v1/users", b'{"name": "reader"}')
        source.text("/v1/users/reader/grants", b'{"action": "consume", "scope": "public/default"}')
        token = source.post("/v1/users/reader/tokens")["token"]
        config.write_text(f"token={token}\nssl.ca.location={source.security.ca_file}")
        flags = ("--from", source.http_url, "--topics", topic, "--client-config", config)
        refusal = standalone.cli("mirror", "create", "weak", *flags, check=False).stderr
        assert "needs `admin` on its namespace public/default" in refusal
        config.write_text(
            f"token={source.security.token}\nssl.ca.location={source.security.ca_file}"
        )
        mirror = Mirror(standalone, source.http_url, topic, "--client-config", config)
        mirror.wait_for(topic, 1)
    with mirror:
        eventually(lambda: "cannot reach" in standalone.cli("status").stdout)
        metrics = standalone.text("/metrics")
        assert f'tierlog_mirror_lag{{mirror="{mirror.name}"}} 0' in metrics
        assert f'tierlog_mirror_problems{{mirror="{mirror.name}"}} 0' not in metrics
        waiting = standalone.post(f"/v1/mirrors/{mirror.name}/promote")
        assert not waiting["done"] and "--now" in waiting["waits_for"]

        report = mirror.run("promote", "--now").stdout
        assert "may be missing" in report and topic in report
        assert topic in mirror.run("promote", "--now").stdout
        assert here.append(topic, b"ada", [b"paid"], expected_version=version) == 1 + OFFSET_GAP
        assert [row[1] for row in contents(standalone.kafka_address, topic)] == [0, 1 + OFFSET_GAP]
        assert source.security.token not in standalone.log + report + metrics


@pytest.mark.long
def test_a_deleted_mirror_leaves_its_topics_closed_and_one_of_its_name_goes_on(
    source, standalone, there, here
):
    topic = new_topic(there)
    there.produce(topic, b"one")
    with Mirror(standalone, source.http_url, f"{topic}.*") as mirror:
        mirror.wait_for(topic, 1)
    there.produce(topic, b"two")
    assert refusal(standalone.kafka_address, topic) == KafkaError.POLICY_VIOLATION
    other = standalone.cli("mirror", "create", "other", *mirror.flags, check=False)
    assert "exists here already" in other.stderr

    mirror.run("create", *mirror.flags)
    mirror.run("create", *mirror.flags, "--replace")
    there.create_topic(later := f"{topic}-later")
    mirror.wait_for(topic, 2)
    mirror.wait_for(later, 0)
    mirror.run("delete")
    assert "only --now" in mirror.run("promote", check=False).stderr
    mirror.run("promote", "--now")
    assert here.produce(topic, b"three").offset == 2 + OFFSET_GAP


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"topics": "*"}, "regular expression"),
        ({"source": "127.0.0.1:9092"}, "kafka://HOST:PORT"),
        ({"source": "kafka://127.0.0.1"}, "kafka://HOST:PORT"),
        ({"source": "http://ada:hunter2@127.0.0.1:1"}, "--client-config"),
        ({"source": "kafka://CLOSED"}, "nothing listens"),
        ({"source": "kafka://HTTP"}, "security.protocol"),
        ({"config": {"retention.ms": "soon"}}, "retention.ms"),
        ({"access": {"ca": "no certificate"}}, "certificates"),
    ],
)
def test_a_wrong_mirror_is_refused_with_its_cause(source, standalone, change, message):
    body = {"name": "wrong", "source": source.http_url, "topics": "none"} | change
    ports = {"CLOSED": f"127.0.0.1:{free_port()}", "HTTP": source.http_url.removeprefix("http://")}
    for name, address in ports.items():
        body["source"] = body["source"].replace(name, address)
    with pytest.raises(HTTPError) as refused:
        standalone.post("/v1/mirrors", body)
    text = refused.value.read().decode()
    assert refused.value.code == 400 and message in text and "hunter2" not in text
    assert "wrong" not in [each["name"] for each in standalone.get("/v1/mirrors")["mirrors"]]
