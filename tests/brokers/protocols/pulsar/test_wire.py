"""What only hand-made frames show: masks, odd orders of commands, and bad input."""

import random

import cramjam
import pulsar
import pytest

from brokers.protocols.pulsar.errors import Error
from brokers.protocols.pulsar.messages import Kind
from tests.brokers.protocols.pulsar.wire import (
    CPP,
    EXCLUSIVE,
    GO,
    JAVA,
    KEY_SHARED,
    Wire,
    entry_of,
    send_frame,
)
from tests.harness.pulsar import from_start, pulsar_client, receive
from tests.harness.waiting import eventually


@pytest.fixture
def wire(url, topic):
    """With a batch of five at entry 0, and one of three at entry 5."""
    with Wire(url) as wire:
        wire.produce(topic)
        wire.send([b"0", b"1", b"2", b"3", b"4"])
        assert wire.send([b"5", b"6", b"7"]).send_receipt.id.entry == 5
        yield wire


def places(messages):
    return [(each.entry, each.index) for each in messages]


def stored(native, topic):
    return [each.value for each in native.read(topic)]


def test_permits_count_messages_and_a_batch_may_overdraw(wire, topic):
    wire.subscribe(topic, permits=2)
    assert len(wire.receive(5)) == 5
    wire.tell(Kind.FLOW, consumer_id=1, permits=3)
    assert (wire.stats().unacknowledged, wire.stats().permits) == (5, 0)
    wire.tell(Kind.FLOW, consumer_id=1, permits=1)
    assert places(wire.receive(3)) == [(5, 0), (5, 1), (5, 2)]


def test_a_split_batch_does_not_overdraw(wire, topic):
    """Go's client has room for one frame a permit, and then stops reading its connection."""
    wire.subscribe(topic, KEY_SHARED, permits=2)
    assert places(wire.receive(2)) == [(0, -1), (1, -1)]
    assert wire.stats().unacknowledged == 2
    wire.tell(Kind.FLOW, consumer_id=1, permits=6)
    assert places(wire.receive(6)) == [(offset, -1) for offset in range(2, 8)]


def test_a_pattern_can_be_looked_up_and_not_written_to(url):
    with Wire(url) as wire:
        assert wire.ask(Kind.LOOKUP, topic=b"persistent://public/default/in-.*").url == url
        assert wire.produce("persistent://public/default/in-.*").error == Error.INVALID_TOPIC_NAME


def test_the_rest_of_a_batch_comes_again_under_its_ids(wire, topic):
    wire.subscribe(topic)
    wire.receive(8)
    wire.ack(0, mask=0b01010)
    wire.tell(Kind.REDELIVER, consumer_id=1, ids=[{"ledger": 0, "entry": 0}])
    again = wire.receive(2)
    assert (places(again), again[0].command.redelivery_count) == ([(0, 1), (0, 3)], 1)
    wire.ack(0)
    assert wire.stats().backlog == 3


def test_a_client_that_would_never_acknowledge_a_masked_batch_gets_lone_messages(
    pulsar_server, url, wire, topic
):
    wire.subscribe(topic, permits=0)
    wire.leave()
    pulsar_server.post(f"/v1/topics/{topic}/subscriptions/s/seek", {"offset": 2})
    with Wire(url, CPP) as other:
        other.subscribe(topic)
        assert places(other.receive(6)) == [(2, -1), (3, -1), (4, -1), (5, 0), (5, 1), (5, 2)]
        other.ack(2, 3, 4, 5)
        assert other.stats().backlog == 0


def test_one_clients_acks_by_index_bring_no_masked_batch_to_another(url, wire, topic):
    with Wire(url, GO) as by_index, Wire(url, CPP) as other:
        by_index.subscribe(topic, permits=1)
        by_index.receive(5)
        by_index.ack(0, mask=0b11000)
        by_index.leave()
        by_index.subscribe(topic, permits=1)
        assert places(by_index.receive(2)) == [(0, 3), (0, 4)]
        by_index.leave()
        other.subscribe(topic, permits=2)
        assert places(other.receive(2)) == [(3, -1), (4, -1)]


@pytest.mark.parametrize(("entry", "mask", "first"), [(0, None, 5), (4, None, 5), (5, 0b110, 6)])
@pytest.mark.parametrize("held", [True, False], ids=["held", "from before"])
def test_a_cumulative_ack_covers_what_it_names_and_no_more(wire, topic, entry, mask, first, held):
    wire.subscribe(topic, EXCLUSIVE, permits=100 * held)
    wire.receive(8 * held)
    wire.ack(entry, mask=mask, cumulative=True)
    wire.leave()
    wire.subscribe(topic, EXCLUSIVE)
    assert wire.receive(1)[0].value == b"%d" % first


