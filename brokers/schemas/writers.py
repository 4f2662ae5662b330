"""Finding the schema that one of a topic's records names, whichever subject it is in."""

import re

from metadata.topics.columns import NoSchema, TopicSchemas
from metadata.topics.schemas import Registries, Registry
from metadata.topics.topic import Topic
from tierlog.errors import Invalid
from tierlog.schemas.source import WriterSchema, id_in_guid


async def writer_schema(schemas: TopicSchemas, topic: Topic, name: str) -> WriterSchema:
    """`name` is as in `decoding.Frame`. Raises NoSchema if the registry has no such schema."""
    registries, namespace = schemas.registries, topic.namespace
    registry, doubt = await registries.load(namespace), ""
    if re.fullmatch(r"[0-9a-f]{32}", name):
        schema_id = await _by_guid(registries, registry, name)
    elif re.fullmatch(r"[0-9]{1,10}", name):
        schema_id = int(name) if await registries.is_taken(namespace, int(name)) else None
        if (topic.mirror or topic.promoted_ms) and not await _came_along(schemas, topic, int(name)):
            doubt = f"schema {name} has not come from the mirror's source"
    else:
        raise Invalid("a schema is named by its id, or by its GUID in 32 hex digits")
    if doubt and topic.mirror:
        raise NoSchema(f"the topic is mirrored, and {doubt}")
    if schema_id is None:
        raise NoSchema(f"the registry has no schema {name}")
    return WriterSchema(
        sources=tuple((await registries.sources(namespace, [schema_id])).values()),
        doubt=doubt and f"{doubt}, so records from before the promotion may mean another",
    )


async def _by_guid(registries: Registries, registry: Registry, guid: str) -> int | None:
    imported = (version.id for _, version in registry.all_versions() if version.guid == guid)
    if (schema_id := next(imported, None)) is not None:
        return schema_id
    if not await registries.is_taken(registry.namespace, schema_id := id_in_guid(guid)):
        return None
    sources = await registries.sources(registry.namespace, [schema_id])
    return schema_id if sources[schema_id].guid == guid else None


async def _came_along(schemas: TopicSchemas, topic: Topic, schema_id: int) -> bool:
    """A mirrored record has its source's id, which here may be that of another schema.

    A mirror vouches only for the schemas of values. Where it does, it has copied the keys' too.
    """
    registry, schema, _ = await schemas.resolve(topic)
    vouched = schema.columns.provenance.schema_ids if schema and schema.columns.provenance else ()
    of_keys = (version.id for version in registry.subject(f"{topic.name}-key").versions)
    return schema_id in vouched or (bool(vouched) and schema_id in of_keys)
