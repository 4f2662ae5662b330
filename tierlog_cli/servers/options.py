"""The servers' flags. Each is also a TIERLOG_* variable and a key in the --config-file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tierlog.errors import Invalid
from tierlog_cli.config_file import read_config
from tierlog_cli.options import F, combine, setting
from tierlog_cli.output import printable
from tierlog_cli.tls_options import file_flags

_KEYS = {"metadata", "store"}
"""Those of every server, so that one file can serve them all."""
_PORT = click.IntRange(0, 65535)


def _flag(flag: str, **attributes: Any) -> Callable[[F], F]:
    _KEYS.add(flag.partition("/")[0].removeprefix("--").replace("-", "_"))
    return setting(flag, **attributes)


def _load_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        settings = read_config(path, _KEYS)
        for option in context.command.params:
            if option.name in settings:
                _check(context, option, settings[option.name])
    except Invalid as error:
        raise click.ClickException(printable(f"{path}: {error}")) from None
    context.default_map = settings


def _check(context: click.Context, option: click.Parameter, text: str) -> None:
    """Left to click, the error would blame a flag that nobody gave."""
    try:
        option.type.convert(text, option, context)
    except click.BadParameter as error:
        raise Invalid(f"{option.name}: {error.message}") from None


common = combine(
    file_flags(
        _flag,
        tls_cert="This server's certificate. Turns on TLS for every port, and to etcd.",
        tls_key="Its private key. Changed files are taken up without a restart.",
        tls_ca="The CAs that other servers' and etcd's certificates may come from.",
    ),
    setting(
        "--config-file",
        type=click.Path(path_type=Path),
        is_eager=True,
        expose_value=False,
        callback=_load_config,
        help="A TOML file of flags. Flags and variables override it.",
    ),
    _flag(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
        help="The log goes to standard error.",
    ),
    _flag(
        "--log-format",
        type=click.Choice(["text", "json"], case_sensitive=False),
        default="text",
        help="With json, one object a line.",
    ),
)
public_tls = file_flags(
    _flag,
    tls_public_cert="Another certificate for the clients' ports, as from a public CA.",
    tls_public_key="Its private key.",
)
auth = combine(
    _flag("--auth/--no-auth", default=False, help="Serve only users who sign in."),
    file_flags(_flag, admin_token_file="The token of `admin`, if the cluster never had a user."),
)
metrics = combine(
    _flag("--metrics-port", type=click.IntRange(1, 65535), help="For /metrics, /healthz, /readyz."),
    file_flags(_flag, metrics_ca="The CAs whose certificates may read /metrics, if not --tls-ca."),
)
connection_limits = combine(
    _flag(
        "--connections-max",
        type=click.IntRange(1, 1_000_000),
        default=10_000,
        help="For each of the Kafka, HTTP and Pulsar ports.",
    ),
    _flag(
        "--idle-seconds",
        type=click.IntRange(1, 86_400),
        default=600,
        help="How long a client's connection may be idle.",
    ),
)
data_dir = _flag(
    "--data-dir", type=click.Path(path_type=Path), required=True, help="Where the data is kept."
)
local_store = _flag(
    "--store",
    metavar="URL",
    help="The cold tier: s3://bucket/prefix or a folder.  [default: DATA_DIR/cold]",
)
host = combine(
    _flag("--host", default="127.0.0.1", help="The address to listen on."),
    _flag(
        "--allow-unauthenticated/--no-allow-unauthenticated",
        default=False,
        help="Listen beyond loopback even without TLS and --auth.",
    ),
)
addresses = combine(
    host,
    _flag("--advertise", default="", help="The host that others connect to, if not --host."),
)
zone = _flag("--zone", default="", help="Its failure domain. Copies spread over zones.")
lease_seconds = _flag(
    "--lease-seconds",
    type=click.IntRange(2, 3600),
    default=4,
    help="How long it may be silent before others take over.",
)
client_ports = combine(
    _flag("--kafka-port", type=_PORT, default=9092, help="0 takes a free port."),
    _flag("--http-port", type=_PORT, default=8080, help="0 takes a free port."),
    _flag(
        "--pulsar-port", type=_PORT, help="For Pulsar's clients, usually 6650. Off unless given."
    ),
)
rpc_port = _flag(
    "--rpc-port", type=_PORT, default=0, help="For other brokers. 0 takes a free port."
)
bookie_port = _flag("--port", type=_PORT, default=3181, help="0 takes a free port.")
capacity_bytes = _flag(
    "--capacity-bytes",
    type=click.IntRange(0),
    default=0,
    help="The most that the hot tier may fill of the disk. 0 for all of it.",
)
copies = _flag(
    "--copies", type=click.IntRange(1, 9), default=3, help="How many bookies hold each segment."
)
broker_limits = combine(
    _flag(
        "--memory-bytes",
        type=click.IntRange(32 << 20),
        default=512 << 20,
        help="The broker's budget for records in memory.",
    ),
    _flag(
        "--auto-create-topics/--no-auto-create-topics",
        default=True,
        help="Create a topic when a Kafka or Pulsar client first asks for it.",
    ),
    _flag(
        "--default-partitions",
        type=click.IntRange(1, 10_000),
        default=1,
        help="For a topic that is created without a count.",
    ),
    _flag(
        "--transaction-timeout-seconds-max",
        type=click.IntRange(1, 86_400),
        default=3600,
        help="The highest `transaction.timeout.ms` that a producer may ask for.",
    ),
)
grace_seconds = _flag(
    "--grace-seconds",
    type=click.IntRange(0),
    default=86_400,
    help="How long replaced files and deleted topics are kept.",
)
glue_prefix = _flag(
    "--glue-prefix",
    default="",
    metavar="NAME",
    help="Keep each topic's Iceberg table in AWS Glue, in the database NAME_TENANT_NAMESPACE.",
)
cluster_size = combine(
    _flag("--brokers", type=click.IntRange(1, 32), default=2, help="Their ports count upward."),
    _flag("--bookies", type=click.IntRange(1, 32), default=3, help="Up to three hold a segment."),
)
