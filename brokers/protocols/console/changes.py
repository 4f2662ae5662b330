"""What a change would do, so that the console can ask first, and its changes that the API does not
audit. For all others it calls the API."""

from msgspec import Struct

from brokers.access.admin import positions_detail
from brokers.protocols.http import produce, subscriptions
from brokers.protocols.http.route import Call
from cursor.groups.changes import GroupKey
from metadata.topics.settings import TopicSettings
from tierlog.api.groups import GroupReset
from tierlog.api.messages import Int32, Int64, Position, Produced, Request
from tierlog.api.subscriptions import Sought
from tierlog.schemas.source import SchemaType


class SettingQuery(Request, frozen=True, kw_only=True):
    """Without a value it goes back to its default."""

    name: str
    value: str | None = None


class PlaceQuery(Request, frozen=True, kw_only=True):
    """With neither an offset nor a time, the end."""

    partition: Int32 | None = None
    offset: Int64 | None = None
    time_ms: Int64 | None = None


class SettingEffect(Struct, frozen=True, kw_only=True):
    risks: list[str]


class Encoding(Struct, frozen=True):
    binary_schema: SchemaType | None
    """If the topic has one, text is no value that its consumers expect."""


async def try_setting(call: Call) -> SettingEffect:
    query, topic = call.query(SettingQuery), await call.current_topic()
    changed = await call.core.topics.alter(
        topic.namespace, topic.name, lambda _: {query.name: query.value}, dry_run=True
    )
    return SettingEffect(risks=risks(topic.settings, changed.settings))


def risks(old: TopicSettings, new: TopicSettings) -> list[str]:
    drops_more = not old.drops_oldest or new.backlog_records < old.backlog_records
    found = {
        "Records may be deleted at once, and cannot be brought back.": new.keeps_less_than(old),
        "Subscriptions may lose their oldest messages.": new.drops_oldest and drops_more,
        "The Iceberg table may lose snapshots.": (
            new.snapshot_retention_ms < old.snapshot_retention_ms
        ),
        "The topic and its records can then be deleted.": old.protected and not new.protected,
    }
    return [risk for risk, holds in found.items() if holds]


async def show_encoding(call: Call) -> Encoding:
    schema = (await call.core.schemas.topics.resolve(await call.topic())).schema
    types = (source.type for source in (schema.sources if schema else ()))
    return Encoding(next((each for each in types if each != "JSON"), None))


async def find_places(call: Call) -> Sought:
    """Where a group or a subscription would be moved to."""
    query = call.query(PlaceQuery)
    wanted = GroupReset(
        topic=call.topic_name,
        partition=query.partition,
        offset=query.offset,
        time_ms=query.time_ms,
        dry_run=True,
    )
    places = await call.core.positions.reset(GroupKey(call.namespace, ""), wanted)
    return Sought([Position(each.partition, each.offset) for each in places])


async def produce_record(call: Call) -> Produced:
    """The audit log tells where the record lies and not what it holds, which may be erased."""
    produced: Produced = await produce.produce(call)
    call.note.detail = positions_detail((at.partition, at.offset) for at in produced.records)
    return produced


async def seek_subscription(call: Call) -> Sought:
    sought: Sought = await subscriptions.seek_subscription(call)
    call.note.detail = positions_detail((at.partition, at.offset) for at in sought.positions)
    return sought
