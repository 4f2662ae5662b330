"""AlterConfigs: the settings given replace all of a topic's."""

from kafka.protocol.admin import AlterConfigsResponse
from msgspec.structs import replace

from brokers.kafka.call import Call, Message
from brokers.kafka.configs import alter, config_values
from metadata.topics import Topic

_PROTECTION = "deletion.protection"


async def handle(call: Call, request: Message) -> Message:
    return await alter(call, request, _change, AlterConfigsResponse)


def _change(configs: list[Message], topic: Topic) -> Topic:
    # A tool that has never heard of protection must not lift it by leaving it out.
    kept = {_PROTECTION: "true"} if topic.settings.protected else {}
    return replace(topic, config=kept | config_values(configs))
