"""Routes that create, show, move and delete subscriptions."""

from collections import Counter

from msgspec.structs import asdict

from brokers.access.needs import Needs
from brokers.protocols.http.arrow import SameTopic
from brokers.protocols.http.route import TOPIC, Call, Routes
from brokers.subscriptions.calls import Standing
from cursor.subscriptions.definition import Definition
from metadata.topics.topic import Topic
from tierlog.api.messages import Position
from tierlog.api.replicas import SubscriptionAcks, TopicAcks
from tierlog.api.subscriptions import (
    ConsumerState,
    CursorState,
    Redrive,
    RedriveStep,
    SeekTo,
    Sought,
    Subscribe,
    SubscriptionDetail,
    SubscriptionList,
    SubscriptionSummary,
)
from tierlog.errors import Invalid, TierlogError

SUBSCRIPTION = TOPIC + "/subscriptions/{subscription}"
ROUTES = Routes()


async def subscription_of(call: Call) -> tuple[Topic, Definition]:
    topic = await call.topic()
    return topic, await call.core.subscriptions.definitions.find(topic, call.path("subscription"))


@ROUTES.add("GET", TOPIC + "/subscriptions", Needs.CONSUME, "List subscriptions")
async def list_subscriptions(call: Call) -> SubscriptionList:
    definitions = await call.core.subscriptions.definitions.current((await call.topic()).id)
    return SubscriptionList(
        [_summary(definition) for definition in definitions if call.may(definition.name, "groups")]
    )


@ROUTES.add(
    "PUT", SUBSCRIPTION, Needs.CONSUME, "Create a subscription, or change its settings", Subscribe
)
async def put_subscription(call: Call) -> SubscriptionSummary:
    wanted, topic = await call.body(Subscribe), await call.topic()
    name = call.path("subscription")
    return _summary(await call.core.subscriptions.ensure(topic, name, wanted, call.caller))


@ROUTES.add(
    "GET", SUBSCRIPTION, Needs.CONSUME, "Show a subscription, its backlog and its consumers"
)
async def describe_subscription(call: Call) -> SubscriptionDetail:
    topic, definition = await subscription_of(call)
    standings = await call.core.subscriptions.describe(topic, definition)
    reached = [each for each in standings if isinstance(each, Standing)]
    held: Counter[str] = Counter()
    for standing in reached:
        held.update(standing.held)
    return SubscriptionDetail(
        **asdict(_summary(definition)),
        backlog=sum(standing.backlog for standing in reached),
        unacknowledged=held.total(),
        consumers=[ConsumerState(name=name, unacknowledged=held[name]) for name in sorted(held)],
        partitions=[_cursor_state(*each) for each in enumerate(standings)],
    )


@ROUTES.add("GET", TOPIC + "/acks", Needs.CONSUME, "Show all that is acknowledged", query=SameTopic)
async def list_acks(call: Call) -> TopicAcks:
    topic, subscriptions = await call.topic(), call.core.subscriptions
    return TopicAcks(
        [
            SubscriptionAcks(
                subscription=_summary(each), partitions=await subscriptions.acks(topic, each)
            )
            for each in await subscriptions.definitions.current(topic.id)
            if call.may(each.name, "groups")
        ]
    )


@ROUTES.add("POST", SUBSCRIPTION + "/seek", Needs.CONSUME, "Move a subscription", SeekTo)
async def seek_subscription(call: Call) -> Sought:
    to, (topic, definition) = await call.body(SeekTo), await subscription_of(call)
    if (to.offset is not None) + (to.time_ms is not None) + to.end != 1:
        raise Invalid("give one of `offset`, `time_ms` and `end`")
    only = to.partition
    numbers = range(topic.partitions) if only is None else [topic.partition(only).number]
    offsets = await call.core.subscriptions.seek(topic, definition, numbers, to.offset, to.time_ms)
    return Sought([Position(*each) for each in zip(numbers, offsets, strict=True)])


@ROUTES.add(
    "POST", SUBSCRIPTION + "/redrive", Needs.CONSUME, "Send some dead letters back to it", Redrive
)
async def redrive_subscription(call: Call) -> RedriveStep:
    wanted, (topic, definition) = await call.body(Redrive), await subscription_of(call)
    return await call.core.redrives.step(call.caller, topic, definition, wanted)


@ROUTES.add("DELETE", SUBSCRIPTION, Needs.ADMIN, "Delete a subscription")
async def delete_subscription(call: Call) -> None:
    await call.core.subscriptions.delete(*await subscription_of(call))


def _summary(definition: Definition) -> SubscriptionSummary:
    settings = asdict(definition.settings)
    return SubscriptionSummary(name=definition.name, created_ms=definition.created_ms, **settings)


def _cursor_state(number: int, standing: Standing | TierlogError) -> CursorState:
    if isinstance(standing, TierlogError):
        return CursorState(partition=number, problem=str(standing))
    return CursorState(
        partition=number,
        offset=standing.floor,
        end_offset=standing.end_offset,
        backlog=standing.backlog,
        unacknowledged=sum(standing.held.values()),
        waiting=standing.waiting,
        problem=standing.problem,
    )
