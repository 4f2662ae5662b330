"""Starts etcd and the servers as processes on this machine."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tierlog.errors import Invalid, Unavailable
from tierlog.runtime.certificates import Certificates
from tierlog_cli.options import run
from tierlog_cli.servers.children import PYTHON, Child, Children, free_ports
from tierlog_cli.servers.data_folder import ETCD_FOLDER
from tierlog_cli.servers.wiring import local_metadata
from tierlog_cli.tls_options import load_certificates

COPIES_MAX = 3


class Endpoint(NamedTuple):
    child: Child
    kafka_address: str
    http_url: str
    pulsar_url: str = ""


class LocalCluster(NamedTuple):
    metadata_url: str
    brokers: list[Endpoint]


def start_server(children: Children, name: str, flags: Mapping[str, object]) -> Child:
    """`name` is the command, with a number after a dash if there are several."""
    arguments = [
        f"--{flag.replace('_', '-')}" + ("" if value is True else f"={value}")
        for flag, value in flags.items()
        if value is not None and value is not False
    ]
    return children.start(name, [*PYTHON, "tierlog_cli", name.partition("-")[0], *arguments])


def endpoint_of(child: Child) -> Endpoint:
    """Waits until the broker is ready."""
    return Endpoint(child, *re.findall(r'(?:Kafka|HTTP|Pulsar) at ([^ ,"]+)', child.ready_line()))


def find_etcd() -> str:
    program = shutil.which("etcd")
    if program is None:
        raise Unavailable(
            "etcd is not on the PATH. On Debian: apt-get install etcd-server. "
            "On macOS: brew install etcd"
        )
    return program


def start_cluster(
    children: Children,
    folder: Path,
    store: str,
    tls_files: Mapping[str, Path] | None = None,
    *,
    brokers: int = 2,
    bookies: int = 3,
    kafka_port: int = 0,
    http_port: int = 0,
    pulsar_port: int | None = None,
    grace_seconds: int = 86_400,
    lease_seconds: int = 4,
    log_level: str = "info",
    log_format: str = "text",
    **broker_flags: object,
) -> LocalCluster:
    if (folder / f"bookie-{bookies}").exists():
        raise Invalid(f"{folder} holds the data of more than {bookies} bookies: raise --bookies")
    tls_files = tls_files or {}
    internal = {name: path for name, path in tls_files.items() if "public" not in name}
    private = bool(broker_flags.get("auth")) and not internal
    metadata_url = start_etcd(children, folder / ETCD_FOLDER, internal, private)
    run(_prepare(metadata_url, folder, store, load_certificates(internal)))
    shared = {"metadata": metadata_url, "lease_seconds": lease_seconds, **internal}
    shared |= {"log_level": log_level, "log_format": log_format}
    others = [
        start_server(
            children, f"bookie-{n}", {**shared, "data_dir": folder / f"bookie-{n}", "port": 0}
        )
        for n in range(bookies)
    ]
    shared["store"] = store
    others.append(start_server(children, "offloader", {**shared, "grace_seconds": grace_seconds}))
    shared |= {"copies": min(bookies, COPIES_MAX), **tls_files, **broker_flags}
    ports = {"kafka_port": kafka_port, "http_port": http_port, "pulsar_port": pulsar_port}
    started = [
        start_server(
            children,
            f"broker-{n}",
            {**shared, **{flag: first and first + n for flag, first in ports.items()}},
        )
        for n in range(brokers)
    ]
    # The offloader first: if the metadata is lost it says so, where the bookies would wait.
    for child in reversed(others):
        child.ready_line()
    return LocalCluster(metadata_url, [endpoint_of(child) for child in started])


async def _prepare(metadata_url: str, folder: Path, store: str, tls: Certificates | None) -> None:
    async with local_metadata(metadata_url, folder, store, tls):
        pass


def start_etcd(
    children: Children, folder: Path, tls: Mapping[str, Path], private: bool = False
) -> str:
    """A `private` etcd listens on Unix sockets, which it makes in its working folder."""
    sockets = children.private_folder() if private else None
    client_port, peer_port = free_ports(2)
    scheme = "unix" if private else "https" if tls else "http"
    client_url, peer_url = (f"{scheme}://127.0.0.1:{port}" for port in (client_port, peer_port))
    command = [
        find_etcd(),
        "--name=local",
        "--enable-grpc-gateway=false",  # Any web page could post to it.
        f"--data-dir={folder.absolute()}",
        f"--listen-client-urls={client_url}",
        f"--advertise-client-urls={client_url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=local={peer_url}",
    ]
    for port in ("", "peer-") if tls else ():
        command += [
            f"--{port}cert-file={tls['tls_cert']}",
            f"--{port}key-file={tls['tls_key']}",
            f"--{port}trusted-ca-file={tls['tls_ca']}",
            f"--{port}client-cert-auth",
        ]
    etcd = children.start("etcd", command, cwd=sockets)
    etcd.wait_until(lambda: any("ready to serve client" in line for line in etcd.lines()))
    address = f"127.0.0.1:{client_port}"
    return f"etcd+unix://{sockets / address}" if sockets else f"etcd://{address}"
