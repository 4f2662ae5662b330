"""A topic's schemas, and the strategy by which new ones are judged."""

import base64
from typing import Any

import msgspec
from aiohttp import web

from brokers.access.needs import Needs
from brokers.protocols.http.route import JSON
from brokers.protocols.pulsar.errors import NotOffered
from brokers.protocols.pulsar.schemas import IncompatibleSchema
from brokers.protocols.pulsar_admin.call import NAMESPACE, ROOT, TOPIC, AdminCall, Table
from brokers.schemas.pulsar_history import Entry, History, level_of, namespace_level, value_subject
from metadata.topics.schemas import Level
from metadata.topics.topic import UnknownTopic
from tierlog.errors import Invalid, NotFound
from tierlog.schemas.errors import InvalidSchema
from tierlog.schemas.pulsar.info import Kind, SchemaInfo, halves_of, joined

ROUTES = Table()
_SCHEMAS = ROOT + "/schemas/{tenant}/{namespace}/{topic}"
_STRATEGY = "/schemaCompatibilityStrategy"
_LISTED_BYTES_MAX = 16 << 20
_UNDEFINED = "UNDEFINED"
_LEVELS: dict[str, Level] = {
    "ALWAYS_COMPATIBLE": "NONE",
    "BACKWARD": "BACKWARD",
    "BACKWARD_TRANSITIVE": "BACKWARD_TRANSITIVE",
    "FORWARD": "FORWARD",
    "FORWARD_TRANSITIVE": "FORWARD_TRANSITIVE",
    "FULL": "FULL",
    "FULL_TRANSITIVE": "FULL_TRANSITIVE",
}
_STRATEGIES = {level: name for name, level in _LEVELS.items()}
_IN_JSON = (Kind.AVRO, Kind.JSON, Kind.PROTOBUF, Kind.PROTOBUF_NATIVE)
"""As half of a KEY_VALUE schema, these are shown as JSON, and the others in Base64."""


class Posted(msgspec.Struct):
    type: str
    schema: str | None = None
    properties: dict[str, str] | None = None


class _Halves(msgspec.Struct):
    key: msgspec.Raw
    value: msgspec.Raw


@ROUTES.add("GET", _SCHEMAS + "/schema/{version}", Needs.DESCRIBE)
@ROUTES.add("GET", _SCHEMAS + "/schema", Needs.DESCRIBE)
async def show_schema(call: AdminCall) -> object:
    version = call.number("version") if "version" in call.request.match_info else -1
    if entry := (await _history(call)).find(version if version >= 0 else None):
        return _shown(entry)
    raise NotFound(f"topic {call.name.base!r} has no such schema")


@ROUTES.add("GET", _SCHEMAS + "/schemas", Needs.DESCRIBE)
async def list_schemas(call: AdminCall) -> object:
    live = (await _history(call)).live()
    if sum(len(each.info.schema_data) for each in live) > _LISTED_BYTES_MAX:
        raise Invalid(f"the schemas have over {_LISTED_BYTES_MAX} bytes: ask for each version")
    return {"getSchemaResponses": await call.core.runtime.blocking(list, map(_shown, live))}


@ROUTES.add("POST", _SCHEMAS + "/schema", Needs.PRODUCE)
async def add_schema(call: AdminCall) -> object:
    """Pulsar takes a schema before its topic. Here that makes the topic, as a producer would."""
    info = await _posted(call)
    if info.type is Kind.NONE:
        raise InvalidSchema("a topic of bytes has no schema: delete the one that it has")
    topic = (await call.named(creates=True)).topic
    return {"version": {"version": await call.core.schemas.pulsar.register(topic, info)}}


@ROUTES.add("DELETE", _SCHEMAS + "/schema", Needs.ADMIN, "force")
async def delete_schema(call: AdminCall) -> object:
    """Even with `force` no number is used again, since records name them."""
    topic, versions = (await call.named()).topic, call.core.schemas.pulsar
    await versions.delete(topic)
    return {"version": len((await versions.history(topic)).own) - 1}


@ROUTES.add("POST", _SCHEMAS + "/version", Needs.DESCRIBE)
async def look_up_schema(call: AdminCall) -> object:
    identity = await call.core.schemas.pulsar.identity(await _posted(call))
    entry = (await _history(call)).matching(identity)
    return {"version": entry.version if entry else -1}


