"""Routes that write records."""

from collections import defaultdict
from typing import NamedTuple

import msgspec

from brokers.access.needs import Needs
from brokers.log.errors import TooLarge
from brokers.log.receipts import REMEMBERED_SECONDS
from brokers.protocols.http import idempotency
from brokers.protocols.http.route import TOPIC, Call, Route
from metadata.cluster.identity import allocate_producer_ids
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
from tierlog.errors import Invalid, OutcomeUnknown, TierlogError
from tierlog.records.batch import Batch
from tierlog.records.plain import Record, encode_batch
from tierlog.runtime.tasks import outcomes


class _Shares(NamedTuple):
    request_id: bytes
    numbers: list[int]
    """Each record's partition."""
    batches: dict[int, Batch]


async def new_producer(call: Call) -> ProducerId:
    return ProducerId((await allocate_producer_ids(call.broker.store, 1))[0])


async def produce(call: Call) -> Produced:
    request, topic = await call.body(Produce), await call.topic()
    if request.partition is not None:
        topic.partition(request.partition)
    elif request.producer:
        raise Invalid("`producer` needs `partition`, since sequences count within one")
    request_id, numbers, batches = await _share_out(call, topic, request)

    async def admit() -> None:
        """All that can refuse a record comes first, so that a refusal stores nothing."""
        for batch in batches.values():
            await check_batch(call, topic, batch)
        await call.admit_write()

    next_offsets = await idempotency.first_tries(call, topic, batches, request_id, admit)
    next_offsets = next_offsets or await _append(call, topic, batches, request_id)
    positions = []
    for number in numbers:
        positions.append(Position(number, next_offsets[number]))
        next_offsets[number] += 1
    return Produced(positions)


async def _share_out(call: Call, topic: Topic, request: Produce) -> _Shares:
    """A repeat must go the way of its first try, also if partitions have been added since."""
    runtime = call.broker.runtime

    async def encode(partitions: int) -> _Shares:
        async with call.memory.turn:
            return await runtime.blocking(_encode, call, request, topic, partitions)

    if idempotency.HEADER in call.request.headers and request.partition is None:
        since_ms = runtime.clock.now_ms() - 2 * REMEMBERED_SECONDS * 1000
        for count in [each.partitions_before for each in topic.growth if each.at_ms > since_ms]:
            shares = await encode(count)
            if await idempotency.find_stored(call, topic, shares.batches, shares.request_id):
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
    runtime, request_id = call.broker.runtime, _request_id(call, request, topic, partitions)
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


async def check_batch(call: Call, topic: Topic, batch: Batch) -> None:
    if len(batch.data) > topic.settings.max_message_bytes:
        raise TooLarge(
            f"{len(batch.data)} bytes for one partition are over the topic's max.message.bytes "
            f"of {topic.settings.max_message_bytes}"
        )
    if topic.settings.validates_values:
        await call.broker.schemas.check(topic, batch, call.memory)


async def _append(
    call: Call, topic: Topic, batches: dict[int, Batch], request_id: bytes
) -> dict[int, int]:
    """Each batch's first offset. A failure is definite only if no partition took its batch."""
    results = await outcomes(
        call.broker.logs.append(topic, *each, request_id) for each in batches.items()
    )
    offsets, failures = {}, []
    for number, result in zip(batches, results, strict=True):
        if isinstance(result, TierlogError):
            failures.append(result)
        else:
            offsets[number] = result.offset
    if not failures:
        return offsets
    if offsets or any(isinstance(failure, OutcomeUnknown) for failure in failures):
        raise OutcomeUnknown(f"some of the records may be stored: {failures[0]}")
    raise failures[0]


ROUTES = [
    Route(
        "POST",
        "/v1/producers",
        new_producer,
        "Get an id for safe retries",
        ProducerId,
        needs=Needs.PRODUCE,
    ),
    Route(
        "POST",
        TOPIC + "/records",
        produce,
        "Write records",
        Produced,
        Produce,
        headers=idempotency.DESCRIBED,
        needs=Needs.PRODUCE,
    ),
]
