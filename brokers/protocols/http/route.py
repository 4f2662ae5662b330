"""What a route is, and what its handler gets."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from brokers.access.audit import Note
from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.core.services import Core
from brokers.protocols.http.bodies import BODY_BYTES_MAX, read_body, reserve_for_json
from brokers.protocols.http.errors import UnsupportedMediaType
from metadata.topics.topic import Topic, UnknownTopic
from tierlog.api.access import Resource
from tierlog.api.messages import Request
from tierlog.api.paths import TOPIC_ID
from tierlog.errors import Invalid
from tierlog.names import DEFAULT_NAMESPACE, check_name, check_namespace

T = TypeVar("T")

JSON = "application/json"
TOPIC = "/v1/topics/{topic}"
PARTITION = TOPIC + "/partitions/{partition}"


class AfterQuery(Request, frozen=True, kw_only=True):
    after: str = ""


class Call:
    """One request. What it takes from the broker's memory budget goes back on `release`."""

    body_bytes_max = BODY_BYTES_MAX

    def __init__(self, core: Core, request: web.Request) -> None:
        self.core = core
        self.request = request
        self.caller = core.access.stranger
        self.needs = Needs.CLUSTER_ADMIN
        self.about: Resource = "topics"
        self.namespace = DEFAULT_NAMESPACE
        self.note = Note("", "")
        """What the audit log says of an admin action."""
        self.memory = core.budget.for_request("")
        """For the body, and what is made of it."""
        self.reading = core.budget.for_read("")
        """For what is read, and the reply."""
        self.body_bytes = 0

    def begin(self, caller: Caller, needs: Needs, about: Resource) -> None:
        caller.require(Needs.SIGN_IN)
        self.caller, self.needs, self.about, path = caller, needs, about, self.request.match_info
        if "tenant" in path and "namespace" in path:
            self.namespace = f"{path['tenant']}/{path['namespace']}"
        else:
            self.namespace = self.request.query.get("namespace", caller.namespace)
        check_namespace(self.namespace)
        budget, payer = self.core.budget, caller.payer(self.namespace)
        self.memory, self.reading = budget.for_request(payer), budget.for_read(payer)

    def confirm(self) -> None:
        """Raise unless the caller has the route's grant now. What lasts must ask again."""
        path = self.request.match_info
        name = path.get("topic") if self.about == "topics" else self.request.query.get("name")
        self.caller.require(self.needs, self.namespace, name, self.about)
        if "subscription" in path:
            self.caller.require(self.needs, self.namespace, path["subscription"], "groups")

    @property
    def target(self) -> str:
        """What the audit log says that an action was done to."""
        return "/".join(self.request.match_info.values()) or self.request.query.get("name", "")

    def may(self, name: str, of: Resource = "topics") -> bool:
        return self.caller.may(self.needs, self.namespace, name, of)

    def path(self, name: str) -> str:
        return self.request.match_info[name]

    @property
    def topic_name(self) -> str:
        check_name(self.path("topic"))
        return self.path("topic")

    async def topic(self) -> Topic:
        """With the id that the request names, if it names one."""
        topic = await self.core.topics.find(self.namespace, self.topic_name)
        wanted = self.request.headers.get(TOPIC_ID) or self.request.query.get("topic_id")
        if wanted and wanted != topic.id:
            # From the store: this broker's copy may not know of the new topic yet.
            topic = await self.current_topic()
            if wanted != topic.id:
                raise UnknownTopic(f"topic {topic.name!r} was deleted and made anew meanwhile")
        return topic

    async def current_topic(self) -> Topic:
        return await self.core.topics.current(self.namespace, self.topic_name)

    async def partition(self) -> tuple[Topic, int]:
        topic, text = await self.topic(), self.path("partition")
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise UnknownTopic(f"topic {topic.name!r} has no partition {text[:20]!r}")
        return topic, topic.partition(int(text)).number

    def query(self, kind: type[T]) -> T:
        given = {name: text for name, text in self.request.query.items() if name != "namespace"}
        try:
            return msgspec.convert(given, kind, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise Invalid(f"bad query: {error}") from None

    async def body(self, kind: type[T]) -> T:
        """No body at all counts as `{}`."""
        if self.request.body_exists and self.request.content_type != JSON:
            raise UnsupportedMediaType(f"send the body with the header Content-Type: {JSON}")
        try:
            return msgspec.json.decode(await self.json_text() or b"{}", type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Invalid(f"bad body: {error}") from None

    async def json_text(self) -> bytearray | bytes:
        """The body, with room to decode it."""
        await reserve_for_json(body := await self.raw_body(), self.memory)
        return body

    async def raw_body(self) -> bytearray | bytes:
        blocking = self.core.runtime.blocking
        body = await read_body(self.request, self.memory, blocking, self.body_bytes_max)
        self.body_bytes = len(body)
        # The sender chooses when its body arrives, and may have lost its grant by then.
        self.confirm()
        return body

    def hang_up(self) -> None:
        if transport := self.request.transport:
            transport.abort()

    def release(self) -> None:
        self.memory.release()
        self.reading.release()


Handler = Callable[[Call], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class Route:
    """`reply` and `body` are each a type that goes as JSON, a media type, or None for nothing.

    The handler returns that type, bytes, None, or a response of its own.
    """

    method: str
    path: str
    handler: Handler
    summary: str
    reply: Any = None
    body: Any = None
    query: type[msgspec.Struct] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    """The request headers that it heeds, with what each means."""
    statuses: Mapping[int, str] = field(default_factory=dict)
    """Those that need a word of their own. From 400 up they carry an error."""
    frames: tuple[Any, Any] | None = None
    """For a WebSocket: the types of what the client sends, and of what the broker sends."""
    about: Resource = "topics"
    """What it needs the grant on. The query's `name` says which, unless that is a topic."""
    by_hand: bool = False
    """A person's change, which is audited although it needs no admin's grant."""
    needs: Needs = field(kw_only=True)


class Routes(list[Route]):
    def add(
        self,
        method: str,
        path: str,
        needs: Needs,
        summary: str,
        body: Any = None,
        query: type[msgspec.Struct] | None = None,
        **more: Any,
    ) -> Callable[[Handler], Handler]:
        """Decorates a handler. If that returns a Struct, this is the route's `reply`."""

        def added(handler: Handler) -> Handler:
            if isinstance(reply := handler.__annotations__["return"], type(msgspec.Struct)):
                more.setdefault("reply", reply)
            self.append(
                Route(method, path, handler, summary, body=body, query=query, needs=needs, **more)
            )
            return handler

        return added
