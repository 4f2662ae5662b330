"""Pulsar's client through the death and the orderly leaving of a partition's owner."""

import threading

import pulsar
import pytest

from brokers.protocols.pulsar.messages import Kind
from tests.brokers.protocols.pulsar.wire import KEY_SHARED, Wire
from tests.harness.cluster import Cluster
from tests.harness.pulsar import from_start, place_of, pulsar_client
from tests.harness.waiting import eventually
from tierlog import Client


class Load:
    """Sends numbers until it is stopped, and acknowledges all that it receives but the first 70."""

    def __init__(self, client, topic):
        self.receipts, self.failures, self.received, self.sent = {}, [], [], 0
        self._stopped = threading.Event()
        from_start(client, topic, message_listener=self._take)
        self._producer = client.create_producer(
            topic,
            "one",
            send_timeout_millis=0,
            block_if_queue_full=True,
            batching_enabled=True,
            batching_max_messages=7,
        )
        self._thread = threading.Thread(target=self._send)
        self._thread.start()

    def wait_for_more(self):
        count = len(self.received)
        eventually(lambda: len(self.receipts) > count + 2000 < len(self.received), 60)

    def stop(self):
        self._stopped.set()
        self._thread.join(60)
        eventually(lambda: len(self.receipts) + len(self.failures) == self.sent, 60)

    def _send(self):
        while not self._stopped.wait(0.002):
            for _ in range(20):
                number, self.sent = self.sent, self.sent + 1
                self._producer.send_async(b"%d" % number, lambda *o, n=number: self._sent(n, *o))

    def _sent(self, number, result, message_id):
        if result == pulsar.Result.Ok:
            self.receipts[number] = place_of(message_id)
        else:
            self.failures.append(result)

    def _take(self, consumer, message):
        self.received.append((number := int(message.data()), place_of(message.message_id())))
        if number >= 70:
            consumer.acknowledge(message)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    flags = ("--lease-seconds", 2)
    with Cluster(tmp_path_factory.mktemp("cluster"), broker_flags=flags, pulsar=True) as cluster:
        yield cluster


@pytest.mark.parametrize(("end", "deduplication"), [("kill", "true"), ("stop", "false")])
def test_each_message_is_stored_once_and_each_unacknowledged_one_comes_again(
    cluster, end, deduplication
):
    """An owner that leaves in good order needs no deduplication for that."""
    cluster.start()
    with Client(cluster.url) as native:
        native.create_topic(end, config={"deduplication": deduplication})
    with pulsar_client(cluster.pulsar_url) as client:
        load = Load(client, end)
        try:
            load.wait_for_more()
            getattr(cluster.owner(end), end)()
            load.wait_for_more()
        finally:
            load.stop()
        eventually(lambda: len({number for number, _ in load.received}) == load.sent, 60)
        eventually(lambda: sum(number < 70 for number, _ in load.received) >= 2 * 70)
    assert not load.failures
    with Client(cluster.url) as native:
        assert [int(each.value) for each in native.read(end)] == [*range(load.sent)]
    for number, (_, entry, index) in load.received:
        assert entry + max(index, 0) == number
        assert load.receipts[number][1] in (entry, -1)


@pytest.mark.long
def test_a_late_ack_of_a_split_batchs_first_message_covers_no_other_after_a_crash(cluster):
    """The owner dies as soon as the message has left, with nothing else to make it write."""
    cluster.start()
    with Client(cluster.url) as native:
        native.create_topic("split")
        native.produce("split", b"wakes an owner")
    owner = cluster.owner("split")
    with Wire(owner.pulsar_url) as wire:
        wire.produce("split")
        wire.subscribe("split", KEY_SHARED, permits=1, from_earliest=0)
        wire.send([{"value": b"v", "key": key} for key in (b"a", b"b", b"c")])
        assert wire.receive(1)[0].entry == 1
        owner.kill()
    [other] = [each for each in cluster.brokers if each is not owner]
    with Wire(other.pulsar_url) as wire:
        eventually(lambda: not hasattr(wire.subscribe("split"), "error"), 60)
        assert [(each.entry, each.index) for each in wire.receive(3)] == [(1, -1), (2, -1), (3, -1)]
        wire.ack(1)
        assert wire.stats().backlog == 2


def test_a_new_topic_is_owned_by_the_broker_that_its_lookup_names(cluster):
    """Go's client gives up if that broker refuses its first producer."""
    first, named = cluster.start().brokers[0], set()
    eventually(lambda: len(first.get("/v1/status")["brokers"]) == 2)
    with Wire(first.pulsar_url) as asking:
        for topic in (f"new-{number}" for number in range(20)):
            named.add(url := asking.ask(Kind.LOOKUP, topic=topic.encode()).url)
            with Wire(url) as wire:
                assert wire.produce(topic, name=b"first").name == b"first"
    assert named == {broker.pulsar_url for broker in cluster.brokers}
