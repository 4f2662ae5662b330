"""The key of an erasure that searches for it, until that has left the bucket clean.

It lies in the bucket, encrypted with a random secret that the job holds. So the metadata and its
backups learn nothing of the key, and nobody can read one whose job was never stored.
"""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from metadata.jobs.erasure_copies import ERASURES_PREFIX
from metadata.jobs.erasures import erasure_partition
from tierlog.cold.objects import ObjectStore

SEALED_KEYS_PREFIX = f"{ERASURES_PREFIX}keys/"
_NONCE = bytes(12)
"""A secret is used once."""


async def put_key(objects: ObjectStore, erasure_id: str, key: bytes) -> bytes:
    """Returns the secret."""
    secret = ChaCha20Poly1305.generate_key()
    await objects.put(_name(erasure_id), ChaCha20Poly1305(secret).encrypt(_NONCE, key, None))
    return secret


async def load_key(objects: ObjectStore, erasure_id: str, secret: bytes) -> bytes | None:
    """None if it is gone or damaged."""
    found = await objects.get(_name(erasure_id))
    try:
        return ChaCha20Poly1305(secret).decrypt(_NONCE, found.data, None) if found else None
    except InvalidTag:
        return None


async def has_key(objects: ObjectStore, erasure_id: str) -> bool:
    return await objects.get(_name(erasure_id)) is not None


async def destroy_keys(objects: ObjectStore, erasure_ids: list[str]) -> None:
    """Of one partition, with the versions that a versioned bucket keeps."""
    if erasure_ids:
        await objects.delete(list(map(_name, erasure_ids)))
        folder = f"{SEALED_KEYS_PREFIX}{erasure_partition(erasure_ids[0])}/"
        await objects.destroy(await objects.list_deleted(folder))


async def delete_stray_keys(objects: ObjectStore, topic_id: str) -> None:
    """At a purge. A broker may have died between putting one and storing its job."""
    if names := await objects.list_keys(f"{SEALED_KEYS_PREFIX}{topic_id}/"):
        await objects.delete(names)


def _name(erasure_id: str) -> str:
    return f"{SEALED_KEYS_PREFIX}{erasure_partition(erasure_id)}/{erasure_id}"