@pytest.mark.parametrize("held", [True, False], ids=["held", "from before"])
def test_the_first_message_of_a_split_batch_does_not_acknowledge_the_others(url, topic, held):
    with Wire(url) as wire:
        wire.produce(topic)
        wire.send([{"value": b"v", "key": key} for key in (b"a", b"b", b"c")])
        wire.send([{"value": b"v", "key": b"a"}] * 2)
        wire.subscribe(topic, KEY_SHARED, permits=100 * held)
        if held:
            assert places(wire.receive(5)) == [(0, -1), (1, -1), (2, -1), (3, 0), (3, 1)]
        wire.ack(0, 3)
        wire.leave()
        wire.subscribe(topic, KEY_SHARED)
        assert places(wire.receive(2)) == [(1, -1), (2, -1)]
        assert wire.stats().backlog == 2


def test_a_batch_that_another_protocol_holds_a_part_of_is_split(wire, native, topic):
    with native.subscribe(topic, "s", start="earliest") as other:
        assert len(other.receive_many(2)) == 2
        wire.subscribe(topic)
        assert places(wire.receive(4)) == [(2, -1), (3, -1), (4, -1), (5, 0)]


def test_sticky_ranges_go_by_pulsars_hash_and_may_not_overlap(url, topic):
    def sticky(wire, first, last):
        sharing = {"mode": 1, "ranges": [{"start": first, "end": last}]}
        return wire.subscribe(topic, KEY_SHARED, key_sharing=sharing)

    with Wire(url) as low, Wire(url) as high:
        # Murmur3 gives "hello" 0x248bfa47, and "a" 0x3c2569b2.
        sticky(low, 0x69B2, 0x69B2)
        assert sticky(high, 0, 0xFFFF).error == Error.CONSUMER_ASSIGN
        sticky(high, 0xFA47, 0xFFFF)
        low.produce(topic)
        low.send([{"value": key, "key": key} for key in (b"nobody's", b"hello", b"a")])
        assert (low.receive(1)[0].value, high.receive(1)[0].value) == (b"a", b"hello")


def test_a_rewind_carries_the_new_epoch(wire, topic):
    wire.subscribe(topic, EXCLUSIVE, epoch=0)
    wire.receive(8)
    wire.tell(Kind.REDELIVER, consumer_id=1, epoch=3)
    assert {(each.command.epoch, each.command.redelivery_count) for each in wire.receive(8)} == {
        (3, 0)
    }


def test_a_seek_closes_the_consumer_first_and_may_name_an_index(wire, topic):
    wire.subscribe(topic, EXCLUSIVE, permits=0)
    wire.ask(Kind.SEEK, consumer_id=1, id={"ledger": 0, "entry": 0, "ack_set": [0b11000]})
    assert [each.type for each in wire.notices] == [Kind.CLOSE_CONSUMER]
    wire.subscribe(topic, EXCLUSIVE)
    assert places(wire.receive(2)) == [(0, 3), (0, 4)]
    answer = wire.ask(Kind.LAST_MESSAGE_ID, consumer_id=1)
    assert (answer.last.entry, answer.last.batch_index, answer.mark_delete_position.entry) == (
        5,
        2,
        2,
    )


def test_an_empty_topic_has_no_last_id(url, topic):
    with Wire(url) as wire:
        wire.subscribe(topic, EXCLUSIVE, durable=False)
        assert wire.ask(Kind.LAST_MESSAGE_ID, consumer_id=1).last.entry == -1


def test_a_plain_topic_that_grows_is_not_read_in_part(pulsar_server, wire, topic):
    wire.subscribe(topic, permits=0)
    pulsar_server.cli("topic", "alter", topic, "--partitions", 2)
    wire.tell(Kind.FLOW, consumer_id=1, permits=1)
    assert wire.next_command().type == Kind.CLOSE_CONSUMER
    assert "2 partitions now" in wire.subscribe(topic).text


