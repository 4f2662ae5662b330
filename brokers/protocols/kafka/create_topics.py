"""CreateTopics."""

from kafka.protocol.admin import CreateTopicsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import error_fields
from brokers.protocols.kafka.configs import config_values, topic_configs
from brokers.protocols.kafka.each import each
from brokers.protocols.kafka.replicas import assigned_factor, bad_assignment, check_factor
from brokers.protocols.kafka.topic_ids import kafka_id
from tierlog.errors import Invalid, TierlogError

_DEFAULT = -1
_Result = CreateTopicsResponse.CreatableTopicResult


async def handle(call: Call, request: Message) -> Message:
    async def create(asked: Message) -> Message:
        config, dry_run = config_values(asked.configs), request.validate_only
        async with call.administering("create_topic", asked.name, dry_run=dry_run) as namespace:
            count, factor = _shape(call, asked)
            topic = await call.core.topics.create(
                namespace, asked.name, count, config, dry_run, factor
            )
        return _Result(
            name=asked.name,
            topic_id=None if dry_run else kafka_id(topic),
            num_partitions=count,
            replication_factor=factor,
            configs=[
                _Result.CreatableTopicConfigs(name=name, value=value, config_source=source)
                for name, value, source in topic_configs(call, topic)
            ],
            **error_fields(None),
        )

    outcomes = await each(request.topics, create, lambda asked: asked.name)
    return CreateTopicsResponse(
        topics=[
            _Result(name=asked.name, **error_fields(outcome))
            if isinstance(outcome, TierlogError)
            else outcome
            for asked, outcome in zip(request.topics, outcomes, strict=True)
        ]
    )


def _shape(call: Call, asked: Message) -> tuple[int, int]:
    """The number of partitions and the replication factor."""
    defaults = call.core.topics.defaults
    count, factor = asked.num_partitions, asked.replication_factor
    if not asked.assignments:
        factor = defaults.copies if factor == _DEFAULT else factor
        check_factor(factor)
        return defaults.partitions if count == _DEFAULT else count, factor
    if (count, factor) != (_DEFAULT, _DEFAULT):
        raise Invalid("an assignment comes without a number of partitions or a replication factor")
    numbers = sorted(place.partition_index for place in asked.assignments)
    if numbers != list(range(len(numbers))):
        raise bad_assignment("an assignment names each partition once, from 0 up")
    return len(numbers), assigned_factor(call, [place.broker_ids for place in asked.assignments])
