"""Other clusters' mirrors of our topics, as far as erasures must reach them.

A job names its key by an offset, which a mirror may never have copied, although it holds older
records of the key. So each replica is handed the key itself, encrypted so that only it can read it.
"""

import re
from typing import TYPE_CHECKING

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from metadata.jobs.erasures import ERASING
from metadata.store import (
    OPERATIONS_MAX,
    Delete,
    Put,
    Store,
    delete_prefix,
    list_items,
    list_records,
)
from metadata.topics.topic import Topic
from tierlog import formats
from tierlog.api import replicas as api
from tierlog.errors import Corrupt, Invalid, NotFound

if TYPE_CHECKING:  # It loads Arrow, which `tierlog status` must do without.
    from brokers.admin.erasure_jobs import Reach

REPLICAS = "replicas/"
HANDED = "handed-erasures/"
REPLICAS_MAX = 32
"""In a namespace."""
_AT_ONCE_MAX = 256
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)


class Replica(formats.Stored, frozen=True, kw_only=True):
    format: int = 2
    id: str
    name: str
    public_key: bytes
    topic_ids: tuple[str, ...]

    @property
    def delay(self) -> str:
        return (
            f"an erasure waits for mirror {self.name!r} in another cluster. If that is gone for "
            f"good, run `tierlog mirror release {self.id}`"
        )


class Handed(formats.Stored, frozen=True, kw_only=True):
    format: int = 2
    erasure: api.HandedErasure


def new_private_key() -> bytes:
    return X25519PrivateKey.generate().private_bytes_raw()


def public_key_of(private_key: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw()


def open_key(private_key: bytes, sealed_key: bytes) -> bytes:
    try:
        return _SUITE.decrypt(sealed_key, X25519PrivateKey.from_private_bytes(private_key))
    except (InvalidTag, ValueError):
        raise Corrupt("its key was not encrypted for this mirror") from None


async def awaited_replicas(store: Store) -> list[str]:
    """For `status`: those that hold up an erasure which has ended here."""
    running = {item.key.removeprefix(ERASING) for item in await list_items(store, ERASING)}
    handed = (
        item.key.removeprefix(HANDED).rpartition("/") for item in await list_items(store, HANDED)
    )
    names = sorted({name for name, _, erasure_id in handed if erasure_id not in running})
    found = (
        await store.get_many([REPLICAS + name for name in names[:OPERATIONS_MAX]]) if names else []
    )
    return [formats.decode(item.value, Replica, item.key).delay for item in found if item]


class Replicas:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def enlist(self, namespace: str, replica_id: str, new: api.Replica) -> None:
        key = REPLICAS + _name(namespace, replica_id)
        others = [each for each in await self._all(namespace) if each.id != replica_id]
        if len(others) >= REPLICAS_MAX:
            raise Invalid(f"a namespace may have {REPLICAS_MAX} replicas")
        _seal(new.public_key, b"")
        replica = Replica(
            id=replica_id, name=new.name, public_key=new.public_key, topic_ids=new.topic_ids
        )
        await self._store.transact([], [Put(key, formats.encode(replica))])

    async def release(self, namespace: str, replica_id: str) -> None:
        await self._load(namespace, replica_id)
        await self._store.transact([], [Delete(REPLICAS + _name(namespace, replica_id))])
        await delete_prefix(self._store, f"{HANDED}{_name(namespace, replica_id)}/")

    async def state(self, namespace: str, replica_id: str) -> api.ReplicaState:
        """A job is stored before it looks for replicas, so it is handed over or seen here."""
        replica = await self._load(namespace, replica_id)
        prefix = f"{HANDED}{_name(namespace, replica_id)}/"
        items = await list_items(self._store, prefix)
        running = {
            item.key.removeprefix(ERASING) for item in await list_items(self._store, ERASING)
        }
        unhanded = running - {item.key.removeprefix(prefix) for item in items}
        ended = [item for item in items if item.key.removeprefix(prefix) not in running]
        return api.ReplicaState(
            topic_ids=replica.topic_ids,
            erasures=[formats.decode(i.value, Handed, i.key).erasure for i in ended[:_AT_ONCE_MAX]],
            under_way=len(items),
            erasing=sorted({job.partition(".")[0] for job in unhanded} & set(replica.topic_ids)),
        )

    async def confirm(self, namespace: str, replica_id: str, erasure_id: str) -> None:
        await self._store.transact([], [Delete(_handed_key(namespace, replica_id, erasure_id))])

    async def hand_over(
        self, topic: Topic, key: bytes, erasure_id: str, reach: "Reach", origins: tuple[str, ...]
    ) -> None:
        puts = []
        for replica in await self._all(topic.namespace):
            if topic.id in replica.topic_ids:
                sealed = _seal(replica.public_key, key)
                erasure = api.HandedErasure(
                    id=erasure_id,
                    topic_id=topic.id,
                    sealed_key=sealed,
                    last_offset=reach.last_offset,
                    last_offsets=reach.last_offsets,
                    origins=origins,
                )
                handed = formats.encode(Handed(erasure=erasure))
                puts.append(Put(_handed_key(topic.namespace, replica.id, erasure_id), handed))
        if puts:
            await self._store.transact([], puts)

    async def awaited(self, namespace: str, erasure_id: str) -> list[Replica]:
        if not (replicas := await self._all(namespace)):
            return []
        keys = [_handed_key(namespace, each.id, erasure_id) for each in replicas]
        handed = await self._store.get_many(keys)
        return [replica for replica, item in zip(replicas, handed, strict=True) if item]

    async def _all(self, namespace: str) -> list[Replica]:
        return await list_records(self._store, f"{REPLICAS}{namespace}/", Replica)

    async def _load(self, namespace: str, replica_id: str) -> Replica:
        if (item := await self._store.get(REPLICAS + _name(namespace, replica_id))) is None:
            raise NotFound(f"namespace {namespace} has no replica {replica_id}")
        return formats.decode(item.value, Replica, item.key)


def _seal(public_key: bytes, key: bytes) -> bytes:
    try:
        return _SUITE.encrypt(key, X25519PublicKey.from_public_bytes(public_key))
    except ValueError:
        raise Invalid("that is no X25519 public key") from None


def _name(namespace: str, replica_id: str) -> str:
    if not re.fullmatch(r"[0-9a-f-]{36}", replica_id):
        raise NotFound("a replica's id is a UUID")
    return f"{namespace}/{replica_id}"


def _handed_key(namespace: str, replica_id: str, erasure_id: str) -> str:
    return f"{HANDED}{_name(namespace, replica_id)}/{erasure_id}"
