"""What the requests about settings have in common."""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from brokers.access.admin import settings_detail
from brokers.admin.topics import Changes
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import error_fields
from brokers.protocols.kafka.each import each, failure
from brokers.protocols.kafka.group_configs import GROUP_RESOURCE, alter_group, own_settings
from cursor.groups.settings import GROUP_DEFAULTS
from metadata.topics.settings import DEFAULTS, InvalidSetting
from metadata.topics.topic import Topic
from tierlog.errors import Invalid

TOPIC_RESOURCE = 2
BROKER_RESOURCE = 4


class Source(IntEnum):
    TOPIC = 1
    CLUSTER_DEFAULT = 3
    """For what a topic inherits, which tools must not take for its own."""
    BROKER_START = 4
    DEFAULT = 5
    GROUP = 8


class Config(NamedTuple):
    name: str
    value: str
    source: Source


def topic_configs(call: Call, topic: Topic) -> list[Config]:
    def source(name: str) -> Source:
        if name not in topic.config:
            return Source.DEFAULT
        return Source.CLUSTER_DEFAULT if topic.inherits(name) else Source.TOPIC

    defaults = DEFAULTS | {"min.insync.replicas": str(call.core.topics.defaults.copies // 2 + 1)}
    values = defaults | topic.config
    return [Config(name, value, source(name)) for name, value in sorted(values.items())]


async def group_configs(call: Call, group: str) -> list[Config]:
    own = await own_settings(call, group)
    return [
        Config(name, own.get(name, default), Source.GROUP if name in own else Source.DEFAULT)
        for name, default in GROUP_DEFAULTS.items()
    ]


def config_values(configs: list[Message]) -> dict[str, str]:
    check_distinct(configs)
    return {config.name: value_of(config) for config in configs}


def check_distinct(configs: list[Message]) -> None:
    if len({config.name for config in configs}) < len(configs):
        raise Invalid("the request names a setting more than once")


def value_of(config: Message) -> str:
    if config.value is None:
        raise InvalidSetting(f"{config.name} needs a value")
    return str(config.value)


async def change_topic(
    call: Call, name: str, change: Callable[[Topic], Topic], validate_only: bool, detail: str
) -> None:
    """`detail` tells the audit log what is asked for."""
    deed = call.administering("alter_topic", name, dry_run=validate_only, detail=detail)
    async with deed as namespace:
        await call.core.topics.update(namespace, name, change, validate_only)


async def alter(
    call: Call,
    request: Message,
    changes: Callable[[list[Message], Topic], Changes],
    group_changes: Callable[[list[Message]], Changes],
    response: Message,
) -> Message:
    """Apply the changes to each topic or group, and answer with the class `response`."""

    async def alter_one(resource: Message) -> None:
        if resource.resource_type not in (TOPIC_RESOURCE, GROUP_RESOURCE):
            raise Invalid("only topics and groups can be altered: brokers take flags")
        name, dry_run = resource.resource_name, request.validate_only
        detail = settings_detail((config.name, config.value) for config in resource.configs)
        if resource.resource_type == GROUP_RESOURCE:
            await alter_group(call, name, dict(group_changes(resource.configs)), dry_run, detail)
            return
        async with call.administering("alter_topic", name, dry_run=dry_run, detail=detail) as where:
            await call.core.topics.alter(
                where, name, partial(changes, resource.configs), dry_run=dry_run
            )

    outcomes = await each(request.resources, alter_one, identity)
    return response(
        responses=[
            response.AlterConfigsResourceResponse(
                resource_type=resource.resource_type,
                resource_name=resource.resource_name,
                **error_fields(failure(outcome)),
            )
            for resource, outcome in zip(request.resources, outcomes, strict=True)
        ]
    )


def identity(resource: Message) -> tuple[int, str]:
    return resource.resource_type, resource.resource_name
