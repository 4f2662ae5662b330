"""A topic's figures. One that tierlog does not measure is left out, and never made up."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from brokers.access.needs import Needs
from brokers.core.attachments import Attachment
from brokers.monitoring.traffic import WIDTH, Scope
from brokers.protocols.pulsar.producer import LEDGER
from brokers.protocols.pulsar_admin.call import TOPIC, AdminCall, Table, partition_name, reached
from brokers.protocols.pulsar_admin.cluster import broker_name
from brokers.protocols.pulsar_admin.entries import Entries
from brokers.protocols.pulsar_admin.messages import iso_time
from brokers.subscriptions.calls import Standing
from cursor.subscriptions.definition import Definition
from metadata.topics.topic import Topic, UnknownTopic
from tierlog.errors import Invalid

ROUTES = Table()
CURSORS_MAX = 100_000
"""A topic's subscriptions times its partitions."""
_TYPES = {
    "exclusive": "Exclusive",
    "failover": "Failover",
    "shared": "Shared",
    "key_shared": "Key_Shared",
}
_RATES = ("msgThroughputIn", "msgRateIn", "msgThroughputOut", "msgRateOut")
_OPTIONS = (
    "excludeConsumers",
    "excludePublishers",
    "getPreciseBacklog",
    # Java's client asks for it unless it is told not to. The figure is left out.
    "subscriptionBacklogSize",
)

Figures = dict[str, Any]


class _Survey(NamedTuple):
    topic: Topic
    cursors: list[tuple[Definition, dict[int, Standing]]]
    attached: dict[int, list[Attachment]]
    sizes: dict[int, int]


@ROUTES.add("GET", TOPIC + "/stats", Needs.DESCRIBE, *_OPTIONS)
async def show_stats(call: AdminCall) -> object:
    topic, number = await call.named()
    if number is None and topic.is_partitioned:
        raise UnknownTopic(f"topic {topic.name!r} is partitioned: ask for its partitioned-stats")
    figures = _figures(call, await _survey(call, topic, number), [number or 0])
    return figures | (await _rates(call, topic) if topic.partitions == 1 else {})


@ROUTES.add("GET", TOPIC + "/partitioned-stats", Needs.DESCRIBE, "perPartition", *_OPTIONS)
async def show_partitioned_stats(call: AdminCall) -> object:
    topic = await call.partitioned()
    survey, numbers = await _survey(call, topic, None), range(topic.partitions)
    shown = numbers if call.flag("perPartition", True) else ()

    def describe() -> Figures:
        each = {partition_name(topic, n): _figures(call, survey, [n]) for n in shown}
        own = {"metadata": {"partitions": topic.partitions}, "partitions": each}
        return _figures(call, survey, numbers) | own

    return await call.core.runtime.blocking(describe) | await _rates(call, topic)


@ROUTES.add("GET", TOPIC + "/internalStats", Needs.CONSUME)
async def show_internal_stats(call: AdminCall) -> object:
    topic, number = await call.one_partition()
    return await _internals(call, await _survey(call, topic, number), number)


@ROUTES.add("GET", TOPIC + "/partitioned-internalStats", Needs.CONSUME)
async def show_partitioned_internal_stats(call: AdminCall) -> object:
    survey = await _survey(call, topic := await call.partitioned(), None)
    each = {partition_name(topic, n): await _internals(call, survey, n) for n in survey.sizes}
    return {"metadata": {"partitions": topic.partitions}, "partitions": each}


async def _survey(call: AdminCall, topic: Topic, only: int | None) -> _Survey:
    core, numbers = call.core, range(topic.partitions) if only is None else [only]
    definitions = await core.subscriptions.definitions.current(topic.id)
    if len(definitions) * topic.partitions > CURSORS_MAX:
        raise Invalid(f"topic {topic.name!r} has over {CURSORS_MAX} cursors to show")
    cursors = []
    for definition in definitions:
        if call.may(definition.name, "groups"):
            standings = await core.subscriptions.describe(topic, definition)
            cursors.append((definition, {n: reached(standings[n]) for n in numbers}))
    attached: dict[int, list[Attachment]] = {}
    for each in await core.attachments.of(topic, only):
        if each.subscription is None or not each.member or call.may(each.subscription, "groups"):
            attached.setdefault(each.partition, []).append(each)
    sizes = await core.partitions.whole_sizes([topic.partition(number) for number in numbers])
    return _Survey(topic, cursors, attached, dict(zip(numbers, sizes, strict=True)))


