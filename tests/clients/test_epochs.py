"""A live consumer reads each record once, whatever becomes of its topic and its leader."""

import contextlib
import time

import pytest
from confluent_kafka import TopicPartition

from tests.brokers.mirrors.common import Mirror
from tests.clients.apache import ApacheKafka
from tests.clients.common import SECONDS, consumer, new_topic, produce, restore
from tests.clients.jvm import java
from tests.harness.cluster import Cluster, Standalone
from tests.harness.processes import Process
from tests.harness.waiting import eventually


@contextlib.contextmanager
def librdkafka(address, topic, _):
    values = []

    def so_far():
        values.extend(each.value().decode() for each in reader.consume(99, 0.1) if not each.error())
        return values

    with consumer(address, "unused", reconnect_backoff_max_ms=500) as reader:
        reader.assign([TopicPartition(topic, 0, 0)])
        yield so_far


@contextlib.contextmanager
def javas(address, topic, folder):
    place = ("--bootstrap-server", address, "--topic", topic, "--partition", 0, "--offset", 0)
    command = java("org.apache.kafka.tools.consumer.ConsoleConsumer", *place)
    with Process(command, folder / "consumer.log") as process:
        yield lambda: [line for line in process.log.splitlines() if line.startswith("v")]


@pytest.fixture(params=[librdkafka, pytest.param(javas, marks=pytest.mark.long)])
def follow(request, tmp_path):
    """Gives a function that writes so many values, and waits until just those have been read."""

    @contextlib.contextmanager
    def follow(address, topic):
        written = []

        def write(to, count, waits=True):
            written.extend(new := [f"v{len(written) + n}" for n in range(count)])
            produce(to, topic, new)
            if waits:
                eventually(lambda: written[-1] in so_far(), 2 * SECONDS)
                assert so_far() == written

        with request.param(address, topic, tmp_path) as so_far:
            yield write

    return follow


def take_place(server, gone):
    """As a change of DNS would."""
    server.command[server.command.index("--kafka-port") + 1] = gone.kafka_address.split(":")[1]
    return server


def test_a_consumer_starts_again_in_a_longer_topic_of_the_same_name(standalone, follow):
    address = standalone.kafka_address
    topic, created = new_topic(address), time.time()
    with follow(address, topic) as write:
        write(address, 3)
        eventually(lambda: time.time() > created + 1)
        standalone.cli("topic", "delete", topic)
        standalone.cli("topic", "create", topic)
        write(address, 10)


@pytest.mark.long
def test_a_consumer_follows_handovers_and_a_kill(tmp_path, follow):
    with Cluster(tmp_path, bookies=1, offloaders=0, broker_flags=("--copies", 1)) as cluster:
        topic = new_topic(cluster.bootstrap)
        with follow(cluster.bootstrap, topic) as write:
            write(cluster.bootstrap, 3)
            for end in (Process.stop, Process.kill):
                end(owner := cluster.owner(topic))
                write(cluster.bootstrap, 3)
                owner.start().wait_ready()
                write(cluster.bootstrap, 3)


@pytest.mark.long
def test_a_consumer_goes_on_after_a_restore(tmp_path, follow):
    with Standalone(tmp_path / "lost") as lost:
        address = lost.kafka_address
        with follow(address, topic := new_topic(address)) as write:
            write(address, 3)
            lost.cli("topic", "offload", topic)
            lost.kill()
            with take_place(restore(lost, tmp_path / "restored"), lost):
                write(address, 3)


@pytest.mark.long
@pytest.mark.parametrize("kind", [Standalone, ApacheKafka])
def test_a_consumer_moves_from_a_mirrors_source_with_its_position(tmp_path, follow, kind):
    (tmp_path / "source").mkdir()
    with kind(tmp_path / "source") as source, Standalone(tmp_path / "target") as target:
        address = source.wait_ready().kafka_address
        with follow(address, topic := new_topic(address)) as write:
            write(address, 3)
            mirror = Mirror(target, getattr(source, "http_url", f"kafka://{address}"), topic)
            mirror.wait_for(topic, 3)
            mirror.run("promote")
            write(target.kafka_address, 3, waits=False)
            target.stop()
            source.kill()
            take_place(target, source).start().wait_ready()
            write(address, 3)
