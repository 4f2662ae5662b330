"""IncrementalAlterConfigs."""

from kafka.protocol.admin import IncrementalAlterConfigsResponse

from brokers.kafka.call import Call, Message
from brokers.kafka.configs import alter, check_distinct, value_of
from metadata.settings import SETTINGS, InvalidSetting, check_known
from metadata.topics import Topic, with_config
from tierlog.errors import Invalid

_SET, _DELETE, _APPEND, _SUBTRACT = range(4)
_LIST = "cleanup.policy"


async def handle(call: Call, request: Message) -> Message:
    return await alter(call, request, _change, IncrementalAlterConfigsResponse)


def _change(configs: list[Message], topic: Topic) -> Topic:
    check_distinct(configs)
    return with_config(topic, {config.name: _new_value(config, topic) for config in configs})


def _new_value(config: Message, topic: Topic) -> str | None:
    if config.config_operation == _SET:
        return value_of(config)
    if config.config_operation == _DELETE:
        check_known(config.name)
        return None
    if config.config_operation not in (_APPEND, _SUBTRACT):
        raise Invalid(f"there is no operation {config.config_operation} on a setting")
    if config.name != _LIST:
        raise InvalidSetting(f"{config.name} is not a list")
    old, given = _items(topic.config.get(_LIST, SETTINGS[_LIST].default)), _items(value_of(config))
    if config.config_operation == _APPEND:
        return ",".join(old | given)
    return ",".join(item for item in old if item not in given)


def _items(text: str) -> dict[str, None]:
    return dict.fromkeys(item.strip() for item in text.split(","))