@ROUTES.add("POST", _SCHEMAS + "/compatibility", Needs.DESCRIBE)
async def check_compatibility(call: AdminCall) -> object:
    info, schemas, fits = await _posted(call), call.core.schemas, True
    registry = await schemas.registries.load(call.namespace)
    level = namespace_level(registry)
    await schemas.pulsar.identity(info)
    try:
        topic = (await call.named()).topic
        level = level_of(registry, topic)
        await schemas.pulsar.check(topic, info)
    except (IncompatibleSchema, UnknownTopic) as error:
        fits = isinstance(error, UnknownTopic)
    found = {"compatibility": fits, "schemaCompatibilityStrategy": _STRATEGIES[level]}
    return web.Response(status=202, body=msgspec.json.encode(found), content_type=JSON)


@ROUTES.add("GET", NAMESPACE + _STRATEGY, Needs.DESCRIBE)
async def show_namespace_strategy(call: AdminCall) -> object:
    await call.core.tenants.scope(call.namespace)
    return _STRATEGIES[namespace_level(await call.core.schemas.registries.load(call.namespace))]


@ROUTES.add("PUT", NAMESPACE + _STRATEGY, Needs.ADMIN)
async def set_namespace_strategy(call: AdminCall) -> None:
    await call.core.tenants.scope(call.namespace)
    await call.core.schemas.pulsar.set_level(call.namespace, await _level(call))


@ROUTES.add("GET", TOPIC + _STRATEGY, Needs.DESCRIBE, "applied")
async def show_topic_strategy(call: AdminCall) -> object:
    topic = (await call.named()).topic
    registry = await call.core.schemas.registries.load(call.namespace)
    own = registry.subject(value_subject(topic)).compatibility
    level = level_of(registry, topic) if call.flag("applied") else own
    return _STRATEGIES[level] if level else None


@ROUTES.add("DELETE", TOPIC + _STRATEGY, Needs.ADMIN)
@ROUTES.add("PUT", TOPIC + _STRATEGY, Needs.ADMIN)
async def set_topic_strategy(call: AdminCall) -> None:
    level, topic = await _level(call), await call.whole("a strategy")
    await call.core.schemas.registrar.set_level(call.namespace, value_subject(topic), level)


async def _level(call: AdminCall) -> Level | None:
    strategy = (
        _UNDEFINED if call.request.method == "DELETE" else await call.message(str, _UNDEFINED)
    )
    if strategy == "ALWAYS_INCOMPATIBLE":
        raise NotOffered.feature("strategy ALWAYS_INCOMPATIBLE: use the registry's mode READONLY")
    if strategy != _UNDEFINED and strategy not in _LEVELS:
        raise Invalid(f"a strategy is one of {', '.join(_LEVELS)}")
    call.note.detail = strategy
    return _LEVELS.get(strategy)


async def _history(call: AdminCall) -> History:
    try:
        topic = (await call.named()).topic
    except UnknownTopic:
        return History([], [])
    return await call.core.schemas.pulsar.history(topic)


async def _posted(call: AdminCall) -> SchemaInfo:
    posted = await call.message(Posted)
    kind, data = Kind.named(posted.type.upper()), (posted.schema or "").encode()
    if kind is Kind.KEY_VALUE:
        try:
            halves = msgspec.json.decode(data, type=_Halves)
            data = joined(_read_half(halves.key), _read_half(halves.value))
        except (msgspec.DecodeError, RecursionError) as error:
            raise InvalidSchema(f"not a KEY_VALUE schema: {error}") from None
    return SchemaInfo(schema_data=data, type=kind, properties=posted.properties or {})


def _read_half(half: msgspec.Raw) -> bytes:
    is_base64 = bytes(half).startswith((b'"', b"n"))
    return (msgspec.json.decode(half, type=bytes | None) or b"") if is_base64 else bytes(half)


def _shown(entry: Entry) -> dict[str, Any]:
    data = (info := entry.exact).schema_data
    if info.type is Kind.KEY_VALUE:
        data = b'{"key":%b,"value":%b}' % tuple(map(_show_half, halves_of(info)))
    shown = {"type": info.type.name, "data": data.decode(errors="replace")}
    return {"version": entry.version, **shown, "properties": info.properties}


def _show_half(half: SchemaInfo) -> bytes:
    return (
        half.schema_data if half.type in _IN_JSON else b'"%b"' % base64.b64encode(half.schema_data)
    )
