"""Pulsar's names of topics and partitions.

A topic with one partition is plain unless it was made as a partitioned one. A partitioned topic's
partitions are `NAME-partition-N`.
"""

import contextlib
import re
from typing import NamedTuple

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.core.services import Core
from brokers.protocols.pulsar.errors import InvalidTopicName, NotOffered
from metadata.topics.settings import MESSAGE_BYTES_MAX
from metadata.topics.topic import Topic, UnknownTopic
from tierlog.errors import AlreadyExists, Invalid
from tierlog.names import DEFAULT_NAMESPACE, InvalidName, PartitionId, check_name, check_namespace

DEFAULTS = {"max.message.bytes": str(MESSAGE_BYTES_MAX)}
"""For a topic that a Pulsar client creates. Kafka's limit is far below what such clients expect."""
_PARTITION = re.compile(r"(.+)-partition-(0|[1-9][0-9]{0,8})")
_OTHER_DOMAINS = {
    "non-persistent": "non-persistent topics",
    "topic": "scalable topics",
    "segment": "scalable topics",
}
_IDS_TRIED_MAX = 1000
_COORDINATORS = "pulsar/system/transaction_coordinator_assign"


class Name(NamedTuple):
    namespace: str
    name: str
    """As it was given, perhaps with a partition."""

    @property
    def base(self) -> str:
        return match[1] if (match := _PARTITION.fullmatch(self.name)) else self.name

    @property
    def number(self) -> int | None:
        return int(match[2]) if (match := _PARTITION.fullmatch(self.name)) else None


class Named(NamedTuple):
    topic: Topic
    number: int | None
    """None for the topic as a whole."""

    def partition(self) -> int:
        """The one that a producer or a consumer of this name attaches to."""
        if self.number is None and self.topic.partitions > 1:
            raise Invalid(
                f"topic {self.topic.name!r} has {self.topic.partitions} partitions now: make the "
                "producer or the consumer anew"
            )
        return self.number or 0


def parse_name(text: str) -> Name:
    domain, has_domain, path = text.partition("://")
    if not has_domain:
        domain, path = "persistent", text if "/" in text else f"{DEFAULT_NAMESPACE}/{text}"
    if domain in _OTHER_DOMAINS:
        raise NotOffered.feature(_OTHER_DOMAINS[domain])
    if path.startswith(_COORDINATORS):
        raise NotOffered.feature("transactions")
    if domain != "persistent" or path.count("/") != 2:
        raise InvalidTopicName("a topic's name is persistent://TENANT/NAMESPACE/TOPIC")
    namespace, _, local = path.rpartition("/")
    try:
        check_namespace(namespace)
        check_name((name := Name(namespace, local)).base)
    except InvalidName as error:
        raise InvalidTopicName(str(error)) from None
    return name


def names_of(topic: Topic) -> list[str]:
    """Of its partitions."""
    name = f"persistent://{topic.namespace}/{topic.name}"
    if not topic.is_partitioned:
        return [name]
    return [f"{name}-partition-{number}" for number in range(topic.partitions)]


async def find(core: Core, caller: Caller, name: Name, creates: bool = False) -> Named:
    """With `creates`, a missing topic is made if the broker and the caller's grants allow it."""
    namespace, topics, number = name.namespace, core.topics, name.number
    if number is not None and caller.may(Needs.DESCRIBE, namespace, name.base):
        with contextlib.suppress(UnknownTopic):
            topic = await topics.find(namespace, name.base)
            if number >= topic.partitions:  # Another broker may just have added it.
                topic = await topics.current(namespace, name.base)
            return Named(topic, topic.partition(number).number)
    caller.require(Needs.DESCRIBE, namespace, name.name)
    try:
        return Named(await topics.find(namespace, name.name), None)
    except UnknownTopic:
        if not (creates and may_create(core, caller, name)):
            raise
    with contextlib.suppress(AlreadyExists):
        await topics.create_on_first_use(caller, name.name, namespace, DEFAULTS, _own_id(core))
    return Named(await topics.find(namespace, name.name), None)


def _own_id(core: Core) -> str:
    """A new id that makes this broker the owner. Go's client would not look the topic up again."""
    for _ in range(_IDS_TRIED_MAX):
        owner = core.partitions.leader(PartitionId(topic_id := core.runtime.new_id(), 0))
        if owner is None or owner.id == core.cluster.this_broker.id:
            break
    return topic_id


def may_create(core: Core, caller: Caller, name: Name) -> bool:
    allowed = core.topics.defaults.create_on_first_use and name.number is None
    return allowed and caller.may(Needs.CREATE, name.namespace, name.name)
