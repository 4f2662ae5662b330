"""Where the cluster's store is, and how recent. A copy carries the claim, so that cannot tell.

The store holds a stamp, which offloaders raise after the cluster has changed:

1. Issue the next serial number here.
2. Write it to the store.
3. Note here that it is stored.

So a stamp below `stored` is that of a copy or a rolled-back store, and one above `issued` shows
that the metadata has gone back.
"""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from metadata.cluster.halt import halt
from metadata.store import Put, Store, Unchanged, WentBack
from metadata.store.watch_cache import stored
from tierlog import formats
from tierlog.cold.backend import UnusableStore
from tierlog.cold.claim import StoreClaim
from tierlog.cold.documents import decode_document, encode_document
from tierlog.cold.layout import STAMP_KEY
from tierlog.cold.objects import ObjectStore
from tierlog.errors import Corrupt, Unavailable
from tierlog.runtime.rpc import Method

PLACE_KEY = "store-place"
MOVED_KEY = "store-moved"
"""Put before each move. What an offloader that began earlier does with the old place must fail."""
NEVER_MOVED = Unchanged(MOVED_KEY, 0)
LOCATIONS_MAX = 32
_ATTEMPTS_MAX = 16


class Place(formats.Stored, frozen=True, kw_only=True):
    locations: tuple[str, ...]
    """Each has been shown to lead to the one store."""
    issued: int = 0
    stored: int = 0
    wanted: int = 0
    """A broker at a new location waits for this stamp to show there."""


class Stamp(formats.Stored, frozen=True, kw_only=True):
    cluster_id: str
    restores: int
    serial: int


class Standing(NamedTuple):
    """What a server finds of the store that it was given."""

    place: Place
    revision: int
    """Of the place."""
    is_known: bool
    serial: int
    tag: str | None
    """The store's version of the stamp."""

    @property
    def is_behind(self) -> bool:
        return self.serial < self.place.stored


class Sighting(msgspec.Struct, frozen=True):
    found: bool
    location: str
    is_known: bool


FIND_PROBE = Method("store.find_probe", str, Sighting)
"""Asks a broker whether its store has the probe that an offloader has just written."""


def behind(objects: ObjectStore) -> UnusableStore:
    return UnusableStore(
        f"{objects.url} lacks what was last written to the store, so it is a copy or was put back "
        "to an earlier time. Nothing is offloaded, evicted or swept. Check --store, put the newest "
        "store back, or run `tierlog store rebuild`"
    )


def elsewhere(objects: ObjectStore, locations: tuple[str, ...]) -> UnusableStore:
    return UnusableStore(
        f"the cluster's store is at {locations[0]}, and {objects.location} may be a copy of it. "
        "Check --store and the endpoint or, to use this place from now on, run `tierlog store move`"
    )


async def inspect_place(store: Store, objects: ObjectStore, claim: StoreClaim) -> Standing:
    """The first caller's location becomes the cluster's. Raises WentBack if the store is ahead."""
    place, revision = await load_place(store)
    serial, tag = await _read_stamp(objects, claim)
    is_known = place is not None and await objects.is_at(place.locations)
    if serial > (place.issued if place else 0):
        latest, _ = await load_place(store)
        if serial > (issued := latest.issued if latest else 0):
            evidence = f"{objects.url} has stamp {serial}, and the metadata knows only {issued}"
            # A store elsewhere may be that of a trial run on copies, and stops only this server.
            raise await halt(store, evidence) if is_known else WentBack.because(evidence)
    if place is None:
        first = Put(PLACE_KEY, formats.encode(Place(locations=(objects.location,))))
        await store.transact([Unchanged(PLACE_KEY, 0)], [first])
        return await inspect_place(store, objects, claim)
    return Standing(place, revision, is_known, serial, tag)


async def raise_stamp(
    store: Store, objects: ObjectStore, claim: StoreClaim, tag: str | None
) -> None:
    """`tag` is that of a stamp which the caller has checked. If that is gone, nothing is stored."""
    serial = (await update_place(store, lambda old: replace(old, issued=old.issued + 1))).issued
    stamp = Stamp(cluster_id=claim.cluster_id, restores=claim.restores, serial=serial)
    if await objects.put_if(STAMP_KEY, encode_document(stamp), tag):
        await update_place(store, lambda old: replace(old, stored=max(old.stored, serial)))


async def add_location(store: Store, location: str) -> None:
    def add(old: Place) -> Place:
        first, *others = dict.fromkeys([*old.locations, location])
        return replace(old, locations=(first, *others[1 - LOCATIONS_MAX :]))

    await update_place(store, add)


async def follow_data_folder(
    store: Store, objects: ObjectStore, claim: StoreClaim, path: str
) -> None:
    """A store at `path` in the folder that holds the metadata moves, and is copied, with it."""
    standing, inside = await inspect_place(store, objects, claim), f"{path} in the data folder"
    if standing.is_known or inside in standing.place.locations:
        await update_place(store, lambda old: replace(old, locations=(objects.location, inside)))


async def load_place(store: Store) -> tuple[Place | None, int]:
    item = await store.get(PLACE_KEY)
    return (stored(Place)(item), item.revision) if item else (None, 0)


async def update_place(store: Store, change: Callable[[Place], Place]) -> Place:
    for _ in range(_ATTEMPTS_MAX):
        old, revision = await load_place(store)
        if old is None:
            break
        new = change(old)
        put = Put(PLACE_KEY, formats.encode(new))
        if new == old or await store.transact([Unchanged(PLACE_KEY, revision)], [put]):
            return new
    raise Unavailable(f"{PLACE_KEY} keeps changing")


async def load_not_moved(store: Store) -> Unchanged:
    item = await store.get(MOVED_KEY)
    return Unchanged(MOVED_KEY, item.revision if item else 0)


async def _read_stamp(objects: ObjectStore, claim: StoreClaim) -> tuple[int, str | None]:
    """One from before a restore counts as none, and so does a damaged one."""
    found = await objects.get(STAMP_KEY)
    if found is None:
        return 0, None
    with contextlib.suppress(Corrupt):
        stamp = decode_document(found.data, Stamp, objects.url_of(STAMP_KEY))
        if (stamp.cluster_id, stamp.restores) == (claim.cluster_id, claim.restores):
            return stamp.serial, found.version
    return 0, found.version
