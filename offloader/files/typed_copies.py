"""The bucket's copies of the registry and of each topic's schema, and their restore.

<tenant>/<namespace>/schemas/registry    the subjects and their versions
<tenant>/<namespace>/schemas/<id>        one schema, written before the registry names it
<tenant>/<namespace>/<uuid>/schema       a topic's columns, written before a file has them
"""

import logging
from collections.abc import Iterable

from msgspec.structs import replace

from metadata.store import Put, Store
from metadata.topics.columns import columns_key
from metadata.topics.schemas import (
    HIGH_IDS,
    Head,
    Registries,
    Registry,
    Subject,
    head_key,
    source_key,
    subject_key,
)
from metadata.topics.topic import Topic
from tierlog import formats
from tierlog.cold.documents import decode_document, encode_document, fetch_document
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt, Unavailable
from tierlog.schemas.source import Source
from tierlog.schemas.topic import TopicSchema, schema_key

IDS_SKIPPED_BY_RESTORE = 1000
"""Producers may still hold ids that were given out after the last copy."""
_ATTEMPTS_MAX = 8
log = logging.getLogger(__name__)


class RegistryCopy(formats.Stored, frozen=True, kw_only=True):
    head: Head
    subjects: tuple[Subject, ...]

    def least_format(self) -> int:
        return max([super().least_format(), *(each.least_format() for each in self.subjects)])

    def schema_ids(self) -> list[int]:
        return sorted({version.id for subject in self.subjects for version in subject.versions})


def registry_copy_key(namespace: str) -> str:
    return f"{namespace}/schemas/registry"


def source_copy_key(namespace: str, schema_id: int) -> str:
    return f"{namespace}/schemas/{schema_id}"


async def copy_registry(objects: ObjectStore, registries: Registries, registry: Registry) -> None:
    """Afterwards the bucket's copy is this one, or a later one."""
    namespace, key = registry.namespace, registry_copy_key(registry.namespace)
    new = RegistryCopy(head=registry.head, subjects=tuple(registry.subjects.values()))
    for _ in range(_ATTEMPTS_MAX):
        old, version = await _read_to_replace(objects, key, RegistryCopy)
        if old and old.head.sequence >= new.head.sequence:
            return
        added = sorted(set(new.schema_ids()).difference(old.schema_ids() if old else ()))
        sources = await registries.sources(namespace, added)
        for schema_id in added:
            await objects.put(
                source_copy_key(namespace, schema_id), encode_document(sources[schema_id])
            )
        if await objects.put_if(key, encode_document(new), version):
            return
    raise Unavailable(f"{objects.url_of(key)} keeps changing")


async def copy_topic_schema(objects: ObjectStore, key: str, new: TopicSchema) -> None:
    """Afterwards the bucket's copy is this one, or a later one."""
    for _ in range(_ATTEMPTS_MAX):
        old, version = await _read_to_replace(objects, key, TopicSchema)
        if old and rank(old) >= rank(new):
            return
        if await objects.put_if(key, new.encode(), version):
            return
    raise Unavailable(f"{objects.url_of(key)} keeps changing")


def rank(schema: TopicSchema) -> tuple[int, int]:
    return schema.version, schema.columns.history_version


async def restore_schemas(
    store: Store, objects: ObjectStore, namespace: str, topics: Iterable[Topic]
) -> None:
    """Bring back the schemas under their ids, and the topics' columns. It may be repeated."""

    async def put(key: str, record: formats.Stored) -> None:
        await store.transact([], [Put(key, formats.encode(record))])

    found = await fetch_document(objects, registry_copy_key(namespace), RegistryCopy)
    copy = found.document if found else RegistryCopy(head=Head(), subjects=())
    ids = copy.schema_ids()
    for schema_id in ids:
        key = source_copy_key(namespace, schema_id)
        source = await fetch_document(objects, key, Source)
        if source is None:
            raise Corrupt(f"{objects.url_of(key)} is missing")
        await put(source_key(namespace, schema_id), source.document)
    for subject in copy.subjects:
        await put(subject_key(namespace, subject.name), subject)
    for topic in topics:
        if typed := await fetch_document(objects, schema_key(namespace, topic.id), TopicSchema):
            # The topic may use schemas that have since been deleted from the registry.
            for used in typed.document.sources:
                await put(source_key(namespace, used.id), used)
                ids.append(used.id)
            await put(columns_key(topic.id), typed.document.columns)
    if found or ids:
        low_ids = (schema_id for schema_id in ids if schema_id not in HIGH_IDS)
        next_id = max([copy.head.next_id, *low_ids]) + IDS_SKIPPED_BY_RESTORE
        head = replace(copy.head, sequence=copy.head.sequence + 1, next_id=next_id)
        await put(head_key(namespace), head)


async def _read_to_replace(
    objects: ObjectStore, key: str, kind: type[formats.S]
) -> tuple[formats.S | None, str | None]:
    """The metadata store is the authority, so a damaged copy is simply written again."""
    found = await objects.get(key)
    if found is None:
        return None, None
    try:
        return decode_document(found.data, kind, objects.url_of(key)), found.version
    except Corrupt as error:
        log.warning("%s; it is being replaced", error)
        return None, found.version
