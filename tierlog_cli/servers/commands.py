"""The commands that run one server process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tierlog_cli.options import metadata_option, store_option
from tierlog_cli.servers import options, wiring
from tierlog_cli.servers.security import take_admin_token, take_certificates
from tierlog_cli.servers.serving import Running, serve

if TYPE_CHECKING:
    from brokers.broker import Broker


def _pulsar(node: "Broker", text: str) -> str:
    url = node.core.cluster.this_broker.pulsar_url
    return text.format(url) if url else ""


@click.command()
@options.data_dir
@options.local_store
@options.client_ports
@options.addresses
@options.broker_limits
@options.connection_limits
@options.capacity_bytes
@options.grace_seconds
@options.auth
@options.public_tls
@options.common
def standalone(
    data_dir: Path, store: str | None, log_level: str, log_format: str, **settings: Any
) -> None:
    """Run a broker, one bookie and an offloader in one process, with SQLite for metadata."""

    @asynccontextmanager
    async def running() -> AsyncIterator[Running]:
        tls = take_certificates(settings, alone=True)
        take_admin_token(settings)
        async with wiring.standalone(data_dir, store, tls=tls, **settings) as node:
            yield Running(
                f"standalone-{node.broker.id}",
                f"tierlog is ready: Kafka at {node.kafka_address}, HTTP at {node.http_url}, "
                f"{_pulsar(node.broker, 'Pulsar at {}, ')}cold tier in {node.store_url}",
                [node.broker.tasks, node.bookie.tasks, node.offloader.tasks],
            )

    serve(running(), "standalone", log_level, log_format)


@click.command()
@metadata_option
@options.data_dir
@options.bookie_port
@options.addresses
@options.zone
@options.capacity_bytes
@options.lease_seconds
@options.metrics
@options.common
def bookie(metadata: str, data_dir: Path, log_level: str, log_format: str, **settings: Any) -> None:
    """Run a storage server for the hot tier."""

    @asynccontextmanager
    async def running() -> AsyncIterator[Running]:
        tls = take_certificates(settings)
        async with (
            wiring.following(tls),
            wiring.metadata_store(metadata, tls) as records,
            wiring.bookie(records, data_dir, tls=tls, **settings) as node,
        ):
            line = f"bookie {node.id} is ready at {node.address}"
            yield Running(f"bookie-{node.id}", line, [node.tasks])

    serve(running(), "bookie", log_level, log_format)


@click.command()
@metadata_option
@store_option
@options.client_ports
@options.rpc_port
@options.addresses
@options.zone
@options.copies
@options.broker_limits
@options.connection_limits
@options.lease_seconds
@options.auth
@options.public_tls
@options.common
def broker(metadata: str, store: str, log_level: str, log_format: str, **settings: Any) -> None:
    """Run a broker, which serves Kafka, HTTP and Pulsar clients and needs no disk."""

    @asynccontextmanager
    async def running() -> AsyncIterator[Running]:
        tls = take_certificates(settings)
        take_admin_token(settings)
        async with (
            wiring.following(tls),
            wiring.metadata_store(metadata, tls) as records,
            wiring.broker(records, store, tls=tls, **settings) as (node, kafka_address, http_url),
        ):
            line = f"broker {node.id} is ready: Kafka at {kafka_address}, HTTP at {http_url}"
            line += _pulsar(node, ", Pulsar at {}")
            yield Running(f"broker-{node.id}", line, [node.tasks])

    serve(running(), "broker", log_level, log_format)


@click.command()
@metadata_option
@store_option
@options.grace_seconds
@options.glue_prefix
@options.lease_seconds
@options.host
@options.metrics
@options.common
def offloader(metadata: str, store: str, log_level: str, log_format: str, **settings: Any) -> None:
    """Run an offloader, which writes the cold tier and repairs the hot one."""

    @asynccontextmanager
    async def running() -> AsyncIterator[Running]:
        tls = take_certificates(settings, listens=settings["metrics_port"] is not None)
        async with (
            wiring.following(tls),
            wiring.metadata_store(metadata, tls) as records,
            wiring.offloader(records, store, tls=tls, **settings) as node,
        ):
            line = f"offloader {node.id} is ready, writing to {store}"
            yield Running(f"offloader-{node.id}", line, [node.tasks])

    serve(running(), "offloader", log_level, log_format)
