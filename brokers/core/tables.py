"""Each topic as an Iceberg table: its metadata, from which an engine reads the bucket itself."""

from typing import NamedTuple

import msgspec

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.memory.pool import Reservation
from metadata.topics.columns import TopicSchemas
from metadata.topics.topic import Topic
from tierlog.cold.backend import MissingObject
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt, Unavailable
from tierlog.iceberg.metadata import Metadata, Schema, encode_metadata, fetch_hint, version_key
from tierlog.iceberg.schema import last_column_id, table_fields
from tierlog.runtime import Blocking
from tierlog.schemas.topic import table_key


class Table(NamedTuple):
    url: str
    """Of the version."""
    metadata: bytes


class Tables:
    def __init__(self, blocking: Blocking, objects: ObjectStore, schemas: TopicSchemas) -> None:
        self._blocking = blocking
        self._objects = objects
        self._schemas = schemas

    async def load(self, caller: Caller, topic: Topic, memory: Reservation) -> Table:
        """Until the offloader's first commit, the table is empty and its version is not stored."""
        caller.require(Needs.CONSUME, topic.namespace, topic.name)
        objects, key = self._objects, table_key(topic.namespace, topic.id)
        number = (await fetch_hint(objects, key)).number
        url = objects.url_of(version_key(key, number))
        if not number:
            return Table(url, await self._empty(topic, objects.url_of(key)))
        if (found := await objects.get(version_key(key, number))) is None:
            raise MissingObject(f"{url} is missing")
        await memory.grow(3 * len(found.data))
        return Table(url, await self._blocking(_for_engines, found.data, objects.url_of(key), url))

    async def _empty(self, topic: Topic, location: str) -> bytes:
        typed = (await self._schemas.resolve(topic)).schema
        metadata = Metadata(
            location=location,
            last_updated_ms=topic.created_ms,
            last_column_id=last_column_id(typed),
            schemas=(Schema(schema_id=0, fields=await self._blocking(table_fields, typed)),),
            current_schema_id=0,
        )
        return encode_metadata(metadata, topic.id)


def _for_engines(data: bytes, location: str, url: str) -> bytes:
    """Without the offloader's notes."""
    try:
        fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        properties = msgspec.json.decode(fields["properties"], type=dict[str, str])
        is_here = msgspec.json.decode(fields["location"]) == location
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError):
        raise Corrupt(f"{url} was not written by tierlog") from None
    if not is_here:
        raise Unavailable("the table still names the store's former place: wait for an offloader")
    shown = {name: text for name, text in properties.items() if not name.startswith("tierlog.")}
    return msgspec.json.encode({**fields, "properties": shown})
