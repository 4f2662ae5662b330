"""Moving the audit log's entries from the metadata store to the bucket."""

from metadata.store import OPERATIONS_MAX, Delete, Unchanged
from metadata.tenancy.audit import AUDIT, Entry
from metadata.tenancy.audit_archive import Archived, archive_key, day_of
from offloader.agenda import NOW
from offloader.context import Context, Superseded
from tierlog import formats
from tierlog.cold.claim import check_claim
from tierlog.cold.documents import swap_document


async def archive_audit(context: Context) -> int | None:
    """Moves some. Returns when to come back."""
    store, objects = context.store, context.objects
    items = (await store.range(AUDIT, limit=OPERATIONS_MAX)).items
    if not items:
        return None
    entries = [formats.decode(item.value, Entry, item.key) for item in items]
    entries = [entry for entry in entries if day_of(entry.id) == day_of(entries[0].id)]
    moved = items[: len(entries)]
    await check_claim(objects, context.cluster_id)
    key = archive_key(entries, context.runtime.new_id())
    if not await swap_document(objects, key, None, Archived(entries=tuple(entries))):
        raise Superseded(f"{objects.url_of(key)} is taken")
    # If one has got its outcome since, all stay, and are moved again.
    unchanged = [Unchanged(item.key, item.revision) for item in moved]
    await store.transact(unchanged, [Delete(item.key) for item in moved])
    return NOW if len(items) == OPERATIONS_MAX or len(moved) < len(items) else None
