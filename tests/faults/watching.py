"""What the tests ask of a running cluster."""

import asyncio

from metadata.store import scan
from tests.faults.ledger import SECONDS
from tests.harness.waiting import eventually
from tierlog.runtime.certificates import Certificates
from tierlog.runtime.identity import TlsFiles
from tierlog_cli.servers.wiring import metadata_store


def status_when(cluster, holds, seconds=SECONDS):
    def check():
        status = cluster.get("/v1/status")
        assert holds(status), status
        return status

    return eventually(check, seconds, ignoring=(AssertionError, OSError))


def healthy(cluster):
    """Every server that runs is in the cluster, and no problem is left."""

    def holds(status):
        alive = (status["brokers"], [b for b in status["bookies"] if b["alive"]])
        running = [sum(n.running for n in nodes) for nodes in (cluster.brokers, cluster.bookies)]
        return [len(nodes) for nodes in alive] == running and not status["problems"]

    return status_when(cluster, holds)


def bookie_status(status, bookie):
    return next(each for each in status["bookies"] if each["address"] == bookie.address)


def _metadata(cluster):
    tls = cluster.security and Certificates(TlsFiles(*cluster.security.tls))
    return metadata_store(cluster.etcd.url, tls)


def keys(cluster, prefix):
    """The items in etcd, by key."""

    async def read():
        async with _metadata(cluster) as store:
            return {item.key: item async for page in scan(store, prefix) for item in page.items}

    return asyncio.run(read())


def change_metadata(cluster, *operations):
    """Behind the servers' backs."""

    async def write():
        async with _metadata(cluster) as store:
            await store.transact([], operations)

    asyncio.run(write())


def assert_no_server_failed(cluster):
    for node in cluster.nodes:
        assert "Traceback" not in node.log, node.log[-4000:]
