"""A bare Kafka client, for requests that no real client would send, or send just so."""

import asyncio
import contextlib
import struct

from kafka.protocol import admin, consumer, metadata, producer, sasl

from brokers.protocols.kafka.apis import APIS
from brokers.protocols.kafka.declaring import DECLARED
from brokers.protocols.kafka.topic_ids import LAST_BY_NAME
from tests.tierlog.records.samples import their_batch, their_records
from tierlog.records.plain import Record
from tierlog.runtime.network import split_address

RESPONSES = {
    kind.API_KEY: kind
    for module in (admin, consumer, metadata, producer, sasl)
    for name, kind in vars(module).items()
    if name.endswith("Response") and hasattr(kind, "API_KEY")
}
DECLARED_RESPONSES = {
    kind.API_KEY: kind for name, kind in DECLARED.items() if name.endswith("Response")
}


class Wire:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self._sent = 0

    def send_frame(self, frame):
        self.writer.write(len(frame).to_bytes(4) + frame)

    def send(self, request, version=None):
        """Returns what `receive` needs."""
        self._sent += 1
        if version is None:
            version = usual_version(request)
        self.send_frame(frame_of(request, version, self._sent))
        return response_kind(request.API_KEY, version), version, self._sent

    async def receive_frame(self):
        """None once the broker has hung up."""
        try:
            return await self.reader.readexactly(int.from_bytes(await self.reader.readexactly(4)))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    async def receive(self, sent):
        kind, version, correlation_id = sent
        frame = await self.receive_frame()
        response = decode_response(kind, frame, version)
        assert int.from_bytes(frame[:4]) == correlation_id
        return response

    async def call(self, request, version=None):
        return await self.receive(self.send(request, version))

    async def produce(self, topic, batch, partition=0, **fields):
        return produced(await self.call(produce_request(topic, batch, partition, **fields)))

    async def fetch(self, topic, offset, **fields):
        [share] = shares(await self.call(fetch_request({(topic, 0): offset}, **fields)))
        return share

    async def offset_at(self, topic, timestamp, partition=0):
        kind = consumer.ListOffsetsRequest
        asked = kind.ListOffsetsTopic.ListOffsetsPartition(
            partition_index=partition, timestamp=timestamp
        )
        request = kind(topics=[kind.ListOffsetsTopic(name=topic, partitions=[asked])])
        return (await self.call(request)).topics[0].partitions[0]


@contextlib.asynccontextmanager
async def connect(address):
    reader, writer = await asyncio.open_connection(*split_address(address))
    try:
        yield Wire(reader, writer)
    finally:
        writer.transport.abort()


def response_kind(api_key, version):
    """The library's class wherever it has that version."""
    kind = RESPONSES.get(api_key)
    return kind if kind and version <= kind.max_version else DECLARED_RESPONSES.get(api_key, kind)


def decode_response(kind, frame, version):
    if kind not in DECLARED.values():
        return kind.decode(frame, version=version, header=True)
    has_tags = kind.flexible_version_q(version) and kind.name != "ApiVersionsResponse"
    return kind.decode(frame[4 + has_tags :], version)


def usual_version(request):
    """The newest that has the fields which `request` sets, and names its topics."""
    last = min(APIS[request.API_KEY].last_version, request.max_version)
    if request.name == "OffsetFetchRequest" and not request.groups:
        return 7
    if request.name == "MetadataRequest":
        return 9
    if request.name == "AddPartitionsToTxnRequest" and not request.transactions:
        return 3
    if request.name == "EndTxnRequest":
        return 4  # The last that leaves the producer its epoch.
    if request.name == "DeleteTopicsRequest" and request.topic_names:
        return 5
    return min(last, LAST_BY_NAME.get(request.API_KEY, last))


def frame_of(request, version, correlation_id=1):
    if type(request) in DECLARED.values():
        header = struct.pack(">hhih4s", request.API_KEY, version, correlation_id, 4, b"test")
        return header + bytes(request.flexible_version_q(version)) + request.encode(version)
    request.API_VERSION = version
    request.with_header(correlation_id)
    return bytes(request.encode(header=True))


def batch_of(*values, timestamp=1, **options):
    return their_batch([Record(None, value, (), timestamp) for value in values], **options)


def produce_request(topic, batch, partition=0, acks=-1, timeout_ms=60_000):
    topics = [(topic, [(partition, batch)])]
    return producer.ProduceRequest(acks=acks, timeout_ms=timeout_ms, topic_data=topics)


def produced(response):
    return response.responses[0].partition_responses[0]


def fetch_request(offsets, partition_max_bytes=1 << 20, **fields):
    """`offsets` is keyed by (topic, partition)."""
    kind = consumer.FetchRequest.FetchTopic
    topics = [
        kind(
            topic=topic,
            partitions=[
                kind.FetchPartition(
                    partition=number, fetch_offset=offset, partition_max_bytes=partition_max_bytes
                )
            ],
        )
        for (topic, number), offset in offsets.items()
    ]
    return consumer.FetchRequest(topics=topics, **{"max_wait_ms": 30_000, "min_bytes": 1, **fields})


def shares(response):
    return [share for topic in response.responses for share in topic.partitions]


def values(share):
    return [record.value for record in their_records(share.records)]