async def _rates(call: AdminCall, topic: Topic) -> Figures:
    """Over the last five seconds, in all protocols."""
    scope = Scope(topic.namespace, frozenset([topic.name]))
    rates, silent = await call.core.monitor.cluster_rates(scope)
    latest = rates.latest.get(f"{topic.namespace}/{topic.name}", [0.0] * WIDTH)
    return {} if silent else dict(zip(_RATES, latest, strict=True))


def _figures(call: AdminCall, survey: _Survey, numbers: Sequence[int]) -> Figures:
    topic, settings = survey.topic, survey.topic.settings
    attached = [each for number in numbers for each in survey.attached.get(number, ())]
    producers = [_client(e) | {"producerName": e.name} for e in attached if e.subscription is None]
    subscriptions: Figures = {}
    for reader in (each for each in attached if each.subscription is not None and not each.member):
        own = {"type": "Exclusive", "isDurable": False, "msgBacklog": 0, "consumers": []}
        own = subscriptions.setdefault(reader.subscription or "", own)
        own["msgBacklog"] += reader.backlog
        own["consumers"].append(_consumer(reader))
    for definition, standings in survey.cursors:
        members = [e for e in attached if e.member and e.subscription == definition.name]
        own_standings = {number: standings[number] for number in numbers}
        subscriptions[definition.name] = _subscription(definition, own_standings, members)
    for own in subscriptions.values() if call.flag("excludeConsumers") else ():
        own["consumers"] = []
    figures = {
        "storageSize": sum(survey.sizes[number] for number in numbers),
        "backlogQuotaLimitSize": settings.backlog_bytes,
        "backlogQuotaLimitTime": -1,
        "deduplicationStatus": "Enabled" if settings.deduplicates else "Disabled",
        "topicCreationTimeStamp": topic.created_ms,
        "publishers": [] if call.flag("excludePublishers") else producers,
        "subscriptions": subscriptions,
        "replication": {},
    }
    if len(numbers) == 1 and (owner := call.core.partitions.leader(topic.partition(numbers[0]))):
        figures["ownerBroker"] = broker_name(owner)
    return figures


def _subscription(
    definition: Definition, standings: dict[int, Standing], members: list[Attachment]
) -> Figures:
    """Consumers of the other protocols are listed too, with the little that is known of them."""
    known = {(each.partition, each.member) for each in members}
    others = [
        {"consumerName": name, "unackedMessages": count}
        for number, standing in standings.items()
        for name, count in standing.held.items()
        if (number, name) not in known
    ]
    figures: Figures = {
        "type": _TYPES[definition.settings.type],
        "isDurable": True,
        "msgBacklog": sum(each.backlog for each in standings.values()),
        "unackedMessages": sum(sum(each.held.values()) for each in standings.values()),
        "consumers": [*map(_consumer, members), *others],
    }
    if len(standings) == 1 and definition.settings.type in ("exclusive", "failover"):
        figures["activeConsumerName"] = next((e.name for e in members if e.is_active), None)
    return figures


def _consumer(attached: Attachment) -> Figures:
    return _client(attached) | {
        "consumerName": attached.name,
        "availablePermits": attached.permits,
        "unackedMessages": attached.unacknowledged,
        "msgOutCounter": attached.sent_messages,
        "bytesOutCounter": attached.sent_bytes,
    }


def _client(attached: Attachment) -> Figures:
    return {
        "address": attached.address,
        "clientVersion": attached.client,
        "connectedSince": iso_time(attached.since_ms),
        "metadata": attached.properties,
    }


async def _internals(call: AdminCall, survey: _Survey, number: int) -> Figures:
    """There is one ledger, and each offset counts as an entry of it, as it does in ids."""
    entries, size_bytes = Entries(call, survey.topic, number), survey.sizes[number]
    bounds, last = await entries.bounds(), await entries.last_id()
    cursors = {
        definition.name: {
            "markDeletePosition": f"{LEDGER}:{standings[number].floor - 1}",
            "active": bool(standings[number].held),
        }
        for definition, standings in survey.cursors
    }
    return {
        "numberOfEntries": len(bounds),
        "totalSize": size_bytes,
        "currentLedgerEntries": bounds.stop,
        "currentLedgerSize": size_bytes,
        "lastConfirmedEntry": f"{LEDGER}:{last.entry_id}",
        "state": "Terminated" if survey.topic.settings.terminated else "LedgerOpened",
        "ledgers": [{"ledgerId": LEDGER, "entries": bounds.stop, "size": size_bytes}],
        "cursors": cursors,
    }
