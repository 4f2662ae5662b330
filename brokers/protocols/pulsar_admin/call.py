"""What the handlers of Pulsar's routes get, and how they refuse."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import msgspec

from brokers.access.needs import Needs
from brokers.protocols.http.route import Call
from brokers.protocols.pulsar import names
from brokers.protocols.pulsar.errors import NotOffered
from brokers.protocols.pulsar.names import Name, Named
from cursor.subscriptions.definition import Definition
from metadata.topics.topic import Topic, UnknownTopic
from tierlog.errors import Invalid, TierlogError

T = TypeVar("T")
CLUSTER = "standalone"
"""Pulsar's tools must be told some name, and this is the one that they assume."""
ROOT = "/admin/v2"
NAMESPACE = ROOT + "/namespaces/{tenant}/{namespace}"
TOPICS = ROOT + "/persistent/{tenant}/{namespace}"
TOPIC = TOPICS + "/{topic}"
SUBSCRIPTION = TOPIC + "/subscription/{subscription}"
_MOOT = ("authoritative", "namespace")
"""The first only steers Pulsar's redirects, and the second is overruled by the path."""


class Conflict(Invalid):
    code = "conflict"


class InUse(Invalid):
    code = "in_use"


class AdminCall(Call):
    body_bytes_max = 2 << 20

    @property
    def name(self) -> Name:
        return names.parse_name(f"persistent://{self.namespace}/{self.path('topic')}")

    @property
    def target(self) -> str:
        path = self.request.match_info
        return "/".join(path[part] for part in path if part not in ("tenant", "namespace")) or (
            "/".join(path.values())
        )

    def confirm(self) -> None:
        """A partition goes by its topic's grants. `named` asks again, once it knows which it is."""
        path, topic = self.request.match_info, None
        if "topic" in path:
            topic = base if self.may(base := Name(self.namespace, path["topic"]).base) else None
        self.caller.require(self.needs, self.namespace, topic or path.get("topic"))
        if "subscription" in path:
            self.caller.require(self.needs, self.namespace, path["subscription"], "groups")

    def check_options(self, heeded: tuple[str, ...]) -> None:
        """Clients send every option that they know, most of them as off."""
        for name, text in self.request.query.items():
            if name not in heeded and name not in _MOOT and text.lower() not in ("", "false"):
                raise NotOffered.feature(f"option {name[:100]!r} of this route")

    def flag(self, name: str, default: bool = False) -> bool:
        text = self.request.query.get(name, str(default)).lower()
        if text not in ("true", "false"):
            raise Invalid(f"{name} is true or false")
        return text == "true"

    def number(self, name: str) -> int:
        text = self.request.match_info.get(name) or self.request.query.get(name, "")
        if not re.fullmatch(r"-?[0-9]{1,19}", text) or abs(int(text)) >= 2**63:
            raise Invalid(f"{name} is a whole number of 64 bits")
        return int(text)

    async def message(self, kind: type[T], default: T | None = None) -> T:
        """Like Pulsar, it takes numbers in quotes. Without a `default`, a body is required."""
        text = bytes(await self.json_text()).strip()
        if default is not None and text in (b"", b"null", b'""'):
            return default
        try:
            return msgspec.json.decode(text, type=kind, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Invalid(f"bad body: {error}") from None

    async def named(self, creates: bool = False) -> Named:
        """From the store, since this broker's copy may lag behind a change made through another."""
        topic, number = await names.find(self.core, self.caller, self.name, creates)
        self.caller.require(self.needs, self.namespace, topic.name)
        return Named(await self.core.topics.current(self.namespace, topic.name), number)

    async def one_partition(self) -> tuple[Topic, int]:
        topic, number = await self.named()
        if number is None and topic.is_partitioned:
            raise NotOffered(f"topic {topic.name!r} is partitioned: name one of its partitions")
        return topic, number or 0

    async def whole(self, what: str) -> Topic:
        topic, number = await self.named()
        if number is not None and topic.partitions > 1:
            raise NotOffered(f"{what} is for all partitions at once: name topic {topic.name!r}")
        return topic

    async def partitioned(self) -> Topic:
        topic, number = await self.named()
        if number is not None or not topic.is_partitioned:
            raise UnknownTopic(f"there is no partitioned topic {self.name.name!r}")
        return topic

    async def definition(self, topic: Topic) -> Definition:
        return await self.core.subscriptions.definitions.find(topic, self.path("subscription"))


Handler = Callable[[AdminCall], Awaitable[object]]


class Served(NamedTuple):
    method: str
    path: str
    needs: Needs
    handler: Handler
    options: tuple[str, ...]


class Table(list[Served]):
    def add(
        self, method: str, path: str, needs: Needs, *options: str
    ) -> Callable[[Handler], Handler]:
        """Decorates a handler, which heeds these `options` of the query."""

        def added(handler: Handler) -> Handler:
            self.append(Served(method, path, needs, handler, options))
            return handler

        return added


def partition_name(topic: Topic, number: int) -> str:
    name = f"persistent://{topic.namespace}/{topic.name}"
    return f"{name}-partition-{number}" if topic.is_partitioned else name


def reached(answer: T | TierlogError) -> T:
    if isinstance(answer, TierlogError):
        raise answer
    return answer
