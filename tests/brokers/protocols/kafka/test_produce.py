import struct
from random import Random

import cramjam
import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from kafka.protocol.producer import ProduceRequest, ProduceResponse

from brokers.core.publish_session import Write
from brokers.log.appender import SHARING_BYTES_MAX
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.decoding import Malformed
from brokers.protocols.kafka.produce_request import decode_produce
from brokers.protocols.kafka.produce_response import encode_response
from metadata.cluster.identity import ClusterFormat
from tests.brokers.protocols.kafka.steering import Gate, create, evict, partition_of
from tests.brokers.protocols.kafka.wire import (
    batch_of,
    connect,
    frame_of,
    produce_request,
    produced,
    values,
)
from tests.harness.waiting import soon
from tests.tierlog.records.samples import resealed, their_records
from tierlog.records.batch import HEADER_BYTES, marker_batch
from tierlog.records.compression import INFLATED_BYTES_MAX
from tierlog.records.errors import DamagedBatch

GOOD = batch_of(b"a", b"b")


async def test_a_bad_batch_gets_its_error_and_no_offset(wire):
    lying = resealed(
        GOOD[:23] + struct.pack(">i", 2) + GOOD[27:57] + struct.pack(">i", 3) + GOOD[61:]
    )
    zeros = cramjam.zstd.compress(bytes(INFLATED_BYTES_MAX + 1))
    bomb = resealed(batch_of(b"", codec="zstd")[:HEADER_BYTES] + bytes(zeros))
    cases = [
        ("t", GOOD[:-2] + b"x\0", Code.CORRUPT_MESSAGE, "checksum"),
        ("t", GOOD[:-1], Code.CORRUPT_MESSAGE, "claims"),
        ("t", None, Code.CORRUPT_MESSAGE, "shorter"),
        ("t", lying, Code.INVALID_RECORD, "as many records"),
        ("t", GOOD + GOOD, Code.INVALID_RECORD, "exactly one"),
        ("t", marker_batch(1, 0, True, 1), Code.INVALID_RECORD, "control"),
        ("t", batch_of(b"", timestamp=2**60), Code.INVALID_TIMESTAMP, "9999"),
        ("t", batch_of(bytes(1 << 20)), Code.MESSAGE_TOO_LARGE, "max.message.bytes"),
        ("t", bomb, Code.MESSAGE_TOO_LARGE, "inflates"),
        ("../t", GOOD, Code.INVALID_TOPIC_EXCEPTION, "illegal topic name"),
        ("missing", GOOD, Code.UNKNOWN_TOPIC_OR_PARTITION, "missing"),
    ]
    for topic, batch, code, cause in cases:
        result = await wire.produce(topic, batch)
        assert (result.error_code, result.base_offset) == (code, -1)
        assert cause in result.error_message
    assert (await wire.produce("t", GOOD, 2)).error_code == Code.UNKNOWN_TOPIC_OR_PARTITION
    assert (await wire.produce("t", GOOD, acks=2)).error_code == Code.INVALID_REQUIRED_ACKS
    assert (await wire.produce("t", GOOD)).base_offset == 0


async def test_every_version_stores_the_good_batch_beside_a_bad_one(wire):
    for version in range(9):
        request = ProduceRequest(
            acks=1, timeout_ms=60_000, topic_data=[("t", [(0, GOOD[:-1]), (1, GOOD)])]
        )
        [topic] = (await wire.call(request, version)).responses
        results = [(r.index, r.error_code, r.base_offset) for r in topic.partition_responses]
        assert results == [(0, Code.CORRUPT_MESSAGE, -1), (1, Code.NONE, 2 * version)]


async def test_batches_keep_their_order_when_some_are_checked_in_a_thread(wire):
    random = Random(1)
    written = [bytes([index]) * random.choice([1, 400_000]) for index in range(30)]
    batches = [batch_of(value, codec="zstd") for value in written]
    await wire.produce("t", batches[0])
    sent = [wire.send(produce_request("t", batch)) for batch in batches[1:]]
    assert [produced(await wire.receive(each)).base_offset for each in sent] == [*range(1, 30)]
    assert values(await wire.fetch("t", 0)) == written


def send_together(wire, batches):
    """In one write, so that one turn of the broker's loop reads them all."""
    frames = [frame_of(produce_request("t", batch), 8, 0) for batch in batches]
    wire.writer.write(b"".join(len(frame).to_bytes(4) + frame for frame in frames))
    return [(ProduceResponse, 8, 0)] * len(batches)


