"""Where an id, a sequence id or a position could stand for more than the client means."""

import confluent_kafka
import pytest
import urllib3

from brokers.protocols.pulsar.errors import Error
from brokers.protocols.pulsar.messages import Kind
from tests.brokers.protocols.pulsar.wire import (
    EXCLUSIVE,
    GO,
    KEY_SHARED,
    Wire,
    entry_of,
    send_frame,
)
from tests.harness.waiting import eventually
from tierlog import NewRecord
from tierlog.records.pulsar_headers import BATCHED, MARK, salt_of


@pytest.fixture
def topic_id(pulsar_server, native, topic):
    native.create_topic(topic)
    return pulsar_server.get(f"/v1/topics/{topic}/summary")["id"]


def values(messages):
    return [each.value for each in messages]


def part_of_a_batch(topic_id, indexes, size):
    """As a mirror stores it, which has copied so much of the entry at offset 0."""
    head = bytes([BATCHED]) + salt_of(topic_id, 0).to_bytes(4)
    marks = {index: head + bytes([index, size, index, 0]) + b"p" for index in indexes}
    return [NewRecord(b"%d" % index, headers=[(MARK, mark)]) for index, mark in marks.items()]


@pytest.mark.parametrize("promoted", [False, True])
def test_a_batch_that_a_mirror_has_only_begun_covers_no_later_offset(
    url, native, topic, topic_id, promoted
):
    native.produce_many(topic, part_of_a_batch(topic_id, [0, 1], 4))
    with Wire(url) as wire:
        wire.subscribe(topic)
        wire.ack(*{each.entry for each in wire.receive(2)})
        rest = [b"2", b"3"] if promoted else part_of_a_batch(topic_id, [2, 3], 4)
        native.produce_many(topic, rest)
        assert wire.stats().backlog == 2
        assert values(wire.receive(2)) == [b"2", b"3"]
        wire.ack(0)
        assert wire.stats().backlog == 2 or not promoted


def unload(server, topic):
    url = f"{server.http_url}/admin/v2/persistent/public/default/{topic}/unload"
    assert urllib3.request("PUT", url, timeout=30).status == 204


def get_the_first_of_three_alone(wire, native, topic):
    wire.produce(topic)
    wire.send([b"0", b"1", b"2"])
    with native.subscribe(topic, "s", start="earliest") as other:
        other.nack(other.receive_many(3)[0], delay_ms=0)
        wire.subscribe(topic)
        assert [(each.entry, each.index) for each in wire.receive(1)] == [(0, -1)]
        wire.leave()


@pytest.mark.parametrize("meanwhile", ["nothing", "takeover", "seek"])
@pytest.mark.parametrize("comes_again", [False, True])
def test_a_late_ack_of_a_batchs_first_message_covers_no_other(
    pulsar_server, url, native, topic, comes_again, meanwhile
):
    with Wire(url) as wire:
        get_the_first_of_three_alone(wire, native, topic)
        if meanwhile == "takeover":
            unload(pulsar_server, topic)
        elif meanwhile == "seek":
            pulsar_server.post(f"/v1/topics/{topic}/subscriptions/s/seek", {"offset": 0})
        wire.subscribe(topic, permits=100 * comes_again)
        wire.receive(3 * comes_again)
        wire.ack(0)
        assert wire.stats().backlog == 2


def test_a_late_ack_of_a_whole_batch_covers_it(pulsar_server, url, topic):
    with Wire(url) as wire:
        wire.produce(topic)
        wire.send([b"0", b"1", b"2"])
        wire.subscribe(topic)
        wire.receive(3)
        unload(pulsar_server, topic)
        wire.subscribe(topic, permits=0)
        wire.ack(0)
        assert wire.stats().backlog == 0


def test_a_batch_that_was_split_by_key_stays_so_under_another_type(pulsar_server, url, topic):
    with Wire(url) as wire:
        wire.produce(topic)
        wire.send([{"value": b"v", "key": key} for key in (b"a", b"b", b"c")])
        wire.subscribe(topic, KEY_SHARED, permits=1)
        wire.receive(1)
        wire.leave()
        wire.subscribe(topic, permits=0)
        wire.ack(0)
        assert wire.stats().backlog == 2


@pytest.mark.parametrize("redriven", [0, 1])
def test_the_ack_of_a_batch_does_not_cover_its_redriven_message(
    pulsar_server, url, native, topic, redriven
):
    with Wire(url) as wire:
        wire.produce(topic)
        wire.send([b"0", b"1", b"2"])
        with native.subscribe(topic, "s", start="earliest", max_deliveries=1) as other:
            other.nack(other.receive_many(3)[redriven])
        path = f"/v1/topics/{topic}/subscriptions/s"
        eventually(lambda: pulsar_server.get(path)["backlog"] == 2)
        wire.subscribe(topic)
        assert [each.entry for each in wire.receive(2)] == [0, 0]
        pulsar_server.cli("subscription", "redrive", topic, "s")
        assert [(each.entry, each.index) for each in wire.receive(1)] == [(redriven, -1)]
        wire.ack(0)
        assert wire.stats().backlog == (1 if redriven else 3)
        if not redriven:
            wire.ack(*{each.entry for each in wire.receive(3)})
            assert wire.stats().backlog == 0


