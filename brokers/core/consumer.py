"""A subscription's consumer, for a signed-in caller: its grant, its quota, and all that it does."""

from collections.abc import Awaitable, Callable, Sequence

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.memory.pool import Reservation
from brokers.ownership.catalog import Catalog
from brokers.ownership.router import Router
from brokers.subscriptions import calls
from brokers.subscriptions.calls import (
    Ack,
    AckSpans,
    Delivery,
    Extension,
    Nack,
    Place,
    Tried,
    Visit,
    all_done,
)
from brokers.subscriptions.definitions import Definitions
from brokers.subscriptions.ids import MessageIds, parse_id, parse_ids
from brokers.subscriptions.receiving import NewReceiver, Receiver
from brokers.tenants.service import Tenants
from cursor.subscriptions.definition import Definition
from cursor.subscriptions.errors import UnknownSubscription
from metadata.cluster.identity import ClusterFormat
from metadata.topics.topic import Topic, UnknownTopic
from tierlog import formats
from tierlog.api.subscriptions import cut_reason
from tierlog.errors import Invalid, OutcomeUnknown, Unavailable
from tierlog.names import check_name
from tierlog.records.headers import PackedHeaders
from tierlog.runtime.tasks import each_of, outcomes


class Consumer:
    """Only the partitions' owners know a consumer, so any broker may make this, many times."""

    def __init__(
        self,
        router: Router,
        receiver: NewReceiver,
        topics: Catalog,
        definitions: Definitions,
        tenants: Tenants,
        cluster_format: ClusterFormat,
        caller: Caller,
        topic: Topic,
        definition: Definition,
        name: str,
    ) -> None:
        self.topic = topic
        self.definition = definition
        self._prefetches = False
        self._ask = router.ask_owner
        self._new_receiver = receiver
        self._topics = topics
        self._definitions = definitions
        self._tenants = tenants
        self._format = cluster_format
        self._caller = caller
        self._name = name
        self.confirm()
        check_name(name, "consumer")

    def confirm(self) -> None:
        """Raise unless the caller has its grant now."""
        self._caller.require(Needs.CONSUME, self.topic.namespace, self.topic.name)
        self._caller.require(Needs.CONSUME, self.topic.namespace, self.definition.name, "groups")

    def start_prefetching(self) -> None:
        """From its next epoch on, what it receives cannot fail until it is marked as tried."""
        formats.require(2, self._format.current, "prefetching")
        if self.definition.settings.ack_on_delivery:
            raise Invalid("with ack_on_delivery, a prefetched message would be lost on closing")
        self._prefetches = True

    async def refresh(self) -> None:
        """For one that lasts: the topic may have got more partitions."""
        old, name = self.topic, self.definition.name
        if (topic := await self._topics.live(old.namespace, old.name, old.id)) is None:
            raise UnknownTopic.named(old.name)
        definition = await self._definitions.find(topic, name)
        if definition.id != self.definition.id:
            raise UnknownSubscription(f"subscription {name!r} was deleted")
        self.topic, self.definition = topic, definition

    async def attach(self) -> None:
        """Partition 0 decides. One that is out of reach learns of the consumer by its polls."""

        def ask(place: Place) -> Awaitable[None]:
            return self._ask(place.log, calls.ATTACH, Visit(place, self._name))

        self.confirm()
        first, *others = Place.all(self.topic, self.definition)
        await ask(first)
        await each_of(others, ask, outcomes)

    async def detach(self, failed: bool = False) -> None:
        """Also after its grant has gone, since it must still let go."""
        method = calls.DETACH_FAILED if failed else calls.DETACH

        def ask(place: Place) -> Awaitable[None]:
            return self._ask(place.log, method, Visit(place, self._name))

        all_done(await each_of(Place.all(self.topic, self.definition), ask, outcomes))

    async def heartbeat(self) -> None:
        self.confirm()
        await self._receiver().heartbeat()

    async def receive(
        self,
        memory: Reservation,
        epoch: int,
        limit: int,
        wait_seconds: float,
        abandoned: Callable[[], bool] = bool,
    ) -> list[Delivery]:
        """After OutcomeUnknown messages may have been taken, and the epoch must rise."""
        tenants, namespace = self._tenants, self.topic.namespace
        await memory.room()
        await tenants.admit_read(namespace, self.heartbeat)
        deliveries = await self._receiver().receive(epoch, limit, wait_seconds, abandoned)
        tenants.consumed(namespace, sum(map(_size_bytes, deliveries)))
        try:
            self.confirm()
        except Unavailable as error:
            raise OutcomeUnknown(f"messages may be taken, and cannot be sent: {error}") from error
        return deliveries

    async def mark_tried(self, ids: MessageIds, epoch: int) -> None:
        def ask(group: tuple[Place, str, dict[int, int]]) -> Awaitable[None]:
            place, generation, offsets = group
            tried = Tried(place, generation, [*offsets], self._name, epoch)
            return self._ask(place.log, calls.TRIED, tried, repeatable=False)

        all_done(await each_of(self._by_place(ids), ask, outcomes))

    async def ack(self, ids: MessageIds, cumulative: bool = False) -> None:
        self.confirm()
        if cumulative and self.definition.settings.type not in ("exclusive", "failover"):
            raise Invalid(
                "a cumulative acknowledgement would cover other consumers' messages: it needs an "
                "exclusive or a failover subscription"
            )

        def ask(group: tuple[Place, str, dict[int, int]]) -> Awaitable[None]:
            place, generation, covered = group
            if cumulative and any(covered.values()):
                # Of the messages that cover from one offset, the last covers the others.
                spans = [*{first: last for last, first in sorted(covered.items())}.items()]
                return self._ask(place.log, calls.ACK_SPANS, AckSpans(place, generation, spans))
            return self._ask(place.log, calls.ACK, Ack(place, generation, [*covered], cumulative))

        all_done(await each_of(self._by_place(ids), ask, outcomes))

    async def nack(
        self,
        ids: MessageIds,
        delay_ms: int | None = None,
        reason: str = "",
        joint: bool | None = None,
    ) -> None:
        is_joint = sum(map(len, ids.values())) > 1 if joint is None else joint

        def ask(group: tuple[Place, str, dict[int, int]]) -> Awaitable[None]:
            place, generation, offsets = group
            nack = Nack(place, generation, [*offsets], self._name, delay_ms)
            if reason:
                explained = nack, cut_reason(reason), is_joint
                return self._ask(place.log, calls.NACK_WITH_REASON, explained, repeatable=False)
            return self._ask(place.log, calls.NACK, nack, repeatable=False)

        self.confirm()
        if reason:
            formats.require(2, self._format.current, "a reason")
        all_done(await each_of(self._by_place(ids), ask, outcomes))

    async def release(self, ids: MessageIds, delay_ms: int = 0) -> None:
        def ask(group: tuple[Place, str, dict[int, int]]) -> Awaitable[None]:
            place, generation, offsets = group
            release = Nack(place, generation, [*offsets], self._name, delay_ms)
            return self._ask(place.log, calls.RELEASE, release, repeatable=False)

        self.confirm()
        formats.require(2, self._format.current, "releasing a message")
        all_done(await each_of(self._by_place(ids), ask, outcomes))

    async def extend(self, ids: Sequence[str], hold_ms: int | None = None) -> list[str]:
        """Returns the ids of the messages that this consumer no longer holds."""

        async def ask(group: tuple[Place, str, dict[int, int]]) -> set[tuple[int, str, int]]:
            place, generation, offsets = group
            extension = Extension(place, generation, [*offsets], self._name, hold_ms)
            gone = await self._ask(place.log, calls.EXTEND, extension)
            return {(place.number, generation, offset) for offset in gone}

        self.confirm()
        formats.require(2, self._format.current, "extending a hold")
        parts = all_done(await each_of(self._by_place(parse_ids(ids)), ask, outcomes))
        lost = {each for part in parts for each in part}
        return [text for text in ids if lost and parse_id(text)[:3] in lost]

    def _by_place(self, ids: MessageIds) -> list[tuple[Place, str, dict[int, int]]]:
        topic, definition = self.topic, self.definition
        return [
            (Place.of(topic, topic.partition(number).number, definition), generation, offsets)
            for (number, generation), offsets in ids.items()
        ]

    def _receiver(self) -> Receiver:
        return self._new_receiver(self.topic, self.definition, self._name, self._prefetches)


NewConsumer = Callable[[Caller, Topic, Definition, str], Consumer]


def _size_bytes(delivery: Delivery) -> int:
    size_bytes, headers = len(delivery.key or b"") + len(delivery.value or b""), delivery.headers
    if isinstance(headers, PackedHeaders):
        return size_bytes + len(headers.data)
    return size_bytes + sum(len(name) + len(value or b"") for name, value in headers)
