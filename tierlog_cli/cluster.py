"""`tierlog cluster`."""

import contextlib
import signal
import time
from pathlib import Path
from typing import Any

import click

from tierlog_cli import server_options as options
from tierlog_cli.children import Children
from tierlog_cli.data_folder import default_store, hold_folder
from tierlog_cli.local_cluster import LocalCluster, find_etcd, start_cluster
from tierlog_cli.output import print_table

_WATCH_SECONDS = 0.5


@click.command()
@options.data_dir
@options.local_store
@options.cluster_size
@options.client_ports
@options.lease_seconds
@options.grace_seconds
@options.common
def cluster(data_dir: Path, store: str | None, **settings: Any) -> None:
    """Run etcd, bookies, brokers and an offloader on this machine, each as a process."""
    find_etcd()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    store = store or default_store(data_dir)
    with (
        contextlib.suppress(KeyboardInterrupt),
        hold_folder(data_dir, "cluster"),
        Children(data_dir / "logs") as children,
    ):
        _announce(children, start_cluster(children, data_dir, store, **settings), store)
        _watch(children)


def _announce(children: Children, started: LocalCluster, store: str) -> None:
    rows = ((child.name, child.process.pid, child.log) for child in children.all)
    print_table(("process", "pid", "log"), rows)
    kafka = ",".join(broker.kafka_address for broker in started.brokers)
    http = ",".join(broker.http_url for broker in started.brokers)
    click.echo(
        f"\ncluster is ready: Kafka at {kafka}, HTTP at {http}, "
        f"metadata at {started.metadata_url}, cold tier in {store}"
    )


def _watch(children: Children) -> None:
    """The others go on when one is killed, since seeing that is what a local cluster is for."""
    running = list(children.all)
    while running:
        time.sleep(_WATCH_SECONDS)
        for child in [child for child in running if child.process.poll() is not None]:
            running.remove(child)
            code = child.process.returncode
            click.echo(f"{child.name} has exited with status {code}: see {child.log}", err=True)
    raise click.ClickException("every process of the cluster has exited")
