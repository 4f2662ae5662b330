"""Topics by id, and the flexible versions of the requests whose codecs are written by hand."""

from uuid import uuid4

import pytest
from kafka.protocol.admin import CreateTopicsRequest, DeleteTopicsRequest
from kafka.protocol.consumer import FetchRequest
from kafka.protocol.metadata import MetadataRequest
from kafka.protocol.producer import ProduceRequest

from brokers.protocols.kafka.apis import APIS
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.decoding import Malformed
from brokers.protocols.kafka.produce_request import decode_produce
from brokers.protocols.kafka.topic_ids import kafka_id
from metadata.topics.topic import UnknownTopic
from tests.brokers.protocols.kafka.steering import Gate, create
from tests.brokers.protocols.kafka.wire import batch_of, frame_of, produced, shares, values
from tests.harness.waiting import soon
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.validate import validate

Topic, Produced = FetchRequest.FetchTopic, ProduceRequest.TopicProduceData


def id_of(node, name="t"):
    return kafka_id(node.broker.topics.get(DEFAULT_NAMESPACE, name))


def writing(topic_id, *batches, name="t"):
    data = Produced(name=name, topic_id=topic_id, partition_data=list(enumerate(batches)))
    return ProduceRequest(acks=-1, timeout_ms=60_000, transactional_id="x", topic_data=[data])


def reading(*topic_ids, offset=0):
    asked = Topic.FetchPartition(partition=0, fetch_offset=offset, partition_max_bytes=1 << 20)
    topics = [Topic(topic="t", topic_id=each, partitions=[asked]) for each in topic_ids]
    return FetchRequest(topics=topics, max_wait_ms=30_000, min_bytes=1)


async def test_every_version_writes_and_reads_batches_of_any_size(node, wire):
    topic_id, sent = id_of(node), []
    for version in range(APIS[ProduceRequest.API_KEY].last_version + 1):
        sent.append(b"v" * [1, 60, 3000, 20_000][version % 4])
        response = await wire.call(writing(topic_id, batch_of(sent[-1]), b"bad"), version)
        [topic] = response.responses
        assert (topic.name, topic.topic_id) == (("t", None) if version < 13 else ("", topic_id))
        good, bad = topic.partition_responses
        assert (good.error_code, good.base_offset, good.error_message) == (0, version, None)
        assert (bad.index, bool(bad.error_code), bool(bad.error_message)) == (1, True, version >= 8)
    for version in range(4, APIS[FetchRequest.API_KEY].last_version + 1):
        [topic] = (await wire.call(reading(topic_id), version)).responses
        assert (topic.topic, topic.topic_id) == (("t", None) if version < 13 else ("", topic_id))
        assert values(topic.partitions[0]) == sent


def test_a_flexible_produce_may_have_tags_and_is_refused_wherever_it_is_cut():
    frame = frame_of(writing(uuid4(), b"x" * 200), 13)
    assert frame.endswith(b"x" + bytes(3))
    tagged = frame[:-3] + b"\x01\x07\x02ab" * 3
    assert decode_produce(memoryview(tagged), 13).writes[0].data == b"x" * 200
    for size in range(8, len(tagged)):
        with pytest.raises(Malformed):
            decode_produce(memoryview(tagged[:size]), 13)


async def test_an_id_never_reaches_another_topic_of_that_name_or_another_namespace(node, wire):
    old = id_of(node)
    await node.broker.topics.delete(DEFAULT_NAMESPACE, "t")
    await create(node, "t")
    foreign = kafka_id(await node.broker.topics.create("other/tenant", "t", 1, {}))
    for topic_id in (old, foreign):
        written = produced(await wire.call(writing(topic_id, batch_of(b"v")), 13))
        refused, other = shares(await wire.call(reading(topic_id, id_of(node)), 13))
        by_id = [MetadataRequest.MetadataRequestTopic(topic_id=topic_id, name=None)]
        [described] = (await wire.call(MetadataRequest(topics=by_id), 12)).topics
        [deleted] = (await wire.call(DeleteTopicsRequest(topics=[(None, topic_id)]), 6)).responses
        codes = {each.error_code for each in (written, refused, described, deleted)}
        assert (codes, other.error_code, other.records) == ({Code.UNKNOWN_TOPIC_ID}, 0, b"")
        assert (described.name, described.topic_id, deleted.topic_id) == (None, topic_id, topic_id)


async def test_a_fetch_by_id_gets_nothing_from_a_topic_that_replaced_it_meanwhile(
    node, wire, monkeypatch
):
    gate = Gate(monkeypatch, node.broker.tenants, "admit_read")
    sent = wire.send(reading(id_of(node)), 13)
    await soon(lambda: gate.held)
    await node.broker.topics.delete(DEFAULT_NAMESPACE, "t")
    topic = await create(node, "t")
    await node.broker.logs.append(topic, 0, validate(batch_of(b"v")))
    gate.open()
    [share] = shares(await wire.receive(sent))
    assert (share.error_code, share.records) == (Code.UNKNOWN_TOPIC_ID, b"")


async def test_a_topic_is_created_described_and_deleted_with_its_id(node, wire):
    new = CreateTopicsRequest.CreatableTopic(name="u", num_partitions=1, replication_factor=1)
    [created] = (await wire.call(CreateTopicsRequest(topics=[new]), 7)).topics
    assert created.topic_id == id_of(node, "u")
    by_id = [MetadataRequest.MetadataRequestTopic(topic_id=created.topic_id)]
    [described] = (await wire.call(MetadataRequest(topics=by_id), 13)).topics
    assert (described.name, described.topic_id) == ("u", created.topic_id)
    with pytest.raises(UnknownTopic, match="made anew"):
        await node.broker.topics.delete(DEFAULT_NAMESPACE, "u", str(uuid4()))
    request = DeleteTopicsRequest(topics=[("t", id_of(node)), (None, created.topic_id)])
    both, deleted = (await wire.call(request, 6)).responses
    assert (both.error_code, deleted.error_code, deleted.name) == (Code.INVALID_REQUEST, 0, "u")
    assert [topic.name for topic in node.broker.topics.all(DEFAULT_NAMESPACE)] == ["t"]
