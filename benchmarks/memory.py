"""A broker with the default budget and a hard limit, against clients that want all its memory."""

import asyncio
import contextlib
import json
import resource
import time
from collections.abc import Awaitable, Callable, Iterator

import aiohttp

from benchmarks.harness import Bench, Result, data_bytes, peak_resident_bytes, resident_bytes
from brokers.broker import BrokerConfig
from brokers.log import calls
from metadata.cluster.nodes import Nodes
from metadata.connect import open_metadata
from metadata.topics.topic import load_topic
from tests.brokers.protocols.kafka.wire import batch_of, connect, fetch_request, frame_of
from tests.harness import hogs
from tests.harness.batches import many_headers, zeros
from tests.harness.cluster import Cluster
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.plain import Record, encode_batch
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.system import system_runtime
from tierlog.runtime.tasks import Tasks

MIB = 1 << 20
PEAK_BYTES_MAX = BrokerConfig.memory_bytes + 200 * MIB
STALL_SECONDS = 6
JSON = {"Content-Type": "application/json"}
TOPICS = ("bystander", "target", "zeros", "headers", "large")
SHOP = "?namespace=shop/live"


class _Siege:
    def __init__(self, cluster: Cluster, http: aiohttp.ClientSession, hog: hogs.Hogs) -> None:
        self.cluster, self.http, self.hog = cluster, http, hog
        self.url, self.address = cluster.url, cluster.bootstrap

    async def post(self, path: str, body: bytes, wanted: int, **headers: str) -> None:
        async with self.http.post(path, data=body, headers=JSON | headers) as reply:
            if reply.status != wanted:
                raise RuntimeError(f"{path} gave {reply.status}: {await reply.text()}")

    async def read(self, topic: str, route: str, bytes_min: int) -> None:
        """It tries again after a refusal, as clients do."""
        while True:
            async with self.http.get(f"/v1/topics/{topic}/partitions/0/{route}") as reply:
                size_bytes = sum([len(piece) async for piece in reply.content.iter_any()])
            if reply.status != 503:
                break
        if size_bytes < bytes_min:
            raise RuntimeError(f"{route} of {topic} gave {reply.status}, and {size_bytes} bytes")

    async def prepare(self) -> None:
        quotas = {"produce.bytes.per.second": 1024}
        await self.post("/v1/tenants", b'{"name": "shop"}', 200)
        namespace = json.dumps({"name": "shop/live", "quotas": quotas})
        await self.post("/v1/namespaces", namespace.encode(), 200)
        await self.post(f"/v1/topics{SHOP}", b'{"name": "target"}', 200)
        for name in TOPICS:
            topic = {"name": name, "config": {"max.message.bytes": str(16 * MIB)}}
            await self.post("/v1/topics", json.dumps(topic).encode(), 200)
        async with connect(self.address) as wire:
            await wire.produce("bystander", batch_of(b"v"))
            await wire.produce("zeros", zeros(60 * MIB).data)
            for _ in range(10):
                await wire.produce("large", encode_batch([Record(value=b"x" * 15 * MIB)]).data)
        await self._forward_as_format_1_did()

    async def _forward_as_format_1_did(self) -> None:
        runtime, tasks = system_runtime(), Tasks()
        peers, store = (
            RpcClient(runtime, tasks),
            await open_metadata(self.cluster.etcd.url, runtime),
        )
        topic = (await load_topic(store, DEFAULT_NAMESPACE, "headers")).topic
        await (nodes := Nodes(store)).load()
        [address] = [node.rpc_address for node in nodes.brokers.values()]
        batch = await asyncio.to_thread(many_headers, 30_000_000)
        await peers.call(address, calls.APPEND, calls.Write(topic, 0, 1), 60, [batch.data])
        peers.close()
        await tasks.cancel()
        await store.close()

    async def gzip_headers(self) -> None:
        body = await asyncio.to_thread(hogs.record_with_headers, 3_000_000)
        path, gzip = "/v1/topics/target/records", {"Content-Encoding": "gzip"}
        await asyncio.gather(*(self.post(path, body, 413, **gzip) for _ in range(6)))

    async def schema(self) -> None:
        await self.post("/registry/subjects/s/versions", hogs.schema_with_metadata(30_000_000), 400)

    async def kafka_uploads(self) -> None:
        for _ in range(65):
            await self.hog.kafka_upload(self.address, 32_000_000, 31_000_000)
        await asyncio.sleep(STALL_SECONDS)

    async def tenant_uploads(self) -> None:
        for _ in range(9):
            path = f"/v1/topics/target/records{SHOP}"
            await self.hog.http_upload(self.url, path, 32_000_000, 31_000_000)
        await asyncio.sleep(STALL_SECONDS)

    async def long_polls(self) -> None:
        request = fetch_request({("target", number): 0 for number in range(50_000)})
        frame = await asyncio.to_thread(frame_of, request, 11)
        for _ in range(50):
            await self.hog.stall(self.address, len(frame).to_bytes(4) + frame)
        await asyncio.sleep(STALL_SECONDS)

    async def unread_replies(self) -> None:
        frame = frame_of(fetch_request({("large", 0): 0}), 11)
        for _ in range(50):
            await self.hog.stall(self.address, len(frame).to_bytes(4) + frame)
            await self.hog.unread_reply(self.url, "/v1/topics/large/partitions/0/records")
        await asyncio.sleep(STALL_SECONDS)

    async def read_zeros(self) -> None:
        await asyncio.gather(*(self.read("zeros", "records", 360 * MIB) for _ in range(3)))
        await self.read("zeros", "arrow?start=0&end=1", 60 * MIB)

    async def read_headers(self) -> None:
        await self.read("headers", "records", 30_000_000 * 24)

    async def read_headers_as_arrow(self) -> None:
        await self.read("headers", "arrow?start=0&end=1", 30_000_000 * 8)

    async def evict(self, topic: str) -> None:
        await self.post(f"/v1/topics/{topic}/offload", b'{"evict": true}', 204)

    async def replay_zeros(self) -> None:
        await self.evict("zeros")
        await self.read("zeros", "records", 360 * MIB)

    async def replay_headers(self) -> None:
        await self.evict("headers")
        async with connect(self.address) as wire:
            while len((await wire.fetch("headers", 0)).records or b"") < 60_000_000:
                pass


