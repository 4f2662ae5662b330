"""The producers and consumers that are attached to a topic, on whichever broker."""

from types import NoneType
from typing import NamedTuple, Protocol

import msgspec

from brokers.calls import Calls
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Owners
from metadata.topics.topic import Topic
from tierlog.errors import Invalid, Unavailable
from tierlog.runtime.rpc import Method, Reply, Request
from tierlog.runtime.tasks import each_of, gather

LISTED_MAX = 10_000
"""From one broker, in one answer."""


class Attachment(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    partition: int
    name: str
    address: str
    client: str
    since_ms: int
    properties: dict[str, str] = {}
    subscription: str | None = None
    """None for a producer. The rest is about a consumer."""
    member: str = ""
    """What its subscription calls it. Empty for a reader, which has none that is stored."""
    is_active: bool = True
    permits: int = 0
    unacknowledged: int = 0
    backlog: int = 0
    sent_messages: int = 0
    sent_bytes: int = 0


class Attached(Protocol):
    @property
    def place(self) -> tuple[str, int]:
        """Its topic's id, and its partition."""

    def describe(self) -> Attachment: ...

    def detach(self) -> None:
        """It takes nothing more. By the next `review`, its client is told to attach again."""

    def review(self) -> None:
        """Time has passed, or its topic has changed."""

    def close(self) -> None: ...


class Part(NamedTuple):
    topic: Topic
    number: int | None
    """None for all its partitions."""


LIST = Method("attachments.list", Part, list[Attachment])
UNLOAD = Method("attachments.unload", Part, NoneType)
SETTLE = Method("attachments.settle", Part, NoneType)


class Attachments:
    def __init__(self, calls: Calls, topics: Catalog, owners: Owners) -> None:
        self._calls = calls
        self._topics = topics
        self._owners = owners
        self._by_topic: dict[str, dict[Attached, None]] = {}
        calls.serve(LIST, self._list)
        calls.serve(UNLOAD, self._unload)
        calls.serve(SETTLE, self._settle)

    def add(self, attached: Attached) -> None:
        self._by_topic.setdefault(attached.place[0], {})[attached] = None

    def remove(self, attached: Attached) -> None:
        del (of_topic := self._by_topic[attached.place[0]])[attached]
        if not of_topic:
            del self._by_topic[attached.place[0]]

    async def of(self, topic: Topic, number: int | None = None) -> list[Attachment]:
        answers = await self._ask_all(LIST, Part(topic, number))
        if any(len(some) > LISTED_MAX for some in answers):
            raise Invalid(f"a broker has over {LISTED_MAX} producers and consumers of the topic")
        return [each for some in answers for each in some]

    async def unload(self, topic: Topic, number: int | None = None) -> None:
        """The owners give the partitions up, and all that is attached must attach again."""
        await self._ask_all(UNLOAD, Part(topic, number))

    async def settle(self, topic: Topic) -> None:
        """Once it returns, every broker goes by the topic's present settings, and each write that
        was taken under earlier ones can be read or will never be stored."""
        await self._ask_all(SETTLE, Part(topic, None))

    async def _ask_all(self, method: Method[Request, Reply], request: Request) -> list[Reply]:
        replies, silent = await self._calls.ask_all(method, request)
        if silent:
            raise Unavailable(f"{silent} of the brokers did not answer; try again")
        return replies

    def _here(self, part: Part) -> list[Attached]:
        attached = self._by_topic.get(part.topic.id, ())
        return [each for each in attached if part.number in (None, each.place[1])]

    async def _list(self, part: Part) -> list[Attachment]:
        return [each.describe() for each in self._here(part)[: LISTED_MAX + 1]]

    async def _unload(self, part: Part) -> None:
        before = self._here(part)
        ids = (each for each in part.topic.partition_ids() if part.number in (None, each.number))
        owned = [each for each in map(self._owners.owned, ids) if each and not each.leaving]
        for attached in before:
            attached.detach()
        try:
            await each_of(owned, self._owners.hand_over, gather)
        finally:  # Only now, so that a producer has its receipts, and sends nothing twice.
            for attached in before:
                attached.review()

    async def _settle(self, part: Part) -> None:
        await self._topics.catch_up(part.topic)
        owned = list(filter(None, map(self._owners.owned, part.topic.partition_ids())))
        await each_of(owned, lambda partition: partition.revoke_permits(), gather)
        for attached in self._here(part):
            attached.review()
