"""The one interface to the metadata store: etcd's model, cut down to what tierlog uses.

Reads are linearizable. A read that cannot be answered raises Unavailable. A write raises
Unavailable only if it surely was not made, and OutcomeUnknown otherwise. No call but `watch` waits
for more than a few seconds.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from tierlog import formats
from tierlog.errors import Corrupt, Unavailable

Record = TypeVar("Record", bound=formats.Stored)

OPERATIONS_MAX = 128
"""In one transaction or `get_many`."""
PAGE_ITEMS_MAX = 1000
_ATTEMPTS_MAX = 16


class HistoryCompacted(Unavailable):
    """The revision asked for is gone. List again."""

    code = "history_compacted"


class LeaseExpired(Unavailable):
    code = "lease_expired"


class WentBack(Corrupt):
    """The store has forgotten changes that it confirmed. Nothing may be done on its word."""

    code = "metadata_went_back"

    @classmethod
    def because(cls, evidence: str) -> "WentBack":
        return cls(
            f"the metadata has gone back to an earlier time, as from an old snapshot: {evidence}. "
            "Nothing is deleted. Put the newest etcd data back, or run `tierlog restore` into an "
            "empty etcd"
        )


class Item(NamedTuple):
    key: str
    value: bytes
    revision: int
    """Of the key's last change."""
    created: int
    """The revision that created the key."""
    lease: int


class KeyRange(NamedTuple):
    items: list[Item]
    revision: int
    more: bool


class Event(NamedTuple):
    key: str
    revision: int
    item: Item | None
    """None if the key was deleted."""


class Unchanged(NamedTuple):
    """Holds if the key last changed at `revision`. Revision 0 means that it is absent."""

    key: str
    revision: int


class CreatedAt(NamedTuple):
    """Holds if the key was created at `revision`, and has not been deleted since."""

    key: str
    revision: int


class Put(NamedTuple):
    key: str
    value: bytes
    lease: int = 0


class Delete(NamedTuple):
    key: str


Condition = Unchanged | CreatedAt
Operation = Put | Delete


class Keys(Protocol):
    """As much of a store as a compare-and-swap needs."""

    async def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        """All at one revision."""

    async def transact(
        self, conditions: Sequence[Condition], operations: Sequence[Operation]
    ) -> int | None:
        """Apply all the operations and return the store's revision, or None if a condition fails.

        A key may be in one operation only. A put under a dead lease raises LeaseExpired.
        """


class Store(Keys, Protocol):
    async def get(self, key: str) -> Item | None: ...

    async def range(
        self, prefix: str, *, after: str = "", limit: int = PAGE_ITEMS_MAX, revision: int = 0
    ) -> KeyRange:
        """Keys with the prefix that sort after `after`, as of `revision` (0 for now).

        An old revision may raise HistoryCompacted.
        """

    def watch(self, prefix: str, after_revision: int) -> AsyncGenerator[list[Event], None]:
        """Every later change in order, with no transaction split over two lists.

        It resumes by itself after an outage, and ends only by raising HistoryCompacted.
        """

    async def grant_lease(self, seconds: int) -> int: ...

    async def refresh_lease(self, lease: int) -> None:
        """Raises LeaseExpired if it is too late."""

    def refresh_lease_blocking(self, lease: int) -> None:
        """The same from another thread, with no help from the event loop."""

    async def revoke_lease(self, lease: int) -> None:
        """Delete the lease and its keys. An unknown lease is no error."""

    async def compact(self, revision: int) -> None:
        """Forget history before `revision`. Already forgotten is no error."""

    async def close(self) -> None: ...


async def scan(store: Store, prefix: str) -> AsyncGenerator[KeyRange, None]:
    """Every key with the prefix, page by page, at one revision."""
    page = await store.range(prefix)
    revision = page.revision
    yield page
    while page.more:
        page = await store.range(prefix, after=page.items[-1].key, revision=revision)
        yield page._replace(revision=revision)


async def list_items(store: Store, prefix: str) -> list[Item]:
    return [item async for page in scan(store, prefix) for item in page.items]


async def list_records(store: Store, prefix: str, kind: type[Record]) -> list[Record]:
    return [formats.decode(item.value, kind, item.key) for item in await list_items(store, prefix)]


async def update_record(
    store: Store, key: str, kind: type[Record], change: Callable[[Record | None], Record]
) -> tuple[Record, int]:
    """By compare-and-swap. Returns the record, and the revision of its last change."""
    for _ in range(_ATTEMPTS_MAX):
        item = await store.get(key)
        old, revision = (
            (formats.decode(item.value, kind, key), item.revision) if item else (None, 0)
        )
        if (new := change(old)) == old:
            return new, revision
        if done := await store.transact(
            [Unchanged(key, revision)], [Put(key, formats.encode(new))]
        ):
            return new, done
    raise Unavailable(f"{key} keeps changing in the metadata; try again")


async def delete_prefix(store: Store, prefix: str) -> None:
    while items := (await store.range(prefix, limit=OPERATIONS_MAX)).items:
        await store.transact([], [Delete(item.key) for item in items])
