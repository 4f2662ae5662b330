"""The servers that the demo runs on."""

import importlib.util
import os
from pathlib import Path
from typing import NamedTuple

from tierlog.errors import Unavailable
from tierlog_cli.servers.children import PYTHON, Child, Children, free_ports, is_listening
from tierlog_cli.servers.data_folder import default_store
from tierlog_cli.servers.local_cluster import (
    Endpoint,
    endpoint_of,
    find_etcd,
    start_cluster,
    start_server,
)

_BUCKET = "tierlog-demo"


class Setting(NamedTuple):
    brokers: list[Endpoint]
    store: str
    servers: list[Child]
    """All but the object store."""


def start_standalone(children: Children, folder: Path) -> Setting:
    flags = {"data_dir": folder, "kafka_port": 0, "http_port": 0}
    server = start_server(children, "standalone", flags)
    return Setting([endpoint_of(server)], default_store(folder), [server])


def start_on_etcd_and_moto(children: Children, folder: Path) -> Setting:
    find_etcd()
    if not all(map(importlib.util.find_spec, ("moto", "flask_cors"))):
        raise Unavailable("--cluster needs moto as its S3: pip install 'moto[server]'")
    store = _start_moto(children)
    return Setting(start_cluster(children, folder, store).brokers, store, children.all[1:])


def _start_moto(children: Children) -> str:
    from botocore.session import Session

    (port,) = free_ports(1)
    # None of the user's own settings may remain, or the demo could reach a real account.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
        AWS_ACCESS_KEY_ID="demo",
        AWS_SECRET_ACCESS_KEY="demo",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        no_proxy="127.0.0.1",
    )
    moto = children.start("moto", [*PYTHON, "moto.server", "-H", "127.0.0.1", "-p", port])
    moto.wait_until(lambda: is_listening(port))
    Session().create_client("s3").create_bucket(Bucket=_BUCKET)
    return f"s3://{_BUCKET}/cold"