CASES: dict[str, Callable[[_Siege], Awaitable[None]]] = {
    "6 gzip bodies of 3 million headers": _Siege.gzip_headers,
    "a schema with 30 MB of metadata": _Siege.schema,
    "65 stalled Kafka requests of 32 MB": _Siege.kafka_uploads,
    "9 stalled uploads of a throttled tenant": _Siege.tenant_uploads,
    "100 unread replies of 15 MiB": _Siege.unread_replies,
    "60 MiB of zeros, as JSON and Arrow": _Siege.read_zeros,
    "30 million headers, as JSON": _Siege.read_headers,
    "30 million headers, as Arrow": _Siege.read_headers_as_arrow,
    "50 Fetches of 50,000 partitions": _Siege.long_polls,
    "60 MiB of zeros, from the cold tier": _Siege.replay_zeros,
    "30 million headers, from the cold tier, no limit": _Siege.replay_headers,
}


def run(bench: Bench) -> Iterator[Result]:
    with bench.cluster(brokers=1) as cluster:
        pid = cluster.brokers[0].pid
        # The limit is on address space, and most of a thread's stack is never touched.
        limit_bytes = PEAK_BYTES_MAX + max(0, data_bytes(pid) - resident_bytes(pid))
        usual = resource.prlimit(pid, resource.RLIMIT_DATA)
        resource.prlimit(pid, resource.RLIMIT_DATA, (limit_bytes, usual[1]))
        asyncio.run(_besiege(cluster, _Siege.prepare))
        for name, case in CASES.items():
            if case is _Siege.replay_headers:
                # Under the limit it is refused: Arrow asks for far more than it touches.
                resource.prlimit(pid, resource.RLIMIT_DATA, usual)
            with open(f"/proc/{pid}/clear_refs", "w") as peak:
                peak.write("5")
            seconds = asyncio.run(_besiege(cluster, case))
            peak_mib = peak_resident_bytes(pid) / MIB
            yield Result(f"peak memory: {name}", peak_mib, "MiB", at_most=PEAK_BYTES_MAX / MIB)
            yield Result("  slowest write of another client meanwhile", seconds, "s")


async def _besiege(cluster: Cluster, case: Callable[[_Siege], Awaitable[None]]) -> float:
    timeout, slowest = aiohttp.ClientTimeout(600), 0.0
    async with aiohttp.ClientSession(cluster.url, timeout=timeout) as http, hogs.Hogs() as hog:
        siege = _Siege(cluster, http, hog)
        work = asyncio.ensure_future(case(siege))
        while case is not _Siege.prepare and not work.done():
            began = time.perf_counter()
            await siege.post("/v1/topics/bystander/records", b'{"records": [{"value": "v"}]}', 200)
            slowest = max(slowest, time.perf_counter() - began)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(work), 0.1)
        await work
    return slowest
