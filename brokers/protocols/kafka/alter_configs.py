"""AlterConfigs: the settings given replace all of a topic's or a group's own."""

from kafka.protocol.admin import AlterConfigsResponse

from brokers.admin.topics import Changes
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.configs import alter, config_values
from cursor.groups.settings import GROUP_DEFAULTS
from metadata.topics.topic import Topic

_PROTECTION = "deletion.protection"


async def handle(call: Call, request: Message) -> Message:
    return await alter(call, request, _changes, _group_changes, AlterConfigsResponse)


def _changes(configs: list[Message], topic: Topic) -> Changes:
    resets = dict.fromkeys(name for name in topic.config if not topic.inherits(name))
    if topic.settings.protected:
        # A tool that has never heard of protection must not lift it by leaving it out.
        resets.pop(_PROTECTION, None)
    resets.pop("key.index", None)  # Nor drop an index that takes hours to make again.
    return {**resets, **config_values(configs)}


def _group_changes(configs: list[Message]) -> Changes:
    return {**dict.fromkeys(GROUP_DEFAULTS), **config_values(configs)}
