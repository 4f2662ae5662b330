"""The servers' secret, in a cluster that has --auth and no certificates. Who reads etcd has it."""

import contextlib
import secrets
from collections.abc import AsyncIterator

from metadata.cluster.identity import load_cluster
from metadata.store import Put, Store, Unchanged
from metadata.store.watch_cache import WatchCache, stored
from tierlog import formats
from tierlog.runtime.secret import Secret
from tierlog.runtime.tasks import Tasks

SECRET_KEY = "server-secret"
_LOOK_SECONDS = 1.0


class ServerSecret(formats.Stored, frozen=True, kw_only=True):
    value: bytes

    def __repr__(self) -> str:
        return "ServerSecret(...)"


async def load_secret(store: Store, secret: Secret) -> None:
    if item := await store.get(SECRET_KEY):
        secret.value = stored(ServerSecret)(item).value


@contextlib.asynccontextmanager
async def following_secret(
    store: Store, secret: Secret, needed: bool = False
) -> AsyncIterator[None]:
    """If it is `needed`, it is made once the cluster has format 2, and so no server that would
    fail to show it."""

    def changed(name: str, old: ServerSecret | None, new: ServerSecret | None) -> None:
        secret.value = new.value if new else secret.value

    async def make_secret() -> None:
        if not secret.value and (cluster := await load_cluster(store)) and cluster.format >= 2:
            put = Put(SECRET_KEY, formats.encode(ServerSecret(value=secrets.token_bytes(32))))
            await store.transact([Unchanged(SECRET_KEY, 0)], [put])
            await load_secret(store, secret)

    tasks = Tasks()
    try:
        await WatchCache(store, SECRET_KEY, stored(ServerSecret), changed).start(tasks)
        if needed:
            await make_secret()
            tasks.every(_LOOK_SECONDS, make_secret)
        yield
    finally:
        await tasks.cancel()