async def offsets_of(wire, batches):
    return [produced(await wire.receive(each)).base_offset for each in send_together(wire, batches)]


async def test_small_plain_batches_that_come_together_share_an_entry(node, wire, monkeypatch):
    monkeypatch.setattr("brokers.core.publish_session.INLINE_SECONDS_MAX", 60)
    await wire.produce("t", GOOD)
    large, packed = batch_of(bytes(SHARING_BYTES_MAX)), batch_of(bytes(999), codec="zstd")
    batches = [GOOD, batch_of(b"late", timestamp=9), GOOD, packed, GOOD, large, GOOD, GOOD]
    assert await offsets_of(wire, batches) == [2, 4, 5, 7, 8, 10, 11, 13]
    partition = await partition_of(node, "t")
    entries = (await partition.read(2, 1 << 20)).entries
    assert [entry.first_offset for entry in entries] == [2, 7, 8, 10, 11]
    assert await partition.find_time(9) == (4, 9)
    hot = values(await wire.fetch("t", 0))
    assert hot[2:7] == [b"a", b"b", b"late", b"a", b"b"]
    for offset, batch_start in ((3, 2), (4, 4), (6, 5)):
        assert values(await wire.fetch("t", offset)) == hot[batch_start:]
    await evict(node, "t")
    assert values(await wire.fetch("t", 0)) == hot


async def test_a_consumer_that_begins_within_a_shared_entry_gets_nothing_earlier(node, wire):
    await wire.produce("t", GOOD)
    assert await offsets_of(wire, [GOOD] * 4) == [2, 4, 6, 8]
    place = TopicPartition("t", 0)
    async with AIOKafkaConsumer(bootstrap_servers=node.kafka_address) as consumer:
        consumer.assign([place])
        consumer.seek(place, 7)
        assert [(await consumer.getone()).offset for _ in range(3)] == [7, 8, 9]
    (await partition_of(node, "t")).close("the next owner reads from the bookie")
    assert len(values(await wire.fetch("t", 6))) == 4


async def test_no_entry_is_shared_while_an_old_release_may_serve_it(node, wire, monkeypatch):
    monkeypatch.setattr(ClusterFormat, "current", 1)
    await wire.produce("t", GOOD)
    await offsets_of(wire, [GOOD] * 3)
    assert len((await (await partition_of(node, "t")).read(2, 1 << 20)).entries) == 3


async def test_each_batch_of_a_shared_entry_is_known_to_its_retry(node, wire):
    await wire.produce("t", GOOD)
    batches = [batch_of(b"once", producer=(7, 0, sequence)) for sequence in range(3)]
    assert await offsets_of(wire, [*batches, batches[1]]) == [2, 3, 4, 3]
    (await partition_of(node, "t")).close("the next owner replays the entry")
    assert await offsets_of(wire, batches) == [2, 3, 4]
    await evict(node, "t")
    (await partition_of(node, "t")).close("the next owner has only the snapshot")
    assert await offsets_of(wire, batches) == [2, 3, 4]
    assert (await wire.offset_at("t", -1)).offset == 5


async def test_a_slow_takeover_holds_up_only_its_own_partition(node, wire, monkeypatch):
    other = await partition_of(node, "t", 1)
    gate = Gate(monkeypatch, node.broker.owners, "take", lambda topic, number: number == 0)
    sent = [wire.send(produce_request("t", GOOD, number)) for number in (0, 1, 0)]
    await soon(lambda: other.offsets.end == 2)
    gate.open()
    assert [produced(await wire.receive(each)).base_offset for each in sent] == [0, 0, 2]


async def test_a_wait_for_a_segment_holds_up_only_the_replies_behind_it(node, wire, monkeypatch):
    await wire.produce("t", GOOD, 1)
    stalled, other = await partition_of(node, "t", 0), await partition_of(node, "t", 1)
    gate = Gate(monkeypatch, stalled.owned_record, "update")
    sent = [wire.send(produce_request("t", GOOD, number)) for number in (1, 0, 1)]
    assert produced(await wire.receive(sent[0])).base_offset == 2
    await soon(lambda: gate.held and other.offsets.end == 6)
    async with connect(node.kafka_address) as second:
        assert (await second.produce("t", GOOD, 1)).base_offset == 6
    gate.open()
    assert [produced(await wire.receive(each)).base_offset for each in sent[1:]] == [0, 4]


