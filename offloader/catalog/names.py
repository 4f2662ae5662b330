"""Copying what a topic's name stands for from the metadata to the bucket."""

from msgspec import UNSET
from msgspec.structs import replace

from metadata.store import Store
from metadata.topics.backfills import load_backfills
from metadata.topics.topic import DeletedTopic, Topic, decode_topic, deleted_prefix, topic_key
from offloader.context import ATTEMPTS_MAX, Context, Superseded
from tierlog import formats
from tierlog.cold.catalog import ColdTopic, NamesRecord
from tierlog.cold.claim import check_claim
from tierlog.cold.documents import decode_document, encode_document, fetch_document
from tierlog.cold.layout import names_key
from tierlog.errors import Corrupt, Invalid

_FORMER_TOPICS_MAX = 4


class NameClash(Invalid):
    pass


async def publish_name(context: Context, namespace: str, name: str) -> None:
    """The bucket is read before the metadata, and always written, so a stale writer fails."""
    objects, key = context.objects, names_key(namespace, name)
    for _ in range(ATTEMPTS_MAX):
        found = await objects.get(key)
        try:
            old = decode_document(found.data, NamesRecord, objects.url_of(key)) if found else None
        except Corrupt:
            old = None
        if old and old.name != name and (old.topic or old.deleted):
            raise NameClash(f"{objects.url} cannot tell topic {name!r} from {old.name!r}")
        new = await _describe(context.store, namespace, name, old.version + 1 if old else 0)
        if old and old.name == name and context.format.current >= 2:
            new = replace(new, former=_former(old, new))
        if await objects.put_if(key, encode_document(new), found.version if found else None):
            return
    raise Superseded(f"{objects.url_of(key)} keeps changing")


async def ensure_named(context: Context, topic: Topic, number: int) -> None:
    """Before a partition's first file, so that the bucket never holds data without a name."""
    key = names_key(topic.namespace, topic.name)
    try:
        found = await fetch_document(context.objects, key, NamesRecord)
    except Corrupt:
        found = None
    named = found.document.topic if found else None
    if not named or named.id != topic.id or named.partitions <= number:
        await check_claim(context.objects, context.cluster_id)
        await publish_name(context, topic.namespace, topic.name)


async def _describe(store: Store, namespace: str, name: str, version: int) -> NamesRecord:
    key = topic_key(namespace, name)
    page = await store.range(key, limit=1)
    live = [await _cold(store, decode_topic(item), None) for item in page.items if item.key == key]
    deleted: list[DeletedTopic] = []
    after, revision, more = "", page.revision, True
    while more:
        page = await store.range(deleted_prefix(namespace, name), after=after, revision=revision)
        deleted += [formats.decode(item.value, DeletedTopic, item.key) for item in page.items]
        after, more = page.items[-1].key if page.items else "", page.more
    return NamesRecord(
        name=name,
        version=version,
        topic=live[0] if live else None,
        deleted=tuple(
            [await _cold(store, d.topic, d.deleted_ms) for d in deleted if not d.purging]
        ),
    )


def _former(old: NamesRecord, new: NamesRecord) -> tuple[ColdTopic, ...]:
    present = {topic.id for topic in (new.topic, *new.deleted) if topic}
    gone = [t for t in (*old.former, *old.deleted, old.topic) if t and t.id not in present]
    return tuple(replace(topic, config={}, backfills=UNSET) for topic in gone[-_FORMER_TOPICS_MAX:])


async def _cold(store: Store, topic: Topic, deleted_ms: int | None) -> ColdTopic:
    return ColdTopic(
        id=topic.id,
        partitions=topic.partitions,
        config=topic.config,
        created_ms=topic.created_ms,
        deleted_ms=deleted_ms,
        replication_factor=topic.replication_factor,
        inherited=topic.inherited,
        partitioned=topic.partitioned or UNSET,
        mirror=topic.mirror or UNSET,
        promoted_ms=topic.promoted_ms or UNSET,
        origins=topic.origins or UNSET,
        key_indexing=topic.key_indexing or UNSET,
        backfills=(await load_backfills(store, topic.id)).record.receipts or UNSET,
    )
