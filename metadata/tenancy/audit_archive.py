"""The audit log in the bucket, and reading it together with the entries that still wait.

@admin/audit/<day>/<first id>_<last id>_<fresh id>

An object never changes. An entry may be in several: before and after its outcome was known, or
because an offloader died while it moved it.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from metadata.store import Store
from metadata.tenancy.audit import AUDIT, UNKNOWN, Entry, id_time_ms
from tierlog import formats
from tierlog.cold.documents import fetch_document
from tierlog.cold.layout import AUDIT_PREFIX
from tierlog.cold.objects import REQUESTS_MAX, ObjectStore
from tierlog.runtime.tasks import gather

PAGE_ENTRIES_MAX = 200


class Archived(formats.Stored, frozen=True, kw_only=True):
    entries: tuple[Entry, ...]
    """Of one day, in order."""


def day_of(entry_id: str) -> str:
    return datetime.fromtimestamp(id_time_ms(entry_id) // 1000, UTC).strftime("%Y-%m-%d")


def archive_key(entries: Sequence[Entry], fresh_id: str) -> str:
    first, last = entries[0].id, entries[-1].id
    return f"{AUDIT_PREFIX}{day_of(first)}/{first}_{last}_{fresh_id[:8]}"


async def read_audit(store: Store, objects: ObjectStore, after: str) -> list[Entry]:
    """The next entries in order. Fewer than PAGE_ENTRIES_MAX means that there are no more."""
    page = _Page(after)
    # In this order: an entry leaves the metadata store only once it is in the bucket.
    waiting = await store.range(AUDIT, after=AUDIT + after, limit=PAGE_ENTRIES_MAX)
    page.add(formats.decode(item.value, Entry, item.key) for item in waiting.items)
    for day in sorted(await objects.list_folders(AUDIT_PREFIX)):
        if page.last_id and day > day_of(page.last_id):
            break
        if day >= day_of(after):
            await _read_day(objects, f"{AUDIT_PREFIX}{day}/", page)
    return list(page.entries.values())


class _Page:
    def __init__(self, after: str) -> None:
        self.after = after
        self.entries: dict[str, Entry] = {}

    @property
    def last_id(self) -> str | None:
        """Once it is full."""
        return next(reversed(self.entries)) if len(self.entries) == PAGE_ENTRIES_MAX else None

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.id > self.after and (entry.id not in self.entries or entry.outcome != UNKNOWN):
                self.entries[entry.id] = entry
        self.entries = {key: self.entries[key] for key in sorted(self.entries)[:PAGE_ENTRIES_MAX]}


async def _read_day(objects: ObjectStore, prefix: str, page: _Page) -> None:
    names = sorted(key.removeprefix(prefix) for key in await objects.list_keys(prefix))
    names = [name for name in names if name.partition("_")[2].partition("_")[0] > page.after]
    for start in range(0, len(names), REQUESTS_MAX):
        if page.last_id and names[start].partition("_")[0] > page.last_id:
            return
        some = names[start : start + REQUESTS_MAX]
        fetched = await gather(fetch_document(objects, prefix + name, Archived) for name in some)
        for found in filter(None, fetched):
            page.add(found.document.entries)
