"""Opens the metadata store that a URL names."""

import os
import re

from metadata.cluster.server_secret import load_secret
from metadata.store import Store
from tierlog.errors import Invalid
from tierlog.names import check_name
from tierlog.runtime import Runtime

_ADDRESS = re.compile(r"(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})")


async def open_metadata(url: str, runtime: Runtime) -> Store:
    """`url` is etcd://HOST:PORT[,HOST:PORT...][/ROOT], etcd+unix://SOCKET or sqlite://PATH.

    Raises Unavailable, with the cause, if the store does not answer.
    """
    scheme, _, rest = url.partition("://")
    store: Store
    if scheme == "etcd":
        store = _etcd_store(*_parse_location(rest), runtime)
    elif scheme == "etcd+unix" and rest:
        store = _etcd_store([f"unix:{rest}"], "", runtime)
    elif scheme == "sqlite" and rest:
        from metadata.store.sqlite import SqliteStore

        store = SqliteStore(runtime, rest)
    else:
        raise Invalid(f"{url!r} is no metadata URL: write etcd://HOST:PORT or sqlite://PATH")
    try:
        await load_secret(store, runtime.secret)
    except BaseException:
        await store.close()
        raise
    return store


def _etcd_store(addresses: list[str], root: str, runtime: Runtime) -> Store:
    # gRPC reads these on import. Its log and its fork handlers would write to the terminal.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    from metadata.store.etcd import DEFAULT_ROOT, EtcdStore

    return EtcdStore(runtime, addresses, root or DEFAULT_ROOT)


def _parse_location(location: str) -> tuple[list[str], str]:
    hosts, _, root = location.partition("/")
    addresses = [address.strip() for address in hosts.split(",")]
    for address in addresses:
        match = _ADDRESS.fullmatch(address)
        if not match or not 0 < int(match[1]) < 65536:
            raise Invalid(f"{address!r} is no etcd address: write HOST:PORT")
    if root := root.removesuffix("/"):
        check_name(root, "etcd root")
    return addresses, root