async def test_a_batch_that_times_out_before_its_append_is_never_stored(node, wire, monkeypatch):
    gate = Gate(monkeypatch, node.broker.owners, "take")
    result = await wire.produce("t", GOOD, timeout_ms=1)
    assert result.error_code in (Code.REQUEST_TIMED_OUT, Code.NOT_LEADER_OR_FOLLOWER)
    assert result.base_offset == -1
    gate.open()
    assert (await wire.produce("t", GOOD)).base_offset == 0


async def test_a_write_whose_outcome_is_unknown_times_out(node, wire, monkeypatch):
    await wire.produce("t", GOOD)
    partition = await partition_of(node, "t")
    write = partition.write

    def write_and_lose_the_partition(*arguments):
        write(*arguments)
        partition.close("it has a later owner")

    monkeypatch.setattr(partition, "write", write_and_lose_the_partition)
    result = await wire.produce("t", GOOD)
    assert (result.error_code, result.base_offset) == (Code.REQUEST_TIMED_OUT, -1)


async def test_a_retry_after_a_lost_acknowledgement_is_stored_once(node, wire):
    batch = batch_of(b"once", producer=(7, 0, 0))
    await wire.produce("t", GOOD)
    partition = await partition_of(node, "t")
    async with connect(node.kafka_address) as lost:
        lost.send(produce_request("t", batch))
        await soon(lambda: partition.offsets.end == 3)

    partition.close("the next request takes it over")
    assert (await wire.produce("t", batch)).base_offset == 2
    await evict(node, "t")
    (await partition_of(node, "t")).close("and again")
    assert (await wire.produce("t", batch)).base_offset == 2
    assert values(await wire.fetch("t", 0)) == [b"a", b"b", b"once"]
    assert (await wire.offset_at("t", -1)).offset == 3


async def test_sequence_and_epoch_errors_have_their_codes(wire):
    async def outcome(*producer):
        result = await wire.produce("t", batch_of(b"v", producer=producer))
        return result.error_code, result.base_offset

    assert await outcome(7, 1, 0) == (Code.NONE, 0)
    assert await outcome(7, 1, 5) == (Code.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert await outcome(7, 0, 1) == (Code.INVALID_PRODUCER_EPOCH, -1)


async def test_log_append_time_replaces_the_producers_in_both_tiers(node, wire):
    await create(node, "stamped", config={"message.timestamp.type": "LogAppendTime"})
    time_ms = (await wire.produce("stamped", GOOD)).log_append_time_ms
    assert time_ms > 1
    hot = their_records((await wire.fetch("stamped", 0)).records)
    await evict(node, "stamped")
    assert their_records((await wire.fetch("stamped", 0)).records) == hot
    assert [record.timestamp for record in hot] == [time_ms, time_ms]


def as_sent(name, version):
    size = len(name.encode())
    return (size.to_bytes(2) if version < 9 else bytes([size + 1])) + name.encode()


@pytest.mark.parametrize("version", range(13))
def test_a_request_that_the_library_writes_is_read_whole_or_not_at_all(version):
    topics = [("é", [(3, GOOD), (0, None)]), ("empty", []), ("t", [(1, b"x")])]
    request = ProduceRequest(transactional_id="id", acks=-1, timeout_ms=7, topic_data=topics)
    frame = memoryview(frame_of(request, version))
    ours = decode_produce(frame, version)
    assert (ours.acks, ours.timeout_ms) == (-1, 7)
    assert [(label, len(writes)) for label, writes in ours.topics] == [
        (as_sent("é", version), 2),
        (as_sent("empty", version), 0),
        (as_sent("t", version), 1),
    ]
    found = [(write.topic, write.number, write.data) for write in ours.writes]
    assert found == [("é", 3, GOOD), ("é", 0, b""), ("t", 1, b"x")]
    for size in range(len(frame)):
        with pytest.raises(Malformed):
            decode_produce(frame[:size], version)


@pytest.mark.parametrize("version", range(14))
def test_the_response_has_the_bytes_that_the_library_writes(version):
    topic = ProduceResponse.TopicProduceResponse
    theirs = [
        topic.PartitionProduceResponse(
            index=3, error_code=0, base_offset=2**40, log_append_time_ms=7, log_start_offset=5
        ),
        topic.PartitionProduceResponse(index=4, error_code=2, base_offset=-1, error_message="é"),
    ]
    response = ProduceResponse(
        responses=[topic(name="t", partition_responses=theirs)], throttle_time_ms=9
    )
    ours = [Write("t", 3, b"", 2**40, 7, 5), Write("t", 4, b"", error=DamagedBatch("é"))]
    label = as_sent("t", version) if version < 13 else bytes(16)
    assert encode_response(version, [(label, ours)], 9) == response.encode(version=version)
