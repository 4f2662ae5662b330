"""DescribeConfigs, for topics, groups and the broker's defaults."""

from kafka.protocol.admin import DescribeConfigsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, error_fields
from brokers.protocols.kafka.configs import (
    BROKER_RESOURCE,
    TOPIC_RESOURCE,
    Config,
    Source,
    group_configs,
    identity,
    topic_configs,
)
from brokers.protocols.kafka.each import each, failure
from brokers.protocols.kafka.group_configs import GROUP_RESOURCE
from metadata.topics.settings import SETTINGS
from tierlog.errors import Invalid

_Result = DescribeConfigsResponse.DescribeConfigsResult
_Config = _Result.DescribeConfigsResourceResult


async def handle(call: Call, request: Message) -> Message:
    async def describe(resource: Message) -> list[Message]:
        names = set(resource.configuration_keys or ())
        return [
            _Config(
                name=config.name,
                value=config.value,
                read_only=config.source is Source.BROKER_START,
                config_source=config.source,
                is_default=config.source is Source.DEFAULT,
                synonyms=[config] if request.include_synonyms else [],
                documentation=None,
            )
            for config in await _configs(call, *identity(resource))
            if not names or config.name in names
        ]

    outcomes = await each(request.resources, describe, identity)
    response = DescribeConfigsResponse(
        results=[
            _Result(
                resource_type=resource.resource_type,
                resource_name=resource.resource_name,
                configs=[] if failure(outcome) else outcome,
                **error_fields(failure(outcome)),
            )
            for resource, outcome in zip(request.resources, outcomes, strict=True)
        ]
    )
    # Tools ask about every topic at once.
    return [await call.core.runtime.blocking(response.encode, call.version)]


async def _configs(call: Call, resource_type: int, name: str) -> list[Config]:
    if resource_type == TOPIC_RESOURCE:
        # From the store, so that a change made through another broker is seen at once.
        return topic_configs(call, await call.core.topics.current(call.namespace(name), name))
    if resource_type == GROUP_RESOURCE:
        return await group_configs(call, name)
    if resource_type != BROKER_RESOURCE:
        raise Invalid("only topics, groups and brokers have settings")
    call.namespace(refusal=Code.CLUSTER_AUTHORIZATION_FAILED)
    if not name:
        return []  # Settings made for all brokers at run time.
    if name != str(own_id := call.core.cluster.this_broker.id):
        raise Invalid(f"this is broker {own_id}, not {name!r}")
    defaults = call.core.topics.defaults
    values = {
        "auto.create.topics.enable": str(defaults.create_on_first_use).lower(),
        "default.replication.factor": defaults.copies,
        "message.max.bytes": SETTINGS["max.message.bytes"].default,
        "min.insync.replicas": defaults.copies // 2 + 1,
        "num.partitions": defaults.partitions,
    }
    return [Config(key, str(value), Source.BROKER_START) for key, value in values.items()]
