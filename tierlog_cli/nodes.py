"""Wires each kind of server together. Leaving a context stops the server cleanly.

The imports are inside the functions, so that a bookie does not load Arrow or the Kafka codec.
"""

from __future__ import annotations

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from metadata.connect import open_metadata
from metadata.store import Store
from tierlog.errors import OutcomeUnknown, Unavailable
from tierlog.runtime import Runtime
from tierlog.runtime.network import join_address
from tierlog.runtime.system import system_runtime
from tierlog_cli.data_folder import SQLITE_FILE, default_store, hold_folder

if TYPE_CHECKING:
    from bookies.bookie import Bookie
    from brokers.broker import Broker
    from offloader.offloader import Offloader
    from tierlog.cold.objects import ObjectStore

_EVERY_INTERFACE = ("0.0.0.0", "::", "")
_STORE_CHECK_SECONDS_MAX = 5
_ALONE: dict[str, Any] = {"lease_seconds": 60}
"""In one process nobody could take over, so a short stall must not end a lease."""
log = logging.getLogger(__name__)


class BrokerEndpoint(NamedTuple):
    broker: Broker
    kafka_address: str
    http_url: str


class Standalone(NamedTuple):
    broker: Broker
    kafka_address: str
    http_url: str
    bookie: Bookie
    offloader: Offloader
    store: Store
    store_url: str


@asynccontextmanager
async def metadata_store(url: str) -> AsyncIterator[Store]:
    store = await open_metadata(url, system_runtime())
    try:
        yield store
    finally:
        await store.close()


@asynccontextmanager
async def bookie(store: Store, data_dir: Path, **settings: Any) -> AsyncIterator[Bookie]:
    """`settings` are those of BookieConfig."""
    from bookies.bookie import Bookie, BookieConfig
    from bookies.disk import FolderDisk

    config = BookieConfig(**_with_advertise(settings))
    server = Bookie(system_runtime(), store, FolderDisk(data_dir), config)
    try:
        await server.start()
        yield server
    finally:
        await server.stop()


@asynccontextmanager
async def offloader(store: Store, store_url: str, **settings: Any) -> AsyncIterator[Offloader]:
    """`settings` are those of OffloaderConfig."""
    from offloader.offloader import OffloaderConfig
    from offloader.typed_offloader import TypedOffloader
    from tierlog.cold.objects import open_objects

    objects = open_objects(store_url)
    server = TypedOffloader(system_runtime(), store, objects, OffloaderConfig(**settings))
    try:
        await server.start()
        yield server
    finally:
        await server.stop()


@asynccontextmanager
async def broker(
    store: Store, store_url: str, kafka_port: int = 0, http_port: int = 0, **settings: Any
) -> AsyncIterator[BrokerEndpoint]:
    """`settings` are those of BrokerConfig."""
    from brokers.broker import Broker, BrokerConfig
    from brokers.budget import cold_cache_bytes
    from brokers.coordinators.service import Coordinators
    from brokers.http.server import HttpServer
    from brokers.kafka.server import KafkaServer
    from tierlog.cold.objects import open_objects
    from tierlog.cold.reader import ColdReader
    from tierlog.runtime.tasks import Tasks

    runtime, config = system_runtime(), BrokerConfig(**_with_advertise(settings))
    objects, cold_tasks = open_objects(store_url), Tasks()
    cold = ColdReader(runtime, cold_tasks, objects, cold_cache_bytes(config.memory_bytes))
    server = Broker(runtime, store, cold, config)
    coordinators = Coordinators(server)
    kafka, http = KafkaServer(server, coordinators), HttpServer(server)
    async with AsyncExitStack() as stack:
        # The adapters close last: during the handover they tell clients where to go.
        stack.push_async_callback(cold_tasks.cancel)
        stack.push_async_callback(http.stop)
        stack.callback(kafka.close)
        stack.push_async_callback(server.stop)
        server.tasks.spawn(cold_tasks.failure())
        kafka_address = join_address(config.advertise, await kafka.listen(config.host, kafka_port))
        http_address = join_address(config.advertise, await http.start(config.host, http_port))
        await _attach(runtime, store, objects)
        await coordinators.start()
        await server.start(kafka_address, f"http://{http_address}")
        yield BrokerEndpoint(server, kafka_address, f"http://{http_address}")


@asynccontextmanager
async def standalone(
    data_dir: Path,
    store_url: str | None = None,
    *,
    capacity_bytes: int = 0,
    grace_seconds: float = 86_400,
    **settings: Any,
) -> AsyncIterator[Standalone]:
    """One bookie, a broker and an offloader on SQLite. `settings` are those of `broker`."""
    store_url = store_url or default_store(data_dir)
    with hold_folder(data_dir, "standalone"):
        async with (
            metadata_store(f"sqlite://{data_dir / SQLITE_FILE}") as store,
            bookie(
                store, data_dir / "bookie", port=0, capacity_bytes=capacity_bytes, **_ALONE
            ) as hot,
            offloader(store, store_url, grace_seconds=grace_seconds, **_ALONE) as cold,
            broker(store, store_url, copies=1, **_ALONE | settings) as endpoint,
        ):
            yield Standalone(*endpoint, hot, cold, store, store_url)


def _with_advertise(settings: dict[str, Any]) -> dict[str, Any]:
    host = settings.get("host", "127.0.0.1")
    reachable = socket.gethostname() if host in _EVERY_INTERFACE else host
    return {**settings, "advertise": settings.get("advertise") or reachable}


async def _attach(runtime: Runtime, store: Store, objects: ObjectStore) -> None:
    """A store that has worked before may be down: writes and the tail do not need it."""
    from metadata.bucket import attach_bucket, is_attached
    from metadata.cluster import join_cluster

    cluster = await join_cluster(store, runtime)
    if not await is_attached(store):
        await attach_bucket(store, objects, cluster.id)
        return
    try:
        async with asyncio.timeout(_STORE_CHECK_SECONDS_MAX):
            await attach_bucket(store, objects, cluster.id)
    except (Unavailable, OutcomeUnknown, TimeoutError) as error:
        log.warning("starting without the cold tier: %s", str(error) or "it does not answer")
