"""IncrementalAlterConfigs."""

from kafka.protocol.admin import IncrementalAlterConfigsResponse

from brokers.admin.topics import Changes
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.configs import alter, check_distinct, value_of
from metadata.topics.settings import DEFAULTS, InvalidSetting
from metadata.topics.topic import Topic
from tierlog.errors import Invalid

_SET, _DELETE, _APPEND, _SUBTRACT = range(4)
_LISTS = (
    "cleanup.policy",
    "follower.replication.throttled.replicas",
    "leader.replication.throttled.replicas",
)


async def handle(call: Call, request: Message) -> Message:
    return await alter(call, request, _changes, _group_changes, IncrementalAlterConfigsResponse)


def _changes(configs: list[Message], topic: Topic) -> Changes:
    check_distinct(configs)
    return {config.name: _new_value(config, topic) for config in configs}


def _group_changes(configs: list[Message]) -> Changes:
    check_distinct(configs)
    if any(config.config_operation not in (_SET, _DELETE) for config in configs):
        raise InvalidSetting("a group's settings can only be set or deleted")
    return {c.name: value_of(c) if c.config_operation == _SET else None for c in configs}


def _new_value(config: Message, topic: Topic) -> str | None:
    if config.config_operation == _SET:
        return value_of(config)
    if config.config_operation == _DELETE:
        # Of any name, as in Kafka: MirrorMaker deletes all that its source has at the default.
        return None
    if config.config_operation not in (_APPEND, _SUBTRACT):
        raise Invalid(f"there is no operation {config.config_operation} on a setting")
    if config.name not in _LISTS:
        raise InvalidSetting(f"{config.name} is not a list")
    old = _items(topic.config.get(config.name, DEFAULTS[config.name]))
    given = _items(value_of(config))
    if config.config_operation == _APPEND:
        return ",".join(old | given)
    return ",".join(item for item in old if item not in given)


def _items(text: str) -> dict[str, None]:
    return dict.fromkeys(item.strip() for item in text.split(",") if item.strip())
