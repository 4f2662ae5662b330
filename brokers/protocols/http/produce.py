"""Routes that write records."""

from collections import defaultdict
from typing import NamedTuple

import msgspec

from brokers.access.needs import Needs
from brokers.core.publication import Publication
from brokers.protocols.http import idempotency
from brokers.protocols.http.route import TOPIC, Call, Routes
from metadata.topics.topic import Topic
from tierlog.api.messages import (
    NewRecord,
    Position,
    Produce,
    Produced,
    Producer,
    ProducerId,
    from_data,
)
from tierlog.api.partitioner import partition_for
from tierlog.errors import Invalid
from tierlog.records.batch import Batch
from tierlog.records.plain import Record, encode_batch

ROUTES = Routes()


class _Shares(NamedTuple):
    request_id: bytes
    numbers: list[int]
    """Each record's partition."""
    batches: dict[int, Batch]


@ROUTES.add("POST", "/v1/producers", Needs.PRODUCE, "Get an id for safe retries")
async def new_producer(call: Call) -> ProducerId:
    return ProducerId(await call.core.publisher.new_producer_id(call.caller, call.namespace))


@ROUTES.add(
    "POST",
    TOPIC + "/records",
    Needs.PRODUCE,
    "Write records",
    Produce,
    headers=idempotency.DESCRIBED,
)
async def produce(call: Call) -> Produced:
    request, topic = await call.body(Produce), await call.topic()
    if request.partition is not None:
        topic.partition(request.partition)
    elif request.producer:
        raise Invalid("`producer` needs `partition`, since sequences count within one")
    publication = idempotency.publication(call, topic)
    request_id, numbers, batches = await _share_out(call, publication, request)
    next_offsets = await publication.append(batches, request_id)
    positions = []
    for number in numbers:
        positions.append(Position(number, next_offsets[number]))
        next_offsets[number] += 1
    return Produced(positions)


async def _share_out(call: Call, publication: Publication, request: Produce) -> _Shares:
    """A repeat must go the way of its first try, also if partitions have been added since."""
    runtime, topic = call.core.runtime, publication.topic

    async def encode(partitions: int) -> _Shares:
        async with call.memory.turn:
            return await runtime.blocking(_encode, call, request, topic, partitions)

    if idempotency.HEADER in call.request.headers and request.partition is None:
        for count in publication.earlier_partition_counts():
            shares = await encode(count)
            if await publication.find_stored(shares.batches, shares.request_id):
                return shares
    return await encode(topic.partitions)


def _request_id(call: Call, request: Produce, topic: Topic, partitions: int) -> bytes:
    """A partition's share depends on how many there are, so each count after the first counts."""
    if idempotency.HEADER not in call.request.headers:
        return b""
    grown = request.partition is None and any(
        g.partitions_before < partitions for g in topic.growth
    )
    return idempotency.request_id(call, msgspec.json.encode(request) + b"%d" % partitions * grown)


def _encode(call: Call, request: Produce, topic: Topic, partitions: int) -> _Shares:
    runtime, request_id = call.core.runtime, _request_id(call, request, topic, partitions)
    keyless = int.from_bytes(request_id or runtime.random.randbytes(4)) % partitions
    now_ms = runtime.clock.now_ms()
    numbers, groups = [], defaultdict(list)
    for new in request.records:
        record, number = _record(new, now_ms), request.partition
        if number is None:
            number = keyless if record.key is None else partition_for(record.key, partitions)
        numbers.append(number)
        groups[number].append(record)
    batches = {number: _batch(group, request.producer) for number, group in groups.items()}
    return _Shares(request_id, numbers, batches)


def _batch(records: list[Record], producer: Producer | None) -> Batch:
    if producer is None:
        return encode_batch(records)
    return encode_batch(
        records, producer_id=producer.id, producer_epoch=0, base_sequence=producer.sequence
    )


def _record(new: NewRecord, now_ms: int) -> Record:
    headers = [(header.key, from_data(header.value)) for header in new.headers]
    timestamp = now_ms if new.timestamp_ms is None else new.timestamp_ms
    return Record(from_data(new.key), from_data(new.value), headers, timestamp)
