"""`tierlog cluster`."""

import contextlib
import signal
import time
from pathlib import Path
from typing import Any

import click

from tierlog_cli.output import print_table
from tierlog_cli.servers import options
from tierlog_cli.servers.children import Children
from tierlog_cli.servers.data_folder import default_store, hold_folder
from tierlog_cli.servers.local_cluster import LocalCluster, find_etcd, start_cluster
from tierlog_cli.servers.security import take_admin_token
from tierlog_cli.tls_options import load_certificates, take_files
from tierlog_cli.token_file import own_admin_token

_WATCH_SECONDS = 0.5


@click.command()
@options.data_dir
@options.local_store
@options.cluster_size
@options.client_ports
@options.connection_limits
@options.lease_seconds
@options.grace_seconds
@options.auth
@options.public_tls
@options.common
def cluster(data_dir: Path, store: str | None, **settings: Any) -> None:
    """Run etcd, bookies, brokers and an offloader on this machine, each as a process."""
    find_etcd()
    # Each server checks these too, but etcd starts first, and would not say what is wrong.
    files = take_files(settings)
    load_certificates(files, "127.0.0.1")
    take_admin_token({**settings})
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    store = store or default_store(data_dir)
    with (
        contextlib.suppress(KeyboardInterrupt),
        hold_folder(data_dir, "cluster"),
        Children(data_dir / "logs") as children,
    ):
        if settings["auth"] and not settings["admin_token_file"]:
            settings["admin_token_file"] = own_admin_token(data_dir)
            click.echo(f"The first admin's token is in {settings['admin_token_file']}\n")
        _announce(children, start_cluster(children, data_dir, store, files, **settings), store)
        _watch(children)


def _announce(children: Children, started: LocalCluster, store: str) -> None:
    rows = ((child.name, child.process.pid, child.log) for child in children.all)
    print_table(("process", "pid", "log"), rows)
    kafka = ",".join(broker.kafka_address for broker in started.brokers)
    http = ",".join(broker.http_url for broker in started.brokers)
    pulsar = f"Pulsar at {url}, " if (url := started.brokers[0].pulsar_url) else ""
    click.echo(
        f"\ncluster is ready: Kafka at {kafka}, HTTP at {http}, {pulsar}"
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