def test_a_lookup_can_leave_a_topic_uncreated(pulsar_server, url, topic):
    with Wire(url) as wire:
        answer = wire.ask(Kind.PARTITIONS, topic=topic.encode(), creates_topic=False)
        assert answer.error == Error.TOPIC_NOT_FOUND
        assert wire.produce(f"{topic}-partition-0").error == Error.TOPIC_NOT_FOUND
        assert wire.produce("a b").error == Error.INVALID_TOPIC_NAME
        assert wire.ask(Kind.NEW_TRANSACTION).error == Error.NOT_ALLOWED
    assert topic not in pulsar_server.text("/v1/topics")


def chunk(number, count, payload, sequence_id=9):
    fields = {"chunks": count, "chunk_id": number, "sequence_id": sequence_id}
    fields["uuid"] = b"%d" % sequence_id
    return send_frame(1, sequence_id, *entry_of([payload], False, **fields))


def test_no_chunk_has_a_receipt_until_all_are_stored(wire, native, topic):
    wire.write(chunk(0, 2, b"ab"))
    assert wire.ask(Kind.LOOKUP, topic=topic.encode()).url and not wire.notices
    wire.write(chunk(1, 2, b"cd"))
    assert [wire.next_command().send_receipt.id.entry for _ in range(2)] == [8, 8]
    assert stored(native, topic)[8:] == [b"abcd"]


def test_the_messages_of_javas_threads_may_come_between_one_anothers_chunks(url, native, topic):
    native.create_topic(topic, config={"deduplication": "true"})
    plain = send_frame(1, 3, *entry_of([b"c"], False, sequence_id=3))
    frames = [chunk(0, 2, b"a", 1), chunk(0, 3, b"b", 2), plain, chunk(1, 3, b"b", 2)]
    frames += [chunk(1, 2, b"a", 1), chunk(2, 3, b"b", 2)]
    with Wire(url) as wire:
        wire.produce(topic, name=b"n")
        wire.write(*frames)
        receipts = [wire.next_command().send_receipt for _ in frames]
    assert [each.sequence_id for each in receipts] == [1, 2, 3, 2, 1, 2]
    assert [each.id.entry for each in receipts] == [0, 1, 2, 1, 0, 1]
    assert stored(native, topic) == [b"aa", b"bbb", b"c"]


def test_another_client_that_begins_a_message_has_given_up_the_last(url, native, topic):
    with Wire(url, GO) as wire:
        wire.produce(topic)
        wire.write(chunk(0, 2, b"a"))
        assert wire.send([b"next"], sequence_id=10).send_receipt.sequence_id == 10
    assert stored(native, topic) == [b"next"]


def test_chunks_without_their_start_or_past_the_limit_are_refused(wire, native, topic):
    wire.write(chunk(1, 2, b"cd"))
    assert "chunk is missing" in wire.next_command().send_error.text
    wire.write(*(chunk(number, 5, bytes(4 << 20)) for number in range(5)))
    assert all("in all of its chunks" in wire.next_command().send_error.text for _ in range(5))
    assert len(stored(native, topic)) == 8


@pytest.mark.parametrize(
    ("client", "error", "kept"),
    [
        (JAVA, Error.NOT_ALLOWED, [b"next"]),
        (CPP, Error.CHECKSUM, [b"next"]),
        (GO, Error.UNKNOWN, []),
    ],
)
def test_a_client_that_sends_all_again_has_nothing_stored_behind_a_refusal(
    url, native, topic, client, error, kept
):
    with Wire(url, client) as wire:
        wire.produce(topic)
        metadata, payload = entry_of([b"a", b"b"])
        wire.write(send_frame(1, 0, metadata, payload[:-1]), send_frame(1, 2, *entry_of([b"next"])))
        assert wire.next_command().send_error.error == error
        wire.ask(Kind.CLOSE_PRODUCER, producer_id=1)
    assert stored(native, topic) == kept


@pytest.mark.parametrize(("client", "named"), [(JAVA, 12), (CPP, 10)])
def test_a_refusal_names_a_batch_as_its_client_does(url, native, topic, client, named):
    native.create_topic(topic, config={"max.message.bytes": "500"})
    with Wire(url, client) as wire:
        wire.produce(topic)
        assert wire.send([bytes(200)] * 3, sequence_id=10).send_error.sequence_id == named


def test_a_refused_message_never_passes_for_a_repeat(url, native, topic):
    native.create_topic(topic, config={"deduplication": "true", "max.message.bytes": "500"})
    with Wire(url) as wire:
        wire.produce(topic, name=b"n")
        assert wire.send([b"v"], sequence_id=2).send_receipt.id.entry == 0
        assert wire.send([b"v"], sequence_id=2).send_receipt.id.entry == -1
        assert wire.send([bytes(600)], sequence_id=1).type == Kind.SEND_ERROR


