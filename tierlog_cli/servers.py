"""The commands that run one server process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import click

from tierlog_cli import nodes
from tierlog_cli import server_options as options
from tierlog_cli.options import metadata_option, store_option
from tierlog_cli.serving import Running, serve


@click.command()
@options.data_dir
@options.local_store
@options.client_ports
@options.addresses
@options.broker_limits
@options.capacity_bytes
@options.grace_seconds
@options.common
def standalone(data_dir: Path, store: str | None, log_level: str, **settings: Any) -> None:
    """Run a broker, one bookie and an offloader in one process, with SQLite for metadata."""

    @asynccontextmanager
    async def running() -> AsyncIterator[Running]:
        async with nodes.standalone(data_dir, store, **settings) as node:
            yield Running(
                f"tierlog is ready: Kafka at {node.kafka_address}, HTTP at {node.http_url}, "
                f"cold tier in {node.store_url}",
                [node.broker.tasks, node.bookie.tasks, node.offloader.tasks],
            )

    serve(running(), log_level)


@click.command()
@metadata_option
@options.data_dir
@options.bookie_port
@options.addresses
@options.zone
@options.capacity_bytes
@options.lease_seconds
@options.common
def bookie(metadata: str, data_dir: Path, log_level: str, **settings: Any) -> None:
    """Run a storage server for the hot tier."""

    @asynccontextmanager
    async def running() -> AsyncIterator[Running]:
        async with (
            nodes.metadata_store(metadata) as records,
            nodes.bookie(records, data_dir, **settings) as node,
        ):
            yield Running(f"bookie {node.id} is ready at {node.address}", [node.tasks])

    serve(running(), log_level)


@click.command()
@metadata_option
@store_option
@options.client_ports
@options.rpc_port
@options.addresses
@options.zone
@options.copies
@options.broker_limits
@options.lease_seconds
@options.common
def broker(metadata: str, store: str, log_level: str, **settings: Any) -> None:
    """Run a broker, which serves Kafka and HTTP clients and needs no disk."""

    @asynccontextmanager
    async def running() -> AsyncIterator[Running]:
        async with (
            nodes.metadata_store(metadata) as records,
            nodes.broker(records, store, **settings) as (node, kafka_address, http_url),
        ):
            line = f"broker {node.id} is ready: Kafka at {kafka_address}, HTTP at {http_url}"
            yield Running(line, [node.tasks])

    serve(running(), log_level)


@click.command()
@metadata_option
@store_option
@options.grace_seconds
@options.lease_seconds
@options.common
def offloader(metadata: str, store: str, log_level: str, **settings: Any) -> None:
    """Run an offloader, which writes the cold tier and repairs the hot one."""

    @asynccontextmanager
    async def running() -> AsyncIterator[Running]:
        async with (
            nodes.metadata_store(metadata) as records,
            nodes.offloader(records, store, **settings) as node,
        ):
            yield Running(f"offloader {node.id} is ready, writing to {store}", [node.tasks])

    serve(running(), log_level)
