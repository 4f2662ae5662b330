"""With --auth and no TLS, the servers' own ports are not open to every local user."""

import asyncio
import contextlib
import json
import re
import stat
from pathlib import Path

import pytest
from msgspec.structs import replace

from metadata.cluster.identity import CLUSTER_KEY, load_cluster
from metadata.cluster.nodes import Nodes
from metadata.cluster.reachability import REACHES_METADATA
from metadata.connect import open_metadata
from metadata.store import Put
from metadata.upgrade import raise_format
from tests.harness.cluster import Endpoint
from tests.harness.waiting import soon
from tierlog import formats
from tierlog.errors import Unavailable
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.plain import Record, encode_batch
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.system import system_runtime
from tierlog.runtime.tasks import Tasks
from tierlog_cli.servers import wiring


async def answers(address, secret=b""):
    runtime = system_runtime()
    runtime.secret.value = secret
    with contextlib.closing(RpcClient(runtime, Tasks())) as client:
        try:
            await client.call(address, REACHES_METADATA, None, 60)
        except Unavailable as error:
            assert "for the cluster's own servers" in str(error)
            return False
    return True


async def write(broker, name):
    topic = await broker.topics.create(DEFAULT_NAMESPACE, name, 1, {})
    return await broker.logs.append(topic, 0, encode_batch([Record(value=bytes(100_000))]))


async def test_standalone_answers_only_callers_with_its_secret(tmp_path):
    async with wiring.standalone(tmp_path, auth=True) as node:
        secret = node.broker.runtime.secret.value
        await soon(lambda: node.bookie._runtime.secret.value)
        for address in (node.bookie.address, node.broker.membership.record.rpc_address):
            found = [await answers(address, each) for each in (b"", b"wrong", secret)]
            assert found == [False, False, True]
        assert (await write(node.broker, "t")).offset == 0
        modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("metadata.db*")}
        assert modes == {0o600}


async def test_the_secret_waits_for_the_upgrade_since_old_servers_cannot_show_it(tmp_path, etcd):
    async with (
        wiring.metadata_store(etcd) as store,
        wiring.bookie(store, tmp_path / "b", port=0) as bookie,
    ):
        old = replace(await load_cluster(store), format=1)
        await store.transact([], [Put(CLUSTER_KEY, formats.encode(old))])
        async with wiring.broker(store, str(tmp_path / "cold"), auth=True, copies=1) as (
            broker,
            *_,
        ):
            await write(broker, "before")
            assert await answers(bookie.address)
            await raise_format(store)

            async def is_closed():
                return not await answers(bookie.address)

            await soon(is_closed)
            assert (await write(broker, "after")).offset == 0


@pytest.mark.long
async def test_a_local_cluster_keeps_etcd_and_every_server_to_its_user(tmp_path):
    flags = ("--data-dir", tmp_path / "data", "--auth", "--bookies", 1, "--brokers", 1)
    with Endpoint(tmp_path / "cluster.log", "cluster", *flags) as cluster:
        await asyncio.to_thread(cluster.wait_ready)
        url = re.search(r"metadata at (etcd\+unix://[^ ,]+)", cluster.log)[1]
        folder = Path(url.removeprefix("etcd+unix://")).parent
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        token = {"TIERLOG_TOKEN": (tmp_path / "data/admin.token").read_text().strip()}
        cluster.cli("topic", "create", "t", "--partitions", 4, env=token)
        cluster.cli("produce", "t", input="a\n", env=token)
        cluster.cli("topic", "offload", "t", "--evict", env=token)
        assert not json.loads(cluster.cli("status", "--json", env=token).stdout)["problems"]
        store = await open_metadata(url, runtime := system_runtime())
        await (found := Nodes(store)).load()
        await store.close()
        addresses = [node.address for node in found.live_bookies.values()]
        for address in (*addresses, *(node.rpc_address for node in found.brokers.values())):
            assert not await answers(address)
            assert await answers(address, runtime.secret.value)
        assert cluster.stop() == 0
        assert not folder.exists()