def test_a_full_backlog_blocks_the_producer(url, native, topic):
    native.create_topic(topic, config={"queue.backlog.records": "1"})
    with Wire(url) as wire:
        wire.subscribe(topic, permits=0)
        native.produce(topic, b"v")
        assert wire.produce(topic).error == Error.PRODUCER_BLOCKED


def test_a_batch_that_inflates_past_a_frame_leaves_compressed(url, topic):
    metadata, payload = entry_of(
        [bytes(3 << 20)] * 2, compression=3, uncompressed_size=(6 << 20) + 18
    )
    with Wire(url) as wire:
        wire.produce(topic)
        wire.write(send_frame(1, 0, metadata, bytes(cramjam.zstd.compress(payload))))
        assert wire.next_command().type == Kind.SEND_RECEIPT
    with pulsar_client(url) as client:
        assert [len(each.data()) for each in receive(from_start(client, topic), 2)] == [3 << 20] * 2


def test_a_batch_that_compresses_worse_than_it_came_leaves_as_lone_messages(url, topic):
    """Its two halves are alike, which only a compressor with a long window sees."""
    half = random.Random(1).randbytes(3 << 20)
    metadata, payload = entry_of([half] * 2, compression=3, uncompressed_size=(6 << 20) + 18)
    with Wire(url) as wire:
        wire.produce(topic)
        wire.write(send_frame(1, 0, metadata, bytes(cramjam.zstd.compress(payload, level=17))))
        assert wire.next_command().type == Kind.SEND_RECEIPT
    with pulsar_client(url) as client:
        reader = client.create_reader(topic, pulsar.MessageId.earliest)
        for consumer in (from_start(client, topic), reader):
            assert [each.data() == half for each in receive(consumer, 2)] == [True] * 2


def test_a_record_whose_key_fits_no_frame_is_named_and_holds_up_no_shared_consumer(
    pulsar_server, url, native, topic
):
    native.create_topic(topic, config={"max.message.bytes": str(16 << 20)})
    native.produce(topic, bytes(3 << 20), key=b"k" * (4000 << 10))
    native.produce(topic, b"", key=b"k" * (6 << 20))
    native.produce(topic, b"next")
    with pulsar_client(url) as client:
        large, last = receive(from_start(client, topic), 2)
        assert (len(large.data()), len(large.partition_key())) == (3 << 20, 4000 << 10)
        assert last.data() == b"next"
    cause = "offset 1 cannot be delivered: its key and headers have"
    assert cause in pulsar_server.cli("subscription", "describe", topic, "s").stdout
    with Wire(url) as wire:
        wire.subscribe(topic, EXCLUSIVE, durable=False, start={"ledger": 0, "entry": 1})
        eventually(lambda: pulsar_server.log.count(cause) == 2)
        assert wire.stats().backlog == 2


@pytest.mark.parametrize("frame", [b"", b"\xff" * 9, b"\0\0\0\2\x08\x63", b"\0\0\0\1\xff"])
def test_a_malformed_frame_ends_only_its_own_connection(url, wire, frame):
    with Wire(url) as other:
        other.write(frame)
        assert other.next_frame() is None
    assert wire.send([b"still here"]).type == Kind.SEND_RECEIPT


def test_a_schema_that_is_registered_after_subscribing_is_named(pulsar_server, url, native, topic):
    schema = '{"type": "record", "name": "R", "fields": []}'
    with Wire(url) as wire:
        wire.subscribe(topic, schema={"name": "", "schema_data": b"", "type": 21})
        registered = pulsar_server.post(
            f"/registry/subjects/{topic}-value/versions", {"schema": schema}
        )
        prefix = b"\0" + registered["id"].to_bytes(4)
        native.produce_many(topic, [b"\0\xff\xff\xff\xffraw", prefix + b"avro"])
        raw, avro = wire.receive(2)
        version = wire.ask(Kind.GET_SCHEMA, topic=topic.encode()).schema_version
    assert (raw.value[5:], raw.common.schema_version) == (b"raw", b"")
    assert (avro.value, avro.common.schema_version) == (b"avro", version) and version


def test_a_subscription_with_settings_of_its_own_keeps_its_type(wire, native, topic):
    native.subscribe(topic, "s", max_deliveries=3).close()
    assert "settings of its own" in wire.subscribe(topic, EXCLUSIVE).text
