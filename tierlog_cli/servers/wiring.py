"""Wires each kind of server together. Leaving a context stops the server cleanly.

The imports are inside the functions, so that a bookie does not load Arrow or the Kafka codec.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from metadata.cluster.server_secret import following_secret
from metadata.connect import open_metadata
from metadata.store import Store
from tierlog.runtime import Runtime
from tierlog.runtime.certificates import Certificates
from tierlog.runtime.network import join_address
from tierlog.runtime.system import system_runtime
from tierlog.runtime.threads import Threads
from tierlog_cli.logs.redaction import keep_secret
from tierlog_cli.servers.data_folder import (
    SQLITE_FILE,
    default_store,
    hold_folder,
    keep_metadata_private,
    path_inside,
)
from tierlog_cli.servers.disk_reserve import keeping_reserve
from tierlog_cli.servers.exposure import advertised
from tierlog_cli.token_file import own_admin_token, read_token

if TYPE_CHECKING:
    from bookies.server.bookie import Bookie
    from brokers.broker import Broker
    from brokers.listeners.server import FramedServer
    from offloader.offloader import Offloader
    from tierlog.monitoring.exporter import Source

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
async def following(tls: Certificates | None) -> AsyncIterator[None]:
    """Keeps the certificates in step with their files."""
    task = asyncio.create_task(tls.follow(Threads(1))) if tls else None
    try:
        yield
    finally:
        if task:
            task.cancel()


@asynccontextmanager
async def metadata_store(url: str, tls: Certificates | None = None) -> AsyncIterator[Store]:
    store = await open_metadata(url, system_runtime(tls))
    try:
        yield store
    finally:
        await store.close()


@asynccontextmanager
async def local_metadata(
    url: str, data_dir: Path, store_url: str, tls: Certificates | None = None
) -> AsyncIterator[Store]:
    """For a cluster in one folder, which may have moved. Its servers are all of this release."""
    from metadata.upgrade import raise_format

    async with metadata_store(url, tls) as store:
        await raise_format(store)
        await _follow_data_folder(store, data_dir, store_url)
        yield store


@asynccontextmanager
async def bookie(
    store: Store,
    data_dir: Path,
    tls: Certificates | None = None,
    metrics_port: int | None = None,
    **settings: Any,
) -> AsyncIterator[Bookie]:
    """`settings` are those of BookieConfig."""
    from bookies.journal.disk import FolderDisk
    from bookies.server.bookie import Bookie, BookieConfig

    runtime, config = system_runtime(tls), BookieConfig(**_with_advertise(settings))
    server = Bookie(runtime, store, FolderDisk(data_dir), config)
    async with (
        following_secret(store, runtime.secret),
        _running(server, runtime, config.host, metrics_port),
    ):
        yield server


@asynccontextmanager
async def offloader(
    store: Store,
    store_url: str,
    tls: Certificates | None = None,
    host: str = "127.0.0.1",
    metrics_port: int | None = None,
    **settings: Any,
) -> AsyncIterator[Offloader]:
    """`settings` are those of OffloaderConfig."""
    from offloader.offloader import OffloaderConfig
    from offloader.typed_offloader import TypedOffloader
    from tierlog.cold.objects import open_objects

    runtime, objects = system_runtime(tls), open_objects(store_url)
    server = TypedOffloader(runtime, store, objects, OffloaderConfig(**settings))
    async with (
        following_secret(store, runtime.secret),
        _running(server, runtime, host, metrics_port),
    ):
        yield server


@asynccontextmanager
async def broker(
    store: Store,
    store_url: str,
    kafka_port: int = 0,
    http_port: int = 0,
    tls: Certificates | None = None,
    pulsar_port: int | None = None,
    **settings: Any,
) -> AsyncIterator[BrokerEndpoint]:
    """`settings` are those of BrokerConfig."""
    from brokers.broker import Broker, BrokerConfig
    from brokers.memory.budget import cold_cache_bytes
    from brokers.protocols.http_server import HttpServer
    from brokers.protocols.kafka.server import KafkaServer
    from tierlog.cold.objects import open_objects
    from tierlog.cold.reader import ColdReader
    from tierlog.runtime.tasks import Tasks

    runtime, config = system_runtime(tls), BrokerConfig(**_with_advertise(settings))
    objects, cold_tasks = open_objects(store_url), Tasks()
    cold = ColdReader(runtime, cold_tasks, objects, cold_cache_bytes(config.memory_bytes))
    server = Broker(runtime, store, cold, config)
    kafka, http = KafkaServer(server.core), HttpServer(server.core, config.advertise)
    async with (
        following_secret(store, runtime.secret, config.auth and not tls),
        AsyncExitStack() as stack,
    ):
        # The adapters close last: during the handover they tell clients where to go.
        stack.push_async_callback(cold_tasks.cancel)
        stack.push_async_callback(http.stop)
        stack.callback(kafka.close)
        pulsar = None if pulsar_port is None else _pulsar_server(server, stack)
        stack.push_async_callback(server.stop)
        server.tasks.spawn(cold_tasks.failure())
        context = tls.listening("clients") if tls else None
        kafka_port = await kafka.listen(config.host, kafka_port, context)
        http_port = await http.start(config.host, http_port, context)
        kafka_address = join_address(config.advertise, kafka_port)
        http_url = f"{'https' if tls else 'http'}://{join_address(config.advertise, http_port)}"
        pulsar_address = ""
        if pulsar:
            pulsar_port = await pulsar.listen(config.host, pulsar_port or 0, context)
            pulsar_address = join_address(config.advertise, pulsar_port)
        await server.store_check.start(server.tasks)
        await server.start_coordinators()
        await server.start(kafka_address, http_url, pulsar_address)
        server.monitor.start()
        await server.mirrors.start()
        server.monitor.exporter.sources += [server.mirrors.metrics, *_expiries(tls)]
        yield BrokerEndpoint(server, kafka_address, http_url)


@asynccontextmanager
async def standalone(
    data_dir: Path,
    store_url: str | None = None,
    *,
    capacity_bytes: int = 0,
    grace_seconds: float = 86_400,
    tls: Certificates | None = None,
    **settings: Any,
) -> AsyncIterator[Standalone]:
    """One bookie, a broker and an offloader on SQLite. `settings` are those of `broker`."""
    store_url = store_url or default_store(data_dir)
    with hold_folder(data_dir, "standalone"):
        if settings.get("auth"):
            keep_metadata_private(data_dir)
        if settings.get("auth") and not settings.get("admin_token"):
            path = own_admin_token(data_dir)
            settings["admin_token"] = read_token(path)
            keep_secret(settings["admin_token"])
            log.info("the first admin's token is in %s", path)
        async with (
            keeping_reserve(data_dir),
            following(tls),
            local_metadata(f"sqlite://{data_dir / SQLITE_FILE}", data_dir, store_url) as store,
            bookie(
                store,
                data_dir / "bookie",
                tls,
                port=0,
                capacity_bytes=capacity_bytes,
                restore_advice=_restore_advice(data_dir, store_url),
                **_ALONE,
            ) as hot,
            offloader(store, store_url, tls, grace_seconds=grace_seconds, **_ALONE) as cold,
            broker(store, store_url, tls=tls, copies=1, **_ALONE | settings) as endpoint,
        ):
            endpoint.broker.monitor.exporter.sources += [hot.monitor.metrics, cold.monitor.metrics]
            yield Standalone(*endpoint, hot, cold, store, store_url)


@asynccontextmanager
async def _running(
    server: Bookie | Offloader, runtime: Runtime, host: str, metrics_port: int | None
) -> AsyncIterator[None]:
    """The probes answer from before the start, which may be long, until after the stop."""
    async with AsyncExitStack() as probes:
        try:
            if metrics_port is not None:
                from tierlog.monitoring.probes import serve_probes

                context = runtime.tls.listening("scrapers") if runtime.tls else None
                more = _expiries(runtime.tls)
                await probes.enter_async_context(
                    serve_probes(runtime, server.monitor, host, metrics_port, context, *more)
                )
            await server.start()
            yield
        finally:
            await server.stop()


def _pulsar_server(server: Broker, stack: AsyncExitStack) -> FramedServer:
    from brokers.protocols.pulsar.server import PulsarServer

    pulsar = PulsarServer(server.core)
    stack.callback(pulsar.close)
    return pulsar


def _expiries(tls: Certificates | None) -> list[Source]:
    from tierlog.monitoring.exporter import certificates

    return [certificates(lambda: tls.current.expiries)] if tls else []


def _with_advertise(settings: dict[str, Any]) -> dict[str, Any]:
    reachable = advertised(settings.get("host", "127.0.0.1"), settings.get("advertise"))
    return {**settings, "advertise": reachable}


def _has_bookie_folders(data_dir: Path) -> bool:
    return any(data_dir.glob("bookie*"))


def _restore_advice(data_dir: Path, store_url: str) -> str:
    return f"Run `tierlog restore --data-dir {data_dir} --store {store_url}`"


async def _follow_data_folder(store: Store, data_dir: Path, store_url: str) -> None:
    from metadata.cluster.bucket import attach_bucket, is_attached
    from metadata.cluster.identity import join_cluster
    from metadata.cluster.store_location import follow_data_folder
    from tierlog.cold.backend import UnusableStore
    from tierlog.cold.objects import open_objects

    if path := path_inside(data_dir, store_url):
        objects, cluster = open_objects(store_url), await join_cluster(store, system_runtime())
        try:
            claim = await attach_bucket(store, objects, cluster.id)
        except UnusableStore as error:
            if await is_attached(store) or not _has_bookie_folders(data_dir):
                raise
            raise UnusableStore(
                f"the metadata in {data_dir} is gone, and its records are untouched. "
                + _restore_advice(data_dir, store_url)
            ) from error
        await follow_data_folder(store, objects, claim, path)
