"""A topic's schemas as Pulsar's clients see them, and whether another may join them. No I/O."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from metadata.topics.schemas import DEFAULT_LEVEL, Level, Registry
from metadata.topics.topic import Topic
from tierlog.errors import Invalid
from tierlog.schemas.errors import InvalidSchema
from tierlog.schemas.pulsar.compatibility import problems
from tierlog.schemas.pulsar.info import Kind, SchemaInfo, description_of
from tierlog.schemas.pulsar.protobuf import lacks_numbers, with_message
from tierlog.schemas.pulsar.translation import from_registry
from tierlog.schemas.records import HEADER_BYTES
from tierlog.schemas.source import Source

PULSAR_LEVEL: Level = "FULL"
REGISTRY_VERSIONS = 1 << 32
"""A schema that came through the registry is the version of this number plus its id, and each
further message of a .proto file adds it again. So showing one takes no write, even on a mirror."""


class IncompatibleSchema(Invalid):
    code = "incompatible_schema"


class Envelope(msgspec.Struct, frozen=True, kw_only=True):
    """One version as the registry holds it. To the registry it is a JSON Schema of no rules."""

    pulsar: SchemaInfo
    identity: str
    framing: bytes = b""


class Entry(NamedTuple):
    version: int
    info: SchemaInfo
    framing: bytes
    """What Confluent's framing puts before such a payload. Empty if it has no registry schema."""
    identity: str = ""
    is_live: bool = True
    message: str = ""
    """Which of a registered .proto file's it is. They share one `info`."""

    @property
    def exact(self) -> SchemaInfo:
        return with_message(self.info, self.message) if self.message else self.info

    @property
    def schema_id(self) -> int:
        """0 if it has none of its own."""
        return 0 if lacks_numbers(self.info) else int.from_bytes(self.framing[:HEADER_BYTES])


class History(NamedTuple):
    own: list[Entry]
    """Those that came from Pulsar's clients, oldest first."""
    foreign: list[Entry]
    """Those of the registry, oldest first, with the first message of a .proto file last."""

    def find(self, version: int | None) -> Entry | None:
        """Even a deleted version, since records may name it. None asks for the latest."""
        if version is None:
            return next(reversed(self.live()), None)
        return next((each for each in (*self.own, *self.foreign) if each.version == version), None)

    def matching(self, identity: str) -> Entry | None:
        return next((e for e in reversed(self.own) if e.is_live and e.identity == identity), None)

    def live(self) -> list[Entry]:
        """Oldest first. A JSON Schema that merely gives STRING payloads their columns is not."""
        own = [each for each in self.own if each.is_live]
        ids = {each.schema_id for each in self.own}
        foreign = [each for each in self.foreign if each.is_live and each.schema_id not in ids]
        if not own:
            return foreign
        foreign = [each for each in foreign if each.info.type is own[-1].info.type]
        order = {each.schema_id: place for place, each in enumerate(self.foreign)}
        newest = order.get(own[-1].schema_id, -1)
        later = [each for each in foreign if order[each.schema_id] > newest]
        return [*foreign[: len(foreign) - len(later)], *own, *later]

    def framings(self) -> dict[int, bytes]:
        own = {each.version: each.framing for each in self.own if each.framing}
        taken = {each.framing for each in self.own if each.schema_id}
        return {e.version: e.framing for e in self.foreign if e.framing not in taken} | own

    def borrowed_framing(self, info: SchemaInfo) -> bytes:
        """For a PROTOBUF schema without its fields' numbers, that of the registered message of its
        name. Empty if there is none."""
        name = description_of(info).root.name if lacks_numbers(info) else ""
        named = (e for e in reversed(self.foreign) if name and e.is_live and e.message == name)
        return next((each.framing for each in named), b"")


def value_subject(topic: Topic) -> str:
    return f"{topic.name}-value"


def namespace_level(registry: Registry) -> Level:
    own = registry.head.compatibility
    return registry.head.pulsar_compatibility or (PULSAR_LEVEL if own == DEFAULT_LEVEL else own)


def level_of(registry: Registry, topic: Topic) -> Level:
    return registry.subject(value_subject(topic)).compatibility or namespace_level(registry)


def own_entry(number: int, source: Source) -> Entry | None:
    """None for what an import has put into the subject."""
    try:
        found = msgspec.json.decode(source.text, type=Envelope)
    except msgspec.DecodeError:
        return None
    return Entry(number - 1, found.pulsar, found.framing, found.identity)


def foreign_entries(schema_id: int, sources: Mapping[int, Source]) -> list[Entry]:
    try:
        found = from_registry(schema_id, sources)
    except InvalidSchema:
        return []
    head = schema_id.to_bytes(HEADER_BYTES)
    entries = [
        Entry(REGISTRY_VERSIONS * place + schema_id, info, head + indexes, message=message)
        for place, (info, indexes, message) in enumerate(found, 1)
    ]
    return entries[::-1]


def check_compatible(history: History, level: Level, new: SchemaInfo, topic: str) -> None:
    """It blocks."""
    live = [] if level == "NONE" else history.live()
    for entry in reversed(live if level.endswith("TRANSITIVE") else live[-1:]):
        if found := list(_conflicts(level, new, entry)):
            raise IncompatibleSchema(
                f"the schema is incompatible with version {entry.version} of topic {topic!r}, "
                f"whose level is {level}: {'; '.join(found)}"
            )


def _conflicts(level: Level, new: SchemaInfo, entry: Entry) -> Iterator[str]:
    old = entry.info
    if entry.version >= REGISTRY_VERSIONS and old.type is not Kind.AVRO:
        # Their descriptions are too rough to compare, and their payloads describe themselves.
        others = (Kind.STRING,) if old.type is Kind.JSON else (Kind.PROTOBUF,)
        if new.type in (old.type, *others):
            return
    if new.type is not old.type:
        yield f"it is {new.type.name}, and that version is {old.type.name}"
        return
    if not level.startswith("FORWARD"):
        yield from (f"it cannot read that version: {each}" for each in problems(new, old))
    if not level.startswith("BACKWARD"):
        yield from (f"that version cannot read it: {each}" for each in problems(old, new))