def test_a_readers_seek_lasts_until_its_client_knows_its_place_or_goes(pulsar_server, url, topic):
    def attach(entry, permits):
        start = {"ledger": 0 if entry >= 0 else -1, "entry": entry}
        wire.subscribe(topic, EXCLUSIVE, permits, durable=False, start=start)

    def first_from(entry):
        attach(entry, 1)
        return wire.receive(1)[0].entry

    with Wire(url) as wire:
        wire.produce(topic)
        for number in range(4):
            wire.send([b"v"], publish_time=1000 * (number + 1))
        attach(-1, 0)
        wire.ask(Kind.SEEK, consumer_id=1, publish_time=3000)
        for _ in range(2):
            unload(pulsar_server, topic)
            assert first_from(-1) == 2
        unload(pulsar_server, topic)
        assert first_from(3) == 3
        wire.ask(Kind.SEEK, consumer_id=1, publish_time=3000)
        assert first_from(-1) == 2
        wire.leave()
        eventually(lambda: first_from(-1) == 0)


@pytest.mark.parametrize("seeks", [False, True])
def test_a_reader_at_a_message_of_a_split_batch_gets_no_lower_id(url, topic, seeks):
    """Go's client gives a lone message the index 0, and drops all that is below its start."""
    start = {"ledger": 0, "entry": 1, "batch_index": 0}
    with Wire(url, GO) as wire:
        wire.produce(topic)
        wire.send([b"0", b"1", b"2"])
        if seeks:
            wire.subscribe(topic, EXCLUSIVE, 0, durable=False)
            wire.ask(Kind.SEEK, consumer_id=1, id=start)
        wire.subscribe(topic, EXCLUSIVE, durable=False, start=start)
        assert [each.entry for each in wire.receive(2)] == [1, 2]


def test_a_reader_may_start_behind_an_open_transaction(pulsar_server, url, native, topic):
    native.create_topic(topic)
    settings = {"bootstrap.servers": pulsar_server.kafka_address, "transactional.id": topic}
    with confluent_kafka.Producer(settings) as kafka, Wire(url) as wire:
        kafka.init_transactions(30)
        kafka.begin_transaction()
        kafka.produce(topic, b"earlier")
        assert kafka.flush(30) == 0
        wire.produce(topic)
        entry = wire.send([b"start"]).send_receipt.id.entry
        wire.subscribe(topic, EXCLUSIVE, durable=False, start={"ledger": 0, "entry": entry})
        kafka.commit_transaction(30)
        assert values(wire.receive(1)) == [b"start"]


@pytest.mark.parametrize("cumulative", [False, True])
def test_a_non_durable_consumer_gets_again_what_it_has_not_acknowledged(url, topic, cumulative):
    with Wire(url) as wire:
        wire.produce(topic)
        for batch in ([b"0", b"1"], [b"2", b"3"]):
            wire.send(batch)
        wire.send([b"4"], batched=False)
        wire.subscribe(topic, EXCLUSIVE, durable=False, epoch=0)
        wire.receive(5)
        wire.ack(0, cumulative=cumulative)
        wire.ack(2, mask=0b10, cumulative=cumulative)
        wire.tell(Kind.REDELIVER, consumer_id=1, epoch=1)
        wire.stats()
        assert not wire.notices
        again = wire.receive(3)
        assert (values(again), again[0].command.epoch) == ([b"2", b"3", b"4"], 1)


def test_a_name_goes_on_from_its_last_id_while_deduplication_is_off(pulsar_server, url, topic):
    """Or its messages would pass for repeats once that is on again."""
    pulsar_server.cli("topic", "create", topic, "--config", "deduplication=true")
    with Wire(url) as wire:
        wire.produce(topic, name=b"n")
        wire.send([b"v"], sequence_id=7)
        pulsar_server.cli("topic", "alter", topic, "--config", "deduplication=false")
        assert wire.produce(topic, name=b"n").last_sequence_id == 7


def test_nothing_overtakes_a_message_that_was_damaged_on_its_way(url, native, topic):
    """Java's client finds its own copy sound, and sends all again."""
    native.create_topic(topic, config={"deduplication": "true"})
    first, second = (send_frame(1, n, *entry_of([b"%d" % n], sequence_id=n)) for n in range(2))
    with Wire(url) as wire:
        wire.produce(topic, name=b"n")
        wire.write(first[:-1] + b"x", second)
        assert wire.next_command().send_error.error == Error.CHECKSUM
        assert wire.next_command().type == Kind.CLOSE_PRODUCER
        wire.produce(topic, name=b"n")
        wire.write(first, second)
        assert [wire.next_command().send_receipt.id.entry for _ in range(2)] == [0, 1]
