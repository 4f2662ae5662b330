"""The way back in for an operator who has lost every admin token."""

from brokers.access.audit import Audit
from metadata.cluster.identity import load_cluster
from metadata.tenancy import users
from metadata.tenancy.audit import SERVER
from metadata.tenancy.credentials import hashed_token, new_secret
from tierlog.errors import NotFound
from tierlog.runtime.certificates import Certificates
from tierlog.runtime.system import system_runtime
from tierlog_cli.servers.wiring import metadata_store


async def recover_admin(metadata_url: str, tls: Certificates | None, name: str) -> str:
    """Returns the new token."""
    runtime, secret = system_runtime(), new_secret()
    async with metadata_store(metadata_url, tls) as store:
        if await load_cluster(store) is None:
            raise NotFound(f"there is no cluster at {metadata_url}")
        token = hashed_token(secret, "recovered", runtime.clock.now_ms())
        async with Audit(runtime, store).action(SERVER, "recover_admin", name, detail=token.id):
            await users.recover_admin(store, name, token)
    return secret
