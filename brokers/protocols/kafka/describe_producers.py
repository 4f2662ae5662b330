"""DescribeProducers: who has written to a partition, and where each open transaction begins."""

from kafka.protocol.admin import DescribeProducersResponse

from brokers.core.read_session import ActiveProducer
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import READ_CODES, error_fields
from brokers.protocols.kafka.each import each, failure
from tierlog.errors import TierlogError

IDLE_PRODUCERS_LISTED_MAX = 10_000
"""In one reply, beside those with an open transaction. Flink sends them all back as a filter."""

_Topic = DescribeProducersResponse.TopicResponse
_Partition = _Topic.PartitionResponse


async def handle(call: Call, request: Message) -> Message:
    places = [(t.name, number) for t in request.topics for number in t.partition_indexes]
    idle_max = IDLE_PRODUCERS_LISTED_MAX // max(1, len(places))

    async def look_up(place: tuple[str, int]) -> list[ActiveProducer]:
        return await call.reading.producers(call.sign_in.caller, *place, idle_max)

    outcomes = iter(await each(places, look_up, lambda place: place))
    return DescribeProducersResponse(
        topics=[
            _Topic(
                name=t.name, partitions=[_result(n, next(outcomes)) for n in t.partition_indexes]
            )
            for t in request.topics
        ]
    )


def _result(number: int, outcome: list[ActiveProducer] | TierlogError) -> Message:
    return _Partition(
        partition_index=number,
        active_producers=[
            _Partition.ProducerState(
                producer_id=producer.id,
                producer_epoch=producer.epoch,
                last_sequence=producer.last_sequence,
                last_timestamp=producer.last_ms,
                coordinator_epoch=-1,
                current_txn_start_offset=producer.transaction_offset,
            )
            for producer in ([] if isinstance(outcome, TierlogError) else outcome)
        ],
        **error_fields(failure(outcome), READ_CODES),
    )
